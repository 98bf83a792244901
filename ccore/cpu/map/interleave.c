/* Joins whose parts take turns element by element, as planes do in pixels. */
#include "core/parallel.h"
#include "cpu/map/move.h"
#include "cpu/shared/programs.h"

enum { GRAIN = 256 }; /* Rows. A cache line of each stays in the first-level cache. */

typedef struct {
    char *dst;
    const tn_tensor *const *parts;
    int64_t count, size;
} job;

static void weave_rows(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t size = j->size, stride = j->count * size, group = tn_min(j->count, 16 / size);
    const int64_t stop = tn_min(end * GRAIN, j->parts[0]->count);
    const int64_t height = group == j->count ? stop : GRAIN;
    (void)slot;
    for (int64_t row = begin * GRAIN; row < stop; row += height)
        for (int64_t next = 0; next < j->count; next += group) {
            const int64_t first = tn_min(next, j->count - group);
            const char *planes[16];
            for (int k = 0; k < group; k++) planes[k] = j->parts[first + k]->data + row * size;
            TN_ISA_PICK(tn_move)->weave[__builtin_ctzll((uint64_t)size)](
                j->dst + row * stride + first * size, stride, planes, (int)group,
                tn_min(height, stop - row));
        }
}

void tn_cpu_interleave(const tn_tensor *out, int64_t count, const tn_tensor *const *parts) {
    job j = {out->data, parts, count, tn_itemsize(out->dtype)};
    const int64_t nbytes = out->count * j.size, grains = tn_ceil_div(parts[0]->count, GRAIN);
    tn_parallel_for(grains, (int)tn_min(tn_threads_for_pass(nbytes, (double)nbytes / 20), grains),
                    weave_rows, &j);
}
