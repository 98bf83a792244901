/* A Tensor is a view of a Storage: a dtype, an offset in bytes, sizes, and strides in elements.
 * The view never changes once it is made; the elements may.
 *
 * Arguments are borrowed. A tensor returned through `out` is a new reference. A negative axis or
 * index counts from the end. */
#ifndef TENSORN_TENSOR_H
#define TENSORN_TENSOR_H

#include "tensorn/dtype.h"
#include "tensorn/storage.h"

#define TN_MAX_DIMS 32

typedef struct tn_tensor tn_tensor;

/* Row-major and uninitialised. A NULL pool means the CPU's default pool. */
TN_API tn_status tn_tensor_new(tn_tensor **out, tn_dtype dtype, int ndim, const int64_t *sizes,
                               tn_pool *pool);

/* Retains the storage. NULL strides mean row-major. Fails if an element would lie outside the
 * storage, or at an address that is not aligned for the dtype. */
TN_API tn_status tn_tensor_from_storage(tn_tensor **out, tn_storage *storage, tn_dtype dtype,
                                        int ndim, const int64_t *sizes, const int64_t *strides,
                                        int64_t byte_offset);

TN_API tn_tensor *tn_tensor_retain(const tn_tensor *t);
TN_API void tn_tensor_release(tn_tensor *t); /* Atomic; accepts NULL. */

/* What these return is borrowed from the tensor. */
TN_API tn_storage *tn_tensor_storage(const tn_tensor *t);
TN_API void *tn_tensor_data(const tn_tensor *t); /* The element whose indices are all 0. */
TN_API int64_t tn_tensor_byte_offset(const tn_tensor *t);
TN_API tn_dtype tn_tensor_dtype(const tn_tensor *t);
TN_API int tn_tensor_ndim(const tn_tensor *t);
TN_API const int64_t *tn_tensor_sizes(const tn_tensor *t);
TN_API const int64_t *tn_tensor_strides(const tn_tensor *t);
TN_API int64_t tn_tensor_count(const tn_tensor *t);
TN_API bool tn_tensor_is_contiguous(const tn_tensor *t);
TN_API bool tn_tensor_is_writable(const tn_tensor *t);

/* Views. Each retains the storage, so it may outlive src. */

/* [start, start + length) along an axis. */
TN_API tn_status tn_narrow(tn_tensor **out, const tn_tensor *src, int axis, int64_t start,
                           int64_t length);
/* One position along an axis, which is dropped. */
TN_API tn_status tn_select(tn_tensor **out, const tn_tensor *src, int axis, int64_t index);
/* Axis i of the result is axis axes[i] of src. */
TN_API tn_status tn_permute(tn_tensor **out, const tn_tensor *src, int naxes, const int *axes);
/* src broadcast to a shape; read-only. */
TN_API tn_status tn_expand(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes);
/* The same elements in another shape, of which one size may be -1. Fails if that takes a copy;
 * tn_reshape in ops.h makes the copy. */
TN_API tn_status tn_view(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes);
/* The same bytes as another dtype. If its size differs, the last axis must be contiguous. */
TN_API tn_status tn_view_dtype(tn_tensor **out, const tn_tensor *src, tn_dtype dtype);

#endif
