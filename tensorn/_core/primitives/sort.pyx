"""Sorting, searching and the largest elements, for real dtypes."""

from cpython.number cimport PyIndex_Check
from cpython.pystate cimport PyThreadState
from libc.stdint cimport INT64_MAX, int64_t

from tensorn._core.arguments cimport check, read_axis
from tensorn._core.capi cimport release_gil, restore_gil, tn_status, tn_tensor
from tensorn._core.dispatch cimport (
    OPEN_RESULT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport Handle, wrap_pair

from collections import namedtuple

TopK = namedtuple("TopK", "values indices", module=__name__)


cdef extern from "ops/sort/sort.h" nogil:
    tn_status tn_sort(tn_tensor** values, tn_tensor** indices, const tn_tensor* src, int axis,
                      bint descending)
    tn_status tn_searchsorted(tn_tensor** out, const tn_tensor* sorted, const tn_tensor* wanted,
                              bint right)


cdef extern from "tensorn/rows.h" nogil:
    tn_status tn_topk(tn_tensor** values, tn_tensor** indices, const tn_tensor* src, int64_t k,
                      int axis)


cdef object run_sort(Call* call):
    cdef bint descending = parameter_at(call, 1)
    cdef bint want_values = parameter_at(call, 2), want_indices = parameter_at(call, 3)
    cdef int axis = read_axis(parameter_at(call, 0), "sort" if want_values else "argsort")
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef tn_tensor* values = NULL
    cdef tn_tensor* indices = NULL
    cdef PyThreadState* gil = release_gil(16.0 * src.count)
    cdef tn_status status = tn_sort(
        &values if want_values else NULL, &indices if want_indices else NULL, src, axis, descending
    )
    restore_gil(gil)
    check(status)
    return wrap_pair(values, indices)


cdef object run_search(Call* call):
    cdef bint right = parameter_at(call, 0)
    cdef const tn_tensor* table = operand_at(call, 0)
    cdef const tn_tensor* wanted = operand_at(call, 1)
    cdef PyThreadState* gil = release_gil(16.0 * wanted.count)
    cdef tn_status status = tn_searchsorted(&call.result, table, wanted, right)
    restore_gil(gil)
    return finish(call, status)


cdef object run_topk(Call* call):
    cdef Handle src = <Handle>call.operands[0]
    cdef int axis = read_axis(parameter_at(call, 1), "topk")
    k = parameter_at(call, 0)
    if not PyIndex_Check(k):
        raise TypeError(f"topk: k must be an integer, not {type(k).__name__}")
    k = k.__index__()
    if abs(k) > INT64_MAX:
        raise ValueError(f"topk: k is {k}, which does not fit shape {src.shape}")
    cdef int64_t count = k
    cdef tn_tensor* indices = NULL
    cdef PyThreadState* gil = release_gil(src.ptr.count)
    cdef tn_status status = tn_topk(&call.result, &indices, src.ptr, count, axis)
    restore_gil(gil)
    check(status)
    return wrap_pair(call.result, indices)


cdef Primitive SORT = define("sort", run_sort, "x", "axis descending values indices", OPEN_RESULT)
cdef Primitive SEARCH = define("searchsorted", run_search, "table wanted", "right")
cdef Primitive TOPK = define("topk", run_topk, "x", "k axis", OPEN_RESULT)


def sort_real(x, axis, bint descending, bint want_values, bint want_indices):
    """The sorted elements and where they came from; None for the one that is not wanted."""
    return apply(SORT, (x,), (axis, descending, want_values, want_indices), None)


def search_real(table, wanted, bint right):
    """Where each wanted element would go in an ascending vector."""
    return apply(SEARCH, (table, wanted), (right,), None)


def topk(x, k, axis=-1):
    """Return the k largest elements along an axis, largest first, and their int64 indices.

    They are a named tuple, `values` and `indices`. NaN is greater than every number. Of equal
    elements, the one with the lowest index comes first.
    """
    return tuple.__new__(TopK, apply(TOPK, (x,), (k, axis), None))
