/* concat and stack. */
#include "ops/result.h"

/* Under `stacked` each part gains the axis, with size 1. */
static tn_status join(tn_tensor **dst, const char *op, int64_t count, const tn_tensor *const *parts,
                      int axis, bool stacked) {
    if (count < 1) return tn_fail(TN_ERR_VALUE, "%s: needs at least one tensor", op);
    const tn_tensor *first = parts[0];
    if (!stacked && !first->ndim)
        return tn_fail(TN_ERR_VALUE, "%s: cannot join 0-d tensors; use stack", op);
    if (first->ndim + stacked > TN_MAX_DIMS)
        return tn_fail(TN_ERR_VALUE, "%s: a tensor has at most %d axes", op, TN_MAX_DIMS);
    TN_TRY(tn_check_axis(&axis, op, first->ndim + stacked));

    tn_dtype dtype = first->dtype;
    int64_t total = 0;
    for (int64_t k = 0; k < count; k++) {
        bool fits = parts[k]->ndim == first->ndim;
        for (int i = 0; fits && i < first->ndim; i++)
            fits = parts[k]->sizes[i] == first->sizes[i] || (!stacked && i == axis);
        if (!fits)
            return tn_fail(
                TN_ERR_VALUE,
                "%s: along axis %d, shape %s of tensor %lld does not fit shape %s of the first", op,
                axis, TN_SHAPE_TEXT(parts[k]), (long long)k, TN_SHAPE_TEXT(first));
        if (__builtin_add_overflow(total, stacked ? 1 : parts[k]->sizes[axis], &total))
            return tn_fail(TN_ERR_VALUE, "%s: the result is too large to address", op);
        dtype = tn_dtype_promote(dtype, parts[k]->dtype);
    }

    tn_tensor slot, *result;
    tn_tensor_borrow(&slot, first);
    if (stacked) tn_insert_axis(&slot, axis, total, 0);
    slot.sizes[axis] = total;
    TN_TRY(tn_result_begin(&result, op, *dst, dtype, slot.ndim, slot.sizes, false, count, parts));

    tn_tensor_borrow(&slot, result);
    const int64_t step = result->strides[axis] * tn_itemsize(dtype);
    if (stacked) tn_remove_axis(&slot, axis);
    tn_status status = TN_OK;
    for (int64_t k = 0, at = 0; result->count && status == TN_OK && k < count; k++) {
        slot.data = result->data + at * step;
        at += stacked ? 1 : (slot.sizes[axis] = parts[k]->sizes[axis]);
        tn_tensor_refresh(&slot);
        status = tn_copy(&slot, parts[k]);
    }
    return tn_result_end(dst, result, status);
}

tn_status tn_concat(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis) {
    return join(dst, "concat", count, parts, axis, false);
}

tn_status tn_stack(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis) {
    return join(dst, "stack", count, parts, axis, true);
}
