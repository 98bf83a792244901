"""Reductions. Most of these functions are also the Tensor methods of their names."""

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.tuple cimport PyTuple_GET_ITEM

from tensorn._core.arguments cimport dtype_code, read_axes, read_axis
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, TN_MAX_DIMS, TN_REDUCE_ALL, TN_REDUCE_ANY, TN_REDUCE_ARGMAX, TN_REDUCE_ARGMIN,
    TN_REDUCE_LOGSUMEXP, TN_REDUCE_MAX, TN_REDUCE_MEAN, TN_REDUCE_MIN, TN_REDUCE_NORM,
    TN_REDUCE_PROD, TN_REDUCE_STD, TN_REDUCE_SUM, TN_REDUCE_VAR, release_gil, restore_gil,
    tn_reduce, tn_reduce_options, tn_reduction, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    REDUCTION, TAKES_OUT, Call, Primitive, apply_items, define, finish, has_own_functions,
    operand_at, take_in, truth,
)
from tensorn._core.handle cimport is_taped
from tensorn._core.primitives.views cimport diagonal_of

from tensorn._core.hooks import above


cdef inline int read_options(tn_reduce_options* options, int* axes,
                             PyObject** parameters) except -1:
    cdef PyObject* none = <PyObject*>None
    options.naxes, options.axes = -1, axes
    options.dtype, options.keepdims, options.ddof = TN_DTYPE_AUTO, <object>parameters[3], 0
    if parameters[1] != none:
        options.naxes = read_axes(axes, <object>parameters[1], <object>parameters[0])
    if parameters[2] != none:
        options.dtype = dtype_code(<object>parameters[2], TN_DTYPE_AUTO)
    if parameters[4] != none:
        options.ddof = <object>parameters[4]
    return 0


cdef int read_reduction(tn_reduce_options* options, int* axes, PyObject** parameters) except -1:
    return read_options(options, axes, parameters)


cdef object run_reduction(Call* call):
    cdef int axes[TN_MAX_DIMS]
    cdef tn_reduce_options options
    read_options(&options, axes, call.parameters)
    cdef tn_reduction reduction = <tn_reduction>(<Primitive>call.primitive).code
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_reduce(&call.result, reduction, src, &options)
    restore_gil(gil)
    return finish(call, status)


cdef tuple define_reductions():
    cdef dict names = {
        TN_REDUCE_SUM: "sum", TN_REDUCE_PROD: "prod", TN_REDUCE_MEAN: "mean", TN_REDUCE_VAR: "var",
        TN_REDUCE_STD: "std", TN_REDUCE_MIN: "min", TN_REDUCE_MAX: "max",
        TN_REDUCE_ARGMIN: "argmin", TN_REDUCE_ARGMAX: "argmax", TN_REDUCE_ANY: "any",
        TN_REDUCE_ALL: "all", TN_REDUCE_LOGSUMEXP: "logsumexp", TN_REDUCE_NORM: "norm",
    }
    return tuple([
        define(names[code], run_reduction, "x", "op axis dtype keepdims ddof",
               REDUCTION | TAKES_OUT, code)
        for code in range(len(names))
    ])


cdef tuple REDUCTIONS = define_reductions()


# PyTorch has keepdim right after the axis, and several axes are easily given one by one.
cdef int refuse_misplaced(str op, str name, object value) except -1:
    if type(value) is bool:
        raise TypeError(f"{op}: {value} stands where `{name}` goes; write keepdims={value}")
    if type(value) is int:
        raise TypeError(f"{op}: {value} stands where `{name}` goes; give several axes as one tuple")
    return 0


cdef object reduce(tn_reduction reduction, str op, object x, object axis, object dtype, object out,
                   bint keepdims, object ddof):
    if dtype is not None or out is not None:
        refuse_misplaced(op, "dtype", dtype)
        refuse_misplaced(op, "out", out)
    if has_own_functions(x):
        found = above.left_to_owner(op, x, axis=axis, dtype=dtype, out=out, keepdims=keepdims,
                                    ddof=int(ddof) if ddof and ddof % 1 == 0 else ddof or None)
        if found is not None:
            return found
    cdef PyObject* operand = <PyObject*>x
    cdef PyObject* parameters[5]
    parameters[0], parameters[1], parameters[2] = <PyObject*>op, <PyObject*>axis, <PyObject*>dtype
    parameters[3], parameters[4] = truth(keepdims), <PyObject*>ddof
    return apply_items(
        <Primitive>PyTuple_GET_ITEM(REDUCTIONS, reduction), &operand, 1, parameters, out
    )


cdef double read_ddof(str op, object ddof, object correction) except? -1:
    if correction is not None and ddof != 0:
        raise ValueError(f"{op}: give ddof or correction, not both")
    if is_taped(ddof) or is_taped(correction):
        raise TypeError(f"grad: {op} has no gradient for `ddof`")
    return ddof if correction is None else correction


cdef object one_axis(str op, object axis):
    return None if axis is None else read_axis(axis, op)


def sum(x, /, axis=None, dtype=None, out=None, bint keepdims=False, initial=None, where=True):
    """The sum. Integers are summed in 64 bits, and narrower floats mostly in float64."""
    if initial is not None or where is not True:
        return above.fold_where(sum, x, axis, dtype, out, keepdims, initial, where)
    return reduce(TN_REDUCE_SUM, "sum", x, axis, dtype, out, keepdims, None)


def prod(x, /, axis=None, dtype=None, out=None, bint keepdims=False, initial=None, where=True):
    """The product. Integers are multiplied in 64 bits."""
    if initial is not None or where is not True:
        return above.fold_where(prod, x, axis, dtype, out, keepdims, initial, where)
    return reduce(TN_REDUCE_PROD, "prod", x, axis, dtype, out, keepdims, None)


def mean(x, /, axis=None, dtype=None, out=None, bint keepdims=False, *, where=True):
    """The arithmetic mean; float64 for integers."""
    if where is not True:
        return above.mean_where(x, axis, dtype, out, keepdims, where)
    return reduce(TN_REDUCE_MEAN, "mean", x, axis, dtype, out, keepdims, None)


def var(x, /, axis=None, dtype=None, out=None, ddof=0, bint keepdims=False, *, correction=None,
        where=True, mean=None):
    """The variance: the sum of squared deviations over the count less `ddof`."""
    if where is not True or mean is not None:
        return above.spread_where("var", x, axis, dtype, out, read_ddof("var", ddof, correction),
                                  keepdims, where, mean)
    return reduce(TN_REDUCE_VAR, "var", x, axis, dtype, out, keepdims,
                  read_ddof("var", ddof, correction))


def std(x, /, axis=None, dtype=None, out=None, ddof=0, bint keepdims=False, *, correction=None,
        where=True, mean=None):
    """The standard deviation: the square root of `var`."""
    if where is not True or mean is not None:
        return above.spread_where("std", x, axis, dtype, out, read_ddof("std", ddof, correction),
                                  keepdims, where, mean)
    return reduce(TN_REDUCE_STD, "std", x, axis, dtype, out, keepdims,
                  read_ddof("std", ddof, correction))


def min(x, /, axis=None, out=None, bint keepdims=False, initial=None, where=True):
    """The least element; NaN if there is one."""
    if initial is not None or where is not True:
        return above.fold_where(min, x, axis, None, out, keepdims, initial, where)
    return reduce(TN_REDUCE_MIN, "min", x, axis, None, out, keepdims, None)


def max(x, /, axis=None, out=None, bint keepdims=False, initial=None, where=True):
    """The greatest element; NaN if there is one."""
    if initial is not None or where is not True:
        return above.fold_where(max, x, axis, None, out, keepdims, initial, where)
    return reduce(TN_REDUCE_MAX, "max", x, axis, None, out, keepdims, None)


def argmin(x, /, axis=None, out=None, *, bint keepdims=False):
    """The position of the first least element, or of the first NaN. No axis flattens."""
    axis = one_axis("argmin", axis)
    return reduce(TN_REDUCE_ARGMIN, "argmin", x, axis, None, out, keepdims, None)


def argmax(x, /, axis=None, out=None, *, bint keepdims=False):
    """The position of the first greatest element, or of the first NaN. No axis flattens."""
    axis = one_axis("argmax", axis)
    return reduce(TN_REDUCE_ARGMAX, "argmax", x, axis, None, out, keepdims, None)


def any(x, /, axis=None, out=None, bint keepdims=False, *, where=True):
    """Whether some element is nonzero."""
    if where is not True:
        return above.fold_where(any, x, axis, None, out, keepdims, None, where)
    return reduce(TN_REDUCE_ANY, "any", x, axis, None, out, keepdims, None)


def all(x, /, axis=None, out=None, bint keepdims=False, *, where=True):
    """Whether every element is nonzero."""
    if where is not True:
        return above.fold_where(all, x, axis, None, out, keepdims, None, where)
    return reduce(TN_REDUCE_ALL, "all", x, axis, None, out, keepdims, None)


def logsumexp(x, /, axis=None, bint keepdims=False, *, out=None):
    """log(sum(exp(x))), without overflow. Of no elements it is minus infinity."""
    return reduce(TN_REDUCE_LOGSUMEXP, "logsumexp", x, axis, None, out, keepdims, None)


def contract(x, axes):
    """The sum over a list of axes, which are dropped."""
    return reduce(TN_REDUCE_SUM, "contract", x, axes, None, None, False, None)


def norm(x, /, *, axis=None, bint keepdims=False):
    """The Euclidean norm of all the elements, or over some axes. Integers give float64."""
    return reduce(TN_REDUCE_NORM, "norm", x, axis, None, None, keepdims, None)


def frobenius_norm(x, /):
    """The square root of the sum of all squared magnitudes."""
    return reduce(TN_REDUCE_NORM, "frobenius_norm", x, None, None, None, False, None)


def trace(x, /, offset=0, axis1=0, axis2=1, dtype=None, out=None):
    """The sum along the diagonal of two axes. A positive offset is above the main one."""
    elements = diagonal_of(take_in((x,), out)[0], offset, axis1, axis2, "trace")
    return reduce(TN_REDUCE_SUM, "trace", elements, -1, dtype, out, False, None)
