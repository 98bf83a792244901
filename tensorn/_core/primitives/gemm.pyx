"""Matrix products, contractions over labelled axes, and the choice of back end."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport int64_t, uint8_t

from tensorn._core.arguments cimport (
    check, dtype_code, dtype_object, read_axes, read_axis, read_choice, read_real,
)
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, TN_FLOAT64, TN_KIND_FLOAT, TN_MAX_DIMS, TN_OP_conj, TN_OP_multiply, release_gil,
    restore_gil, tn_axes, tn_check_axes, tn_check_axis, tn_compute_dtype, tn_dtype,
    tn_dtype_promote, tn_has_axis, tn_has_shape, tn_is_complex, tn_kind_of, tn_op, tn_op_infos,
    tn_status, tn_tensor, tn_tensor_new,
)
from tensorn._core.dispatch cimport (
    TAKES_OUT, Call, Primitive, apply_items, as_tensor, at_hand, define, finish, is_unwatched,
    items_of, operand_at, parameter_at, take_in, take_out,
)
from tensorn._core.handle cimport Handle, as_result, is_tensor, shape_of, wrap
from tensorn._core.primitives.map cimport elementwise
from tensorn._core.primitives.views cimport permuted, reshaped

from tensorn._core.hooks import above
from tensorn._core.primitives import einsum_plan


cdef extern from "tensorn/gemm.h" nogil:
    ctypedef enum tn_gemm_backend:
        TN_GEMM_OPENBLAS
    ctypedef struct tn_matmul_options:
        tn_dtype dtype
        double scale
    tn_gemm_backend tn_get_gemm_backend()
    tn_status tn_set_gemm_backend(tn_gemm_backend backend)
    tn_status tn_set_openblas_path(const char* path)
    tn_status tn_linear_with(tn_tensor** dst, const tn_tensor* x, const tn_tensor* weight,
                             const tn_linear_options* options)


cdef extern from "ops/gemm/product_rules.h" nogil:
    ctypedef struct tn_product_call:
        const char* op
        const tn_tensor* a
        const tn_tensor* b
        const tn_tensor* bias
        const tn_tensor* residual
        tn_activation activation
        tn_matmul_options options
    tn_status tn_product(tn_tensor** dst, const tn_product_call* call)
    int64_t tn_panel_width(const tn_tensor* weight)
    tn_status tn_packed_linear(tn_tensor** dst, const tn_tensor* x, const tn_tensor* panels,
                               int64_t outputs, const tn_linear_options* options)
    enum: TN_ACTIVATION_COUNT_
    tn_op tn_activation_op(tn_activation activation)


cdef extern from "ops/gemm/contract.h" nogil:
    ctypedef struct tn_contraction:
        const char* op
        const tn_tensor* operands[2]
        const uint8_t* labels[2]
        int ndim
        const uint8_t* result_labels
        tn_dtype dtype
    enum: TN_LEAST_BATCHED_DOT
    tn_status tn_contract(tn_tensor** dst, const tn_contraction* call)


cdef extern from "cpu/gemm/conjugate_dots.h" nogil:
    tn_status tn_cpu_conjugate_dots(const tn_tensor* y, const tn_tensor* a, const tn_tensor* b)


cdef extern from "cpu/gemm/blas.h" nogil:
    bint tn_blas_describe(char* text, size_t capacity)
    int tn_blas_limit


cdef tuple activation_names():
    cdef int code
    return (None, *[
        tn_op_infos[<int>tn_activation_op(<tn_activation>code)].name.decode()
        for code in range(1, <int>TN_ACTIVATION_COUNT_)
    ])


# Both in the order of their C enums.
cdef tuple BACKENDS = ("auto", "native", "openblas")
cdef tuple ACTIVATIONS = activation_names()

cdef object plan = einsum_plan.plan


cdef tn_activation read_activation(object name, str op) except? <tn_activation>-1:
    if name is None:
        return TN_ACTIVATION_NONE
    return <tn_activation>read_choice(name, ACTIVATIONS, op, "activation")


cdef object run_matmul(Call* call):
    cdef PyObject** given = call.parameters
    cdef PyObject* none = <PyObject*>None
    cdef tn_product_call product = tn_product_call(
        "matmul", operand_at(call, 0), operand_at(call, 1), NULL, NULL, TN_ACTIVATION_NONE,
        tn_matmul_options(TN_DTYPE_AUTO, 1),
    )
    if given[0] != <PyObject*>MATMUL.name:
        product.op = PyUnicode_AsUTF8(<object>given[0])
    if given[1] != none:
        product.options.dtype = dtype_code(<object>given[1], TN_DTYPE_AUTO)
    if given[2] != none:
        product.options.scale = read_real(<object>given[2], <object>given[0], "scale")
    if given[3] != none:
        product.activation = read_activation(<object>given[3], <object>given[0])
    cdef PyThreadState* gil = release_gil(product_work(product.a, product.b) / 2)
    cdef tn_status status = tn_product(&call.result, &product)
    restore_gil(gil)
    return finish(call, status)


cdef int read_linear_options(tn_linear_options* options, const Call* call) except -1:
    options.bias, options.residual = operand_at(call, 2), operand_at(call, 3)
    options.activation = read_activation(parameter_at(call, 0), "linear")
    options.dtype = TN_DTYPE_AUTO
    if call.parameters[1] != <PyObject*>None:
        options.dtype = dtype_code(parameter_at(call, 1), TN_DTYPE_AUTO)
    return 0


cdef object run_linear(Call* call):
    cdef tn_linear_options options
    read_linear_options(&options, call)
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef const tn_tensor* weight = operand_at(call, 1)
    cdef PyThreadState* gil = release_gil(product_work(x, weight))
    cdef tn_status status = tn_linear_with(&call.result, x, weight, &options)
    restore_gil(gil)
    return finish(call, status)


cdef object run_packed_linear(Call* call):
    cdef tn_linear_options options
    read_linear_options(&options, call)
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef const tn_tensor* panels = operand_at(call, 1)
    cdef int64_t outputs = parameter_at(call, 2)
    cdef PyThreadState* gil = release_gil(product_work(x, panels))
    cdef tn_status status = tn_packed_linear(&call.result, x, panels, outputs, &options)
    restore_gil(gil)
    return finish(call, status)


# A label is a byte. Each axis of an operand and of the result has one.
cdef object run_contraction(Call* call):
    cdef tn_contraction work
    cdef bytes labels
    cdef double amount = 1
    cdef int side
    work.op = PyUnicode_AsUTF8(parameter_at(call, 0))
    for side in range(2):
        labels = parameter_at(call, 1 + side)
        work.operands[side], work.labels[side] = operand_at(call, side), labels
        if work.operands[side] != NULL:
            amount *= work.operands[side].count
            if len(labels) != work.operands[side].ndim:
                raise ValueError(f"contraction: operand {side} needs a label for each axis")
    labels = parameter_at(call, 3)
    work.ndim, work.result_labels = len(labels), labels
    work.dtype = dtype_code(parameter_at(call, 4), TN_FLOAT64)
    cdef PyThreadState* gil = release_gil(amount)
    cdef tn_status status = tn_contract(&call.result, &work)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive MATMUL = define("matmul", run_matmul, "a b", "op dtype scale activation", TAKES_OUT)
cdef Primitive LINEAR = define(
    "linear", run_linear, "x weight bias? residual?", "activation dtype", TAKES_OUT
)
define(
    "packed_linear", run_packed_linear, "x panels bias? residual?", "activation dtype outputs",
    TAKES_OUT,
)
cdef Primitive CONTRACTION = define(
    "contraction", run_contraction, "a b?", "op a_labels b_labels labels dtype", TAKES_OUT
)
cdef tuple PLAIN = (MATMUL.name, None, None, None)


# Products

cdef object plain_product(object a, object b, object out):
    cdef PyObject* operands[2]
    operands[0], operands[1] = <PyObject*>a, <PyObject*>b
    return apply_items(MATMUL, operands, 2, items_of(PLAIN), out)


cdef object product(str op, a, b, out, dtype=None, scale=None, activation=None):
    cdef PyObject* operands[2]
    cdef PyObject* given[4]
    operands[:] = [<PyObject*>a, <PyObject*>b]
    given[:] = [<PyObject*>op, <PyObject*>dtype, <PyObject*>scale, <PyObject*>activation]
    return apply_items(MATMUL, operands, 2, given, out)


def matmul(a, b, /, out=None, *, dtype=None, scale=None):
    """The matrix product a @ b. Leading axes broadcast; a vector is a row or a column.

    `dtype` is that of the result, and sums are at least as wide. `scale` multiplies the sums
    before they are rounded. Low-precision floats are summed in float32.
    """
    if dtype is None and scale is None:
        return plain_product(a, b, out)
    return product("matmul", a, b, out, dtype, scale)


def batched_matmul(a, b, *, out=None):
    """The products a[i] @ b[i], for a (batch, m, k) and b (batch, k, n)."""
    cdef Handle left, right
    left, right = take_in((a, b), out)
    if left.ptr.ndim != 3 or right.ptr.ndim != 3 or left.ptr.sizes[0] != right.ptr.sizes[0]:
        raise ValueError(
            "batched_matmul: a and b must be (batch, m, k) and (batch, k, n), "
            f"not {shape_of(left)} and {shape_of(right)}"
        )
    return product("batched_matmul", left, right, out)


def dot(a, b, out=None):
    """As NumPy's dot: the sum over a's last axis and b's only or second-to-last one.

    Neither operand is conjugated, and a 0-d one simply multiplies.
    """
    cdef Handle left, right
    if is_tensor(a) and is_tensor(b):
        left, right = <Handle>a, <Handle>b
    else:
        left, right = take_in((a, b), out)
    if left.ptr.ndim == 0 or right.ptr.ndim == 0:
        return elementwise(TN_OP_multiply, left, right, None, out)
    if left.ptr.ndim == 1 or right.ptr.ndim <= 2:
        return product("dot", left, right, out)
    if shape_of(left)[-1] != shape_of(right)[-2]:
        raise ValueError(
            f"dot: a {shape_of(left)} has {shape_of(left)[-1]} columns "
            f"but b {shape_of(right)} has {shape_of(right)[-2]} rows"
        )
    # Each row of a becomes a matrix of its own, which broadcasts against all of b's.
    left = left[(..., *(None,) * (right.ptr.ndim - 1), slice(None))]
    if out is None:
        return product("dot", left, right, None)[..., 0, :]
    result = take_out(out)
    product("dot", left, right, result[..., None, :])
    return result


def outer(a, b, out=None):
    """The matrix of a[i] * b[j]. Operands that are not vectors are flattened."""
    cdef Handle left, right
    left, right = take_in((a, b), out)
    left, right = reshaped(left, (left.ptr.count, 1)), reshaped(right, (1, right.ptr.count))
    return product("outer", left, right, out)


def fused_matmul_relu(a, b, *, out=None):
    """relu(a @ b), in one pass."""
    return product("fused_matmul_relu", a, b, out, None, None, "relu")


def gram(x, *, out=None):
    """x @ x.T for a matrix x: the inner products of its rows."""
    cdef Handle src = take_in((x,), out)[0]
    if src.ptr.ndim != 2:
        raise ValueError(f"gram: x must be a matrix, not of shape {shape_of(src)}")
    return product("gram", src, permuted(src, None), out)


def bilinear(x, a, y):
    """The number x @ a @ y, for x (m,), a (m, n) and y (n,)."""
    cdef Handle left, matrix, right
    left, matrix, right = take_in((x, a, y))
    if (
        (left.ptr.ndim != 1 or matrix.ptr.ndim != 2 or right.ptr.ndim != 1)
        or left.ptr.count != matrix.ptr.sizes[0]
        or right.ptr.count != matrix.ptr.sizes[1]
    ):
        raise ValueError(
            "bilinear: x, a and y must be (m,), (m, n) and (n,), "
            f"not {shape_of(left)}, {shape_of(matrix)} and {shape_of(right)}"
        )
    cdef tn_dtype dtype = tn_dtype_promote(matrix.ptr.dtype, right.ptr.dtype)
    dtype = tn_dtype_promote(dtype, left.ptr.dtype)
    right = product("bilinear", matrix, right, None, dtype_object(tn_compute_dtype(dtype)))
    return product("bilinear", left, right, None, dtype_object(dtype))


def linear(x, weight, bias=None, *, activation=None, residual=None, dtype=None, out=None):
    """activation(x @ weight.T + bias + residual) in one pass, for x (..., in) and weight (out, in).

    `weight` may also come from `pack` or `quantize`. `activation` is None, "relu", "leaky_relu",
    "elu", "gelu", "gelu_tanh", "sigmoid", "silu" or "tanh". `residual` broadcasts to the result.
    `dtype` is that of the result, and sums are at least as wide.
    """
    if type(residual) in (int, float, complex):
        from tensorn._core.layers.weight import weak_residual

        residual = weak_residual(residual, x, weight, bias)
    if not is_tensor(weight) and hasattr(weight, "_linear"):  # See layers/weight.py.
        return weight._linear(x, bias, activation, residual, dtype, out)
    cdef PyObject* operands[4]
    cdef PyObject* given[2]
    operands[:] = [<PyObject*>x, <PyObject*>weight, <PyObject*>bias, <PyObject*>residual]
    given[:] = [<PyObject*>activation, <PyObject*>dtype]
    return apply_items(LINEAR, operands, 4, given, out)


def panel_width(weight):
    """How many output features `pack` puts in a panel; 0 if the weight is best left plain."""
    return tn_panel_width(as_tensor(weight).ptr)


# Contractions

# b and out may be None.
cdef Handle contract_labels(str op, Handle a, bytes a_labels, Handle b, bytes b_labels,
                            bytes labels, tn_dtype dtype, object out):
    cdef PyObject* operands[2]
    operands[0], operands[1] = <PyObject*>a, <PyObject*>b
    cdef tuple parameters = (op, a_labels, b_labels, labels, dtype_object(dtype))
    return <Handle>apply_items(CONTRACTION, operands, 2, items_of(parameters), out)


def einsum(spec, /, *operands, out=None, dtype=None, order=None, casting="safe", optimize=True):
    """The Einstein sum, in NumPy's language: "ij,jk->ik", "...ii", or lists of integers.

    Three or more operands are multiplied in pairs, in a planned order. `optimize` may also be
    "greedy", "optimal", a path from `numpy.einsum_path`, or False for left to right. With `dtype`,
    the operands are first cast to it, if the rule `casting` allows.
    """
    if not isinstance(spec, str):
        spec, operands = einsum_plan.from_sublists((spec, *operands))
    if dtype is not None:
        operands = take_in(operands, out)
        operands = tuple([x.astype(dtype, None, casting, copy=False) for x in operands])
    if order is not None and out is None:
        return above.in_order(einsum(spec, *operands, optimize=optimize), order, "einsum")
    cdef Handle a, b, target = take_out(out)
    cdef list key = [spec, "auto" if optimize is True else einsum_plan.as_strategy(optimize)]
    cdef list tensors = []
    for a in take_in(operands, target):
        tensors.append(a)
        key.append(shape_of(a))
    cdef tuple step, steps = plan(*key)
    cdef tn_dtype code = (<Handle>tensors[0]).ptr.dtype
    for a in tensors:
        code = tn_dtype_promote(code, a.ptr.dtype)
    if target is not None and tn_kind_of(code) < TN_KIND_FLOAT:
        if tn_dtype_promote(code, target.ptr.dtype) == target.ptr.dtype:
            code = target.ptr.dtype

    cdef Py_ssize_t left = len(steps), first, second
    for step in steps:
        left -= 1
        first, second = step[0], step[1]
        a, b = tensors[first], None if second < 0 else tensors[second]
        tensors[first] = tensors[second] = None
        tensors.append(
            contract_labels(
                "einsum", a, step[2], b, step[3], step[4],
                tn_compute_dtype(code) if left else code, None if left else target,
            )
        )
        if left:
            PyErr_CheckSignals()
    return tensors[-1]


def tensordot(x1, x2, /, axes=2):
    """The sum of products over x1's last `axes` axes and x2's first, or over two lists of axes.

    The result has x1's other axes, then x2's. Neither operand is conjugated.
    """
    cdef Handle a, b
    a, b = take_in((x1, x2))
    cdef int left[TN_MAX_DIMS]
    cdef int right[TN_MAX_DIMS]
    cdef int i, count, ndim = 0
    if isinstance(axes, (tuple, list)):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be a number or two lists, not {axes!r}")
        count = read_axes(left, axes[0], "tensordot")
        if read_axes(right, axes[1], "tensordot") != count:
            raise ValueError(f"tensordot: the lists of axes {axes!r} differ in length")
    else:
        count = read_axis(axes, "tensordot")
        if not 0 <= count <= min(a.ptr.ndim, b.ptr.ndim):
            raise ValueError(
                f"tensordot: x1 {shape_of(a)} and x2 {shape_of(b)} cannot share {count} axes"
            )
        for i in range(count):
            left[i], right[i] = a.ptr.ndim - count + i, i
    cdef tn_axes a_summed, b_summed
    check(tn_check_axes(&a_summed, "tensordot", count, left, a.ptr.ndim))
    check(tn_check_axes(&b_summed, "tensordot", count, right, b.ptr.ndim))

    cdef uint8_t a_labels[TN_MAX_DIMS]
    cdef uint8_t b_labels[TN_MAX_DIMS]
    cdef uint8_t labels[2 * TN_MAX_DIMS]
    for i in range(a.ptr.ndim):
        a_labels[i] = labels[ndim] = i
        ndim += not tn_has_axis(a_summed, i)
    for i in range(b.ptr.ndim):
        b_labels[i] = labels[ndim] = TN_MAX_DIMS + i
        ndim += not tn_has_axis(b_summed, i)
    if ndim > TN_MAX_DIMS:
        raise ValueError(f"tensordot: the result would have {ndim} axes, over {<int>TN_MAX_DIMS}")
    for i in range(count):
        left[i] %= a.ptr.ndim
        right[i] %= b.ptr.ndim
        if a.ptr.sizes[left[i]] != b.ptr.sizes[right[i]]:
            raise ValueError(
                f"tensordot: axis {left[i]} of x1 {shape_of(a)} has size {a.ptr.sizes[left[i]]} "
                f"but axis {right[i]} of x2 {shape_of(b)} has size {b.ptr.sizes[right[i]]}"
            )
        b_labels[right[i]] = left[i]
    cdef tn_dtype dtype = tn_dtype_promote(a.ptr.dtype, b.ptr.dtype)
    a = contract_labels(
        "tensordot", a, a_labels[:a.ptr.ndim], b, b_labels[:b.ptr.ndim], labels[:ndim], dtype, None
    )
    a.is_scalar = False  # NumPy's gives a 0-d array.
    return a


# The short way for complex rows on the host, which spares a copy of the conjugates; or None.
# It takes only what a contraction would do as native products, and so gives the same bits.
cdef object conjugate_dots(Handle x, Handle y):
    cdef const tn_tensor* a = at_hand(<PyObject*>x)
    cdef const tn_tensor* b = at_hand(<PyObject*>y)
    cdef tn_tensor* sums
    if a == NULL or b == NULL or not (a.contiguous and b.contiguous and a.count and is_unwatched()):
        return None
    if a.dtype != b.dtype or not tn_has_shape(a, b.ndim, b.sizes):
        return None
    cdef int64_t least = 2 if a.ndim == 1 else TN_LEAST_BATCHED_DOT
    if a.sizes[a.ndim - 1] < least or tn_get_gemm_backend() == TN_GEMM_OPENBLAS:
        return None
    check(tn_tensor_new(&sums, a.dtype, a.ndim - 1, a.sizes, NULL))
    cdef Handle result = wrap(sums)
    cdef PyThreadState* gil = release_gil(a.count)
    cdef tn_status status = tn_cpu_conjugate_dots(sums, a, b)
    restore_gil(gil)
    check(status)
    return as_result(result)


def vecdot(x1, x2, /, out=None, *, axis=-1):
    """The sums of conj(x1) * x2 along an axis of each. The other axes broadcast."""
    cdef Handle t, a, b
    a, b = take_in((x1, x2), out)
    # The summed axis is labelled 0, and the others from 1 up, starting on the right.
    cdef uint8_t labels[3][TN_MAX_DIMS]
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int i, side, summed, label, ndim = max(a.ptr.ndim, b.ptr.ndim) - 1
    for side in range(2):
        t = b if side else a
        summed = read_axis(axis, "vecdot")
        check(tn_check_axis(&summed, "vecdot", t.ptr.ndim))
        for i in range(t.ptr.ndim):
            labels[side][i] = label = 0 if i == summed else t.ptr.ndim - i - (i < summed)
            if side == 0:
                sizes[label] = t.ptr.sizes[i]
            elif label < a.ptr.ndim and sizes[label] != t.ptr.sizes[i]:
                if label == 0 or 1 not in (sizes[label], t.ptr.sizes[i]):
                    raise ValueError(
                        f"vecdot: an axis has size {sizes[label]} in x1 {shape_of(a)} "
                        f"but {t.ptr.sizes[i]} in x2 {shape_of(b)}"
                    )
    for i in range(ndim):
        labels[2][i] = ndim - i
    if tn_is_complex(a.ptr.dtype):
        if out is None and summed == b.ptr.ndim - 1 and (sums := conjugate_dots(a, b)) is not None:
            return sums
        a = elementwise(TN_OP_conj, a, None, None, None)
    cdef tn_dtype dtype = tn_dtype_promote(a.ptr.dtype, b.ptr.dtype)
    return contract_labels(
        "vecdot", a, labels[0][:a.ptr.ndim], b, labels[1][:b.ptr.ndim], labels[2][:ndim], dtype, out
    )


# Back ends

def set_backend(name):
    """Choose the code that multiplies matrices on the CPU, for the whole process.

    "native" is tensorn's own, "openblas" is OpenBLAS (a RuntimeError if it cannot be loaded), and
    "auto", the default, takes whichever is faster for the dtypes and shapes at hand.
    """
    cdef int code = read_choice(name, BACKENDS, "set_backend", "the back end")
    check(tn_set_gemm_backend(<tn_gemm_backend>code))


def get_backend():
    """The name of the current back end."""
    return BACKENDS[<int>tn_get_gemm_backend()]


def set_openblas_path(bytes path not None):
    """Name the library to open when OpenBLAS is first needed."""
    check(tn_set_openblas_path(path))


def describe_openblas():
    """Load OpenBLAS, and return its version and build, or why it is unavailable."""
    cdef char text[512]
    cdef bint loaded = tn_blas_describe(text, sizeof(text))
    description = " ".join((<char*>text).decode("utf-8", "replace").split())
    return description if loaded else f"unavailable: {description}"


def set_blas_limit(int limit):
    """For tests: set the largest size that OpenBLAS is given, and return the old one."""
    global tn_blas_limit
    if limit < 1:
        raise ValueError(f"set_blas_limit: the limit must be positive, not {limit}")
    old, tn_blas_limit = tn_blas_limit, limit
    return old
