# The CPU's folds. They stand apart from capi.pxd, since core/program.h has a TN_FOLD_SUM too.
from libc.stdint cimport int64_t

from tensorn._core.capi cimport tn_tensor


cdef extern from "cpu/folds/folds.h" nogil:
    ctypedef enum tn_fold_kind:
        TN_FOLD_SUM
    int64_t tn_cpu_fold_at(tn_fold_kind kind, const tn_tensor* totals, const tn_tensor* places,
                           const tn_tensor* values)
    void tn_cpu_fold_runs(tn_fold_kind kind, const tn_tensor* totals, const tn_tensor* starts,
                          const tn_tensor* values)
    void tn_cpu_fold_along(tn_fold_kind kind, const tn_tensor* totals, const tn_tensor* values)
