/* A pool keeps freed blocks for reuse, up to a limit. Every call is safe between threads. */
#ifndef TENSORN_POOL_H
#define TENSORN_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensorn/device.h"

typedef struct tn_pool tn_pool;

typedef struct {
    size_t in_use, cached, peak; /* Bytes of whole blocks; `peak` is the most ever in use. */
    uint64_t hits, misses;       /* Requests that a cached block did and did not serve. */
} tn_pool_stats;

/* As a limit: an eighth of the memory that the process may use, at most 4 GiB. */
#define TN_POOL_DEFAULT_LIMIT SIZE_MAX

/* `limit` caps the cached bytes. The pool lives until it is released and its last block is back. */
TN_API tn_status tn_pool_new(tn_pool **out, tn_device device, size_t limit, bool pinned);
TN_API tn_pool *tn_pool_retain(tn_pool *pool);
TN_API void tn_pool_release(tn_pool *pool); /* Accepts NULL. */

/* The pool that results on a device come from. Borrowed; it lives as long as the process. */
TN_API tn_status tn_pool_default(tn_pool **out, tn_device device);

TN_API tn_device tn_pool_device(const tn_pool *pool);
TN_API size_t tn_pool_limit(const tn_pool *pool);
TN_API tn_pool_stats tn_pool_get_stats(const tn_pool *pool);
TN_API void tn_pool_purge(tn_pool *pool); /* Gives the cached blocks back to the system. */

#endif
