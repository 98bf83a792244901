/* concat and stack. */
#include "core/program.h"
#include "ops/shared/result.h"

/* Where the parts go, in turn. */
typedef struct {
    const tn_tensor *result;
    int axis;
    bool stacked;
    int64_t at;
} slots;

static void borrow_next(tn_tensor *slot, slots *s, const tn_tensor *part) {
    tn_tensor_borrow(slot, s->result);
    slot->data += s->at * slot->strides[s->axis] * tn_itemsize(slot->dtype);
    s->at += s->stacked ? 1 : (slot->sizes[s->axis] = part->sizes[s->axis]);
    if (s->stacked) tn_remove_axis(slot, s->axis);
    tn_tensor_refresh(slot);
}

static tn_status copy_each(slots *s, int64_t count, const tn_tensor *const *parts) {
    for (int64_t k = 0; k < count; k++) {
        tn_tensor slot;
        borrow_next(&slot, s, parts[k]);
        TN_TRY(tn_copy(&slot, parts[k]));
    }
    return TN_OK;
}

static TN_NOINLINE tn_status copy_together(slots *s, int64_t count, const tn_tensor *const *parts) {
    for (int64_t k = 0; k < count;) {
        tn_tensor to[TN_SEVERAL_COPIES];
        const tn_tensor *from[TN_SEVERAL_COPIES];
        int taken = 0;
        for (; k < count && taken < TN_SEVERAL_COPIES; k++) {
            borrow_next(&to[taken], s, from[taken] = parts[k]);
            taken += parts[k]->count > 0;
        }
        bool done = !taken;
        if (taken) TN_TRY(tn_backend_of(to)->programs->copy_several(&done, taken, to, from));
        for (int i = 0; !done && i < taken; i++) TN_TRY(tn_copy(&to[i], from[i]));
    }
    return TN_OK;
}

/* Whether each part gives one element to each row of the result, as `interleave` needs. */
static bool takes_turns(const tn_tensor *result, int axis, int64_t count,
                        const tn_tensor *const *parts) {
    if (count < 2 || result->sizes[axis] != count || !result->contiguous ||
        tn_itemsize(result->dtype) > 8)
        return false;
    for (int later = axis + 1; later < result->ndim; later++)
        if (result->sizes[later] != 1) return false;
    for (int64_t k = 0, stride; k < count; k++)
        if (!tn_is_evenly_strided(&stride, parts[k]) || parts[k]->dtype != result->dtype ||
            parts[k]->count != parts[0]->count)
            return false;
    return true;
}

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

    if (!result->count) return tn_result_end(dst, result, TN_OK);
    const struct tn_program_backend *programs = tn_backend_of(result)->programs;
    if (programs->interleave && takes_turns(result, axis, count, parts)) {
        programs->interleave(result, count, parts);
        return tn_result_end(dst, result, TN_OK);
    }
    const bool together = programs->copy_several;
    slots s = {result, axis, stacked, 0};
    return tn_result_end(dst, result, (together ? copy_together : copy_each)(&s, count, parts));
}

tn_status tn_concat(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis) {
    return join(dst, "concat", count, parts, axis, false);
}

tn_status tn_stack(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis) {
    return join(dst, "stack", count, parts, axis, true);
}
