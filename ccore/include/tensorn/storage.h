/* A Storage is a run of bytes with an atomic reference count. It never moves or changes size. */
#ifndef TENSORN_STORAGE_H
#define TENSORN_STORAGE_H

#include "tensorn/pool.h"

typedef struct tn_storage tn_storage;
typedef void (*tn_deleter)(void *context);

/* Uninitialised and 64-byte aligned. A NULL pool means the CPU's default pool. */
TN_API tn_status tn_storage_new(tn_storage **out, size_t nbytes, tn_pool *pool);

/* Wraps host memory that the caller owns. `deleter(context)`, if not NULL, runs once, on the thread
 * that drops the last reference. It does not run if this call fails. */
TN_API tn_status tn_storage_wrap(tn_storage **out, void *data, size_t nbytes, bool writable,
                                 tn_deleter deleter, void *context);

TN_API tn_storage *tn_storage_retain(tn_storage *storage);
TN_API void tn_storage_release(tn_storage *storage); /* Accepts NULL. */

TN_API void *tn_storage_data(const tn_storage *storage);
TN_API size_t tn_storage_nbytes(const tn_storage *storage);
TN_API tn_device tn_storage_device(const tn_storage *storage);
TN_API tn_pool *tn_storage_pool(const tn_storage *storage); /* Borrowed; NULL if external. */
TN_API int64_t tn_storage_refcount(const tn_storage *storage);

#endif
