#include "cpu/sort/counting.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/folds/counts.h"
#include "cpu/map/move.h"
#include "cpu/sort/elements.h"

/* Fewer bytes than the second are written sooner by the C library. */
enum { LEAST_LENGTH = 1280, LEAST_BYTES = 16384 };

typedef struct {
    const tn_tensor *values, *src;
    bool descending;
    int64_t used, counts[TN_MOST_COUNTS]; /* Of a lone row. */
} job;

static void sort_bytes(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t length = j->src->sizes[j->src->ndim - 1];
    const int order = (j->src->dtype == TN_INT8 ? 128 : 0) ^ (j->descending ? 255 : 0);
    (void)slot;
    for (int64_t row = begin; row < end; row++) {
        const uint8_t *x = (const uint8_t *)j->src->data + row * length;
        int64_t counts[2][256] = {{0}}; /* Two sets, so that a run of one value waits less. */
        for (int64_t i = 0; i < length; i++) counts[i & 1][x[i]]++;
        char *to = j->values->data + row * length;
        for (int key = 0; key < 256; key++) {
            const int64_t count = counts[0][key ^ order] + counts[1][key ^ order];
            memset(to, key ^ order, (size_t)count);
            to += count;
        }
    }
}

/* Elements [begin, end) of the result. */
static void write_runs(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t size = tn_itemsize(j->values->dtype);
    (void)slot;
    for (int64_t k = 0, stop = 0; begin < end; k++) {
        const int64_t value = j->descending ? j->used - 1 - k : k;
        stop = tn_min(stop + j->counts[value], end);
        if (stop <= begin) continue;
        uint64_t element;
        store(&element, 0, (uint64_t)value, (int)size);
        tn_cpu_move((tn_block){j->values->data + begin * size, 0, size},
                    (tn_block){(char *)&element, 0, 0}, 1, stop - begin, size);
        begin = stop;
    }
}

bool tn_sort_by_counting(const tn_tensor *values, const tn_tensor *src, bool descending) {
    const int64_t length = src->sizes[src->ndim - 1], size = tn_itemsize(src->dtype);
    if (!tn_is_integer(src->dtype) || length < LEAST_LENGTH) return false;
    job j;
    j.values = values, j.src = src, j.descending = descending;
    j.used = length == src->count && (size > 1 || length >= LEAST_BYTES)
                 ? tn_cpu_count_small(j.counts, src)
                 : 0;
    if (j.used)
        tn_parallel_for(length, tn_threads_for_pass(length * size, (double)(length * size) / 40),
                        write_runs, &j);
    else if (size == 1)
        tn_parallel_for(src->count / length, tn_threads_for((double)src->count / 2), sort_bytes,
                        &j);
    return j.used || size == 1;
}
