"""Convolution and pooling."""

from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport int64_t
from libc.string cimport memset

from tensorn._core.arguments cimport check, read_choice, shape_tuple
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, release_gil, restore_gil, tn_dtype, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    OPEN_RESULT, TAKES_OUT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
    items_of, take_one,
)
from tensorn._core.handle cimport Handle, is_tensor, wrap, wrap_pair
from tensorn._core.primitives.gemm cimport read_activation, tn_activation


cdef extern from "tensorn/conv.h" nogil:
    ctypedef struct tn_window:
        int64_t stride[2]
        int64_t padding[2]
        int64_t dilation[2]
    ctypedef struct tn_pooling_options:
        int64_t kernel[2]
        tn_window window
        bint ceil_mode
        bint count_padding
        int64_t divisor
    tn_status tn_residual_block(tn_tensor** dst, const tn_tensor* x, const tn_tensor* w1,
                                const tn_tensor* w2, const tn_tensor* b1, const tn_tensor* b2)


cdef extern from "ops/conv/window.h" nogil:
    ctypedef enum tn_image_layout:
        TN_LAYOUT_AS_INPUT
        TN_LAYOUT_CHANNELS_LAST
    ctypedef struct tn_conv_call:
        const char* op
        const tn_tensor* x
        const tn_tensor* weight
        const tn_tensor* bias
        const tn_tensor* residual
        const tn_tensor* laid
        int rank
        bint transposed
        int64_t stride[3]
        int64_t padding[3]
        int64_t dilation[3]
        int64_t extra[3]
        const int64_t* size
        int64_t groups
        tn_activation activation
        tn_dtype dtype
        tn_image_layout layout
    ctypedef struct tn_pool_call:
        const char* op
        const tn_tensor* x
        int rank
        bint average
        bint adaptive
        tn_pooling_options options
        tn_image_layout layout
    tn_status tn_convolution_shape(int64_t* sizes, const tn_conv_call* call)
    tn_status tn_convolve(tn_tensor** dst, const tn_conv_call* call)
    tn_status tn_filter_gradient(tn_tensor** out, const tn_conv_call* call)
    tn_status tn_lay_out_filters(tn_tensor** out, const tn_tensor* weight)
    tn_status tn_pool_images(tn_tensor** dst, tn_tensor** indices, const tn_pool_call* call)
    tn_status tn_pooling_gradient(tn_tensor** out, const tn_tensor* g, const tn_pool_call* call)


cdef int64_t read_integer(object value, str op, str name) except? -1:
    try:
        return PyNumber_Index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} takes integers, not {value!r}") from None
    except OverflowError:
        raise ValueError(f"{op}: {name} is out of range: {value}") from None


# One integer for each of `rank` axes, or one for all.
cdef int read_each(int64_t* each, int rank, object value, str op, str name) except -1:
    cdef bint is_listed = isinstance(value, (tuple, list))
    if is_listed and len(value) != 1 and len(value) != rank:
        more = ("", " or two", " or three")[rank - 1]
        raise ValueError(f"{op}: {name} must be one integer{more}, not {value!r}")
    for axis in range(rank):
        each[axis] = read_integer(value[axis % len(value)] if is_listed else value, op, name)
    return 0


# Convolution

# What `read_layer` reads. Gradients use the last two: `size` is that of the result's images, or
# None for the usual, and `channels_last` asks for that layout whatever x has.
cdef str LAYER = "op rank stride padding dilation groups activation output_padding"
LAYER += " size channels_last"


cdef int read_layer(tn_conv_call* conv, int64_t* size, const Call* call) except -1:
    cdef str op = parameter_at(call, 0)
    cdef int rank = parameter_at(call, 1)
    stride, padding = parameter_at(call, 2), parameter_at(call, 3)
    memset(conv, 0, sizeof(tn_conv_call))
    conv.op, conv.rank, conv.dtype = PyUnicode_AsUTF8(op), rank, TN_DTYPE_AUTO
    conv.x, conv.weight = operand_at(call, 0), operand_at(call, 1)
    if call.count > 2:
        conv.bias, conv.residual = operand_at(call, 2), operand_at(call, 3)
        conv.laid = operand_at(call, 4)
    conv.transposed = parameter_at(call, 7) is not None
    conv.layout = TN_LAYOUT_CHANNELS_LAST if parameter_at(call, 9) else TN_LAYOUT_AS_INPUT
    conv.groups = read_integer(parameter_at(call, 5), op, "groups")
    conv.activation = read_activation(parameter_at(call, 6), op)
    read_each(conv.stride, rank, stride, op, "stride")
    read_each(conv.dilation, rank, parameter_at(call, 4), op, "dilation")
    if conv.transposed:
        read_each(conv.extra, rank, parameter_at(call, 7), op, "output_padding")
    if parameter_at(call, 8) is not None:
        read_each(size, rank, parameter_at(call, 8), op, "size")
        conv.size = size
    if conv.transposed or not isinstance(padding, str):
        return read_each(conv.padding, rank, padding, op, "padding")
    if read_choice(padding, ("valid", "same"), op, "padding") and conv.weight.ndim == rank + 2:
        for axis in range(rank):
            if conv.stride[axis] != 1:
                raise ValueError(f"{op}: padding 'same' needs a stride of 1, not {stride!r}")
            if 0 < conv.dilation[axis] <= 2**30 and 0 < conv.weight.sizes[2 + axis] <= 2**30:
                conv.padding[axis], conv.extra[axis] = divmod(
                    (conv.weight.sizes[2 + axis] - 1) * conv.dilation[axis], 2
                )
    return 0


cdef object run_convolution(Call* call):
    cdef tn_conv_call conv
    cdef int64_t size[3]
    read_layer(&conv, size, call)
    cdef PyThreadState* gil = release_gil(<double>conv.x.count * conv.weight.count)
    cdef tn_status status = tn_convolve(&call.result, &conv)
    restore_gil(gil)
    return finish(call, status)


cdef object run_filter_gradient(Call* call):
    cdef tn_conv_call conv
    cdef int64_t size[3]
    read_layer(&conv, size, call)
    cdef PyThreadState* gil = release_gil(<double>conv.x.count * conv.weight.count)
    cdef tn_status status = tn_filter_gradient(&call.result, &conv)
    restore_gil(gil)
    return finish(call, status)


cdef object run_lay_out_filters(Call* call):
    cdef const tn_tensor* weight = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(weight.count)
    cdef tn_status status = tn_lay_out_filters(&call.result, weight)
    restore_gil(gil)
    return finish(call, status)


cdef object run_residual_block(Call* call):
    cdef const tn_tensor* t[5]
    for k in range(5):
        t[k] = operand_at(call, k)
    cdef PyThreadState* gil = release_gil(<double>t[0].count * t[1].count)
    cdef tn_status status = tn_residual_block(&call.result, t[0], t[1], t[2], t[3], t[4])
    restore_gil(gil)
    return finish(call, status)


# It is transposed if `output_padding` is not None.
cdef Primitive CONVOLUTION = define(
    "convolution", run_convolution, "x weight bias? residual? laid?", LAYER, TAKES_OUT
)
cdef Primitive FILTER_GRADIENT = define("filter_gradient", run_filter_gradient, "x g", LAYER)
cdef Primitive LAY_OUT_FILTERS = define("lay_out_filters", run_lay_out_filters, "weight")
cdef Primitive RESIDUAL_BLOCK = define("residual_block", run_residual_block, "x w1 w2 b1? b2?")


cdef object convolve(x, weight, bias, residual, tuple parameters, out):
    laid = None
    if not is_tensor(weight) and hasattr(weight, "_filters"):
        weight, laid = weight._filters
        parameters = parameters[:-1] + (True,)
    elif not is_tensor(weight) and hasattr(weight, "unpack"):
        weight = weight.unpack()  # A pack of a matrix, whose shape the layer then refuses.
    if type(residual) in (int, float, complex):
        from tensorn._core.layers.weight import weak_residual

        residual = weak_residual(residual, x, weight, bias)
    return apply(CONVOLUTION, (x, weight, bias, residual, laid), parameters, out)


def checked_layer(tuple operands, tuple parameters):
    """Checks a convolution that is composed of others, as the primitive would.

    Gives the result's shape, and the stride, padding and dilation along each axis.
    """
    operands = tuple([None if each is None else take_one(each) for each in operands])
    cdef Call call = Call(NULL, items_of(operands), len(operands), items_of(parameters),
                          <PyObject*>None, NULL)
    cdef tn_conv_call conv
    cdef int64_t sizes[5]
    read_layer(&conv, sizes, &call)
    check(tn_convolution_shape(sizes, &conv))
    window = [shape_tuple(conv.rank, conv.stride), shape_tuple(conv.rank, conv.padding),
              shape_tuple(conv.rank, conv.dilation)]
    return shape_tuple(conv.x.ndim, sizes), *window


def pack_convolution(weight):
    """What `pack` gives for a tensor of floats that has 3, 4 or 5 axes."""
    from tensorn._core.layers.filters import PackedFilters

    return PackedFilters(weight)


def conv1d(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, *, activation=None,
    residual=None, out=None,
):
    """As `conv2d`, for x (N, C, L) or (C, L) and weight (K, C / groups, kL)."""
    parameters = "conv1d", 1, stride, padding, dilation, groups, activation, None, None, False
    return convolve(x, weight, bias, residual, parameters, out)


def conv2d(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, *, activation=None,
    residual=None, out=None,
):
    """The convolution of x (N, C, H, W) or (C, H, W) with weight (K, C / groups, kH, kW).

    As in PyTorch, the kernel is not flipped; stride, padding and dilation are one integer or two,
    and padding may be "valid" or "same". `residual` is added before the `activation`, as for
    `linear`. The weight may be a `pack`.
    """
    parameters = "conv2d", 2, stride, padding, dilation, groups, activation, None, None, False
    return convolve(x, weight, bias, residual, parameters, out)


def fused_conv_relu(x, weight, bias=None, stride=1, padding=0):
    """relu(conv2d(x, weight, bias, stride, padding)), in one pass."""
    parameters = "fused_conv_relu", 2, stride, padding, 1, 1, "relu", None, None, False
    return convolve(x, weight, bias, None, parameters, None)


cdef tuple transposed(str op, int rank, stride, padding, dilation, groups, activation, extra):
    if extra is None:
        raise TypeError(f"{op}: output_padding takes integers, not None")
    return op, rank, stride, padding, dilation, groups, activation, extra, None, False


def conv_transpose1d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, *,
    activation=None, residual=None, out=None,
):
    """As `conv_transpose2d`, for x (N, C, L) or (C, L) and weight (C, K / groups, kL)."""
    parameters = transposed(
        "conv_transpose1d", 1, stride, padding, dilation, groups, activation, output_padding
    )
    return convolve(x, weight, bias, residual, parameters, out)


def conv_transpose2d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, *,
    activation=None, residual=None, out=None,
):
    """The transpose of `conv2d`, for x (N, C, H, W) or (C, H, W), weight (C, K / groups, kH, kW).

    `padding` is cut from each side of the result, and `output_padding` cells are added at its
    bottom and right.
    """
    parameters = transposed(
        "conv_transpose2d", 2, stride, padding, dilation, groups, activation, output_padding
    )
    return convolve(x, weight, bias, residual, parameters, out)


def fused_residual_block(x, w1, w2, b1=None, b2=None):
    """relu(x + f(relu(f(x, w1) + b1), w2) + b2), in two passes.

    For matrices w1 (in, hidden) and w2 (hidden, in), f is x @ w. For 4-d weights with odd kernel
    sizes, it is the `conv2d` that keeps the size of the image.
    """
    for weight in w1, w2:
        if not is_tensor(weight) and hasattr(weight, "unpack"):
            raise TypeError(
                "fused_residual_block: takes no packs; give them to conv2d or linear, "
                'with residual= and activation="relu"'
            )
    return apply(RESIDUAL_BLOCK, (x, w1, w2, b1, b2), (), None)


# Pooling

# What `read_pooling` reads. `kind` is "max", "average" or "adaptive", for which the kernel's size
# is the result's.
cdef str POOLING = "op rank kind kernel_size stride padding dilation ceil_mode count_include_pad"
POOLING += " divisor_override return_indices"


cdef int read_pooling(tn_pool_call* pool, const Call* call) except -1:
    cdef str op = parameter_at(call, 0), kind = parameter_at(call, 2)
    cdef int rank = parameter_at(call, 1), first = 2 - rank
    cdef tn_pooling_options* options = &pool.options
    cdef tn_window* window = &options.window
    size, stride, divisor = parameter_at(call, 3), parameter_at(call, 4), parameter_at(call, 9)
    pool.op, pool.x, pool.rank = PyUnicode_AsUTF8(op), operand_at(call, 0), rank
    pool.average, pool.adaptive, pool.layout = kind != "max", kind == "adaptive", TN_LAYOUT_AS_INPUT
    options.ceil_mode, options.count_padding = parameter_at(call, 7), parameter_at(call, 8)
    options.divisor = 0 if divisor is None else read_integer(divisor, op, "divisor_override")
    if divisor is not None and options.divisor == 0:
        raise ValueError(f"{op}: divisor_override must not be 0")
    options.kernel[0], window.stride[0], window.padding[0], window.dilation[0] = 1, 1, 0, 1
    name = "output_size" if pool.adaptive else "kernel_size"
    read_each(&options.kernel[first], rank, size, op, name)
    read_each(&window.stride[first], rank, size if stride is None else stride, op, "stride")
    read_each(&window.padding[first], rank, parameter_at(call, 5), op, "padding")
    return read_each(&window.dilation[first], rank, parameter_at(call, 6), op, "dilation")


cdef object run_pooling(Call* call):
    cdef tn_pool_call pool
    read_pooling(&pool, call)
    cdef tn_tensor* indices = NULL
    cdef tn_tensor** wanted = &indices if parameter_at(call, 10) else NULL
    cdef PyThreadState* gil = release_gil(pool.x.count)
    cdef tn_status status = tn_pool_images(&call.result, wanted, &pool)
    restore_gil(gil)
    check(status)
    return wrap_pair(call.result, indices) if wanted else wrap(call.result)


cdef object run_pooling_gradient(Call* call):
    cdef tn_pool_call pool
    read_pooling(&pool, call)
    if parameter_at(call, 11):
        pool.layout = TN_LAYOUT_CHANNELS_LAST
    cdef const tn_tensor* g = operand_at(call, 1)
    cdef PyThreadState* gil = release_gil(pool.x.count)
    cdef tn_status status = tn_pooling_gradient(&call.result, g, &pool)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive POOL = define("pooling", run_pooling, "x", POOLING, OPEN_RESULT)
cdef Primitive POOL_GRADIENT = define(
    "pooling_gradient", run_pooling_gradient, "x g", POOLING + " channels_last"
)


def max_pool1d(
    x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
):
    """As `max_pool2d`, for x (N, C, L) or (C, L)."""
    parameters = (
        "max_pool1d", 1, "max", kernel_size, stride, padding, dilation, ceil_mode, False, None,
        return_indices,
    )
    return apply(POOL, (x,), parameters, None)


def max_pool2d(
    x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
):
    """The maximum of each window of x (N, C, H, W) or (C, H, W), as in PyTorch. NaN wins.

    `stride` is the kernel's size by default. `ceil_mode` keeps a last window that hangs over the
    edge. `return_indices` also returns each maximum's position in its flattened image.
    """
    parameters = (
        "max_pool2d", 2, "max", kernel_size, stride, padding, dilation, ceil_mode, False, None,
        return_indices,
    )
    return apply(POOL, (x,), parameters, None)


def avg_pool1d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    """As `avg_pool2d`, for x (N, C, L) or (C, L)."""
    parameters = (
        "avg_pool1d", 1, "average", kernel_size, stride, padding, 1, ceil_mode, count_include_pad,
        None, False,
    )
    return apply(POOL, (x,), parameters, None)


def avg_pool2d(
    x,
    kernel_size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    """The mean of each window of x (N, C, H, W) or (C, H, W), as in PyTorch. Integers give float64.

    `count_include_pad` counts padding among a window's cells, and `divisor_override` replaces the
    count. The other arguments are as for `max_pool2d`.
    """
    parameters = (
        "avg_pool2d", 2, "average", kernel_size, stride, padding, 1, ceil_mode, count_include_pad,
        divisor_override, False,
    )
    return apply(POOL, (x,), parameters, None)


def adaptive_avg_pool2d(x, output_size):
    """The means of windows that cut x (N, C, H, W) or (C, H, W) to `output_size`, as in PyTorch.

    The size is one integer or two, and None among two keeps that axis as it is.
    """
    x = take_one(x)
    cdef const tn_tensor* images = (<Handle>x).ptr
    if isinstance(output_size, (tuple, list)) and len(output_size) == 2 and images.ndim >= 2:
        output_size = tuple([
            images.sizes[images.ndim - 2 + axis] if size is None else size
            for axis, size in enumerate(output_size)
        ])
    parameters = (
        "adaptive_avg_pool2d", 2, "adaptive", output_size, 1, 0, 1, False, False, None, False
    )
    return apply(POOL, (x,), parameters, None)
