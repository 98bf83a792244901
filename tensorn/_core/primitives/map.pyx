"""Elementwise operations: those of the op table, and a few fixed chains of them."""

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t

from tensorn._core.capi cimport (
    TN_OP_COUNT_, TN_OP_clip, TN_OP_elu, TN_OP_gelu, TN_OP_gelu_tanh, TN_OP_leaky_relu,
    TN_OP_maximum, TN_OP_minimum, TN_OP_multiply, TN_OP_round, TN_OP_where, release_gil,
    restore_gil, tn_elementwise, tn_has_shape, tn_is_integer, tn_op, tn_op_infos, tn_operand,
    tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    ELEMENTWISE, NEEDS_OUT, TAKES_OUT, WEAK, Call, Primitive, apply, apply_items,
    define, finish, has_own_functions, operand_at, parameter_at, read_operand, take_in, take_one,
)
from tensorn._core.handle cimport Handle, shape_of

from functools import partial

from tensorn._core.hooks import above


cdef extern from "tensorn/gemm.h" nogil:
    tn_status tn_add_relu(tn_tensor** dst, tn_operand a, tn_operand b)
    tn_status tn_mul_add(tn_tensor** dst, tn_operand a, tn_operand b, tn_operand c)
    tn_status tn_axpy(tn_tensor* y, tn_operand alpha, const tn_tensor* x)
    tn_status tn_batch_norm(tn_tensor** dst, const tn_tensor* x, const tn_tensor* gamma,
                            const tn_tensor* beta, const tn_tensor* mean, const tn_tensor* var,
                            double eps)


cdef object run_op(Call* call):
    cdef tn_operand operands[3]
    cdef tn_op op = <tn_op>(<Primitive>call.primitive).code
    cdef int64_t most = 0 if call.result == NULL else call.result.count
    cdef Py_ssize_t k
    for k in range(call.count):
        read_operand(&operands[k], call, k)
        if operands[k].tensor != NULL and operands[k].tensor.count > most:
            most = operands[k].tensor.count
    cdef PyThreadState* gil = release_gil(<double>tn_op_infos[<int>op].cost * most)
    cdef tn_status status = tn_elementwise(&call.result, op, operands)
    restore_gil(gil)
    return finish(call, status)


cdef tuple define_table():
    cdef int op
    return tuple([
        define(tn_op_infos[op].name.decode(), run_op, "x y z"[:2 * tn_op_infos[op].arity], "",
               ELEMENTWISE | WEAK | TAKES_OUT, op)
        for op in range(<int>TN_OP_COUNT_)
    ])


cdef tuple TABLE = define_table()


cdef Handle apply_op(tn_op op, PyObject** operands, object out):
    return <Handle>apply_items(
        <Primitive>PyTuple_GET_ITEM(TABLE, op), operands, tn_op_infos[<int>op].arity, NULL, out
    )


def _call_method(name, function, /, *args, **options):
    return above.ufunc_method(name)(function, *args, **options)


def add_ufunc_members(function, int nin, int nout=1):
    """Give a function the methods of NumPy's ufuncs, which load when they are first called."""
    function.nin, function.nout = nin, nout
    for name in ("accumulate", "at", "outer", "reduce", "reduceat"):
        setattr(function, name, partial(_call_method, name, function))
    return function


cdef inline bint is_plain(out, where, dtype, casting, order) noexcept:
    return where is True and dtype is casting is order is None and type(out) is not tuple


cdef object function_of(tn_op op, str doc):
    def unary(x, /, out=None, *, where=True, dtype=None, casting=None, order=None):
        if is_plain(out, where, dtype, casting, order) and not has_own_functions(x):
            return elementwise(op, x, None, None, out)
        return above.call_with_options(function, (x,), out, where, dtype, casting, order)

    def binary(x, y, /, out=None, *, where=True, dtype=None, casting=None, order=None):
        if is_plain(out, where, dtype, casting, order):
            if not (has_own_functions(x) or has_own_functions(y)):
                return elementwise(op, x, y, None, out)
        return above.call_with_options(function, (x, y), out, where, dtype, casting, order)

    def ternary(x, y, z, /, out=None):
        return elementwise(op, x, y, z, out)

    function = (unary, binary, ternary)[tn_op_infos[<int>op].arity - 1]
    add_ufunc_members(function, tn_op_infos[<int>op].arity)
    function.__name__ = function.__qualname__ = tn_op_infos[<int>op].name.decode()
    function.__doc__ = doc
    return function


def row_function(str module, str name, str doc, /):
    """The function of a row that has no docstring in the op table, for a module to name."""
    function = function_of(<tn_op><int>[primitive.name for primitive in TABLE].index(name), doc)
    function.__module__ = module
    return function


# The rows that have a docstring. Those with options are written out below.
cdef dict table_functions():
    cdef int op
    return {
        tn_op_infos[op].name.decode(): function_of(<tn_op>op, tn_op_infos[op].doc.decode())
        for op in range(<int>TN_OP_COUNT_)
        if tn_op_infos[op].doc[0]
    }


globals().update(table_functions())


def where(condition, x=None, y=None, /, *, out=None):
    """`x` where the condition is nonzero, else `y`. With neither, `nonzero(condition)`."""
    if x is None and y is None and out is None:
        return above.nonzero(condition)
    cdef Handle result = elementwise(TN_OP_where, condition, x, y, out)
    if out is None:
        result.is_scalar = False  # NumPy's is no ufunc, and gives a 0-d array.
    return result


def rint(x, /, out=None):
    """`x` rounded to the nearest whole number, with ties to even, in its own dtype."""
    return elementwise(TN_OP_round, x, None, None, out)


def leaky_relu(x, /, alpha=0.01, *, out=None):
    """`x` where it is positive, else `alpha * x`."""
    return elementwise(TN_OP_leaky_relu, x, alpha, None, out)


def elu(x, /, alpha=1.0, *, out=None):
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return elementwise(TN_OP_elu, x, alpha, None, out)


def gelu(x, /, approximate="none", *, out=None):
    """`x` times the normal distribution function of `x`, or its "tanh" approximation."""
    if approximate != "none" and approximate != "tanh":
        raise ValueError(f'gelu: approximate must be "none" or "tanh", got {approximate!r}')
    return elementwise(TN_OP_gelu if approximate == "none" else TN_OP_gelu_tanh, x, None, None, out)


def clip(x, /, min=None, max=None, out=None, *, a_min=None, a_max=None):
    """`x` limited to the range from `min` to `max`; either may be None. NaN stays NaN.

    `a_min` and `a_max` are NumPy's older names for the bounds.
    """
    if a_min is not None or a_max is not None:
        if a_min is not None and min is not None or a_max is not None and max is not None:
            raise ValueError("clip: a bound is given twice")
        min, max = min if a_min is None else a_min, max if a_max is None else a_max
    if has_own_functions(x):
        if (found := above.left_to_owner("clip", x, min, max, out=out)) is not None:
            return found
    if min is None and max is None:
        return elementwise(TN_OP_maximum, x, x, None, out)
    if min is not None and max is not None:
        return elementwise(TN_OP_clip, x, min, max, out)
    if type(min) is int or type(max) is int:  # Only clip takes a bound beyond the dtype's range.
        x = take_one(x)
        if tn_is_integer((<Handle>x).ptr.dtype):
            return elementwise(TN_OP_clip, x, -1 << 64 if min is None else min,
                               1 << 64 if max is None else max, out)
    if max is None:
        return elementwise(TN_OP_maximum, x, min, None, out)
    return elementwise(TN_OP_minimum, x, max, None, out)


def hadamard(a, b, *, out=None):
    """The elementwise product of two tensors of one shape."""
    cdef Handle left, right
    left, right = take_in((a, b), out)
    if not tn_has_shape(left.ptr, right.ptr.ndim, right.ptr.sizes):
        raise ValueError(f"hadamard: a is {shape_of(left)} but b is {shape_of(right)}")
    return elementwise(TN_OP_multiply, left, right, None, out)


# Chains

# Reads the operands. Returns an upper bound on the count of elements that they broadcast to.
cdef double read_operands(tn_operand* operands, const Call* call) except -1:
    cdef double work = 1
    for k in range(call.count):
        read_operand(&operands[k], call, k)
        if operands[k].tensor != NULL:
            work *= operands[k].tensor.count
    return work


cdef object run_axpy(Call* call):
    cdef tn_operand operands[2]
    cdef double work = read_operands(operands, call)
    if operands[1].tensor == NULL:
        raise TypeError("axpy: x must be a tensor")
    cdef PyThreadState* gil = release_gil(work)
    cdef tn_status status = tn_axpy(call.result, operands[0], operands[1].tensor)
    restore_gil(gil)
    return finish(call, status)


cdef object run_add_relu(Call* call):
    cdef tn_operand operands[2]
    cdef PyThreadState* gil = release_gil(read_operands(operands, call))
    cdef tn_status status = tn_add_relu(&call.result, operands[0], operands[1])
    restore_gil(gil)
    return finish(call, status)


cdef object run_mul_add(Call* call):
    cdef tn_operand operands[3]
    cdef PyThreadState* gil = release_gil(read_operands(operands, call))
    cdef tn_status status = tn_mul_add(&call.result, operands[0], operands[1], operands[2])
    restore_gil(gil)
    return finish(call, status)


cdef object run_batch_norm(Call* call):
    cdef double eps = parameter_at(call, 0)
    cdef const tn_tensor* t[5]
    for k in range(5):
        t[k] = operand_at(call, k)
    cdef PyThreadState* gil = release_gil(t[0].count)
    cdef tn_status status = tn_batch_norm(&call.result, t[0], t[1], t[2], t[3], t[4], eps)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive AXPY = define("axpy", run_axpy, "alpha x", "", WEAK | NEEDS_OUT)
cdef Primitive ADD_RELU = define("add_relu", run_add_relu, "a b", "", WEAK | TAKES_OUT)
cdef Primitive MUL_ADD = define("mul_add", run_mul_add, "a b c", "", WEAK | TAKES_OUT)
cdef Primitive BATCH_NORM = define(
    "batch_norm", run_batch_norm, "x gamma beta mean var", "eps", TAKES_OUT
)


def axpy(alpha, x, y):
    """Add alpha * x to y in place, and return y. x and y have one shape."""
    if y is None:
        raise TypeError("axpy: y must be a tensor, not None")
    return apply(AXPY, (alpha, take_in((x,), y)[0]), (), y)


def fused_add_relu(a, b, *, out=None):
    """relu(a + b), in one pass."""
    return apply(ADD_RELU, (a, b), (), out)


def fused_mul_add(a, b, c, *, out=None):
    """a * b + c, in one pass."""
    return apply(MUL_ADD, (a, b, c), (), out)


def fused_batchnorm_inference(x, gamma, beta, mean, var, double eps=1e-5, *, out=None):
    """gamma * (x - mean) / sqrt(var + eps) + beta in one pass, for x (N, C, ...).

    The other four have one number for each channel.
    """
    return apply(BATCH_NORM, (x, gamma, beta, mean, var), (eps,), out)
