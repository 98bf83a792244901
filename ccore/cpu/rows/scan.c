/* Running sums and products. Blocks are cast to uint64, float64 or complex128, scanned in order and
 * cast to the result, so each output is rounded once. Threads share out slabs and columns. */
#include <string.h>

#include "cpu/reduce/folds.h"
#include "cpu/rows/drivers.h"

enum { BLOCK_BYTES = 16384 };

typedef struct {
    const tn_tensor *dst, *src;
    tn_slabs shape;
    int64_t skip; /* 1 if each slab of dst starts with a step that is not ours. */
    bool product;
    tn_dtype wide;
    tn_scan_kernel kernel;
    int64_t room, tile, tiles; /* Elements in a block, columns in a tile, and tiles across. */
    int64_t together;          /* The slabs in an item of run_floats, which no thread splits. */
} job;

static char *source(const job *j, int64_t slab, int64_t row, int64_t column) {
    const int64_t step = slab * j->shape.length + row;
    return j->src->data + (step * j->shape.inner + column) * tn_itemsize(j->src->dtype);
}

static char *target(const job *j, int64_t slab, int64_t row, int64_t column) {
    const int64_t step = slab * (j->shape.length + j->skip) + j->skip + row;
    return j->dst->data + (step * j->shape.inner + column) * tn_itemsize(j->dst->dtype);
}

/* Slabs that fit in a block. */
static void run_small(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    _Alignas(64) char block[BLOCK_BYTES];
    const int64_t size = j->shape.length * j->shape.inner, batch = j->room / size;
    for (int64_t slab = begin; slab < end; slab += batch) {
        const int64_t count = tn_min(batch, end - slab);
        tn_cpu_cast(block, j->wide, source(j, slab, 0, 0), j->src->dtype, count * size);
        j->kernel(block, count, j->shape.length, j->shape.inner);
        tn_cast_runs(target(j, slab, 0, 0), j->dst->dtype, size + j->skip * j->shape.inner, block,
                     j->wide, size, count, size);
    }
}

/* A tile's last row so far is carried just before the next block of rows. */
static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    _Alignas(64) char memory[BLOCK_BYTES / 2 + BLOCK_BYTES];
    char *block = memory + BLOCK_BYTES / 2;
    const int64_t inner = j->shape.inner;
    for (int64_t item = begin; item < end; item++) {
        const int64_t slab = item / j->tiles, column = item % j->tiles * j->tile;
        const int64_t cols = tn_min(j->tile, inner - column), bytes = cols * tn_itemsize(j->wide);
        for (int64_t row = 0, rows; row < j->shape.length; row += rows) {
            const int64_t carried = row > 0;
            rows = tn_min(j->room / cols, j->shape.length - row);
            tn_cast_runs(block, j->wide, cols, source(j, slab, row, column), j->src->dtype, inner,
                         rows, cols);
            j->kernel(block - carried * bytes, 1, rows + carried, cols);
            tn_cast_runs(target(j, slab, row, column), j->dst->dtype, inner, block, j->wide, cols,
                         rows, cols);
            memcpy(block - bytes, block + (rows - 1) * bytes, (size_t)bytes);
        }
    }
}

/* With few columns, the blocks would take longer than the arithmetic, and what follows does
 * without. Each running value of floats waits for the one before it, so several lines are taken
 * together. */
enum { LINES = 4 };

typedef struct {
    const char *x;
    char *y;
    int64_t x_apart, y_apart, step, length; /* In floats. */
} lines;

TN_INLINE void scan_together(lines at, int count, bool single, bool product) {
    double running[LINES];
#pragma GCC unroll 4
    for (int k = 0; k < count; k++) running[k] = product ? 1 : -0.0;
    for (int64_t i = 0; i < at.length * at.step; i += at.step) {
#pragma GCC unroll 4
        for (int k = 0; k < count; k++) {
            const int64_t from = i + k * at.x_apart, to = i + k * at.y_apart;
            const double x = single ? ((const float *)at.x)[from] : ((const double *)at.x)[from];
            running[k] = product ? running[k] * x : running[k] + x;
            if (single)
                ((float *)at.y)[to] = (float)running[k];
            else
                ((double *)at.y)[to] = running[k];
        }
    }
}

TN_INLINE void scan_slabs(const job *j, int64_t slab, int64_t end, bool single, bool product) {
    const int64_t cols = j->shape.inner << tn_is_complex(j->dst->dtype), length = j->shape.length;
    if (cols == 1) {
        const int64_t size = single ? 4 : 8, apart = length + j->skip;
        lines at = {source(j, slab, 0, 0), target(j, slab, 0, 0), length, apart, 1, length};
        for (; slab + LINES <= end; slab += LINES) {
            scan_together(at, LINES, single, product);
            at.x += LINES * length * size, at.y += LINES * apart * size;
        }
    }
    while (slab < end) {
        const int count = (int)(cols > 1 ? cols : tn_min(end - slab, LINES));
        const lines at = {source(j, slab, 0, 0),
                          target(j, slab, 0, 0),
                          cols > 1 ? 1 : length,
                          cols > 1 ? 1 : length + j->skip,
                          cols,
                          length};
        if (count == 1) scan_together(at, 1, single, product);
        if (count == 2) scan_together(at, 2, single, product);
        if (count == 3) scan_together(at, 3, single, product);
        if (count == 4) scan_together(at, 4, single, product);
        slab += cols > 1 ? 1 : count;
    }
}

static void run_floats(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const bool single = tn_real_dtype(j->dst->dtype) == TN_FLOAT32;
    begin *= j->together, end = tn_min(end * j->together, j->shape.outer);
    if (j->product)
        single ? scan_slabs(j, begin, end, true, true) : scan_slabs(j, begin, end, false, true);
    else
        single ? scan_slabs(j, begin, end, true, false) : scan_slabs(j, begin, end, false, false);
}

static bool has_few_float_lines(const job *j) {
    const tn_dtype dtype = j->dst->dtype, real = tn_real_dtype(dtype);
    if (j->src->dtype != dtype || (real != TN_FLOAT32 && real != TN_FLOAT64)) return false;
    return real == dtype ? j->shape.inner <= LINES : !j->product && j->shape.inner <= LINES / 2;
}

/* Sums along some rows into 64-bit integers. */
static void add_words(const job *j, int64_t slab, int64_t slabs, int64_t first, int64_t end,
                      uint64_t start) {
    const int64_t x_step = j->shape.length * tn_itemsize(j->src->dtype),
                  y_step = j->shape.length + j->skip;
    const char *x = source(j, slab, 0, 0);
    uint64_t *y = (uint64_t *)target(j, slab, 0, 0);
#define ADD_ALL(term)                                                          \
    for (uint64_t sum = start; slabs--; sum = start, x += x_step, y += y_step) \
    _Pragma("GCC unroll 4") for (int64_t i = first; i < end; i++) y[i] = sum += (uint64_t)(term)
    switch (j->src->dtype) {
    case TN_BOOL: ADD_ALL(x[i] != 0); break;
    case TN_UINT8: ADD_ALL((uint8_t)x[i]); break;
    case TN_INT32: ADD_ALL(((const int32_t *)x)[i]); break;
    default: ADD_ALL(((const uint64_t *)x)[i]);
    }
#undef ADD_ALL
}

static void run_integers(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    add_words(j, begin, end - begin, 0, j->shape.length, 0);
}

/* No order changes such sums. So threads share a lone row, once its parts' totals are known. */
enum { PARTS = 64, LEAST_SHARED = 32768 };

typedef struct {
    const job *j;
    uint64_t totals[PARTS + 1]; /* Of the part before; and then of all before. */
} parted_row;

static int64_t part_start(const job *j, int64_t part) {
    return tn_min(tn_ceil_div(j->shape.length, PARTS) * part, j->shape.length);
}

static void total_parts(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    parted_row *row = context;
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = part_start(row->j, part);
        uint64_t total[8] = {0}, unused[8] = {0};
        TN_ISA_PICK(tn_folds)->of[TN_INT64][TN_FOLD_SUM].along(
            (tn_accumulators){total, unused}, source(row->j, 0, first, 0), 0, 1,
            part_start(row->j, part + 1) - first, 0);
        row->totals[part + 1] = total[0];
    }
}

static void run_parts(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const parted_row *row = context;
    add_words(row->j, 0, 1, part_start(row->j, begin), part_start(row->j, end), row->totals[begin]);
}

static void share_row(const job *j, int threads) {
    parted_row row = {j, {0}};
    tn_parallel_for(PARTS, threads, total_parts, &row);
    for (int part = 1; part < PARTS; part++) row.totals[part] += row.totals[part - 1];
    tn_parallel_for(PARTS, threads, run_parts, &row);
}

static bool is_word(tn_dtype dtype) { return dtype == TN_INT64 || dtype == TN_UINT64; }

tn_status tn_cpu_scan(tn_tensor *dst, const tn_tensor *src, int axis, bool product) {
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const tn_slabs shape = tn_slabs_of(src, axis);
    const bool complex_ = tn_is_complex(dst->dtype), inexact = tn_is_inexact(dst->dtype);
    job j = {.dst = dst,
             .src = src,
             .shape = shape,
             .skip = dst->sizes[axis] - shape.length,
             .product = product,
             .wide = complex_  ? TN_COMPLEX128
                     : inexact ? TN_FLOAT64
                               : TN_UINT64,
             .kernel = (complex_  ? kernels->complex_
                        : inexact ? kernels->real
                                  : kernels->integer)[product]};
    j.room = BLOCK_BYTES / tn_itemsize(j.wide);
    const int threads = tn_threads_for((double)src->count * 0.7);
    if (has_few_float_lines(&j)) {
        j.together = shape.inner > 1 ? 1 : tn_min(tn_ceil_div(shape.outer, threads), LINES);
        tn_parallel_for(tn_ceil_div(shape.outer, j.together), threads, run_floats, &j);
        return TN_OK;
    }
    const bool widens = src->dtype == TN_BOOL || src->dtype == TN_UINT8 || src->dtype == TN_INT32;
    if (!product && shape.inner == 1 && (widens || is_word(src->dtype)) && is_word(dst->dtype)) {
        if (!widens && shape.outer == 1 && threads > 1 && shape.length >= LEAST_SHARED)
            share_row(&j, threads);
        else
            tn_parallel_for(shape.outer, threads, run_integers, &j);
        return TN_OK;
    }
    if (shape.length * shape.inner <= j.room) {
        tn_parallel_for(shape.outer, (int)tn_min(threads, shape.outer), run_small, &j);
        return TN_OK;
    }
    const int64_t shares =
        tn_column_shares(threads, shape.outer, shape.inner * tn_itemsize(dst->dtype));
    const int64_t share = tn_round_up(tn_ceil_div(shape.inner, shares), 64);
    j.tile = tn_even_part(shape.inner, tn_min(share, j.room / 2), 16);
    j.tiles = tn_ceil_div(shape.inner, j.tile);
    const int64_t items = shape.outer * j.tiles;
    tn_parallel_for(items, (int)tn_min(threads, items), run_tiles, &j);
    return TN_OK;
}
