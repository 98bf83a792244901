/* Dropout. An element's position alone decides whether it is kept. */
#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"

enum { CHUNK = 8 * TN_DRAWN_TOGETHER };

typedef struct {
    const tn_tensor *dst, *src;
    const tn_dropping *how;
} job;

static void drop_chunks(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_dtype dtype = j->src->dtype;
    _Alignas(64) float room[CHUNK];
    for (int64_t first = begin * CHUNK; first < end * CHUNK; first += CHUNK) {
        const int64_t n = tn_min(j->src->count - first, CHUNK), at = first * tn_itemsize(dtype);
        const void *src = tn_widened(room, j->src->data + at, dtype, n);
        char *dst = j->dst->data + at;
        tn_layer_kernels_for(dtype)->drop(src == room ? (void *)room : dst, src, first, n, j->how);
        if (src == room) tn_cpu_cast(dst, dtype, room, TN_FLOAT32, n);
    }
}

tn_status tn_cpu_drop(tn_tensor *dst, const tn_tensor *src, const tn_dropping *how) {
    const int64_t chunks = tn_ceil_div(src->count, CHUNK);
    tn_parallel_for(chunks, tn_threads_for_items(chunks, 0.5 * (double)src->count), drop_chunks,
                    &(job){dst, src, how});
    return TN_OK;
}
