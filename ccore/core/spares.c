#include "core/spares.h"

#include <stdlib.h>

#include "core/pool.h"

enum { MOST = 32 };

static struct {
    int count;
    tn_tensor *items[MOST];
} elements, headers;

static const tn_pool *element_pool;
static size_t element_capacity;

static TN_NOINLINE tn_tensor *new_element(tn_dtype dtype) {
    tn_tensor *t;
    if (tn_tensor_new(&t, dtype, 0, NULL, NULL) != TN_OK) return NULL;
    element_pool = t->storage->pool;
    element_capacity = t->storage->capacity;
    return t;
}

tn_tensor *tn_spare_element(tn_dtype dtype) {
    if (TN_UNLIKELY(!elements.count)) return new_element(dtype);
    tn_tensor *t = elements.items[--elements.count];
    tn_storage *storage = t->storage;
    tn_storage_reset(storage, (size_t)tn_itemsize(dtype));
    IF_ON_HOST(storage, ASAN_UNPOISON_MEMORY_REGION(storage->data, storage->nbytes));
    t->dtype = dtype;
    t->writable = true;
    t->data = storage->data;
    return t;
}

tn_tensor *tn_spare_view(const tn_tensor *view) {
    tn_tensor *t = headers.count ? headers.items[--headers.count] : malloc(sizeof *t);
    if (!t) return NULL;
    tn_tensor_borrow(t, view);
    atomic_init(&t->refcount, 1);
    atomic_fetch_add_explicit(&t->storage->refcount, 1, memory_order_relaxed);
    return t;
}

void tn_spare_release(tn_tensor *t) {
    if (atomic_load_explicit(&t->refcount, memory_order_acquire) != 1) {
        tn_tensor_release(t);
        return;
    }
    tn_storage *storage = t->storage;
    if (!t->ndim && elements.count < MOST && storage->pool && storage->pool == element_pool &&
        storage->capacity == element_capacity &&
        atomic_load_explicit(&storage->refcount, memory_order_acquire) == 1) {
        IF_ON_HOST(storage, ASAN_POISON_MEMORY_REGION(storage->data, storage->capacity));
        elements.items[elements.count++] = t;
        return;
    }
    if (headers.count < MOST)
        headers.items[headers.count++] = t;
    else
        free(t);
    tn_storage_release(storage); /* Last, since a deleter may come back here. */
}

void tn_spare_return_all(void) {
    while (elements.count) tn_tensor_release(elements.items[--elements.count]);
    while (headers.count) free(headers.items[--headers.count]);
}
