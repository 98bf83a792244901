/* Making, counting and ending tensors. */
#include "core/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

static tn_status no_header(void) { return tn_fail(TN_ERR_NOMEM, "cannot allocate a tensor"); }

tn_status tn_check_shape(const char *op, tn_dtype dtype, int ndim, const int64_t *sizes) {
    if (!tn_dtype_is_valid(dtype)) return tn_fail(TN_ERR_TYPE, "%s: %d is no dtype", op, dtype);
    if (ndim < 0 || ndim > TN_MAX_DIMS)
        return tn_fail(TN_ERR_VALUE, "%s: a tensor has at most %d axes, got %d", op, TN_MAX_DIMS,
                       ndim);
    int64_t nbytes = tn_itemsize(dtype);
    for (int i = 0; i < ndim; i++) {
        if (sizes[i] < 0)
            return tn_fail(TN_ERR_VALUE, "%s: negative size in shape %s", op,
                           TN_SIZES_TEXT(ndim, sizes));
        if (sizes[i] && __builtin_mul_overflow(nbytes, sizes[i], &nbytes))
            return tn_fail(TN_ERR_VALUE, "%s: shape %s of %s is too large to address", op,
                           TN_SIZES_TEXT(ndim, sizes), tn_dtype_name(dtype));
    }
    return TN_OK;
}

static inline void lay_out(tn_tensor *t, tn_dtype dtype, int ndim, const int64_t *sizes,
                           const int *order) {
    int64_t stride = 1, count = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        const int axis = order ? order[i] : i;
        t->sizes[axis] = sizes[axis];
        t->strides[axis] = stride;
        stride *= tn_max(sizes[axis], 1);
        count *= sizes[axis];
    }
    t->dtype = dtype;
    t->ndim = ndim;
    t->count = count;
    t->contiguous = true;
    if (order) tn_tensor_refresh(t);
}

static tn_status allocate(tn_tensor **out, tn_dtype dtype, int ndim, const int64_t *sizes,
                          const int *order, tn_pool *pool) {
    TN_TRY(tn_check_shape("tensor", dtype, ndim, sizes));
    tn_tensor *t = malloc(sizeof *t);
    if (!t) return no_header();
    lay_out(t, dtype, ndim, sizes, order);
    const int64_t nbytes = t->count * tn_itemsize(dtype);
    if (TN_UNLIKELY(tn_storage_new(&t->storage, (size_t)nbytes, pool) != TN_OK)) {
        free(t);
        return tn_fail(TN_ERR_NOMEM, "cannot allocate %" PRId64 " bytes for shape %s of %s", nbytes,
                       TN_SIZES_TEXT(ndim, sizes), tn_dtype_name(dtype));
    }
    atomic_init(&t->refcount, 1);
    t->writable = true;
    t->data = t->storage->data;
    *out = t;
    return TN_OK;
}

tn_status tn_tensor_new(tn_tensor **out, tn_dtype dtype, int ndim, const int64_t *sizes,
                        tn_pool *pool) {
    return allocate(out, dtype, ndim, sizes, NULL, pool);
}

tn_status tn_tensor_new_beside(tn_tensor **out, const tn_tensor *like, tn_dtype dtype, int ndim,
                               const int64_t *sizes, const int *order) {
    tn_pool *pool = NULL;
    if (like && like->storage->device.type != TN_DEVICE_CPU)
        TN_TRY(tn_pool_default(&pool, like->storage->device));
    return allocate(out, dtype, ndim, sizes, order, pool);
}

bool tn_extent(int64_t *low, int64_t *high, int ndim, const int64_t *sizes, const int64_t *strides,
               int64_t unit, int64_t itemsize) {
    *low = 0;
    *high = itemsize;
    for (int i = 0; i < ndim; i++) {
        int64_t span, *end = strides[i] < 0 ? low : high;
        if (__builtin_mul_overflow(strides[i], unit, &span) ||
            __builtin_mul_overflow(span, sizes[i] - 1, &span) ||
            __builtin_add_overflow(*end, span, end))
            return false;
    }
    return true;
}

tn_status tn_tensor_from_storage(tn_tensor **out, tn_storage *storage, tn_dtype dtype, int ndim,
                                 const int64_t *sizes, const int64_t *strides,
                                 int64_t byte_offset) {
    TN_TRY(tn_check_shape("from_storage", dtype, ndim, sizes));
    tn_tensor view;
    lay_out(&view, dtype, ndim, sizes, NULL);
    /* Strides that reach no second element are not kept, so that every stride is a bounded one. */
    for (int i = 0; strides && view.count && i < ndim; i++)
        if (sizes[i] > 1) view.strides[i] = strides[i];

    const int64_t itemsize = tn_itemsize(dtype), nbytes = (int64_t)storage->nbytes;
    int64_t low = 0, high = 0;
    if (byte_offset < 0 || byte_offset > nbytes ||
        (view.count && !tn_extent(&low, &high, ndim, sizes, view.strides, itemsize, itemsize)) ||
        low < -byte_offset || high > nbytes - byte_offset)
        return tn_fail(TN_ERR_VALUE,
                       "from_storage: shape %s of %s with element strides %s at byte %" PRId64
                       " leaves the storage of %" PRId64 " bytes",
                       TN_SIZES_TEXT(ndim, sizes), tn_dtype_name(dtype),
                       TN_SIZES_TEXT(ndim, view.strides), byte_offset, nbytes);
    view.storage = storage;
    view.data = storage->data + byte_offset;
    view.writable = storage->writable;
    if (view.count && (uintptr_t)view.data % (uintptr_t)tn_alignment(dtype))
        return tn_fail(TN_ERR_VALUE, "from_storage: byte %" PRId64 " is not aligned for %s",
                       byte_offset, tn_dtype_name(dtype));
    return tn_tensor_own(out, &view);
}

tn_status tn_tensor_own(tn_tensor **out, const tn_tensor *view) {
    tn_tensor *t = malloc(sizeof *t);
    if (!t) return no_header();
    tn_tensor_borrow(t, view);
    tn_tensor_refresh(t);
    atomic_init(&t->refcount, 1);
    atomic_fetch_add_explicit(&t->storage->refcount, 1, memory_order_relaxed);
    *out = t;
    return TN_OK;
}

tn_tensor *tn_tensor_retain(const tn_tensor *t) {
    tn_tensor *shared = (tn_tensor *)t;
    atomic_fetch_add_explicit(&shared->refcount, 1, memory_order_relaxed);
    return shared;
}

void tn_tensor_release(tn_tensor *t) {
    if (!t || !TN_DROPS_LAST(&t->refcount)) return;
    tn_storage_release(t->storage);
    free(t);
}

tn_storage *tn_tensor_storage(const tn_tensor *t) { return t->storage; }
void *tn_tensor_data(const tn_tensor *t) { return t->data; }
int64_t tn_tensor_byte_offset(const tn_tensor *t) { return t->data - t->storage->data; }
tn_dtype tn_tensor_dtype(const tn_tensor *t) { return t->dtype; }
int tn_tensor_ndim(const tn_tensor *t) { return t->ndim; }
const int64_t *tn_tensor_sizes(const tn_tensor *t) { return t->sizes; }
const int64_t *tn_tensor_strides(const tn_tensor *t) { return t->strides; }
int64_t tn_tensor_count(const tn_tensor *t) { return t->count; }
bool tn_tensor_is_contiguous(const tn_tensor *t) { return t->contiguous; }
bool tn_tensor_is_writable(const tn_tensor *t) { return t->writable; }
