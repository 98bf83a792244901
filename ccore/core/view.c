/* Views: new tensors over the same storage. */
#include <inttypes.h>

#include "core/tensor.h"

tn_status tn_narrow(tn_tensor **out, const tn_tensor *src, int axis, int64_t start,
                    int64_t length) {
    TN_TRY(tn_check_axis(&axis, "narrow", src->ndim));
    const int64_t size = src->sizes[axis], first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first)
        return tn_fail(TN_ERR_INDEX,
                       "narrow: %" PRId64 " elements from %" PRId64
                       " leave axis %d of size %" PRId64,
                       length, start, axis, size);
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    view.sizes[axis] = length;
    if (length && src->count) view.data += first * src->strides[axis] * tn_itemsize(src->dtype);
    return tn_tensor_own(out, &view);
}

tn_status tn_select(tn_tensor **out, const tn_tensor *src, int axis, int64_t index) {
    TN_TRY(tn_check_axis(&axis, "select", src->ndim));
    TN_TRY(tn_check_index(&index, axis, src->sizes[axis]));
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    if (src->count) view.data += index * src->strides[axis] * tn_itemsize(src->dtype);
    tn_remove_axis(&view, axis);
    return tn_tensor_own(out, &view);
}

tn_status tn_permute(tn_tensor **out, const tn_tensor *src, int naxes, const int *axes) {
    if (naxes != src->ndim)
        return tn_fail(TN_ERR_VALUE, "transpose: shape %s needs %d axes, got %d",
                       TN_SHAPE_TEXT(src), src->ndim, naxes);
    tn_axes all;
    TN_TRY(tn_check_axes(&all, "transpose", naxes, axes, src->ndim));
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    for (int i = 0; i < naxes; i++) {
        const int axis = axes[i] < 0 ? axes[i] + naxes : axes[i];
        view.sizes[i] = src->sizes[axis];
        view.strides[i] = src->strides[axis];
    }
    return tn_tensor_own(out, &view);
}

tn_status tn_expand(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes) {
    TN_TRY(tn_check_shape("broadcast_to", src->dtype, ndim, sizes));
    if (!tn_broadcasts_to(src, ndim, sizes))
        return tn_fail(TN_ERR_VALUE, "broadcast_to: cannot broadcast shape %s to %s",
                       TN_SHAPE_TEXT(src), TN_SIZES_TEXT(ndim, sizes));
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    view.ndim = ndim;
    view.writable = false;
    for (int i = 0; i < ndim; i++) {
        view.sizes[i] = sizes[i];
        view.strides[i] = tn_broadcast_stride(src, ndim, i);
    }
    return tn_tensor_own(out, &view);
}

static tn_status resolve_shape(int64_t *resolved, const char *op, const tn_tensor *src, int ndim,
                               const int64_t *sizes) {
    int unknown = -1;
    for (int i = 0; i < ndim && i < TN_MAX_DIMS; i++) {
        resolved[i] = sizes[i];
        if (sizes[i] != -1) continue;
        if (unknown >= 0) return tn_fail(TN_ERR_VALUE, "%s: only one size may be -1", op);
        resolved[unknown = i] = 1;
    }
    TN_TRY(tn_check_shape(op, src->dtype, ndim, resolved));
    int64_t count = 1;
    for (int i = 0; i < ndim; i++) count *= resolved[i];
    if (unknown >= 0 && count)
        count *= resolved[unknown] = src->count / count;
    else if (unknown >= 0)
        count = -1;
    if (count != src->count)
        return tn_fail(TN_ERR_VALUE,
                       "%s: cannot put the %" PRId64 " elements of shape %s into shape %s", op,
                       src->count, TN_SHAPE_TEXT(src), TN_SIZES_TEXT(ndim, sizes));
    return TN_OK;
}

/* From the last axis on, each run of src's axes that steps evenly is shared out among the next new
 * axes. A new axis that would straddle two runs has no stride. */
static bool restride(int64_t *strides, const tn_tensor *src, int ndim, const int64_t *sizes) {
    int from = src->ndim - 1;
    int64_t stride = 1, left = 1; /* The factor of the current run that is not given out yet. */
    for (int to = ndim - 1; to >= 0; to--) {
        while (!src->contiguous && left % sizes[to]) {
            while (src->sizes[from] == 1) from--;
            if (left == 1)
                stride = src->strides[from];
            else if (src->strides[from] != stride * left)
                return false;
            left *= src->sizes[from--];
        }
        strides[to] = stride;
        stride *= tn_max(sizes[to], 1);
        if (!src->contiguous) left /= sizes[to];
    }
    return true;
}

tn_status tn_try_view(tn_tensor **out, int64_t *resolved, const char *op, const tn_tensor *src,
                      int ndim, const int64_t *sizes) {
    TN_TRY(resolve_shape(resolved, op, src, ndim, sizes));
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    if (!restride(view.strides, src, ndim, resolved)) {
        *out = NULL;
        return TN_OK;
    }
    view.ndim = ndim;
    tn_copy_sizes(view.sizes, resolved, ndim);
    return tn_tensor_own(out, &view);
}

tn_status tn_view(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes) {
    int64_t resolved[TN_MAX_DIMS];
    tn_tensor *view;
    TN_TRY(tn_try_view(&view, resolved, "view", src, ndim, sizes));
    if (!view)
        return tn_fail(TN_ERR_VALUE,
                       "view: shape %s with element strides %s cannot be seen as %s without a "
                       "copy; use reshape",
                       TN_SHAPE_TEXT(src), TN_SIZES_TEXT(src->ndim, src->strides),
                       TN_SIZES_TEXT(ndim, resolved));
    *out = view;
    return TN_OK;
}

tn_status tn_view_dtype(tn_tensor **out, const tn_tensor *src, tn_dtype dtype) {
    TN_TRY(tn_check_shape("view", dtype, 0, NULL));
    const int64_t from = tn_itemsize(src->dtype), to = tn_itemsize(dtype);
    const int last = src->ndim - 1;
    const char *problem = NULL;
    tn_tensor view;
    tn_tensor_borrow(&view, src);
    view.dtype = dtype;
    if (from != to && last < 0) {
        problem = "it has no axis to resize";
    } else if (from != to) {
        if (src->sizes[last] * from % to) problem = "its last axis holds no whole number of them";
        if (src->count && src->sizes[last] > 1 && src->strides[last] != 1)
            problem = "its last axis is not contiguous";
        view.sizes[last] = src->sizes[last] * from / to;
        view.strides[last] = 1;
        for (int i = 0; i < last; i++) {
            if (src->count && src->sizes[i] > 1 && src->strides[i] * from % to)
                problem = "a stride is no whole number of them";
            view.strides[i] = src->strides[i] * from / to;
        }
    }
    if (!problem && src->count && (uintptr_t)src->data % (uintptr_t)tn_alignment(dtype))
        problem = "its address is not aligned";
    if (problem)
        return tn_fail(TN_ERR_VALUE, "view: cannot see shape %s of %s as %s elements: %s",
                       TN_SHAPE_TEXT(src), tn_dtype_name(src->dtype), tn_dtype_name(dtype),
                       problem);
    return tn_tensor_own(out, &view);
}
