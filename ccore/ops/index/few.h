/* The short ways for a few elements of a vector on the host, picked by an index on its device.
 * Each does nothing for any other call, the wrong ones included. */
#ifndef TN_OPS_FEW_H
#define TN_OPS_FEW_H

#include <string.h>

#include "ops/shared/scalar.h"

enum { TN_FEW_PICKED = 256 };

/* Finds where they lie, in bytes. The index is read only once, since another thread may change it.
 */
static inline bool tn_locate_few(int64_t *offsets, const tn_tensor *t, const tn_tensor *index) {
    const int64_t size = tn_itemsize(t->dtype), count = index->count;
    if (t->ndim != 1 || (size != 4 && size != 8) || t->storage->device.type != TN_DEVICE_CPU ||
        index->dtype != TN_INT64 || !index->contiguous || count > TN_FEW_PICKED)
        return false;
    const int64_t *indices = (const int64_t *)index->data;
    const int64_t length = t->sizes[0], step = t->strides[0] * size;
    for (int64_t i = 0; i < count; i++) {
        const int64_t given = indices[i], at = given < 0 ? given + length : given;
        if (TN_UNLIKELY((uint64_t)at >= (uint64_t)length)) return false;
        offsets[i] = at * step;
    }
    return true;
}

static inline void tn_copy_word(char *to, const char *from, int64_t size) {
    size == 4 ? memcpy(to, from, 4) : memcpy(to, from, 8);
}

static inline tn_tensor *tn_take_few(const tn_tensor *src, const tn_tensor *index) {
    int64_t offsets[TN_FEW_PICKED];
    tn_tensor *result;
    if (!tn_locate_few(offsets, src, index) ||
        tn_tensor_new(&result, src->dtype, index->ndim, index->sizes, NULL) != TN_OK)
        return NULL;
    const int64_t size = tn_itemsize(src->dtype), count = index->count;
    char *const to = result->data, *const from = src->data;
    for (int64_t i = 0; i < count; i++) tn_copy_word(to + i * size, from + offsets[i], size);
    return result;
}

static inline bool tn_put_few(tn_tensor *target, const tn_tensor *index, tn_operand value) {
    int64_t offsets[TN_FEW_PICKED];
    double number[2];
    const tn_tensor *given = value.tensor;
    if (!target->writable || tn_is_narrow(target->dtype) || !tn_locate_few(offsets, target, index))
        return false;
    if (given ? given->dtype != target->dtype || given->storage->device.type != TN_DEVICE_CPU ||
                    !given->contiguous || tn_tensors_overlap(target, given) ||
                    (given->ndim && !tn_has_shape(given, index->ndim, index->sizes))
              : tn_scalar_store(number, target->dtype, &value, "") != TN_OK)
        return false;
    const int64_t size = tn_itemsize(target->dtype), count = index->count;
    const int64_t step = given && given->ndim ? size : 0;
    char *const to = target->data, *const from = given ? given->data : (char *)number;
    for (int64_t i = 0; i < count; i++) tn_copy_word(to + offsets[i], from + i * step, size);
    return true;
}

#endif
