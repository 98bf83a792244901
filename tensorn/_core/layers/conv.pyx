"""Convolution and pooling."""

from cpython.number cimport PyNumber_Index
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check, read_choice
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, release_gil, restore_gil, tn_dtype, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    OPEN_RESULT, TAKES_OUT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport wrap, wrap_pair
from tensorn._core.primitives.gemm cimport TN_ACTIVATION_NONE, read_activation, tn_activation


cdef extern from "tensorn/conv.h" nogil:
    ctypedef struct tn_window:
        int64_t stride[2]
        int64_t padding[2]
        int64_t dilation[2]
    ctypedef struct tn_conv_options:
        tn_window window
        int64_t groups
        int64_t extra[2]
        tn_activation activation
    ctypedef struct tn_pooling_options:
        int64_t kernel[2]
        tn_window window
        bint ceil_mode
        bint count_padding
        int64_t divisor
    tn_status tn_residual_block(tn_tensor** dst, const tn_tensor* x, const tn_tensor* w1,
                                const tn_tensor* w2, const tn_tensor* b1, const tn_tensor* b2)
    tn_status tn_max_pool2d(tn_tensor** dst, tn_tensor** indices, const tn_tensor* x,
                            const tn_pooling_options* options)
    tn_status tn_avg_pool2d(tn_tensor** dst, const tn_tensor* x, const tn_pooling_options* options)


cdef extern from "ops/conv/window.h" nogil:
    ctypedef struct tn_conv_call:
        const char* op
        const tn_tensor* x
        const tn_tensor* weight
        const tn_tensor* bias
        const tn_tensor* residual
        bint transposed
        tn_dtype dtype
        tn_conv_options options
    tn_status tn_convolve(tn_tensor** dst, const tn_conv_call* call)


cdef int64_t read_integer(object value, str op, str name) except? -1:
    try:
        return PyNumber_Index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} takes integers, not {value!r}") from None
    except OverflowError:
        raise ValueError(f"{op}: {name} is out of range: {value}") from None


cdef int read_pair(int64_t* pair, object value, str op, str name) except -1:
    if not isinstance(value, (tuple, list)):
        pair[0] = pair[1] = read_integer(value, op, name)
    elif 1 <= len(value) <= 2:
        pair[0] = read_integer(value[0], op, name)
        pair[1] = read_integer(value[-1], op, name)
    else:
        raise ValueError(f"{op}: {name} must be one integer or two, not {value!r}")
    return 0


cdef int read_window(tn_window* window, stride, padding, dilation, str op) except -1:
    read_pair(window.stride, stride, op, "stride")
    read_pair(window.padding, padding, op, "padding")
    return read_pair(window.dilation, dilation, op, "dilation")


# `conv` has its name and options.
cdef object convolve(Call* call, tn_conv_call* conv):
    conv.x, conv.weight, conv.bias = operand_at(call, 0), operand_at(call, 1), operand_at(call, 2)
    conv.residual, conv.dtype = NULL, TN_DTYPE_AUTO
    cdef PyThreadState* gil = release_gil(<double>conv.x.count * conv.weight.count)
    cdef tn_status status = tn_convolve(&call.result, conv)
    restore_gil(gil)
    return finish(call, status)


cdef object run_conv2d(Call* call):
    cdef str op = parameter_at(call, 0)
    stride, padding = parameter_at(call, 1), parameter_at(call, 2)
    cdef const tn_tensor* filters = operand_at(call, 1)
    cdef bint named = isinstance(padding, str)
    cdef tn_conv_call conv
    cdef tn_window* window = &conv.options.window
    conv.op, conv.transposed = PyUnicode_AsUTF8(op), False
    conv.options.groups = read_integer(parameter_at(call, 4), op, "groups")
    conv.options.activation = read_activation(parameter_at(call, 5), op)
    conv.options.extra = [0, 0]
    read_window(window, stride, 0 if named else padding, parameter_at(call, 3), op)
    if named and read_choice(padding, ("valid", "same"), op, "padding") and filters.ndim == 4:
        if window.stride[0] != 1 or window.stride[1] != 1:
            raise ValueError(f"{op}: padding 'same' needs a stride of 1, not {stride!r}")
        for axis in range(2):
            if 0 < window.dilation[axis] <= 2**30 and 0 < filters.sizes[2 + axis] <= 2**30:
                window.padding[axis], conv.options.extra[axis] = divmod(
                    (filters.sizes[2 + axis] - 1) * window.dilation[axis], 2
                )
    return convolve(call, &conv)


cdef object run_conv_transpose2d(Call* call):
    cdef str op = "conv_transpose2d"
    stride, padding, dilation = parameter_at(call, 0), parameter_at(call, 1), parameter_at(call, 2)
    cdef tn_conv_call conv
    conv.op, conv.transposed = "conv_transpose2d", True
    conv.options.groups = read_integer(parameter_at(call, 3), op, "groups")
    conv.options.activation = TN_ACTIVATION_NONE
    read_pair(conv.options.extra, parameter_at(call, 4), op, "output_padding")
    read_window(&conv.options.window, stride, padding, dilation, op)
    return convolve(call, &conv)


cdef object run_residual_block(Call* call):
    cdef const tn_tensor* t[5]
    for k in range(5):
        t[k] = operand_at(call, k)
    cdef PyThreadState* gil = release_gil(<double>t[0].count * t[1].count)
    cdef tn_status status = tn_residual_block(&call.result, t[0], t[1], t[2], t[3], t[4])
    restore_gil(gil)
    return finish(call, status)


# The first four parameters are the same for both kinds.
cdef int read_pooling(tn_pooling_options* options, const Call* call, object dilation) except -1:
    cdef str op = (<Primitive>call.primitive).name
    size, stride, padding = parameter_at(call, 0), parameter_at(call, 1), parameter_at(call, 2)
    options.ceil_mode, options.count_padding, options.divisor = parameter_at(call, 3), False, 0
    read_pair(options.kernel, size, op, "kernel_size")
    return read_window(&options.window, size if stride is None else stride, padding, dilation, op)


cdef object run_max_pool2d(Call* call):
    cdef tn_pooling_options options
    read_pooling(&options, call, parameter_at(call, 4))
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef tn_tensor* indices = NULL
    cdef tn_tensor** wanted = &indices if parameter_at(call, 5) else NULL
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_max_pool2d(&call.result, wanted, src, &options)
    restore_gil(gil)
    check(status)
    return wrap_pair(call.result, indices) if wanted else wrap(call.result)


cdef object run_avg_pool2d(Call* call):
    cdef tn_pooling_options options
    read_pooling(&options, call, 1)
    options.count_padding = parameter_at(call, 4)
    if parameter_at(call, 5) is not None:
        options.divisor = read_integer(parameter_at(call, 5), "avg_pool2d", "divisor_override")
        if options.divisor == 0:
            raise ValueError("avg_pool2d: divisor_override must not be 0")
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_avg_pool2d(&call.result, src, &options)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive CONV2D = define(
    "conv2d", run_conv2d, "x weight bias?", "op stride padding dilation groups activation",
    TAKES_OUT,
)
cdef Primitive CONV_TRANSPOSE2D = define(
    "conv_transpose2d", run_conv_transpose2d, "x weight bias?",
    "stride padding dilation groups output_padding", TAKES_OUT,
)
cdef Primitive RESIDUAL_BLOCK = define("residual_block", run_residual_block, "x w1 w2 b1? b2?")
cdef Primitive MAX_POOL2D = define(
    "max_pool2d", run_max_pool2d, "x",
    "kernel_size stride padding ceil_mode dilation return_indices", OPEN_RESULT,
)
cdef Primitive AVG_POOL2D = define(
    "avg_pool2d", run_avg_pool2d, "x",
    "kernel_size stride padding ceil_mode count_include_pad divisor_override",
)


def conv2d(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, *, activation=None, out=None
):
    """The convolution of x (N, C, H, W) or (C, H, W) with weight (K, C / groups, kH, kW).

    As in PyTorch, the kernel is not flipped; stride, padding and dilation are one integer or two,
    and padding may be "valid" or "same". `activation` is as for `linear`.
    """
    parameters = "conv2d", stride, padding, dilation, groups, activation
    return apply(CONV2D, (x, weight, bias), parameters, out)


def fused_conv_relu(x, weight, bias=None, stride=1, padding=0):
    """relu(conv2d(x, weight, bias, stride, padding)), in one pass."""
    parameters = "fused_conv_relu", stride, padding, 1, 1, "relu"
    return apply(CONV2D, (x, weight, bias), parameters, None)


def conv_transpose2d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, *, out=None
):
    """The transpose of `conv2d`, for x (N, C, H, W) or (C, H, W), weight (C, K / groups, kH, kW).

    `padding` is cut from each side of the result, and `output_padding` cells are added at its
    bottom and right.
    """
    parameters = stride, padding, dilation, groups, output_padding
    return apply(CONV_TRANSPOSE2D, (x, weight, bias), parameters, out)


def fused_residual_block(x, w1, w2, b1=None, b2=None):
    """relu(x + f(relu(f(x, w1) + b1), w2) + b2), in two passes.

    For matrices w1 (in, hidden) and w2 (hidden, in), f is x @ w. For 4-d weights with odd kernel
    sizes, it is the `conv2d` that keeps the size of the image.
    """
    return apply(RESIDUAL_BLOCK, (x, w1, w2, b1, b2), (), None)


def max_pool2d(
    x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
):
    """The maximum of each window of x (N, C, H, W) or (C, H, W), as in PyTorch. NaN wins.

    `stride` is the kernel's size by default. `ceil_mode` keeps a last window that hangs over the
    edge. `return_indices` also returns each maximum's position in its flattened image.
    """
    parameters = kernel_size, stride, padding, ceil_mode, dilation, return_indices
    return apply(MAX_POOL2D, (x,), parameters, None)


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
    parameters = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return apply(AVG_POOL2D, (x,), parameters, None)
