/* Axes and broadcasting. */
#include "core/tensor.h"

tn_status tn_check_axis(int *axis, const char *op, int ndim) {
    if (*axis < -ndim || *axis >= ndim)
        return tn_fail(TN_ERR_AXIS, "%s: axis %d is out of bounds for %d dimension%s", op, *axis,
                       ndim, ndim == 1 ? "" : "s");
    if (*axis < 0) *axis += ndim;
    return TN_OK;
}

tn_status tn_check_axes(tn_axes *out, const char *op, int naxes, const int *axes, int ndim) {
    tn_axes set = naxes < 0 ? (tn_axes)(((uint64_t)1 << ndim) - 1) : 0;
    for (int i = 0; i < naxes; i++) {
        int axis = axes[i];
        TN_TRY(tn_check_axis(&axis, op, ndim));
        if (tn_has_axis(set, axis))
            return tn_fail(TN_ERR_VALUE, "%s: axis %d is repeated", op, axis);
        set |= (tn_axes)1 << axis;
    }
    *out = set;
    return TN_OK;
}

bool tn_broadcast_shape(int *ndim, int64_t *sizes, int other_ndim, const int64_t *other) {
    const int own = *ndim, joint = own > other_ndim ? own : other_ndim;
    for (int i = 1; i <= own && i <= other_ndim; i++) {
        const int64_t a = sizes[own - i], b = other[other_ndim - i];
        if (a != b && a != 1 && b != 1) return false;
    }
    for (int i = 1; i <= joint; i++) {
        const int64_t a = i <= own ? sizes[own - i] : 1;
        sizes[joint - i] = a == 1 && i <= other_ndim ? other[other_ndim - i] : a;
    }
    *ndim = joint;
    return true;
}

tn_status tn_widen_shape(int *ndim, int64_t *sizes, int other_ndim, const int64_t *other,
                         const char *op) {
    if (tn_broadcast_shape(ndim, sizes, other_ndim, other)) return TN_OK;
    return tn_fail(TN_ERR_VALUE, "%s: shapes %s and %s do not broadcast", op,
                   TN_SIZES_TEXT(*ndim, sizes), TN_SIZES_TEXT(other_ndim, other));
}

bool tn_broadcasts_to(const tn_tensor *t, int ndim, const int64_t *sizes) {
    if (t->ndim > ndim) return false;
    for (int i = 1; i <= t->ndim; i++)
        if (t->sizes[t->ndim - i] != 1 && t->sizes[t->ndim - i] != sizes[ndim - i]) return false;
    return true;
}
