/* Pools. Sizes round up to one of eight steps in each power of two. A request takes the block of
 * its size that came back last, which is likeliest to be in the cache; at the limit, the block that
 * has waited longest goes. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "core/pool.h"
#include "core/system.h"

enum { ALIGNMENT = 64, STEPS = 8, BUCKETS = 64 * STEPS, DEVICE_TYPES = TN_DEVICE_CUDA + 1 };

struct tn_pool {
    int64_t references; /* Its owners, and the blocks in use. */
    tn_device device;
    const tn_allocator *allocator;
    size_t limit;
    tn_pool_stats stats;
    tn_storage *oldest, *newest;
    tn_storage *buckets[BUCKETS];
};

/* One lock serves all pools. It is held for a few stores, and a fork has only one to take. */
static atomic_bool locked;
static tn_pool host_pool = {.references = 1, .allocator = &tn_host_allocator};
static tn_pool *_Atomic default_pools[DEVICE_TYPES][TN_MAX_DEVICES] = {{&host_pool}};
static const tn_allocator *allocators[DEVICE_TYPES] = {&tn_host_allocator}, *pinned_allocator;

/* A holder that takes long has lost its core. Sleeping lets it run, whatever its priority. */
static TN_NOINLINE void wait_for_lock(void) {
    enum { SPINS = 200, YIELDS = 20 };
    for (int64_t tries = 0; atomic_load_explicit(&locked, memory_order_relaxed); tries++) {
        if (tries >= SPINS + YIELDS)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        else if (tries >= SPINS)
            sched_yield();
    }
}

/* A mutex takes a second atomic update to unlock, which a small tensor would notice. */
static inline void lock(void) {
    while (TN_UNLIKELY(atomic_exchange_explicit(&locked, true, memory_order_acquire)))
        wait_for_lock();
}

static inline void unlock(void) { atomic_store_explicit(&locked, false, memory_order_release); }

__attribute__((constructor)) static void start_pools(void) {
    host_pool.limit = (size_t)tn_min((int64_t)(tn_usable_memory("") / 8), (int64_t)4 << 30);
    pthread_atfork(lock, unlock, unlock);
}

void tn_allocator_register(tn_device_type type, const tn_allocator *own,
                           const tn_allocator *pinned) {
    allocators[type] = own;
    pinned_allocator = pinned;
}

/* The bucket of a size from 1 up, and the size of that bucket's blocks. */
static inline int bucket_of(size_t nbytes, size_t *capacity) {
    const size_t last = (nbytes - 1) / ALIGNMENT;
    const int shift = last < 2 * STEPS ? 0 : 60 - __builtin_clzll(last);
    *capacity = (((last >> shift) + 1) << shift) * ALIGNMENT;
    return shift * STEPS + (int)(last >> shift);
}

static inline void uncache(tn_pool *pool, tn_storage *block) {
    *(block->previous ? &block->previous->next : &pool->buckets[block->bucket]) = block->next;
    if (block->next) block->next->previous = block->previous;
    *(block->older ? &block->older->newer : &pool->oldest) = block->newer;
    *(block->newer ? &block->newer->older : &pool->newest) = block->older;
    pool->stats.cached -= block->capacity;
}

static inline void cache(tn_pool *pool, tn_storage *block) {
    block->previous = block->newer = NULL;
    block->next = pool->buckets[block->bucket];
    if (block->next) block->next->previous = block;
    pool->buckets[block->bucket] = block;
    block->older = pool->newest;
    *(block->older ? &block->older->newer : &pool->oldest) = block;
    pool->newest = block;
    pool->stats.cached += block->capacity;
}

static void free_block(tn_storage *block) {
    IF_ON_HOST(block, ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity));
    block->allocator->free(block);
    free(block);
}

/* Called with the lock held, which it gives up. Shrinks the cache to `keep` bytes, and ends the
 * pool if nothing refers to it. The system calls wait until the lock is free. */
static void trim_and_unlock(tn_pool *pool, size_t keep) {
    const bool ended = pool->references == 0;
    tn_storage *evicted = NULL;
    while (pool->stats.cached > (ended ? 0 : keep)) {
        tn_storage *block = pool->oldest;
        uncache(pool, block);
        block->next = evicted;
        evicted = block;
    }
    unlock();
    for (tn_storage *next; evicted; evicted = next) {
        next = evicted->next;
        free_block(evicted);
    }
    if (ended) free(pool);
}

static TN_NOINLINE tn_storage *new_block(tn_pool *pool, int bucket, size_t capacity) {
    tn_storage *block = calloc(1, sizeof *block);
    if (!block) return NULL;
    block->data = pool->allocator->allocate(pool->device, capacity);
    if (!block->data) {
        tn_pool_purge(pool);
        tn_pool *usual = default_pools[pool->device.type][pool->device.index];
        if (usual) tn_pool_purge(usual);
        block->data = pool->allocator->allocate(pool->device, capacity);
    }
    if (!block->data) {
        free(block);
        return NULL;
    }
    block->device = pool->device;
    block->writable = true;
    block->pool = pool;
    block->allocator = pool->allocator;
    block->capacity = capacity;
    block->bucket = bucket;
    IF_ON_HOST(block, ASAN_POISON_MEMORY_REGION(block->data, capacity));
    return block;
}

tn_status tn_storage_new(tn_storage **out, size_t nbytes, tn_pool *pool) {
    if (TN_UNLIKELY(nbytes > (size_t)1 << 62))
        return tn_fail(TN_ERR_NOMEM, "cannot allocate %zu bytes", nbytes);
    if (!pool) pool = &host_pool;
    size_t capacity;
    const int bucket = bucket_of(nbytes ? nbytes : 1, &capacity);

    lock();
    tn_storage *block = pool->buckets[bucket];
    while (block && pool->allocator->renew && !pool->allocator->renew(block)) block = block->next;
    if (TN_LIKELY(block)) {
        uncache(pool, block);
        pool->stats.hits++;
        tn_storage_reset(block, nbytes);
    } else {
        unlock();
        block = new_block(pool, bucket, capacity);
        if (!block) return tn_fail(TN_ERR_NOMEM, "cannot allocate %zu bytes", nbytes);
        block->nbytes = nbytes;
        block->born_zero = capacity >= pool->allocator->zeroed_from;
        lock();
        pool->stats.misses++;
    }
    pool->references++;
    pool->stats.in_use += capacity;
    if (pool->stats.in_use > pool->stats.peak) pool->stats.peak = pool->stats.in_use;
    unlock();

    atomic_init(&block->refcount, 1);
    IF_ON_HOST(block, ASAN_UNPOISON_MEMORY_REGION(block->data, nbytes));
    *out = block;
    return TN_OK;
}

void tn_pool_give_back(tn_storage *block) {
    tn_pool *pool = block->pool;
    const bool fits = block->capacity <= pool->limit;
    IF_ON_HOST(block, ASAN_POISON_MEMORY_REGION(block->data, block->capacity));
    if (pool->allocator->retire) pool->allocator->retire(block);
    lock();
    pool->references--;
    pool->stats.in_use -= block->capacity;
    if (fits) cache(pool, block);
    if (TN_LIKELY(pool->references && pool->stats.cached <= pool->limit))
        unlock();
    else
        trim_and_unlock(pool, pool->limit);
    if (!fits) free_block(block);
}

/* Gives the allocator of a device, which is then ready, and the limit that its pools have. */
static tn_status open_device(const tn_allocator **out, size_t *limit, tn_device device,
                             bool pinned) {
    if ((unsigned)device.type >= DEVICE_TYPES || (unsigned)device.index >= TN_MAX_DEVICES ||
        (device.type == TN_DEVICE_CPU && device.index != 0))
        return tn_fail(TN_ERR_DEVICE, "no device has type %d and index %d", device.type,
                       device.index);
    if (pinned && device.type != TN_DEVICE_CPU)
        return tn_fail(TN_ERR_VALUE, "pinned memory is host memory: the device must be the CPU");
    *out = pinned ? pinned_allocator : allocators[device.type];
    *limit = host_pool.limit;
    if (!*out)
        return tn_fail(TN_ERR_DEVICE, "CUDA has not been started; the Python package does that");
    return (*out)->open ? (*out)->open(device, limit) : TN_OK;
}

tn_status tn_pool_new(tn_pool **out, tn_device device, size_t limit, bool pinned) {
    const tn_allocator *allocator;
    size_t default_limit;
    TN_TRY(open_device(&allocator, &default_limit, device, pinned));
    tn_pool *pool = calloc(1, sizeof *pool);
    if (!pool) return tn_fail(TN_ERR_NOMEM, "cannot allocate a pool");
    pool->references = 1;
    pool->device = device;
    pool->allocator = allocator;
    pool->limit = limit == TN_POOL_DEFAULT_LIMIT ? default_limit : limit;
    *out = pool;
    return TN_OK;
}

static tn_status default_pool(tn_pool **out, tn_device device, bool pinned) {
    static tn_pool *_Atomic pinned_pool;
    const tn_allocator *allocator;
    size_t limit;
    TN_TRY(open_device(&allocator, &limit, device, pinned));
    tn_pool *_Atomic *slot = pinned ? &pinned_pool : &default_pools[device.type][device.index];
    tn_pool *pool = NULL, *none = NULL;
    if (!*slot) {
        TN_TRY(tn_pool_new(&pool, device, limit, pinned));
        if (!atomic_compare_exchange_strong(slot, &none, pool)) tn_pool_release(pool);
    }
    *out = *slot;
    return TN_OK;
}

tn_status tn_pool_default(tn_pool **out, tn_device device) {
    return default_pool(out, device, false);
}
tn_status tn_pool_pinned(tn_pool **out) { return default_pool(out, host_pool.device, true); }

bool tn_pool_is_pinned(const tn_pool *pool) { return pool->allocator == pinned_allocator; }

tn_pool *tn_pool_retain(tn_pool *pool) {
    lock();
    pool->references++;
    unlock();
    return pool;
}

void tn_pool_release(tn_pool *pool) {
    if (!pool) return;
    lock();
    pool->references--;
    trim_and_unlock(pool, pool->limit);
}

void tn_pool_purge(tn_pool *pool) {
    lock();
    trim_and_unlock(pool, 0);
}

tn_pool_stats tn_pool_get_stats(const tn_pool *pool) {
    lock();
    const tn_pool_stats stats = pool->stats;
    unlock();
    return stats;
}

tn_device tn_pool_device(const tn_pool *pool) { return pool->device; }
size_t tn_pool_limit(const tn_pool *pool) { return pool->limit; }
