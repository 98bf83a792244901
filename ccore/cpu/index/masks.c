/* A mask is cut into pieces. Their true elements are counted, and then each piece writes its own
 * range of the result. Another thread may change the mask meanwhile, so no count is trusted. */
#include "cpu/index/masks.h"

#include <string.h>

#include "core/iter.h"
#include "core/parallel.h"

enum { MOST_PIECES = 64 };

typedef struct {
    tn_iter iter; /* The mask, and the steps of the offsets or of the items. */
    char *dst;
    const char *src; /* NULL for offsets. */
    int64_t size;    /* Of an item of the result, in bytes. */
    int64_t pieces, starts[MOST_PIECES + 1];
    bool counting;
    bool places;  /* Whether it is `src` that has an item for each true flag, */
    bool repeats; /* or one for them all. */
} job;

static void scan_piece(job *j, int64_t piece) {
    const tn_mask_kernels *kernels = TN_ISA_PICK(tn_masks);
    const tn_iter *iter = &j->iter;
    const int64_t length = iter->sizes[0], step = iter->strides[0][0], stride = iter->strides[0][1];
    const int64_t total = tn_iter_count(iter, 0), share = tn_ceil_div(total, j->pieces);
    const int64_t begin = tn_min(piece * share, total);
    const int64_t end = j->counting ? 0 : j->starts[piece + 1];
    int64_t found = j->counting ? 0 : j->starts[piece];
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 1, begin / length);
    for (int64_t at = begin % length, left = tn_min(share, total - begin), n; left;
         left -= n, at = 0, tn_cursor_next(&outer, iter)) {
        const char *flags = iter->data[0] + outer.offset[0] + at * step;
        const int64_t first = outer.offset[1] + at * stride;
        n = tn_min(left, length - at);
        if (j->counting)
            found += kernels->count(flags, step, n);
        else if (j->places)
            found +=
                kernels->place(j->dst + first * j->size, flags, step, n,
                               j->src + (j->repeats ? 0 : found * j->size),
                               j->repeats ? 0 : j->size, j->repeats ? n : end - found, j->size);
        else if (j->src)
            found += kernels->pick(j->dst + found * j->size, end - found, flags, step, n,
                                   j->src + first * j->size, j->size);
        else
            found += kernels->offsets((int64_t *)j->dst + found, end - found, flags, step, n, first,
                                      stride);
    }
    if (j->counting)
        j->starts[piece + 1] = found;
    else if (!j->places)
        memset(j->dst + found * j->size, 0, (size_t)((end - found) * j->size));
}

static void scan_pieces(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    for (int64_t piece = begin; piece < end; piece++) scan_piece(context, piece);
}

/* The result has `count` items. */
static void scan(job *j, const tn_tensor *mask, const int64_t *strides, int64_t count) {
    tn_tensor steps;
    tn_tensor_borrow(&steps, mask);
    tn_copy_sizes(steps.strides, strides, mask->ndim);
    tn_iter_init(&j->iter, mask->ndim, mask->sizes, TN_ALL_AXES, 2,
                 (const tn_tensor *[]){mask, &steps});
    tn_iter_merge(&j->iter, 1);
    const double reading = (double)mask->count / 32;
    const double work = reading + (double)count * (0.25 + (double)j->size / 32);
    const int threads = tn_threads_for_pass(tn_max(mask->count, count * j->size), work);
    j->pieces = tn_min(threads, MOST_PIECES);
    j->starts[0] = 0;
    j->counting = true;
    if (j->repeats)
        memset(j->starts, 0, (size_t)j->pieces * sizeof *j->starts);
    else if (j->pieces > 1)
        tn_parallel_for(j->pieces, tn_threads_for_pass(mask->count, reading), scan_pieces, j);
    for (int64_t k = 1; k < j->pieces; k++)
        j->starts[k] = tn_min(j->starts[k] + j->starts[k - 1], count);
    j->starts[j->pieces] = count;
    j->counting = false;
    tn_parallel_for(j->pieces, threads, scan_pieces, j);
}

tn_status tn_cpu_mask_offsets(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides) {
    job j;
    j.dst = offsets->data;
    j.src = NULL;
    j.places = j.repeats = false;
    j.size = sizeof(int64_t);
    scan(&j, mask, strides, offsets->count);
    return TN_OK;
}

void tn_cpu_compress(tn_tensor *dst, const tn_tensor *src, const tn_tensor *mask) {
    job j;
    j.dst = dst->data;
    j.src = src->data;
    j.places = j.repeats = false;
    j.size = src->count / mask->count * tn_itemsize(src->dtype);
    int64_t strides[TN_MAX_DIMS], stride = 1;
    for (int i = mask->ndim - 1; i >= 0; stride *= mask->sizes[i--]) strides[i] = stride;
    scan(&j, mask, strides, dst->sizes[0]);
}

void tn_cpu_place(tn_tensor *dst, const tn_tensor *mask, const tn_tensor *values) {
    job j;
    j.dst = dst->data;
    j.src = values->data;
    j.places = true;
    j.repeats = values->count == 1;
    j.size = tn_itemsize(dst->dtype);
    scan(&j, mask, dst->strides, j.repeats ? mask->count / 2 : values->count);
}
