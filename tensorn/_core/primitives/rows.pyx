"""Softmax, the norm layers, and running sums and products."""

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState

from tensorn._core.arguments cimport dtype_code, read_axis
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, release_gil, restore_gil, tn_dtype, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    TAKES_OUT, Call, Primitive, apply, apply_items, define, finish, has_own_functions, operand_at,
    parameter_at, take_in,
)
from tensorn._core.handle cimport Handle
from tensorn._core.primitives.views cimport reshaped

from tensorn._core.hooks import above


cdef extern from "tensorn/rows.h" nogil:
    tn_status tn_softmax(tn_tensor** dst, const tn_tensor* src, int axis)
    tn_status tn_log_softmax(tn_tensor** dst, const tn_tensor* src, int axis)
    tn_status tn_layer_norm(tn_tensor** dst, const tn_tensor* src, const tn_tensor* weight,
                            const tn_tensor* bias, double eps)
    tn_status tn_rms_norm(tn_tensor** dst, const tn_tensor* src, const tn_tensor* weight,
                          double eps)
    tn_status tn_cumsum(tn_tensor** dst, const tn_tensor* src, int axis, tn_dtype dtype,
                        bint include_initial)
    tn_status tn_cumprod(tn_tensor** dst, const tn_tensor* src, int axis, tn_dtype dtype,
                         bint include_initial)


cdef object run_softmax(Call* call):
    cdef Primitive primitive = <Primitive>call.primitive
    cdef int axis = read_axis(parameter_at(call, 0), primitive.name)
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = (
        tn_log_softmax(&call.result, src, axis) if primitive.code
        else tn_softmax(&call.result, src, axis)
    )
    restore_gil(gil)
    return finish(call, status)


cdef object run_norm(Call* call):
    cdef Primitive primitive = <Primitive>call.primitive
    cdef double eps
    try:
        eps = parameter_at(call, 0)
    except TypeError:
        kind = type(parameter_at(call, 0)).__name__
        raise TypeError(f"{primitive.name}: eps must be a real number, not {kind}") from None
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef const tn_tensor* weight = operand_at(call, 1)
    cdef const tn_tensor* bias = operand_at(call, 2) if primitive.code else NULL
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = (
        tn_layer_norm(&call.result, src, weight, bias, eps) if primitive.code
        else tn_rms_norm(&call.result, src, weight, eps)
    )
    restore_gil(gil)
    return finish(call, status)


cdef object run_scan(Call* call):
    cdef str op = parameter_at(call, 0)
    cdef Handle src = <Handle>call.operands[0]
    axis = parameter_at(call, 1)
    if axis is None and src.ptr.ndim > 1:
        raise ValueError(f"{op}: an input of shape {src.shape} needs an axis")
    cdef int along = 0 if axis is None else read_axis(axis, op)
    cdef tn_dtype dtype = dtype_code(parameter_at(call, 2), TN_DTYPE_AUTO)
    cdef bint initial = parameter_at(call, 3), multiplies = (<Primitive>call.primitive).code
    cdef PyThreadState* gil = release_gil(src.ptr.count)
    cdef tn_status status = (
        tn_cumprod(&call.result, src.ptr, along, dtype, initial) if multiplies
        else tn_cumsum(&call.result, src.ptr, along, dtype, initial)
    )
    restore_gil(gil)
    return finish(call, status)


cdef Primitive SOFTMAX = define("softmax", run_softmax, "x", "axis", TAKES_OUT, False)
cdef Primitive LOG_SOFTMAX = define("log_softmax", run_softmax, "x", "axis", TAKES_OUT, True)
cdef Primitive RMS_NORM = define("rms_norm", run_norm, "x weight?", "eps", TAKES_OUT, False)
cdef Primitive LAYER_NORM = define(
    "layer_norm", run_norm, "x weight? bias?", "eps", TAKES_OUT, True
)
cdef Primitive CUMSUM = define("cumsum", run_scan, "x", "op axis dtype initial", TAKES_OUT, False)
cdef Primitive CUMPROD = define("cumprod", run_scan, "x", "op axis dtype initial", TAKES_OUT, True)


cdef object softmax_of(Primitive primitive, x, axis, out):
    cdef PyObject* operand = <PyObject*>x
    cdef PyObject* parameter = <PyObject*>axis
    return apply_items(primitive, &operand, 1, &parameter, out)


cdef object norm_of(Primitive primitive, x, weight, bias, eps, out):
    cdef PyObject* operands[3]
    cdef PyObject* parameter = <PyObject*>eps
    operands[0], operands[1], operands[2] = <PyObject*>x, <PyObject*>weight, <PyObject*>bias
    return apply_items(primitive, operands, len(primitive.operands), &parameter, out)


def softmax(x, axis=-1, *, out=None):
    """Return exp(x) / sum(exp(x)) along an axis, without overflow.

    Integers become floats as they do in `exp`. An element of -inf gives 0. A row that holds NaN or
    +inf, or nothing but -inf, gives NaNs.
    """
    return softmax_of(SOFTMAX, x, axis, out)


def log_softmax(x, axis=-1, *, out=None):
    """Return the logarithm of `softmax`, which stays finite where that underflows."""
    return softmax_of(LOG_SOFTMAX, x, axis, out)


def layer_norm(x, weight=None, bias=None, eps=1e-5, *, out=None):
    """Return (x - mean) / sqrt(variance + eps) * weight + bias along the last axis.

    `weight` and `bias` are vectors as long as that axis. The result has the float dtype of x,
    whatever theirs are.
    """
    return norm_of(LAYER_NORM, x, weight, bias, eps, out)


def rms_norm(x, weight=None, eps=1e-6, *, out=None):
    """Return x / sqrt(mean(x**2) + eps) * weight along the last axis, in the float dtype of x."""
    return norm_of(RMS_NORM, x, weight, None, eps, out)


cdef Handle flat_unless(x, axis, out):
    cdef Handle t = take_in((x,), out)[0]
    return reshaped(t, t.ptr.count) if axis is None and t.ptr.ndim > 1 else t


cdef object scan(Primitive primitive, str op, object x, object axis, object dtype, object out):
    if has_own_functions(x):
        if (found := above.left_to_owner(op, x, axis=axis, dtype=dtype, out=out)) is not None:
            return found
    return apply(primitive, (flat_unless(x, axis, out),), (op, axis, dtype, False), out)


def cumsum(x, axis=None, dtype=None, out=None):
    """Return the running sum along an axis, or of the flattened tensor.

    bool and integers widen to 64 bits unless `dtype` is given. Floats are added in order in
    float64, and each output is rounded once.
    """
    return scan(CUMSUM, "cumsum", x, axis, dtype, out)


def cumprod(x, axis=None, dtype=None, out=None):
    """Return the running product along an axis, or of the flattened tensor. See `cumsum`."""
    return scan(CUMPROD, "cumprod", x, axis, dtype, out)


def cumulative_sum(x, /, *, axis=None, dtype=None, out=None, include_initial=False):
    """Return `cumsum`, after a leading 0 if `include_initial`. Only a vector needs no axis."""
    return apply(CUMSUM, (x,), ("cumulative_sum", axis, dtype, include_initial), out)


def cumulative_prod(x, /, *, axis=None, dtype=None, out=None, include_initial=False):
    """Return `cumprod`, after a leading 1 if `include_initial`. Only a vector needs no axis."""
    return apply(CUMPROD, (x,), ("cumulative_prod", axis, dtype, include_initial), out)
