/* Gather and scatter. */
#include <stdatomic.h>
#include <string.h>

#include "core/backend/index_backend.h"
#include "core/iter.h"
#include "core/parallel.h"
#include "cpu/index/masks.h"
#include "cpu/index/offsets.h"
#include "cpu/index/sums.h"
#include "cpu/map/move.h"

enum { PLAIN, BASE, OFFSETS };
enum { LONGEST_UNIT = 16384, FETCH_AHEAD = 64, FAR_BYTES = 1 << 20, BAND = 256 };

typedef struct {
    tn_iter iter;
    int64_t itemsize;
    int64_t unit;   /* The bytes that move together: an element, or a contiguous row. */
    int64_t stride; /* The bytes that an offset counts. */
    int64_t size;   /* If the offsets are indices that have yet to be checked: of their axis. */
    int64_t reach;  /* How many bytes apart the picked units may lie. */
    atomic_bool wrong;
    bool scatters;
    bool far; /* Whether the picked units are too far apart to stay in the cache. */
    int64_t
        next_bytes; /* Of the next row of `base`, if nearly all its cache lines will be picked. */
    int64_t columns, column_steps[3]; /* A short axis that `iter` lacks, or just one column. */
} job;

/* Reads an offset once, since another thread may change an index. False if it is a wrong one. */
TN_INLINE bool read_offset(int64_t *offset, const char *at, bool checks, int64_t size) {
    *offset = *(const volatile int64_t *)at;
    if (!checks || TN_LIKELY((uint64_t)*offset < (uint64_t)size)) return true;
    if (*offset >= 0 || *offset < -size) return false;
    *offset += size;
    return true;
}

/* A dense move within the cache, where the loop's own instructions are the limit. It stops short
 * at an index that is negative or wrong, and returns how many it has done. Only a scatter has a
 * `step` other than `piece`. */
TN_INLINE int64_t move_near(char *const *at, int64_t n, uint64_t bound, int64_t piece,
                            bool scatters, int64_t step) {
    char *plain = at[PLAIN], *base = at[BASE];
    const volatile uint64_t *indices = (const uint64_t *)at[OFFSETS];
    int64_t i = 0;
    for (; i + 4 <= n; i += 4, plain += 4 * step) {
        const uint64_t picks[] = {indices[i], indices[i + 1], indices[i + 2], indices[i + 3]};
        if (picks[0] >= bound || picks[1] >= bound || picks[2] >= bound || picks[3] >= bound) break;
        uint64_t values[4];
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            memcpy(&values[k], scatters ? plain + k * step : base + picks[k] * (uint64_t)piece,
                   (size_t)piece);
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            memcpy(scatters ? base + picks[k] * (uint64_t)piece : plain + k * step, &values[k],
                   (size_t)piece);
    }
    return i;
}

/* `piece` is the unit's highest bit, or 0 for a long unit; a unit that is longer than its piece
 * moves as two that overlap. If `dense`, each step is the usual one: the fewer instructions a unit
 * takes, the more of them wait for memory together. */
TN_INLINE void move_units(job *j, char *const *at, int64_t n, bool scatters, bool checks,
                          int64_t piece, bool twice, bool dense) {
    const int64_t *steps = j->iter.strides[0], size = j->size, unit = j->unit, last = unit - piece;
    const int64_t plain_step = steps[PLAIN], stride = dense ? piece : j->stride;
    const int64_t base_step = dense ? 0 : steps[BASE], offset_step = dense ? 8 : steps[OFFSETS];
    const int64_t ahead = piece ? FETCH_AHEAD : 2, fetched = j->far ? n - ahead : 0;
    char *plain = at[PLAIN], *base = at[BASE];
    const char *offsets = at[OFFSETS];
    const bool near =
        dense && checks && !j->far && piece && piece <= 8 && (scatters || plain_step == piece);
    const int64_t done =
        near ? move_near(at, n, (uint64_t)size, piece, scatters, scatters ? plain_step : piece) : 0;
    for (int64_t i = done, offset; i < n; i++) {
        if (i < fetched) {
            const uint64_t later = *(const uint64_t *)(offsets + (i + ahead) * offset_step);
            const void *line = (const void *)((uintptr_t)base + later * (uint64_t)stride);
            if (scatters)
                __builtin_prefetch(line, 1, 3);
            else
                __builtin_prefetch(line, 0, 2);
        }
        if (!read_offset(&offset, offsets + i * offset_step, checks, size)) {
            j->wrong = true;
            return;
        }
        char *picked = base + i * base_step + offset * stride;
        char *to = scatters ? picked : plain + i * plain_step;
        const char *from = scatters ? plain + i * plain_step : picked;
        memcpy(to, from, (size_t)(piece ? piece : unit));
        if (twice) memcpy(to + last, from + last, (size_t)piece);
    }
}

TN_INLINE void move_pieces(job *j, char *const *at, int64_t n, int64_t piece) {
    const int64_t *steps = j->iter.strides[0];
    if (j->unit != piece || j->stride != piece || steps[BASE] || steps[OFFSETS] != 8)
        move_units(j, at, n, j->scatters, j->size, piece, piece && j->unit != piece, false);
    else if (j->scatters)
        move_units(j, at, n, true, j->size, piece, false, true);
    else if (j->size)
        move_units(j, at, n, false, true, piece, false, true);
    else
        move_units(j, at, n, false, false, piece, false, true);
}

/* A run that one offset serves. */
static void move_row(job *j, char *const *at, int64_t n) {
    const int64_t *steps = j->iter.strides[0];
    int64_t offset;
    if (!read_offset(&offset, at[OFFSETS], j->size, j->size)) {
        j->wrong = true;
        return;
    }
    const tn_block plain = {at[PLAIN], 0, steps[PLAIN]};
    const tn_block picked = {at[BASE] + offset * j->stride, 0, steps[BASE]};
    tn_cpu_move(j->scatters ? picked : plain, j->scatters ? plain : picked, 1, n, j->itemsize);
}

static void move_run(job *j, char *const *at, int64_t n) {
    if (!j->iter.strides[0][OFFSETS] && j->unit == j->itemsize && n >= 8) {
        move_row(j, at, n);
        return;
    }
    switch (63 - __builtin_clzll((uint64_t)j->unit)) {
    case 0: move_pieces(j, at, n, 1); break;
    case 1: move_pieces(j, at, n, 2); break;
    case 2: move_pieces(j, at, n, 4); break;
    case 3: move_pieces(j, at, n, 8); break;
    case 4: move_pieces(j, at, n, 16); break;
    case 5: move_pieces(j, at, n, 32); break;
    case 6: move_pieces(j, at, n, 64); break;
    default: move_pieces(j, at, n, 0);
    }
}

/* A gather of neighbouring columns into short rows. Returns how many rows are done. */
static int64_t shuffle_columns(const job *j, char *const *at, int64_t n) {
    const int64_t *down = j->iter.strides[0], *along = j->column_steps, size = j->itemsize;
    if (j->scatters || along[PLAIN] != size || down[PLAIN] != j->columns * size || down[PLAIN] > 16)
        return 0;
    int64_t offsets[16] = {0};
    for (int64_t c = 0; c < j->columns; c++) {
        if (!read_offset(&offsets[c], at[OFFSETS] + c * along[OFFSETS], j->size, j->size)) return 0;
        offsets[c] = offsets[c] * j->stride + c * along[BASE];
    }
    return TN_ISA_PICK(tn_move)->pick(at[PLAIN], at[BASE], down[BASE], n, offsets, j->columns,
                                      size);
}

/* A few columns are moved one after the other, in bands of rows that stay in the cache. */
static void move_columns(job *j, char *const *at, int64_t n) {
    for (int64_t top = shuffle_columns(j, at, n); top < n; top += BAND)
        for (int64_t c = 0; c < j->columns; c++) {
            char *start[3];
            for (int k = 0; k < 3; k++)
                start[k] = at[k] + top * j->iter.strides[0][k] + c * j->column_steps[k];
            move_row(j, start, tn_min(BAND, n - top));
        }
}

/* If `dense`, it is a gather within contiguous rows. */
TN_INLINE void pick_in_rows(job *j, char *const *at, int64_t n, int64_t piece, bool dense) {
    const bool scatters = !dense && j->scatters;
    const int64_t *down = j->iter.strides[0], *along = j->column_steps;
    const int64_t plain_step = dense ? piece : along[PLAIN], base_step = dense ? 0 : along[BASE];
    const int64_t offset_step = dense ? 8 : along[OFFSETS], stride = dense ? piece : j->stride;
    const int64_t columns = j->columns, size = j->size;
    for (int64_t r = 0; r < n; r++) {
        char *plain = at[PLAIN] + r * down[PLAIN], *base = at[BASE] + r * down[BASE];
        const char *offsets = at[OFFSETS] + r * down[OFFSETS];
        for (int64_t c = 0, offset; c < columns; c++) {
            if (!read_offset(&offset, offsets + c * offset_step, true, size)) {
                j->wrong = true;
                return;
            }
            char *own = plain + c * plain_step, *picked = base + c * base_step + offset * stride;
            memcpy(scatters ? picked : own, scatters ? own : picked, (size_t)piece);
        }
    }
}

/* Short rows that each have their own indices. */
static void move_short_rows(job *j, char *const *at, int64_t n) {
    const int64_t *along = j->column_steps, size = j->itemsize;
    const bool dense = !j->scatters && along[PLAIN] == size && !along[BASE] &&
                       along[OFFSETS] == 8 && j->stride == size;
    switch (size) {
    case 1: pick_in_rows(j, at, n, 1, false); break;
    case 2: pick_in_rows(j, at, n, 2, false); break;
    case 4: dense ? pick_in_rows(j, at, n, 4, true) : pick_in_rows(j, at, n, 4, false); break;
    case 8: dense ? pick_in_rows(j, at, n, 8, true) : pick_in_rows(j, at, n, 8, false); break;
    default: pick_in_rows(j, at, n, 16, false);
    }
}

/* Units [begin, end), in row-major order. */
static void move_range(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    job *j = context;
    const tn_iter *iter = &j->iter;
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 1, begin / iter->sizes[0]);
    for (int64_t first = begin % iter->sizes[0]; begin < end;
         first = 0, tn_cursor_next(&outer, iter)) {
        const int64_t n = tn_min(iter->sizes[0] - first, end - begin);
        char *at[3];
        for (int k = 0; k < 3; k++)
            at[k] = iter->data[k] + outer.offset[k] + first * iter->strides[0][k];
        for (int64_t i = 0; i < j->next_bytes; i += 64)
            __builtin_prefetch(
                (const void *)((uintptr_t)at[BASE] + (uintptr_t)(iter->strides[1][BASE] + i)), 0,
                2);
        if (j->columns == 1)
            move_run(j, at, n);
        else
            (iter->strides[0][OFFSETS] ? move_short_rows : move_columns)(j, at, n);
        begin += n;
    }
}

/* Where the picked runs lie along axis 1, and the plain ones along axis 0, a tile of runs passes
 * through a buffer and is transposed. */

enum { TILE_PICKS = 64, TILE_BYTES = 16384 };

static int64_t tile_length(const job *j) { return TILE_BYTES / TILE_PICKS / j->itemsize; }

static void move_tile(job *j, char *const *at, int64_t picks, int64_t length) {
    _Alignas(64) char buffer[TILE_BYTES];
    const tn_iter *iter = &j->iter;
    const tn_block held = {buffer, j->itemsize, TILE_BYTES / TILE_PICKS};
    const tn_block plain = {at[PLAIN], iter->strides[1][PLAIN], iter->strides[0][PLAIN]};
    if (j->scatters) {
        const tn_block runs = {buffer, held.col_stride, held.row_stride};
        tn_cpu_move(runs, (tn_block){plain.data, plain.col_stride, plain.row_stride}, picks, length,
                    j->itemsize);
    }
    for (int64_t i = 0, offset; i < picks; i++) {
        if (!read_offset(&offset, at[OFFSETS] + i * iter->strides[0][OFFSETS], j->size, j->size)) {
            j->wrong = true;
            return;
        }
        char *picked = at[BASE] + offset * j->stride, *own = buffer + i * held.col_stride;
        memcpy(j->scatters ? picked : own, j->scatters ? own : picked,
               (size_t)(length * j->itemsize));
    }
    if (!j->scatters) tn_cpu_move(plain, held, length, picks, j->itemsize);
}

static void move_tiles(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    job *j = context;
    const tn_iter *iter = &j->iter;
    const int64_t length = tile_length(j), down = tn_ceil_div(iter->sizes[1], length);
    const int64_t across = tn_ceil_div(iter->sizes[0], TILE_PICKS);
    for (int64_t item = begin; item < end; item++) {
        const int64_t top = item % down * length, first = item / down % across * TILE_PICKS;
        tn_cursor outer;
        tn_cursor_seek(&outer, iter, 2, item / down / across);
        char *at[3];
        for (int k = 0; k < 3; k++)
            at[k] = iter->data[k] + outer.offset[k] + top * iter->strides[1][k] +
                    first * iter->strides[0][k];
        move_tile(j, at, tn_min(TILE_PICKS, iter->sizes[0] - first),
                  tn_min(length, iter->sizes[1] - top));
    }
}

static bool try_tiles(job *j, bool distinct) {
    tn_iter *iter = &j->iter;
    const int64_t *steps = iter->strides[0];
    if (!steps[OFFSETS] || steps[BASE] || iter->sizes[0] <= 16) return false;
    int runs = 1;
    while (runs < iter->ndim &&
           (iter->strides[runs][BASE] != j->itemsize || iter->strides[runs][OFFSETS]))
        runs++;
    if (runs == iter->ndim || iter->sizes[runs] < 16) return false;
    tn_iter_move_axis(iter, 1, runs);
    const int64_t tiles = tn_ceil_div(iter->sizes[0], TILE_PICKS) *
                          tn_ceil_div(iter->sizes[1], tile_length(j)) * tn_iter_count(iter, 2);
    const double nanoseconds = 0.05 * (double)(tn_iter_count(iter, 0) * j->itemsize);
    tn_parallel_for(tiles, j->scatters && !distinct ? 1 : tn_threads_for(nanoseconds), move_tiles,
                    j);
    return true;
}

/* Where the two fastest axes are not picked along, one offset serves a whole matrix. */
static void move_slabs(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    job *j = context;
    const tn_iter *iter = &j->iter;
    const int64_t *cols = iter->strides[0], *rows = iter->strides[1];
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 2, begin);
    for (int64_t offset; begin < end; begin++, tn_cursor_next(&outer, iter)) {
        if (!read_offset(&offset, iter->data[OFFSETS] + outer.offset[OFFSETS], j->size, j->size)) {
            j->wrong = true;
            return;
        }
        const tn_block plain = {iter->data[PLAIN] + outer.offset[PLAIN], rows[PLAIN], cols[PLAIN]};
        const tn_block picked = {iter->data[BASE] + outer.offset[BASE] + offset * j->stride,
                                 rows[BASE], cols[BASE]};
        tn_cpu_move(j->scatters ? picked : plain, j->scatters ? plain : picked, iter->sizes[1],
                    iter->sizes[0], j->itemsize);
    }
}

static bool try_slabs(job *j, bool distinct) {
    const tn_iter *iter = &j->iter;
    if (iter->ndim < 3 || iter->strides[0][OFFSETS] || iter->strides[1][OFFSETS] ||
        iter->sizes[0] * iter->sizes[1] < 64)
        return false;
    const double nanoseconds = 0.1 * (double)(tn_iter_count(iter, 0) * j->itemsize);
    tn_parallel_for(tn_iter_count(iter, 2),
                    j->scatters && !distinct ? 1 : tn_threads_for(nanoseconds), move_slabs, j);
    return true;
}

/* One value may be written in any order, so the axes that lead take that of the memory. */
static void order_for_filling(tn_iter *iter) {
    for (int d = 0; d < iter->ndim && !iter->strides[d][PLAIN] && !iter->strides[d][OFFSETS]; d++) {
        int64_t *stride = &iter->strides[d][BASE];
        if (*stride < 0) iter->data[BASE] += (iter->sizes[d] - 1) * *stride, *stride = -*stride;
        int to = d;
        while (to && iter->strides[to - 1][BASE] > *stride) to--;
        tn_iter_move_axis(iter, to, d);
    }
}

/* Only the order of the picked axes decides which write is the last. Of the others, one whose runs
 * are contiguous on both sides, or are filled, goes first. */
static void lead_with_runs(tn_iter *iter, int64_t itemsize) {
    for (int d = 1; d < iter->ndim; d++) {
        const int64_t *steps = iter->strides[d];
        if (steps[BASE] == itemsize && !steps[OFFSETS] && iter->sizes[d] >= 16 &&
            (!steps[PLAIN] || steps[PLAIN] == itemsize))
            tn_iter_move_axis(iter, 0, d);
    }
}

/* Whether a band's rows would fall into so few sets of the cache that they evict one another. */
static bool collides(int64_t row_stride) { return row_stride && row_stride % 256 == 0; }

/* Where a few picks and the next axis together fit in a cache line, a long axis that is not picked
 * along takes the place of that one. */
static void lengthen_rows(tn_iter *iter, int64_t itemsize) {
    if (iter->ndim < 3 || !iter->strides[0][OFFSETS] || iter->strides[1][OFFSETS] ||
        iter->sizes[0] * iter->sizes[1] * itemsize > 64)
        return;
    for (int d = 2; d < iter->ndim; d++)
        if (!iter->strides[d][OFFSETS] && iter->sizes[d] > 8 * iter->sizes[1])
            tn_iter_move_axis(iter, 1, d);
}

/* Whether axis 0 is best left to move_columns or move_short_rows. */
static bool has_short_rows(const job *j) {
    const tn_iter *iter = &j->iter;
    if (iter->ndim < 2 || !iter->strides[0][OFFSETS]) return false;
    const int64_t *down = iter->strides[1];
    if (down[OFFSETS]) return j->size && iter->sizes[0] <= 16 && j->reach < FAR_BYTES;
    return iter->sizes[0] <= 16 && iter->sizes[1] >= 16 && !collides(down[BASE]) &&
           !collides(down[PLAIN]);
}

/* In a column-major destination, each column takes all its picks while it is in the cache. */
static void lead_with_picks(job *j) {
    tn_iter *iter = &j->iter;
    if (iter->ndim > 1 && !iter->strides[0][OFFSETS] && iter->strides[1][OFFSETS] &&
        tn_abs(iter->strides[0][BASE]) >= j->reach && iter->sizes[1] >= 16 &&
        tn_abs(iter->strides[1][PLAIN]) <= 64 && (j->reach >= TILE_BYTES || iter->sizes[0] <= 16))
        tn_iter_move_axis(iter, 0, 1);
}

/* Where a scatter's offsets may repeat, the last must win. So threads share the destination, not
 * the offsets: an axis that is not picked along, or for long units the picked one. They are slower
 * than one thread unless each has whole pages, or units that outlast a mispredicted branch. */
enum { LEAST_PART_BYTES = 8192, LEAST_OWNED_UNIT = 512 };

typedef struct {
    job *whole;
    int axis;
    int64_t parts;
} sharing;

/* Reads all the indices, and writes the units that fall in these parts of their axis. */
static void scatter_within(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const sharing *s = context;
    job *j = s->whole;
    begin = j->size * begin / s->parts, end = j->size * end / s->parts;
    char *const *at = j->iter.data;
    const int64_t *steps = j->iter.strides[0];
    for (int64_t i = 0, offset; i < j->iter.sizes[0]; i++) {
        if (!read_offset(&offset, at[OFFSETS] + i * steps[OFFSETS], true, j->size)) {
            j->wrong = true;
            return;
        }
        if ((uint64_t)(offset - begin) < (uint64_t)(end - begin))
            memcpy(at[BASE] + i * steps[BASE] + offset * j->stride, at[PLAIN] + i * steps[PLAIN],
                   (size_t)j->unit);
    }
}

static void walk(job *j, bool distinct) {
    tn_iter *iter = &j->iter;
    if (try_tiles(j, distinct)) return;
    const int64_t *steps = iter->strides[0];
    const bool joins = iter->ndim > 1 && !steps[OFFSETS] && steps[PLAIN] == j->itemsize &&
                       steps[BASE] == j->itemsize && iter->sizes[0] * j->itemsize <= LONGEST_UNIT;
    if (!joins && try_slabs(j, distinct)) return;
    lengthen_rows(iter, j->itemsize);
    const bool is_narrow = has_short_rows(j);
    j->columns = is_narrow ? iter->sizes[0] : 1;
    memcpy(j->column_steps, steps, sizeof j->column_steps);
    if (joins) j->unit *= iter->sizes[0];
    if (joins || is_narrow) {
        tn_iter_move_axis(iter, iter->ndim - 1, 0);
        iter->ndim--;
    }
    const int64_t units = tn_iter_count(iter, 0);
    j->far = j->reach >= FAR_BYTES && !steps[BASE] && !distinct;
    const bool by_rows = j->size && j->stride > 0 && steps[OFFSETS] && iter->ndim > 1 && !is_narrow;
    j->next_bytes = by_rows && !j->far && j->reach <= 32 * iter->sizes[0] ? j->reach : 0;
    const double each = (steps[OFFSETS] || iter->sizes[0] < 8) + (double)j->unit / 32 +
                        (steps[OFFSETS] ? 1 : 0.3) * (double)(j->columns - 1);
    const bool in_order = j->scatters && !distinct;
    const bool by_owners = in_order && j->size && iter->ndim == 1 && j->unit >= LEAST_OWNED_UNIT;
    const int threads = in_order && !by_owners ? 1 : tn_threads_for((double)units * each);
    if (by_owners && threads > 1)
        tn_parallel_for(threads, threads, scatter_within, &(sharing){j, 0, threads});
    else
        tn_parallel_for(units, threads, move_range, j);
}

static bool fills_rows(const job *j) {
    const tn_iter *iter = &j->iter;
    for (int d = 0; d < iter->ndim; d++)
        if (iter->strides[d][PLAIN]) return false;
    return iter->ndim > 1 && !iter->strides[0][OFFSETS] && iter->strides[0][BASE] == j->itemsize &&
           iter->sizes[0] * j->itemsize <= LONGEST_UNIT;
}

/* The one value is repeated, so that each row moves as a unit. */
static TN_NOINLINE void fill_rows(job *j, bool distinct) {
    _Alignas(64) char row[LONGEST_UNIT];
    tn_iter *iter = &j->iter;
    tn_cpu_move((tn_block){row, 0, j->itemsize}, (tn_block){iter->data[PLAIN], 0, 0}, 1,
                iter->sizes[0], j->itemsize);
    iter->data[PLAIN] = row, iter->strides[0][PLAIN] = j->itemsize;
    walk(j, distinct);
}

static void walk_scatter(job *j, bool distinct) {
    lead_with_picks(j);
    (fills_rows(j) ? fill_rows : walk)(j, distinct);
}

static void scatter_parts(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const sharing *s = context;
    const job *whole = s->whole;
    job j;
    j.itemsize = j.unit = whole->itemsize, j.stride = whole->stride, j.size = whole->size;
    j.reach = whole->reach, j.scatters = true;
    atomic_init(&j.wrong, false);
    const int64_t size = whole->iter.sizes[s->axis], first = size * begin / s->parts;
    tn_iter_narrow(&j.iter, &whole->iter, s->axis, first, size * end / s->parts - first);
    walk_scatter(&j, false);
    if (j.wrong) s->whole->wrong = true;
}

static bool try_sharing(job *j) {
    const tn_iter *iter = &j->iter;
    sharing s = {j, 0, 0};
    for (int d = 1; d < iter->ndim; d++)
        if (tn_abs(iter->strides[d][BASE]) > tn_abs(iter->strides[s.axis][BASE])) s.axis = d;
    const int64_t size = iter->sizes[s.axis], stride = tn_abs(iter->strides[s.axis][BASE]);
    if (size * stride < 2 * LEAST_PART_BYTES) return false;
    const int threads = tn_threads_for((double)tn_iter_count(iter, 0) *
                                       (iter->strides[0][OFFSETS] ? 1 : (double)j->itemsize / 64));
    s.parts = tn_min(tn_min(size, size * stride / LEAST_PART_BYTES), threads);
    if (s.parts < 2) return false;
    tn_parallel_for(s.parts, threads, scatter_parts, &s);
    return true;
}

/* The caller has set `stride`, `size` and `scatters`. */
static void transfer(job *j, const tn_tensor *plain, const tn_tensor *base,
                     const tn_tensor *offsets, bool distinct) {
    j->unit = j->itemsize = tn_itemsize(base->dtype);
    j->reach = j->size ? tn_abs(j->size * j->stride) : (int64_t)base->storage->nbytes;
    atomic_init(&j->wrong, false);
    tn_iter_init(&j->iter, base->ndim, base->sizes, TN_ALL_AXES, 3,
                 (const tn_tensor *[]){plain, base, offsets});
    if (j->scatters) lead_with_runs(&j->iter, j->itemsize), order_for_filling(&j->iter);
    tn_iter_merge(&j->iter, 1);
    if (!j->scatters)
        walk(j, distinct);
    else if (distinct || !try_sharing(j))
        walk_scatter(j, distinct);
}

static tn_status gather(tn_tensor *dst, const tn_tensor *base, const tn_tensor *offsets) {
    job j;
    j.stride = tn_itemsize(base->dtype), j.size = 0, j.scatters = false;
    transfer(&j, dst, base, offsets, false);
    return TN_OK;
}

static bool take(tn_tensor *dst, const tn_tensor *base, const tn_tensor *indices, int axis,
                 int64_t size, int64_t stride) {
    (void)axis;
    job j;
    j.stride = stride * tn_itemsize(base->dtype), j.size = size, j.scatters = false;
    transfer(&j, dst, base, indices, false);
    return !j.wrong;
}

static tn_status scatter(tn_tensor *base, const tn_tensor *offsets, const tn_tensor *values,
                         bool distinct) {
    job j;
    j.stride = tn_itemsize(base->dtype), j.size = 0, j.scatters = true;
    transfer(&j, values, base, offsets, distinct);
    return TN_OK;
}

static bool put(tn_tensor *base, const tn_tensor *indices, const tn_tensor *values, int64_t size,
                int64_t stride) {
    if (!tn_cpu_indices_fit(indices, size)) return false;
    job j;
    j.stride = stride * tn_itemsize(base->dtype), j.size = size, j.scatters = true;
    transfer(&j, values, base, indices, false);
    return !j.wrong;
}

const struct tn_index_backend tn_cpu_indexing = {
    tn_cpu_index_offsets, tn_cpu_mask_offsets, gather, scatter, take, put, tn_cpu_compress,
    tn_cpu_place,         tn_cpu_scatter_add,  false};
