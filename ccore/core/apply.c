/* The walk behind the public apply macros. */
#include "tensorn/apply.h"

#include "core/iter.h"

static tn_status check_operand(tn_apply_operand operand, int k, const tn_tensor *first) {
    const tn_tensor *t = operand.tensor;
    if (t->storage->device.type != TN_DEVICE_CPU)
        return tn_fail(TN_ERR_VALUE, "apply: operand %d is not on the CPU", k);
    if (operand.itemsize != tn_dtype_size(t->dtype))
        return tn_fail(TN_ERR_TYPE, "apply: operand %d is %s, but its C type has %zu bytes", k,
                       tn_dtype_name(t->dtype), operand.itemsize);
    if (operand.written && !t->writable)
        return tn_fail(TN_ERR_VALUE, "apply: operand %d is read-only, so its type must be const",
                       k);
    if (!tn_broadcasts_to(t, first->ndim, first->sizes))
        return tn_fail(TN_ERR_VALUE, "apply: cannot broadcast shape %s to %s", TN_SHAPE_TEXT(t),
                       TN_SHAPE_TEXT(first));
    return TN_OK;
}

tn_status tn_apply_begin(tn_apply *apply, int count, const tn_apply_operand *operands) {
    *apply = (tn_apply){0};
    if (count < 1 || count > 3)
        return tn_fail(TN_ERR_VALUE, "apply: takes 1 to 3 operands, got %d", count);
    const tn_tensor *tensors[3], *first = operands[0].tensor;
    for (int k = 0; k < count; k++) {
        TN_TRY(check_operand(operands[k], k, first));
        tensors[k] = operands[k].tensor;
    }
    if (!first->count) return TN_OK;

    tn_iter iter;
    tn_iter_init(&iter, first->ndim, first->sizes, TN_ALL_AXES, count, tensors);
    tn_iter_merge(&iter, 1);
    apply->ndim_ = iter.ndim;
    apply->length = iter.sizes[0];
    apply->runs_ = tn_iter_count(&iter, 1);
    tn_copy_sizes(apply->sizes_, iter.sizes, iter.ndim);
    for (int k = 0; k < count; k++) {
        apply->data[k] = iter.data[k];
        apply->step[k] = iter.strides[0][k];
        for (int d = 1; d < iter.ndim; d++) apply->strides_[k][d] = iter.strides[d][k];
    }
    return TN_OK;
}

bool tn_apply_next(tn_apply *apply) {
    if (apply->run_ == apply->runs_) return false;
    if (apply->run_++ == 0) return true;
    for (int d = 1; d < apply->ndim_; d++) {
        const bool wraps = ++apply->index_[d] == apply->sizes_[d];
        for (int k = 0; k < 3 && apply->data[k]; k++)
            apply->data[k] += apply->strides_[k][d] * (wraps ? 1 - apply->sizes_[d] : 1);
        if (!wraps) break;
        apply->index_[d] = 0;
    }
    return true;
}
