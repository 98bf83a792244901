# cython: binding=False
"""The CPU's kernels for folds, slides and partitions. The primitives that call them keep to the C
headers' contracts, and each result is new."""

from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check
from tensorn._core.capi cimport tn_status, tn_tensor
from tensorn._core.handle cimport Handle, readable
from tensorn._core.shortcuts.folds cimport (
    tn_cpu_fold_along, tn_cpu_fold_at, tn_cpu_fold_runs, tn_fold_kind,
)


cdef extern from "cpu/folds/slides.h" nogil:
    void tn_cpu_slide(const tn_tensor* y, const tn_tensor* x, const tn_tensor* w, int64_t before)


cdef extern from "cpu/sort/partition.h" nogil:
    tn_status tn_cpu_partition(const tn_tensor* dst, const tn_tensor* src, int64_t kth,
                               bint indices)


# In the order of tn_fold_kind.
FOLDS = (
    "add", "maximum", "minimum", "multiply", "subtract", "divide", "bitwise_and", "bitwise_or",
    "bitwise_xor",
)


def fold(str method, str name, Handle totals not None, Handle places, Handle values not None):
    """Write a method of a ufunc to `totals`. "at" returns how many places were within bounds."""
    cdef tn_fold_kind kind = <tn_fold_kind><int>FOLDS.index(name.replace("logical", "bitwise"))
    cdef const tn_tensor* y = readable(totals)
    cdef const tn_tensor* x = readable(values)
    cdef const tn_tensor* at = NULL if places is None else readable(places)
    cdef bint scatters = method == "at"
    cdef int64_t done = 0
    with nogil:
        if scatters:
            done = tn_cpu_fold_at(kind, y, at, x)
        elif at == NULL:
            tn_cpu_fold_along(kind, y, x)
        else:
            tn_cpu_fold_runs(kind, y, at, x)
    return done


def slide(Handle result not None, Handle signal not None, Handle kernel not None, int64_t before):
    cdef const tn_tensor* y = readable(result)
    cdef const tn_tensor* x = readable(signal)
    cdef const tn_tensor* w = readable(kernel)
    with nogil:
        tn_cpu_slide(y, x, w, before)


def partition_rows(Handle result not None, Handle rows not None, int64_t kth, bint indices):
    cdef const tn_tensor* y = readable(result)
    cdef const tn_tensor* x = readable(rows)
    cdef tn_status status
    with nogil:
        status = tn_cpu_partition(y, x, kth, indices)
    check(status)
