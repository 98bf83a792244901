/* Checks and copies that the operations of this family share. */
#ifndef TN_OPS_ROWS_OPERANDS_H
#define TN_OPS_ROWS_OPERANDS_H

#include "ops/map/copy.h"

/* A new reference to t's values, row-major and of this dtype. */
static inline tn_status tn_arrange(tn_tensor **out, const tn_tensor *t, tn_dtype dtype) {
    if (!t->contiguous || t->dtype != dtype) return tn_clone_as(out, t, dtype);
    *out = tn_tensor_retain(t);
    return TN_OK;
}

/* Whether t has no gaps, and these axes from the slowest to the fastest. */
static inline bool tn_fills_in_order(const tn_tensor *t, const int *order) {
    int64_t span = 1;
    for (int i = t->ndim - 1; i >= 0; span *= t->sizes[order[i--]])
        if (t->sizes[order[i]] != 1 && t->strides[order[i]] != span) return false;
    return true;
}

static inline tn_status tn_check_real(const char *op, const char *what, const tn_tensor *t) {
    if (!tn_is_complex(t->dtype)) return TN_OK;
    return tn_fail(TN_ERR_TYPE, "%s: %s must be real, not %s", op, what, tn_dtype_name(t->dtype));
}

#endif
