#include "core/storage.h"

#include <stdlib.h>

tn_status tn_storage_wrap(tn_storage **out, void *data, size_t nbytes, bool writable,
                          tn_deleter deleter, void *context) {
    static _Alignas(64) char nothing[1];
    if ((!data && nbytes) || nbytes > INT64_MAX)
        return tn_fail(TN_ERR_VALUE, "storage: cannot wrap %zu bytes at %p", nbytes, data);
    tn_storage *storage = malloc(sizeof *storage);
    if (!storage) return tn_fail(TN_ERR_NOMEM, "cannot allocate a storage");
    *storage = (tn_storage){.refcount = 1,
                            .data = data ? data : nothing,
                            .nbytes = nbytes,
                            .writable = writable,
                            .deleter = deleter,
                            .context = context};
    *out = storage;
    return TN_OK;
}

tn_storage *tn_storage_retain(tn_storage *storage) {
    atomic_fetch_add_explicit(&storage->refcount, 1, memory_order_relaxed);
    return storage;
}

void tn_storage_release(tn_storage *storage) {
    if (!storage || !TN_DROPS_LAST(&storage->refcount)) return;
    if (storage->pool) {
        tn_pool_give_back(storage);
        return;
    }
    if (storage->deleter) storage->deleter(storage->context);
    free(storage);
}

void *tn_storage_data(const tn_storage *storage) { return storage->data; }
size_t tn_storage_nbytes(const tn_storage *storage) { return storage->nbytes; }
tn_device tn_storage_device(const tn_storage *storage) { return storage->device; }
tn_pool *tn_storage_pool(const tn_storage *storage) { return storage->pool; }
int64_t tn_storage_refcount(const tn_storage *storage) { return storage->refcount; }
