/* The inside of a Storage, and the allocators behind the pools. */
#ifndef TN_CORE_STORAGE_H
#define TN_CORE_STORAGE_H

#include <stdatomic.h>

#include "core/common.h"
#include "tensorn/storage.h"

typedef struct {
    void *(*allocate)(tn_device device, size_t nbytes); /* 64-byte aligned; NULL on failure. */
    void (*free)(tn_device device, void *data, size_t nbytes);
    size_t zeroed_from; /* New blocks of at least this size hold zeros. */
} tn_allocator;

struct tn_storage {
    _Atomic int64_t refcount;
    char *data;
    size_t nbytes;
    tn_device device;
    bool writable;
    bool born_zero; /* Its bytes were all 0 when it was handed out. */
    tn_pool *pool;  /* NULL if external. */
    union {
        struct { /* From a pool, which caches this header together with its block. */
            const tn_allocator *allocator;
            size_t capacity;
            int bucket;
            tn_storage *next, *previous; /* While cached: among the blocks of its size. */
            tn_storage *older, *newer;   /* While cached: among all blocks. */
        };
        struct { /* External. */
            tn_deleter deleter;
            void *context;
        };
    };
};

extern const tn_allocator tn_host_allocator;

/* Lets pools be made for a type of device; `pinned` is host memory that it can read directly. */
void tn_allocator_register(tn_device_type type, const tn_allocator *own,
                           const tn_allocator *pinned);

/* Drops one reference. A sole owner has nobody to race with, and skips the atomic update. */
#define TN_DROPS_LAST(refcount)                                   \
    (atomic_load_explicit(refcount, memory_order_acquire) == 1 || \
     atomic_fetch_sub_explicit(refcount, 1, memory_order_acq_rel) == 1)

/* Takes back a storage whose last reference has gone. */
void tn_pool_give_back(tn_storage *storage);

static inline bool tn_device_equal(tn_device a, tn_device b) {
    return a.type == b.type && a.index == b.index;
}

#endif
