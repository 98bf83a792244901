"""What nearly every function that is composed in Python first does to its operands."""

cimport numpy as cnp
from cpython.object cimport PyObject

from tensorn._core.arguments cimport dtype_code, dtype_object, number_code
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, TN_FLOAT64, tn_dtype, tn_dtype_promote, tn_is_inexact, tn_kind_of,
)
from tensorn._core.dispatch cimport (
    cast as cast_to, convert, has_own_functions, is_weak_number, placed_beside,
)
from tensorn._core.handle cimport Handle, as_result, is_on_host, is_tensor

import numpy as np

from tensorn._core.arguments import as_dtype, promote

cnp.import_array()

cdef tuple LETTERS = ("b", "u", "i", "f", "c")  # By tn_kind.


def kind_of(dtype, /):
    """NumPy's letter for a dtype's kind, with "f" for every real float."""
    letter = dtype.kind
    return "f" if letter == "V" else letter


def kind(Handle t not None, /):
    """That letter for a tensor's dtype."""
    return LETTERS[<int>tn_kind_of(t.ptr.dtype)]


def is_inexact(Handle t not None, /):
    return tn_is_inexact(t.ptr.dtype)


cdef tn_dtype code_of(object value) except? <tn_dtype>-2:
    if is_tensor(value):
        return (<Handle>value).ptr.dtype
    if cnp.PyArray_Check(value) or cnp.PyArray_IsAnyScalar(value) and isinstance(value, np.generic):
        value = value.dtype
    return number_code(as_dtype(value) if value is None else value)


def dtype_of(value, /):
    """The dtype of a tensor or array, or the one that a dtype argument stands for."""
    return dtype_object(code_of(value))


cdef object promoted(object values):
    cdef tn_dtype result = TN_DTYPE_AUTO, code
    cdef list numbers = []
    for value in values:
        if is_weak_number(<PyObject*>value):
            numbers.append(value)
            continue
        code = code_of(value)
        result = code if result == TN_DTYPE_AUTO else tn_dtype_promote(result, code)
    if result == TN_DTYPE_AUTO:
        return promote((), numbers)
    return promote((dtype_object(result),), numbers) if numbers else dtype_object(result)


def result_type(*arrays_and_dtypes):
    """The dtype that tensors, dtypes and Python numbers promote to."""
    return promoted(arrays_and_dtypes)


def cast(Handle t not None, dtype, /):
    """A tensor in a dtype, if one is given. It is copied only if it has to be."""
    return t if dtype is None else cast_to(t, dtype_code(dtype, TN_FLOAT64), False, False)


def as_number(value, dtype, /):
    """What calling a dtype gives: a scalar, or for a sequence a tensor."""
    cdef Handle t = convert(value.decode() if type(value) is bytes else value, dtype, None, True)
    return t[()] if t.tapes and not t.ptr.ndim else as_result(t)


def are_plain(*tensors):
    """Whether all have elements, on the CPU, and none is being differentiated."""
    cdef Handle t
    for t in tensors:
        if t is None or t.tapes or not (t.ptr.count and is_on_host(t.ptr)):
            return False
    return True


cdef inline bint has_axes(object value) noexcept:
    return is_tensor(value) and (<Handle>value).ptr.ndim


cdef bint may_be_on_gpu(object value) except -1:
    if value is None or is_tensor(value) or is_weak_number(<PyObject*>value):
        return False
    return not (type(value) is list or cnp.PyArray_Check(value)) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


# As `beside`, but another library's array among the others has a say in the device too.
cdef Handle placed(object value, tuple others):
    if not is_tensor(value):
        for other in others:
            if may_be_on_gpu(other):
                others = tuple([
                    convert(each, None, None, None) if may_be_on_gpu(each) else each
                    for each in others
                ])
                break
    return placed_beside(value, others)


cdef inline Handle taken_among(object value, tuple others):
    return value if has_axes(value) else convert(placed(value, others), None, None, None)


def among(value, /, *others):
    """One operand, on the device of them all. A scalar becomes a 0-d tensor, as in `asarray`."""
    return taken_among(value, others)


def pair(a, b, /):
    """Two operands, each `beside` the other."""
    first = placed(a, (b,))
    return first, placed_beside(b, (first,))


# The tensor that decides the device, if there is one. A scalar on the CPU has no say.
cdef tuple lead_of(tuple values):
    cdef tuple lead = ()
    for value in values:
        if is_tensor(value):
            if (<Handle>value).ptr.ndim or not is_on_host((<Handle>value).ptr):
                return (value,)
            lead = lead or (value,)
    return lead


def together(*values):
    """The operands as tensors on one device."""
    cdef tuple lead = lead_of(values) or values
    return [taken_among(value, lead) for value in values]


cdef list taken_weakly(tuple values):
    cdef tuple lead = lead_of(values)
    return [
        value if is_weak_number(<PyObject*>value) else taken_among(value, lead) for value in values
    ]


def weakly_together(*values):
    """As `together`, but Python's numbers stay as they are, and so widen no dtype."""
    return taken_weakly(values)


def in_common_dtype(*values, dtype=None):
    """The operands as tensors on one device, by default in the dtype that they promote to."""
    cdef list operands = taken_weakly(values)
    dtype = promoted(operands) if dtype is None else dtype
    cdef tn_dtype code = dtype_code(dtype, TN_FLOAT64)
    device = None
    for each in operands:
        if is_tensor(each):
            device = each.device
            break
    return [
        cast_to(each, code, False, False) if is_tensor(each) else convert(each, dtype, device, None)
        for each in operands
    ]


def any_has_own_functions(*values):
    """Whether one is an array such as a pandas Series, to which NumPy would hand the call."""
    for value in values:
        if has_own_functions(value):
            return True
    return False
