/* Gather, scatter, and turning indices into offsets. */
#include <stdatomic.h>

#include "core/index_backend.h"
#include "core/iter.h"
#include "core/parallel.h"
#include "cpu/move.h"
#include "cpu/simd/simd.h"

typedef struct {
    const int64_t *indices;
    int64_t *offsets, size, stride;
    _Atomic int64_t first_wrong;
} index_job;

static void scale_indices(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    index_job *j = context;
    const int64_t *indices = j->indices, size = j->size, stride = j->stride;
    int64_t *offsets = j->offsets, i = begin;
    for (; i < end; i++) {
        const int64_t index = indices[i] < 0 ? indices[i] + size : indices[i];
        if (TN_UNLIKELY((uint64_t)index >= (uint64_t)size)) break;
        offsets[i] = index * stride;
    }
    for (int64_t first = j->first_wrong; i < end && i < first;)
        if (atomic_compare_exchange_weak(&j->first_wrong, &first, i)) break;
}

static tn_status index_offsets(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride) {
    const int64_t count = indices->count;
    index_job j = {(const int64_t *)indices->data, (int64_t *)offsets->data, size, stride, count};
    tn_parallel_for(count, tn_threads_for(0.6 * (double)count), scale_indices, &j);
    if (j.first_wrong == count) return TN_OK;
    int64_t wrong = j.indices[j.first_wrong];
    if (wrong >= -size && wrong < size) wrong = size; /* Another thread has changed it meanwhile. */
    return tn_check_index(&wrong, axis, size);
}

/* A mask is cut into pieces. Their true elements are counted, and then each writes its own range.
 */
enum { MOST_PIECES = 64 };

typedef struct {
    tn_iter iter; /* The mask, and the steps of the offsets. */
    int64_t pieces, *offsets;
    int64_t starts[MOST_PIECES + 1];
    bool counting;
} mask_job;

/* A bit for each of n <= 64 flags. */
static inline uint64_t true_bits(const char *flags, int64_t step, int64_t n) {
    uint64_t bits = 0;
    if (step == 1 && n == 64) {
#pragma GCC unroll 4
        for (int i = 0; i < 64; i += TN_VBYTES)
            bits |= tn_mask_bits((vi8)(tn_load_i8(flags + i) == 0)) << i;
        return ~bits;
    }
    for (int64_t i = 0; i < n; i++) bits |= (uint64_t)(flags[i * step] != 0) << i;
    return bits;
}

static void scan_piece(mask_job *j, int64_t piece) {
    const tn_iter *iter = &j->iter;
    const int64_t length = iter->sizes[0], mask_step = iter->strides[0][0],
                  step = iter->strides[0][1];
    const int64_t total = tn_iter_count(iter, 0), share = tn_ceil_div(total, j->pieces);
    const int64_t begin = tn_min(piece * share, total);
    int64_t found = j->counting ? 0 : j->starts[piece], *offsets = j->offsets;
    const int64_t room = j->counting ? 0 : j->starts[piece + 1];
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 1, begin / length);
    for (int64_t at = begin % length, left = tn_min(share, total - begin); left;) {
        const int64_t n = tn_min(tn_min(64, left), length - at),
                      first = outer.offset[1] + at * step;
        uint64_t bits = true_bits(iter->data[0] + outer.offset[0] + at * mask_step, mask_step, n);
        if (j->counting) found += __builtin_popcountll(bits);
        for (; bits && found < room; bits &= bits - 1)
            offsets[found++] = first + __builtin_ctzll(bits) * step;
        left -= n;
        if ((at += n) == length) at = 0, tn_cursor_next(&outer, iter);
    }
    if (j->counting) j->starts[piece + 1] = found;
    while (found < room) offsets[found++] = 0; /* Another thread has changed the mask meanwhile. */
}

static void scan_pieces(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    for (int64_t piece = begin; piece < end; piece++) scan_piece(context, piece);
}

static tn_status mask_offsets(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides) {
    tn_tensor steps;
    tn_tensor_borrow(&steps, mask);
    tn_copy_sizes(steps.strides, strides, mask->ndim);
    mask_job j;
    tn_iter_init(&j.iter, mask->ndim, mask->sizes, TN_ALL_AXES, 2,
                 (const tn_tensor *[]){mask, &steps});
    tn_iter_merge(&j.iter, 1);
    const int threads = tn_threads_for(0.5 * (double)offsets->count);
    j.pieces = tn_min(threads, MOST_PIECES);
    j.offsets = (int64_t *)offsets->data;
    j.starts[0] = 0;
    j.counting = true;
    if (j.pieces > 1) tn_parallel_for(j.pieces, threads, scan_pieces, &j);
    for (int64_t k = 1; k < j.pieces; k++)
        j.starts[k] = tn_min(j.starts[k] + j.starts[k - 1], offsets->count);
    j.starts[j.pieces] = offsets->count;
    j.counting = false;
    tn_parallel_for(j.pieces, threads, scan_pieces, &j);
    return TN_OK;
}

enum { PLAIN, BASE, OFFSETS };
enum { SHORT_BYTES = 128 };

typedef struct {
    tn_iter iter;
    int64_t itemsize;
    int64_t unit; /* The bytes that move together: an element, or a short contiguous row. */
    bool scatters;
} job;

/* `piece` is the unit's highest bit. A longer unit moves as two pieces that overlap. */
TN_INLINE void move_units(const job *j, char *const *at, int64_t n, bool scatters, bool twice,
                          size_t piece) {
    const int64_t *steps = j->iter.strides[0], itemsize = j->itemsize,
                  last = j->unit - (int64_t)piece;
    const int64_t plain_step = steps[PLAIN], base_step = steps[BASE], offset_step = steps[OFFSETS];
    char *plain = at[PLAIN], *base = at[BASE];
    const char *offsets = at[OFFSETS];
    for (int64_t i = 0; i < n; i++) {
        char *picked =
            base + i * base_step + *(const int64_t *)(offsets + i * offset_step) * itemsize;
        char *to = scatters ? picked : plain + i * plain_step;
        const char *from = scatters ? plain + i * plain_step : picked;
        memcpy(to, from, piece);
        if (twice) memcpy(to + last, from + last, piece);
    }
}

TN_INLINE void move_pieces(const job *j, char *const *at, int64_t n, size_t piece) {
    if (j->unit != (int64_t)piece)
        move_units(j, at, n, j->scatters, true, piece);
    else if (j->scatters)
        move_units(j, at, n, true, false, piece);
    else
        move_units(j, at, n, false, false, piece);
}

static void move_run(const job *j, char *const *at, int64_t n) {
    const int64_t *steps = j->iter.strides[0];
    if (!steps[OFFSETS] && j->unit == j->itemsize && n >= 8) {
        const tn_block plain = {at[PLAIN], 0, steps[PLAIN]};
        const tn_block picked = {at[BASE] + *(const int64_t *)at[OFFSETS] * j->itemsize, 0,
                                 steps[BASE]};
        tn_cpu_move(j->scatters ? picked : plain, j->scatters ? plain : picked, 1, n, j->itemsize);
        return;
    }
    switch (63 - __builtin_clzll((uint64_t)j->unit)) {
    case 0: move_pieces(j, at, n, 1); break;
    case 1: move_pieces(j, at, n, 2); break;
    case 2: move_pieces(j, at, n, 4); break;
    case 3: move_pieces(j, at, n, 8); break;
    case 4: move_pieces(j, at, n, 16); break;
    case 5: move_pieces(j, at, n, 32); break;
    default: move_pieces(j, at, n, 64);
    }
}

/* Units [begin, end), in row-major order. */
static void move_range(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_iter *iter = &j->iter;
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 1, begin / iter->sizes[0]);
    for (int64_t first = begin % iter->sizes[0]; begin < end;
         first = 0, tn_cursor_next(&outer, iter)) {
        const int64_t n = tn_min(iter->sizes[0] - first, end - begin);
        char *at[3];
        for (int k = 0; k < 3; k++)
            at[k] = iter->data[k] + outer.offset[k] + first * iter->strides[0][k];
        move_run(j, at, n);
        begin += n;
    }
}

static tn_status transfer(const tn_tensor *plain, const tn_tensor *base, const tn_tensor *offsets,
                          bool scatters) {
    job j;
    j.itemsize = tn_itemsize(base->dtype);
    j.scatters = scatters;
    tn_iter_init(&j.iter, base->ndim, base->sizes, TN_ALL_AXES, 3,
                 (const tn_tensor *[]){plain, base, offsets});
    tn_iter_merge(&j.iter, 1);
    const int64_t *steps = j.iter.strides[0];
    j.unit = j.itemsize;
    if (!steps[OFFSETS] && steps[PLAIN] == j.itemsize && steps[BASE] == j.itemsize &&
        j.iter.sizes[0] * j.itemsize < SHORT_BYTES && j.iter.ndim > 1) {
        j.unit *= j.iter.sizes[0];
        tn_iter_move_axis(&j.iter, j.iter.ndim - 1, 0);
        j.iter.ndim--;
    }
    const int64_t units = tn_iter_count(&j.iter, 0);
    const double each = steps[OFFSETS] || j.iter.sizes[0] < 8 ? 1 : (double)j.unit / 32;
    /* A scatter stays on one thread, so that the last of repeated indices wins. */
    tn_parallel_for(units, scatters ? 1 : tn_threads_for((double)units * each), move_range, &j);
    return TN_OK;
}

static tn_status gather(tn_tensor *dst, const tn_tensor *base, const tn_tensor *offsets) {
    return transfer(dst, base, offsets, false);
}

static tn_status scatter(tn_tensor *base, const tn_tensor *offsets, const tn_tensor *values,
                         bool distinct) {
    (void)distinct;
    return transfer(values, base, offsets, true);
}

const struct tn_index_backend tn_cpu_indexing = {index_offsets, mask_offsets, gather, scatter};
