/* Joins whose parts take turns element by element, as planes do in pixels. */
#include "core/parallel.h"
#include "cpu/map/move.h"
#include "cpu/shared/programs.h"

/* In rows: so many that a cache line of each stays in the first-level cache, or 16 bytes of each.
 */
enum { GRAIN = 256, BUFFERED = 1024 };

typedef struct {
    char *dst;
    const tn_tensor *const *parts;
    int64_t count, size;
} job;

/* Some elements of a part, contiguous: where they lie, or else in the buffer. */
static const char *plane_of(char *buffer, const tn_tensor *part, int64_t first, int64_t n) {
    const int64_t size = tn_itemsize(part->dtype);
    int64_t stride;
    tn_is_evenly_strided(&stride, part);
    char *start = part->data + first * stride * size;
    if (stride == 1) return start;
    tn_cpu_move((tn_block){buffer, 0, size}, (tn_block){start, 0, stride * size}, 1, n, size);
    return buffer;
}

static void weave_rows(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t size = j->size, stride = j->count * size, group = tn_min(j->count, 16 / size);
    const int64_t stop = tn_min(end * GRAIN, j->parts[0]->count);
    const int64_t height = group == j->count ? BUFFERED : GRAIN;
    _Alignas(64) char buffer[16 * BUFFERED];
    (void)slot;
    for (int64_t row = begin * GRAIN; row < stop; row += height)
        for (int64_t next = 0; next < j->count; next += group) {
            const int64_t first = tn_min(next, j->count - group), rows = tn_min(height, stop - row);
            const char *planes[16];
            for (int k = 0; k < group; k++)
                planes[k] = plane_of(buffer + k * BUFFERED * size, j->parts[first + k], row, rows);
            TN_ISA_PICK(tn_move)->weave[__builtin_ctzll((uint64_t)size)](
                j->dst + row * stride + first * size, stride, planes, (int)group, rows);
        }
}

void tn_cpu_interleave(const tn_tensor *out, int64_t count, const tn_tensor *const *parts) {
    job j = {out->data, parts, count, tn_itemsize(out->dtype)};
    const int64_t nbytes = out->count * j.size, grains = tn_ceil_div(parts[0]->count, GRAIN);
    tn_parallel_for(grains, (int)tn_min(tn_threads_for_pass(nbytes, (double)nbytes / 20), grains),
                    weave_rows, &j);
}
