/* The inside of a Tensor, and what operations need to make and compare them. */
#ifndef TN_CORE_TENSOR_H
#define TN_CORE_TENSOR_H

#include "core/dtype.h"
#include "core/storage.h"
#include "tensorn/tensor.h"

struct tn_tensor {
    atomic_int refcount; /* 0 for a borrowed view: see tn_tensor_borrow. */
    tn_dtype dtype;
    int ndim;
    bool writable;
    bool contiguous; /* Row-major without gaps. Set, like `count`, by tn_tensor_refresh. */
    int64_t count;
    char *data; /* The element whose indices are all 0. */
    tn_storage *storage;
    int64_t sizes[TN_MAX_DIMS];
    int64_t strides[TN_MAX_DIMS]; /* In elements; any sign. */
};

/* A set of axes: bit i stands for axis i. */
typedef uint32_t tn_axes;

static inline bool tn_has_axis(tn_axes axes, int axis) { return axes >> axis & 1; }

static inline void tn_copy_sizes(int64_t *to, const int64_t *from, int ndim) {
    for (int i = 0; i < ndim; i++) {
        to[i] = from[i];
        TN_KEEP_LOOP();
    }
}

/* Makes `view`, usually on the stack, a copy of t's header that holds no reference. The caller may
 * edit it and then calls tn_tensor_refresh. It can be any operand, but is never released. */
static inline void tn_tensor_borrow(tn_tensor *view, const tn_tensor *t) {
    atomic_init(&view->refcount, 0);
    view->dtype = t->dtype;
    view->ndim = t->ndim;
    view->writable = t->writable;
    view->contiguous = t->contiguous;
    view->count = t->count;
    view->data = t->data;
    view->storage = t->storage;
    tn_copy_sizes(view->sizes, t->sizes, t->ndim);
    tn_copy_sizes(view->strides, t->strides, t->ndim);
}

static inline void tn_tensor_refresh(tn_tensor *t) {
    int64_t count = 1;
    bool contiguous = true;
    for (int i = t->ndim - 1; i >= 0; i--) {
        contiguous &= t->sizes[i] == 1 || t->strides[i] == count;
        count *= t->sizes[i];
    }
    t->count = count;
    t->contiguous = contiguous || count == 0;
}

/* A new reference to the same elements as `view`, which is borrowed and need not be refreshed. */
TN_PACKAGE_API tn_status tn_tensor_own(tn_tensor **out, const tn_tensor *view);

/* Uninitialised, from the default pool of like's device (the CPU for NULL). `order` lists the axes
 * from slowest to fastest in memory; NULL means row-major. */
TN_PACKAGE_API tn_status tn_tensor_new_beside(tn_tensor **out, const tn_tensor *like,
                                              tn_dtype dtype, int ndim, const int64_t *sizes,
                                              const int *order);

/* The offsets, in bytes from the first element, of the lowest byte of a strided array that is not
 * empty and of the byte past its highest. Strides count `unit` bytes. False on overflow. */
TN_PACKAGE_API bool tn_extent(int64_t *low, int64_t *high, int ndim, const int64_t *sizes,
                              const int64_t *strides, int64_t unit, int64_t itemsize);

/* Fails, naming `op`, on too many axes, a negative size, or more bytes than int64_t holds. */
TN_PACKAGE_API tn_status tn_check_shape(const char *op, tn_dtype dtype, int ndim,
                                        const int64_t *sizes);

/* Turns a negative axis into its positive twin, or fails if it is not one of `ndim` axes. */
TN_PACKAGE_API tn_status tn_check_axis(int *axis, const char *op, int ndim);
/* Likewise for a list, in which no axis may repeat. A negative `naxes` means all axes. */
TN_PACKAGE_API tn_status tn_check_axes(tn_axes *out, const char *op, int naxes, const int *axes,
                                       int ndim);

/* Turns a negative index into its positive twin, or fails if the axis has no such position. */
static inline tn_status tn_check_index(int64_t *index, int axis, int64_t size) {
    if (TN_UNLIKELY(*index < -size || *index >= size))
        return tn_fail(TN_ERR_INDEX, "index %lld is out of bounds for axis %d with size %lld",
                       (long long)*index, axis, (long long)size);
    if (*index < 0) *index += size;
    return TN_OK;
}

static inline bool tn_has_shape(const tn_tensor *t, int ndim, const int64_t *sizes) {
    if (t->ndim != ndim) return false;
    for (int i = 0; i < ndim; i++)
        if (t->sizes[i] != sizes[i]) return false;
    return true;
}

/* Widens (*ndim, sizes) to its broadcast with another shape; false, and unchanged, if none exists.
 */
TN_PACKAGE_API bool tn_broadcast_shape(int *ndim, int64_t *sizes, int other_ndim,
                                       const int64_t *other);
/* The same, failing with a message that names `op`. */
TN_PACKAGE_API tn_status tn_widen_shape(int *ndim, int64_t *sizes, int other_ndim,
                                        const int64_t *other, const char *op);
TN_PACKAGE_API bool tn_broadcasts_to(const tn_tensor *t, int ndim, const int64_t *sizes);

/* t's stride, in elements, along an axis of an `ndim`-dimensional shape that it broadcasts to. */
static inline int64_t tn_broadcast_stride(const tn_tensor *t, int ndim, int axis) {
    axis -= ndim - t->ndim;
    return axis < 0 || t->sizes[axis] == 1 ? 0 : t->strides[axis];
}

/* As tn_view, but where that takes a copy it succeeds with *out NULL. Either way `resolved` gets
 * the sizes with -1 worked out. */
tn_status tn_try_view(tn_tensor **out, int64_t *resolved, const char *op, const tn_tensor *src,
                      int ndim, const int64_t *sizes);

/* Whether the elements, in row-major order, are all one distance apart; that is then `stride`. */
static inline bool tn_is_evenly_strided(int64_t *stride, const tn_tensor *t) {
    int64_t passed = 1;
    *stride = 1;
    for (int i = t->ndim - 1; i >= 0 && !t->contiguous; passed *= t->sizes[i--]) {
        if (passed == 1) *stride = t->strides[i];
        if (t->sizes[i] > 1 && t->strides[i] != passed * *stride) return false;
    }
    return true;
}

/* Inserts an axis into a borrowed view, which has room for it, or removes one. */
static inline void tn_insert_axis(tn_tensor *view, int axis, int64_t size, int64_t stride) {
    for (int i = view->ndim++; i > axis; i--) {
        view->sizes[i] = view->sizes[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->sizes[axis] = size;
    view->strides[axis] = stride;
}

static inline void tn_remove_axis(tn_tensor *view, int axis) {
    view->ndim--;
    for (int i = axis; i < view->ndim; i++) {
        view->sizes[i] = view->sizes[i + 1];
        view->strides[i] = view->strides[i + 1];
    }
}

/* t's axes, from the slowest to the fastest. */
static inline void tn_find_order(int *order, const tn_tensor *t) {
    for (int axis = 0; axis < t->ndim; axis++) {
        int place = axis;
        for (; place && tn_abs(t->strides[order[place - 1]]) < tn_abs(t->strides[axis]); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

/* Borrows t with its axes in that order. */
static inline void tn_borrow_in_order(tn_tensor *view, const tn_tensor *t, const int *order) {
    tn_tensor_borrow(view, t);
    for (int i = 0; i < t->ndim; i++)
        view->sizes[i] = t->sizes[order[i]], view->strides[i] = t->strides[order[i]];
    tn_tensor_refresh(view);
}

/* Whether a and b have a byte in common, and whether two elements of t do. Both answer true for the
 * rare strides that would take long to decide. */
TN_PACKAGE_API bool tn_tensors_overlap(const tn_tensor *a, const tn_tensor *b);
bool tn_tensor_overlaps_itself(const tn_tensor *t);

#endif
