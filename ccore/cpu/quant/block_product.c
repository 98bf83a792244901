/* Rounds x to bytes, and hands out parts of the result. A few rows of x meet the blocks in
 * registers, as they stream from memory. More rows share a panel: a slice of a few dozen weight
 * rows, unpacked into the first-level cache. Both methods give a row the same bits. */
#include "cpu/quant/block_product.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/gemm/gemm.h"
#include "cpu/quant/block_product_kernels.h"
#include "cpu/shared/prefetcher.h"
#include "cpu/shared/scratch.h"

enum {
    SLICE = 768,         /* The depth of a panel: whole blocks of every type. */
    STRIP_COLS = 128,    /* A slice of x serves this many columns while it is in the cache. */
    MOST_ROWS = 264,     /* Of a strip: whole tiles on every instruction set, */
    LEAST_ROWS = 48,     /* and enough of them to pay for unpacking. */
    PLENTY_OF_ROWS = 96, /* With these, unpacking each panel once more costs little. */
    BATCH_ROWS = 1056,   /* So many rows of x are rounded at a time. */
    STREAMED_ROWS = 8,   /* The most that are multiplied without a panel. */
    MOST_SPACING = 63,   /* The rows of weights that one lane streams through. */
    RUN_BYTES = 1 << 20, /* The least weights that a thread streams at a time, if it has them. */
    MOST_FIRST_BYTES = 32 << 10, /* What read_first_rows leaves in the first-level cache. */
    MOST_LANES = 16
};

typedef struct {
    tn_gemm gemm;
    const tn_block_type *type;
    const tn_block_product_kernels *kernels;
    const tn_block_format *format;
    int64_t panel_cols, tile_rows;
    char *rounded;     /* All tiles of the first slice of x, then of the second, and so on. */
    tn_cut rows, cols; /* Into strips, or only the columns into runs. */
    tn_scratch *scratch;
} job;

/* What one thread works with. `ragged` takes the last rows of weights if they fill no vector. */
typedef struct {
    char *panel, *ragged;
    float *sums;
} space;

static const tn_block_product_kernels *choose_kernels(void) {
#if defined(__x86_64__)
    if (tn_isa_level == TN_ISA_BASELINE) return &tn_block_products_baseline;
    if (!tn_has_byte_dots) return &tn_block_products_avx2;
    return tn_isa_level == TN_ISA_AVX2 ? &tn_block_dot_products_avx2
                                       : &tn_block_dot_products_avx512;
#elif defined(__aarch64__)
    return tn_has_byte_dots ? &tn_block_dot_products_baseline : &tn_block_products_baseline;
#else
    return &tn_block_products_baseline;
#endif
}

bool tn_cpu_has_block_product(const tn_block_product *product) {
    return choose_kernels()->formats[product->type->code].group != 0;
}

static int64_t block_bytes(const job *work, int64_t elements) {
    return elements / work->type->elements * work->type->bytes;
}

static const char *blocks_at(const job *work, int64_t col, int64_t first) {
    return work->gemm.b.data + col * work->gemm.b.col_stride + block_bytes(work, first);
}

static int64_t rounded_bytes(const job *work, int64_t elements) {
    return elements / work->format->group * tn_rounded_bytes(work->format->group);
}

static int64_t slice_depth(const job *work, int64_t first) {
    return tn_min(SLICE, work->gemm.k - first);
}

/* The tile that starts at `row`, in the slice that starts at element `first`. */
static char *rounded_tile(const job *work, int64_t row, int64_t first) {
    return work->rounded +
           rounded_bytes(work, first * work->gemm.m + row * slice_depth(work, first));
}

static void round_tiles(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *work = context;
    const tn_gemm *gemm = &work->gemm;
    const int64_t tile_rows = work->tile_rows, group = work->format->group;
    const int64_t size = tn_rounded_bytes(work->format->group);
    for (int64_t top = begin * tile_rows; top < end * tile_rows; top += tile_rows) {
        const int64_t rows = tn_min(tile_rows, gemm->m - top);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t first = 0; first < gemm->k; first += SLICE)
                work->kernels->round(rounded_tile(work, top, first) + i * size, rows * size,
                                     (const float *)tn_matrix_at(gemm->a, top + i, 0).data + first,
                                     slice_depth(work, first) / group, work->format);
    }
}

static int64_t column_bytes(const job *work, int64_t depth) {
    const int64_t group = work->format->group;
    return depth / group * (TN_PANEL_INTEGERS + group / 4) * work->kernels->lanes * 4;
}

static int64_t panel_bytes(const job *work) { return TN_PANEL_VECTORS * column_bytes(work, SLICE); }

static int64_t ragged_bytes(const job *work) {
    return tn_round_up(work->kernels->lanes * block_bytes(work, SLICE), 64);
}

static space space_of(const job *work, int slot) {
    char *panel = tn_scratch_of(work->scratch, slot), *ragged = panel + panel_bytes(work);
    return (space){panel, ragged, (float *)(ragged + ragged_bytes(work))};
}

static void unpack_panel(const job *work, const space *own, int64_t col, int64_t first,
                         tn_lookahead *ahead) {
    const int64_t lanes = work->kernels->lanes, depth = slice_depth(work, first);
    const int64_t bytes = block_bytes(work, depth), count = depth / work->type->elements;
    for (int64_t c = 0; c < TN_PANEL_VECTORS; c++, col += lanes) {
        char *column = own->panel + c * column_bytes(work, depth);
        if (col + lanes <= work->gemm.n) {
            work->format->unpack(column, blocks_at(work, col, first), work->gemm.b.col_stride,
                                 count, ahead);
            continue;
        }
        memset(own->ragged, 0, (size_t)(lanes * bytes));
        for (int64_t j = col; j < work->gemm.n; j++)
            memcpy(own->ragged + (j - col) * bytes, blocks_at(work, j, first), (size_t)bytes);
        work->format->unpack(column, own->ragged, bytes, count, ahead);
    }
}

/* The multiplication takes a step for each group of each tile. Unpacking takes those left over. */
static tn_lookahead plan_lookahead(const job *work, const tn_panel_product *product, int64_t col,
                                   int64_t first) {
    if (col >= work->gemm.n) return (tn_lookahead){0};
    const int64_t lines = block_bytes(work, slice_depth(work, first)) / 64 + 2;
    const int64_t steps = lines * work->panel_cols / 4;
    const int64_t later = tn_ceil_div(product->rows, work->tile_rows) * product->groups;
    const int64_t chances = TN_PANEL_VECTORS * product->groups * work->format->group / 32;
    return (tn_lookahead){(uintptr_t)blocks_at(work, col, first), work->gemm.b.col_stride, 0,
                          (int)steps, (int)tn_ceil_div(tn_max(steps - later, 0), chances)};
}

static tn_block rows_of(float *sums, int64_t stride) {
    return (tn_block){(char *)sums, stride * (int64_t)sizeof(float), sizeof(float)};
}

/* The last slice puts its sums straight in c if it can, so that the arithmetic hides the stores. */
static void multiply_strip(const job *work, const space *own, int64_t row, int64_t col,
                           int64_t rows, int64_t cols) {
    const tn_gemm *gemm = &work->gemm;
    const int64_t width = work->panel_cols;
    const bool direct = tn_writes_as(gemm->c.dtype, TN_FLOAT32) && cols % width == 0;
    const tn_block partial = rows_of(own->sums, tn_round_up(cols, width));
    const tn_block whole = direct ? tn_block_of(tn_matrix_at(gemm->c, row, col)) : partial;
    for (int64_t first = 0; first < gemm->k; first += SLICE) {
        const bool is_last = first + SLICE >= gemm->k;
        tn_panel_product product = {.format = work->format,
                                    .x = rounded_tile(work, row, first),
                                    .panel = own->panel,
                                    .rows = rows,
                                    .groups = slice_depth(work, first) / work->format->group};
        for (int64_t j = 0; j < cols; j += width) {
            if (first) product.earlier = tn_block_at(partial, 0, j);
            product.sums = tn_block_at(is_last ? whole : partial, 0, j);
            int64_t next_col = col + j + width, next_first = first;
            if (j + width >= cols) {
                next_col = is_last ? next_col : col;
                next_first = is_last ? 0 : first + SLICE;
            }
            tn_lookahead ahead = plan_lookahead(work, &product, next_col, next_first);
            unpack_panel(work, own, col + j, first, &ahead);
            work->format->multiply_panel(&product, &ahead);
        }
    }
    tn_gemm_finish(gemm, whole, row, col, rows, cols);
}

static void multiply_strips(void *context, int64_t begin, int64_t end, int slot) {
    const job *work = context;
    const space own = space_of(work, slot);
    for (int64_t item = begin; item < end; item++) {
        int64_t index = item, row, col, rows, cols;
        tn_cut_piece(&work->cols, &index, &col, &cols);
        tn_cut_piece(&work->rows, &index, &row, &rows);
        multiply_strip(work, &own, row, col, rows, cols);
    }
}

/* Whether a stream for each lane would be too many. Several rows of x are bound by arithmetic, and
 * gain from asking at half as many streams. */
static bool asks_ahead(const job *work) {
    return work->kernels->lanes >= tn_prefetcher.too_many_streams / (work->gemm.m > 1 ? 2 : 1);
}

/* CPUs read memory fastest as several long streams, which they prefetch by themselves. So each lane
 * takes `spacing` neighbouring rows of weights in turn. Where that would be too many streams, the
 * lanes take neighbouring rows, and the kernel asks for the next ones. The first `skipped` columns
 * are not stored. */
static void stream_rows(const job *work, float *sums, int64_t col, int64_t spacing,
                        int64_t skipped) {
    const tn_gemm *gemm = &work->gemm;
    const int64_t lanes = work->kernels->lanes, cols = lanes * spacing;
    const int64_t count = gemm->k / work->type->elements;
    const bool asks = asks_ahead(work);
    const int64_t apart = asks ? 1 : spacing, step = asks ? lanes : 1;
    for (int64_t j = 0; j < spacing; j++) {
        _Alignas(64) float vectors[STREAMED_ROWS * MOST_LANES];
        memset(vectors, 0, (size_t)(gemm->m * lanes) * sizeof(float));
        const int64_t first = col + j * step;
        work->format->stream(
            vectors, work->rounded, gemm->m, blocks_at(work, first, 0), apart * gemm->b.col_stride,
            count, asks && first + lanes < gemm->n ? blocks_at(work, first + lanes, 0) : NULL);
        for (int64_t row = 0; row < gemm->m; row++)
            for (int64_t lane = 0; lane < lanes; lane++)
                sums[row * cols + j * step + lane * apart] = vectors[row * lanes + lane];
    }
    tn_gemm_finish(gemm, rows_of(sums + skipped, cols), 0, col + skipped, gemm->m, cols - skipped);
}

/* No kernel has asked for a run's first rows, so short ones are first read as one stream. */
static void read_first_rows(const job *work, int64_t col) {
    const int64_t rows = tn_min(work->kernels->lanes, work->gemm.n - col);
    const int64_t bytes = block_bytes(work, work->gemm.k);
    if (rows * bytes > MOST_FIRST_BYTES) return;
    for (int64_t row = 0; row < rows; row++) {
        const volatile char *blocks = blocks_at(work, col + row, 0);
        for (int64_t i = 0; i < bytes; i += 64) (void)blocks[i];
    }
}

static void stream_runs(void *context, int64_t begin, int64_t end, int slot) {
    const job *work = context;
    float *sums = (float *)tn_scratch_of(work->scratch, slot);
    const int64_t lanes = work->kernels->lanes, last = tn_cut_start(&work->cols, end);
    int64_t col = tn_cut_start(&work->cols, begin);
    if (asks_ahead(work)) read_first_rows(work, col);
    while (col + lanes <= last) {
        int64_t spacing = tn_min((last - col) / lanes, MOST_SPACING);
        /* The streams must not compete for one set of the cache. */
        if (spacing > 1 && (spacing * work->gemm.b.col_stride + 32) % 1024 < 64) spacing--;
        stream_rows(work, sums, col, spacing, 0);
        col += spacing * lanes;
    }
    if (col < last) stream_rows(work, sums, last - lanes, 1, col + lanes - last);
}

/* About how long one thread takes: to read the blocks, and to multiply them. */
static double nanoseconds(const job *work) {
    const double weights = (double)work->gemm.n * (double)work->gemm.k;
    return weights * (0.08 * work->type->bytes / work->type->elements +
                      0.06 * (double)work->gemm.m / (double)work->kernels->lanes);
}

/* Several strips for each thread, as large as that allows. Threads keep to their own rows while
 * they have plenty, because those rows of x and of the result are then in their own caches. */
static void cut_strips(job *work, int threads) {
    const int64_t m = work->gemm.m, n = work->gemm.n, width = work->panel_cols;
    const int64_t wanted = threads > 1 ? 8 * threads : 1;
    const int64_t for_caches = tn_max(tn_min(threads, m / PLENTY_OF_ROWS), 1);
    const int64_t for_threads = tn_min(wanted / 2 / tn_ceil_div(n, width), m / LEAST_ROWS);
    const int64_t rows = tn_ceil_div(m, tn_max(for_caches, for_threads));
    work->rows =
        tn_cut_evenly(m, work->tile_rows, tn_min(tn_round_up(rows, work->tile_rows), MOST_ROWS));
    const int64_t cols = tn_max(n * work->rows.pieces / wanted, width);
    work->cols = tn_cut_evenly(n, width, tn_min(cols, m < LEAST_ROWS ? width : STRIP_COLS));
}

/* The same number of runs for each thread. */
static void cut_runs(job *work, int threads) {
    const int64_t n = work->gemm.n, lanes = work->kernels->lanes, units = tn_ceil_div(n, lanes);
    const int64_t each = tn_max(n * block_bytes(work, work->gemm.k) / RUN_BYTES / threads, 1);
    work->cols = (tn_cut){n, lanes, units, tn_min(each * threads, units)};
}

static tn_status multiply_batch(job *work) {
    const tn_gemm *gemm = &work->gemm;
    const bool streams = gemm->m <= STREAMED_ROWS && gemm->n >= work->kernels->lanes;
    work->tile_rows = streams ? gemm->m : work->kernels->tile_rows;
    tn_parallel_for(tn_ceil_div(gemm->m, work->tile_rows),
                    tn_threads_for(0.2 * (double)gemm->m * (double)gemm->k), round_tiles, work);
    const int threads = tn_threads_for(nanoseconds(work));
    if (streams) {
        cut_runs(work, threads);
        const int64_t sums = gemm->m * MOST_SPACING * work->kernels->lanes;
        TN_TRY(tn_scratch_begin(work->scratch, sums * (int64_t)sizeof(float), threads));
        tn_parallel_for(work->cols.pieces, threads, stream_runs, work);
    } else {
        cut_strips(work, threads);
        const int64_t sums = tn_cut_start(&work->rows, 1) * STRIP_COLS;
        const int64_t bytes =
            panel_bytes(work) + ragged_bytes(work) + sums * (int64_t)sizeof(float);
        TN_TRY(tn_scratch_begin(work->scratch, bytes, threads));
        tn_parallel_for(work->rows.pieces * work->cols.pieces, threads, multiply_strips, work);
    }
    tn_scratch_end(work->scratch);
    return TN_OK;
}

tn_status tn_cpu_block_product(const tn_block_product *product) {
    const tn_gemm *gemm = &product->gemm;
    const tn_block_product_kernels *kernels = choose_kernels();
    tn_scratch scratch;
    job work = {.type = product->type,
                .kernels = kernels,
                .format = &kernels->formats[product->type->code],
                .panel_cols = TN_PANEL_VECTORS * kernels->lanes,
                .scratch = &scratch};
    const int64_t bytes = rounded_bytes(&work, tn_min(gemm->m, BATCH_ROWS) * gemm->k);
    tn_storage *rounded;
    TN_TRY(tn_storage_new(&rounded, (size_t)bytes, NULL));
    work.rounded = rounded->data;
    tn_status status = TN_OK;
    for (int64_t row = 0; row < gemm->m && status == TN_OK; row += BATCH_ROWS) {
        work.gemm = tn_gemm_part(gemm, row, 0, tn_min(BATCH_ROWS, gemm->m - row), gemm->n);
        status = multiply_batch(&work);
    }
    tn_storage_release(rounded);
    return status;
}
