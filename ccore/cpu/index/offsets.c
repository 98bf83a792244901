#include "cpu/index/offsets.h"

#include <stdatomic.h>

#include "core/parallel.h"

typedef struct {
    const int64_t *indices;
    int64_t *offsets, size, stride; /* Without offsets, the indices are only checked. */
    _Atomic int64_t first_wrong;
} index_job;

/* Passes over whole blocks of indices that are right and not negative, and copies them if there is
 * somewhere to. Returns where it stopped. */
TN_INLINE int64_t pass_plain(int64_t *copy, const int64_t *indices, int64_t i, int64_t end,
                             int64_t size) {
    enum { BLOCK = 64 };
    for (; i + BLOCK <= end; i += BLOCK) {
        uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
        for (int64_t k = i; k < i + BLOCK; k++) {
            const int64_t index = indices[k];
            signs |= (uint64_t)index | ((uint64_t)size - 1 - (uint64_t)index);
            if (copy) copy[k] = index;
        }
        if (signs >> 63) break;
    }
    return i;
}

static void scale_indices(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    index_job *j = context;
    const int64_t *indices = j->indices, size = j->size, stride = j->stride;
    int64_t *offsets = j->offsets, i = begin;
    if (!offsets)
        i = pass_plain(NULL, indices, i, end, size);
    else if (stride == 1)
        i = pass_plain(offsets, indices, i, end, size);
    while (!offsets && i < end && (uint64_t)indices[i] + (uint64_t)size < 2 * (uint64_t)size) i++;
    for (; offsets && i < end; i++) {
        const int64_t index = indices[i] < 0 ? indices[i] + size : indices[i];
        if (TN_UNLIKELY((uint64_t)index >= (uint64_t)size)) break;
        offsets[i] = index * stride;
    }
    for (int64_t first = j->first_wrong; i < end && i < first;)
        if (atomic_compare_exchange_weak(&j->first_wrong, &first, i)) break;
}

tn_status tn_cpu_index_offsets(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride) {
    const int64_t count = indices->count;
    index_job j = {(const int64_t *)indices->data, (int64_t *)offsets->data, size, stride, count};
    tn_parallel_for(count, tn_threads_for(0.6 * (double)count), scale_indices, &j);
    if (j.first_wrong == count) return TN_OK;
    int64_t wrong = j.indices[j.first_wrong];
    if (wrong >= -size && wrong < size) wrong = size; /* Another thread has changed it meanwhile. */
    return tn_check_index(&wrong, axis, size);
}

bool tn_cpu_indices_fit(const tn_tensor *indices, int64_t size) {
    const int64_t count = indices->count;
    index_job j = {(const int64_t *)indices->data, NULL, size, 0, count};
    tn_parallel_for(count, tn_threads_for(0.3 * (double)count), scale_indices, &j);
    return j.first_wrong == count;
}
