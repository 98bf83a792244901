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
    for (int i = 0; i < t->ndim; i++) {
        view->sizes[i] = t->sizes[i];
        view->strides[i] = t->strides[i];
        __asm__(""); /* For a few axes, the memcpy that compilers put here is slower. */
    }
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

/* Uninitialised, from the default pool of like's device. `order` lists the axes from slowest to
 * fastest in memory; NULL means row-major. */
TN_PACKAGE_API tn_status tn_tensor_new_beside(tn_tensor **out, const tn_tensor *like,
                                              tn_dtype dtype, int ndim, const int64_t *sizes,
                                              const int *order);

/* Fails, naming `op`, on too many axes, a negative size, or more bytes than int64_t holds. */
TN_PACKAGE_API tn_status tn_check_shape(const char *op, tn_dtype dtype, int ndim,
                                        const int64_t *sizes);

/* Turns a negative axis into its positive twin, or fails if it is not one of `ndim` axes. */
TN_PACKAGE_API tn_status tn_check_axis(int *axis, const char *op, int ndim);
/* Likewise for a list, in which no axis may repeat. A negative `naxes` means all axes. */
TN_PACKAGE_API tn_status tn_check_axes(tn_axes *out, const char *op, int naxes, const int *axes,
                                       int ndim);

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
bool tn_broadcasts_to(const tn_tensor *t, int ndim, const int64_t *sizes);

/* t's stride, in elements, along an axis of an `ndim`-dimensional shape that it broadcasts to. */
static inline int64_t tn_broadcast_stride(const tn_tensor *t, int ndim, int axis) {
    axis -= ndim - t->ndim;
    return axis < 0 || t->sizes[axis] == 1 ? 0 : t->strides[axis];
}

/* As tn_view, but where that takes a copy it succeeds with *out NULL. Either way `resolved` gets
 * the sizes with -1 worked out. */
tn_status tn_try_view(tn_tensor **out, int64_t *resolved, const char *op, const tn_tensor *src,
                      int ndim, const int64_t *sizes);

/* Whether a and b have a byte in common, and whether two elements of t do. Both answer true for the
 * rare strides that would take long to decide. */
TN_PACKAGE_API bool tn_tensors_overlap(const tn_tensor *a, const tn_tensor *b);
bool tn_tensor_overlaps_itself(const tn_tensor *t);

#endif
