/* Cuts a batch of products into tiles, and long sums into chunks, and hands them to threads. */
#include "cpu/gemm/gemm.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/loops.h"
#include "cpu/shared/scratch.h"

/* Tiles */

static void run_tile(const tn_gemm_plan *plan, const tn_gemm *tile, char *scratch) {
    const int64_t size = tn_itemsize(tile->compute);
    tn_gemm_space space = {
        {tile->c.data, tile->c.row_stride, size}, scratch, scratch + plan->a_bytes};
    if (plan->copy_c) {
        space.sums.data = space.b + plan->b_bytes;
        space.sums.row_stride = plan->blas ? tile->n * size : tn_padded_stride(tile->n * size);
    }
    plan->method(plan, tile, &space);
}

static void run_piece(const tn_gemm_plan *plan, const tn_gemm *gemm, const tn_cut *down,
                      const tn_cut *across, int64_t index, char *scratch) {
    const int64_t i = index % down->pieces, j = index / down->pieces;
    const int64_t row = tn_cut_start(down, i), col = tn_cut_start(across, j);
    const tn_gemm tile = tn_gemm_part(gemm, row, col, tn_cut_start(down, i + 1) - row,
                                      tn_cut_start(across, j + 1) - col);
    run_tile(plan, &tile, scratch);
}

/* `gemm` is as the method sees it. */
static void run_all(const tn_gemm_plan *plan, const tn_gemm *gemm, char *scratch) {
    const tn_cut down = tn_cut_evenly(gemm->m, plan->row_step, plan->rows);
    const tn_cut across = tn_cut_evenly(gemm->n, plan->col_step, plan->cols);
    for (int64_t index = 0; index < down.pieces * across.pieces; index++)
        run_piece(plan, gemm, &down, &across, index, scratch);
}

void tn_gemm_serial(const tn_gemm_plan *plan, const tn_gemm *gemm, char *scratch) {
    const tn_gemm seen = plan->flipped ? tn_gemm_flipped(gemm) : *gemm;
    run_all(plan, &seen, scratch);
}

/* Batches */

tn_gemm tn_gemm_item(const tn_gemm *gemm, const tn_batch *batch, int64_t index) {
    int64_t offsets[TN_BATCH_OPERANDS];
    tn_batch_offsets(offsets, batch, index);
    tn_gemm item = *gemm;
    item.a.data += offsets[0];
    item.b.data += offsets[1];
    item.c.data += offsets[2];
    if (item.residual.data) item.residual.data += offsets[3];
    if (item.bias.data) item.bias.data += offsets[4];
    return item;
}

tn_gemm_stack tn_gemm_stack_at(const tn_batch *batch, int64_t begin, int64_t end) {
    if (!batch->ndim) return (tn_gemm_stack){.count = 1};
    const int64_t length = batch->axes[batch->ndim - 1].size;
    const int64_t *steps = batch->axes[batch->ndim - 1].strides;
    return (tn_gemm_stack){tn_min(end - begin, length - begin % length), steps[0], steps[1],
                           steps[2]};
}

typedef struct {
    const tn_gemm *gemm;
    const tn_batch *batch;
    tn_gemm_plan plan;
    tn_cut down, across;
    bool symmetric;
    bool by_rows; /* Whether the tiles are numbered along the rows, and not down the columns. */
    tn_scratch scratch;
} tiling;

/* Of a symmetric result: some columns down to the diagonal, and their mirror image. */
static void run_symmetric(const tiling *t, const tn_gemm *gemm, int64_t piece, char *scratch) {
    const int64_t col = tn_cut_start(&t->across, piece);
    const int64_t cols = tn_cut_start(&t->across, piece + 1) - col;
    const int64_t split = t->plan.blas ? col : 0; /* OpenBLAS has a call for the square. */
    tn_gemm part = tn_gemm_part(gemm, 0, col, split, cols);
    if (split) run_all(&t->plan, &part, scratch);
    part = tn_gemm_part(gemm, split, col, col + cols - split, cols);
    run_all(&t->plan, &part, scratch);
    for (int64_t j = col; j < col + cols; j += 64)
        for (int64_t i = 0; i < col; i += 64)
            tn_cpu_move(tn_block_of(tn_matrix_at(gemm->c, j, i)),
                        tn_block_of(tn_transposed(tn_matrix_at(gemm->c, i, j))),
                        tn_min(col + cols - j, 64), tn_min(col - i, 64),
                        tn_itemsize(gemm->c.dtype));
}

/* Tiny products, which take less time than it would to describe each to a method. */
static void run_directly(void *context, int64_t begin, int64_t end, int slot) {
    const tiling *t = context;
    const tn_gemm *g = t->gemm;
    tn_gemm_block block = {
        g->m, g->n, g->k, tn_block_of(g->a), tn_block_of(g->b), .c_stride = g->c.row_stride};
    (void)slot;
    for (tn_gemm_stack stack; begin < end; begin += stack.count) {
        int64_t offsets[TN_BATCH_OPERANDS];
        tn_batch_offsets(offsets, t->batch, begin);
        stack = tn_gemm_stack_at(t->batch, begin, end);
        block.a.data = g->a.data + offsets[0];
        block.b.data = g->b.data + offsets[1];
        block.c = g->c.data + offsets[2];
        t->plan.direct(&block, &stack);
    }
}

static int64_t place_of(const tiling *t, int64_t tile) {
    const int64_t across = t->across.pieces;
    return t->by_rows ? tile % across * t->down.pieces + tile / across : tile;
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const tiling *t = context;
    const int64_t tiles = t->down.pieces * t->across.pieces;
    char *scratch = tn_scratch_of(&t->scratch, slot);
    for (int64_t index = begin; index < end; index++) {
        tn_gemm item = tn_gemm_item(t->gemm, t->batch, tiles == 1 ? index : index / tiles);
        if (t->plan.flipped) item = tn_gemm_flipped(&item);
        if (t->symmetric)
            run_symmetric(t, &item, tiles - 1 - index % tiles, scratch);
        else if (tiles == 1)
            run_tile(&t->plan, &item, scratch);
        else
            run_piece(&t->plan, &item, &t->down, &t->across, place_of(t, index % tiles), scratch);
    }
}

/* Cuts finer, so that the slowest thread ends soonest. Each tile pays for reading its own rows of a
 * and columns of b, as if it were a little larger. The end of a row costs more: the processor
 * fetches past it, and takes lines that another thread is writing. That is worth more columns, the
 * less depth each has. */
static void cut_for_threads(tn_cut *down, tn_cut *across, int64_t depth, int64_t count,
                            int threads) {
    const double row_end = (double)tn_max(48, 4000 / (depth + 8));
    const int64_t least_down = down->pieces, least_across = across->pieces;
    double best = 0;
    for (int64_t d = least_down; d <= tn_min(down->units, least_down * threads); d += least_down) {
        const int64_t rounds = tn_ceil_div(count * d * least_across, threads);
        const int64_t a = tn_min(rounds * threads / (count * d), across->units);
        const double rows = (double)tn_ceil_div(down->units, d) * (double)down->step;
        const double cols = rounds > 2 ? (double)across->length / (double)a
                                       : (double)(tn_ceil_div(across->units, a) * across->step);
        const double time = (double)rounds * (rows + 12) * (cols + row_end);
        if (best == 0 || time < best) best = time, down->pieces = d, across->pieces = a;
    }
}

/* Whether each thread should take whole rows of c, which keeps it away from the others' lines. It
 * must then read all of b. Enough rows repay that: the fewer, the shallower and shorter they are.
 */
static bool shares_rows(const tiling *t, int threads) {
    const int64_t depth = t->gemm->k, count = t->batch->count, rows = t->down.length / count;
    return count % threads && t->down.units >= threads &&
           rows >= threads * tn_min(3 * depth / 2, 384) &&
           (double)rows >= (double)t->across.length * (double)(depth + 8) / 2000;
}

static bool is_symmetric(const tn_gemm *gemm, const tn_batch *batch) {
    if (gemm->m < 128 || gemm->k < 32 || gemm->bias.data || gemm->residual.data) return false;
    for (int d = 0; d < batch->ndim; d++)
        if (batch->axes[d].strides[0] != batch->axes[d].strides[1]) return false;
    return tn_gemm_is_symmetric(gemm);
}

static tn_status multiply_tiles(const tn_gemm *gemm, const tn_batch *batch, const tn_blas *blas,
                                int threads, bool try_pairs) {
    if (!blas && tn_gemm_try_tiny(gemm, batch, threads)) return TN_OK;
    atomic_bool spoilt = false;
    tiling t;
    t.gemm = gemm;
    t.batch = batch;
    if (!(try_pairs && tn_gemm_plan_paired(&t.plan, gemm, &spoilt)))
        tn_gemm_plan_init(&t.plan, gemm, blas);
    if (t.plan.direct && gemm->m <= 64) {
        tn_parallel_for(batch->count, threads, run_directly, &t);
        return TN_OK;
    }
    const int64_t m = t.plan.flipped ? gemm->n : gemm->m, n = t.plan.flipped ? gemm->m : gemm->n;
    t.symmetric = t.plan.halves_symmetric && is_symmetric(gemm, batch);
    int64_t rows = t.plan.rows, cols = t.plan.cols;
    if (t.symmetric) {
        rows = m;
        cols = tn_min(cols, tn_round_up(n / tn_max(8, 4 * threads) + 1, t.plan.col_step));
    }
    t.down = tn_cut_evenly(m, t.plan.row_step, rows);
    t.across = tn_cut_evenly(n, t.plan.col_step, cols);
    const bool cuts_finer = threads > 1 && !t.symmetric;
    t.by_rows = cuts_finer && shares_rows(&t, threads);
    if (t.by_rows)
        t.down.pieces = tn_min(tn_round_up(t.down.pieces, threads), t.down.units);
    else if (cuts_finer)
        cut_for_threads(&t.down, &t.across, gemm->k, batch->count, threads);
    const int64_t items = batch->count * t.down.pieces * t.across.pieces;
    threads = (int)tn_min(threads, items);
    TN_TRY(tn_scratch_begin(&t.scratch, tn_gemm_scratch_bytes(&t.plan), threads));
    /* Neighbouring tiles keep to one thread, or cores that share no cache would trade lines of c.
     */
    (t.symmetric ? tn_parallel_each : tn_parallel_for)(items, threads, run_tiles, &t);
    tn_scratch_end(&t.scratch);
    return spoilt ? multiply_tiles(gemm, batch, blas, threads, false) : TN_OK;
}

/* Long sums. The depth is cut into chunks, whose products are added in 64 bits. Runs of chunks go
 * to different threads, and their totals are added in order. Only shapes decide the cuts. */

enum { CHUNK_DEPTH = 1 << 14, MOST_RUNS = 64, MOST_SUMS = 1 << 16, MOST_TOTALS = 1 << 20 };

/* The longest row that is short, and about how many bytes and rows pay for a chunk of them. */
enum { SHORT_ROW_BYTES = 8192, SHORT_ROWS_BYTES = 512 << 10, SHORT_ROWS_DEPTH = 128 };

typedef struct {
    tn_gemm gemm;
    tn_gemm_plan plan;
    int64_t runs, sums_bytes;
    char *totals;
} long_part;

/* Results are cut into parts, as many of which are done at once as give every thread some runs. */
typedef struct {
    tn_dtype wide;
    tn_cut chunks;
    long_part *parts;
    int64_t most_runs;
    tn_scratch scratch;
} splitting;

static void add_wide(const splitting *s, const long_part *p, char *total, const char *term) {
    tn_cpu_loop(TN_OP_add, s->wide)(total, (const void *[]){total, term}, p->gemm.m * p->gemm.n, 0);
}

/* The bare product of a stretch of the depth, into `sums`. */
static tn_gemm chunk_of(const tn_gemm *part, int64_t start, int64_t depth, char *sums,
                        int64_t cols) {
    const int64_t size = tn_itemsize(part->compute);
    return (tn_gemm){.m = part->m,
                     .n = part->n,
                     .k = depth,
                     .a = tn_matrix_at(part->a, 0, start),
                     .b = tn_matrix_at(part->b, start, 0),
                     .c = {sums, cols * size, size, part->compute},
                     .scale = 1,
                     .compute = part->compute,
                     .conjugates = part->conjugates};
}

static void sum_run(const splitting *s, const long_part *p, int64_t run, char *sums) {
    char *widened = sums + p->sums_bytes, *total = p->totals + run * p->sums_bytes;
    const int64_t first = s->chunks.pieces * run / p->runs;
    for (int64_t c = first; c < s->chunks.pieces * (run + 1) / p->runs; c++) {
        const int64_t start = tn_cut_start(&s->chunks, c), end = tn_cut_start(&s->chunks, c + 1);
        const tn_gemm chunk = chunk_of(&p->gemm, start, end - start, sums, p->gemm.n);
        tn_gemm_serial(&p->plan, &chunk, widened + p->sums_bytes);
        tn_cpu_cast(c == first ? total : widened, s->wide, sums, chunk.compute, chunk.m * chunk.n);
        if (c != first) add_wide(s, p, total, widened);
    }
}

static void sum_runs(void *context, int64_t begin, int64_t end, int slot) {
    const splitting *s = context;
    for (int64_t item = begin; item < end; item++) {
        const long_part *p = &s->parts[item / s->most_runs];
        if (item % s->most_runs < p->runs)
            sum_run(s, p, item % s->most_runs, tn_scratch_of(&s->scratch, slot));
    }
}

static void join_runs(void *context, int64_t begin, int64_t end, int slot) {
    const splitting *s = context;
    const int64_t size = tn_itemsize(s->wide);
    (void)slot;
    for (long_part *p = s->parts + begin; p < s->parts + end; p++) {
        for (int64_t run = 1; run < p->runs; run++)
            add_wide(s, p, p->totals, p->totals + run * p->sums_bytes);
        p->gemm.compute = s->wide;
        tn_gemm_finish(&p->gemm, (tn_block){p->totals, p->gemm.n * size, size}, 0, 0, p->gemm.m,
                       p->gemm.n);
    }
}

static int64_t runs_for(const splitting *s, int64_t results) {
    return tn_min(s->chunks.pieces, tn_min(MOST_RUNS, MOST_TOTALS / results));
}

/* Of the first parts, whose products have been set. */
static tn_status multiply_parts(splitting *s, int64_t count, const tn_blas *blas, int threads) {
    int64_t totals_bytes = 0, scratch_bytes = 0;
    s->most_runs = 0;
    for (long_part *p = s->parts; p < s->parts + count; p++) {
        const tn_gemm largest = chunk_of(&p->gemm, 0, CHUNK_DEPTH, NULL, p->gemm.n);
        tn_gemm_plan_init(&p->plan, &largest, blas);
        p->plan.streamed_bytes = p->plan.streamed_bytes / CHUNK_DEPTH * p->gemm.k;
        p->sums_bytes = tn_round_up(largest.m * largest.n * tn_itemsize(s->wide), 64);
        p->runs = runs_for(s, largest.m * largest.n);
        s->most_runs = tn_max(s->most_runs, p->runs);
        totals_bytes += p->runs * p->sums_bytes;
        scratch_bytes = tn_max(scratch_bytes, 2 * p->sums_bytes + tn_gemm_scratch_bytes(&p->plan));
    }
    threads = (int)tn_min(threads, count * s->most_runs);
    tn_scratch totals;
    TN_TRY(tn_scratch_begin(&totals, totals_bytes, 1));
    char *next = totals.data;
    for (long_part *p = s->parts; p < s->parts + count; next += p->runs * p->sums_bytes, p++)
        p->totals = next;
    const tn_status status = tn_scratch_begin(&s->scratch, scratch_bytes, threads);
    if (status == TN_OK) {
        (count > 1 ? tn_parallel_each : tn_parallel_for)(count * s->most_runs, threads, sum_runs,
                                                         s);
        tn_parallel_for(count, threads, join_runs, s);
        tn_scratch_end(&s->scratch);
    }
    tn_scratch_end(&totals);
    return status;
}

/* No parts ask for much more scratch than the first, so only those are likely to fail. */
static tn_status multiply_long(const tn_gemm *gemm, const tn_batch *batch, tn_cut chunks,
                               const tn_blas *blas, int threads) {
    const int64_t rows = tn_min(gemm->m, tn_max(256, MOST_SUMS / gemm->n));
    const int64_t cols = tn_min(gemm->n, MOST_SUMS / rows);
    const int64_t across = tn_ceil_div(gemm->n, cols), each = tn_ceil_div(gemm->m, rows) * across;
    splitting s;
    s.wide = tn_is_complex(gemm->compute)   ? TN_COMPLEX128
             : tn_is_inexact(gemm->compute) ? TN_FLOAT64
                                            : TN_UINT64;
    s.chunks = chunks;
    const int64_t count = batch->count * each;
    const int64_t together = tn_min(tn_ceil_div(2 * threads, runs_for(&s, rows * cols)), count);
    tn_scratch parts;
    TN_TRY(tn_scratch_begin(&parts, together * (int64_t)sizeof(long_part), 1));
    s.parts = (long_part *)parts.data;
    tn_status status = TN_OK;
    for (int64_t index = 0; index < count && status == TN_OK; index++) {
        const tn_gemm item = tn_gemm_item(gemm, batch, index / each);
        const int64_t i = index % each / across * rows, j = index % across * cols;
        s.parts[index % together].gemm =
            tn_gemm_part(&item, i, j, tn_min(item.m - i, rows), tn_min(item.n - j, cols));
        if ((index + 1) % together == 0 || index + 1 == count)
            status = multiply_parts(&s, index % together + 1, blas, threads);
    }
    tn_scratch_end(&parts);
    return status;
}

/* Whether the sum is too long for one accumulator, or is all that threads could share. */
static bool is_long(const tn_gemm *g, const tn_batch *batch) {
    const int64_t results = g->m * g->n;
    if (g->k > 2 * CHUNK_DEPTH) return true;
    if (batch->count > 1 || results > 1024 || g->k < 1000 || tn_min(g->m, g->n) == 1) return false;
    /* Many rows along the sum are better shared whole. */
    const tn_matrix rows = g->m > g->n ? g->a : tn_transposed(g->b);
    return (results + 16) * g->k >= 1 << 17 &&
           !(tn_max(g->m, g->n) >= 128 && tn_has_rows(rows, g->k));
}

/* Whether a vector weighs many short rows. Threads that took some columns each would fetch one
 * another's too, and gain little. */
static bool weighs_short_rows(const tn_gemm *g, const tn_batch *batch, int64_t *row_bytes) {
    if (batch->count > 1 || (g->m > 1) == (g->n > 1) || g->k < 2 * SHORT_ROWS_DEPTH) return false;
    const tn_matrix rows = g->m == 1 ? g->b : tn_transposed(g->a);
    *row_bytes = g->m * g->n * tn_itemsize(rows.dtype);
    return tn_has_rows(rows, g->m * g->n) && *row_bytes <= SHORT_ROW_BYTES &&
           g->k >= SHORT_ROWS_BYTES / *row_bytes;
}

/* The chunks of a product's depth, of which most products have one. */
static tn_cut cut_depth(const tn_gemm *g, const tn_batch *batch) {
    int64_t row_bytes;
    const bool by_rows = weighs_short_rows(g, batch, &row_bytes);
    if (!by_rows && !is_long(g, batch)) return (tn_cut){.pieces = 1};
    tn_cut chunks = tn_cut_evenly(g->k, by_rows ? 8 : 64, CHUNK_DEPTH);
    if (by_rows) {
        const int64_t depth = tn_max(SHORT_ROWS_BYTES / row_bytes, SHORT_ROWS_DEPTH);
        chunks.pieces = tn_max(chunks.pieces, tn_min(g->k / depth, MOST_RUNS));
    }
    chunks.pieces = tn_round_up(chunks.pieces, 4);
    return chunks;
}

/* An empty sum is the product of one column and one row of zeros. */
static tn_status multiply_empty(const tn_gemm *gemm, const tn_batch *batch) {
    static const double zero[2];
    tn_gemm zeros = *gemm;
    tn_batch still = *batch;
    zeros.k = 1;
    zeros.a = zeros.b = (tn_matrix){(char *)zero, 0, 0, gemm->compute};
    for (int d = 0; d < still.ndim; d++) still.axes[d].strides[0] = still.axes[d].strides[1] = 0;
    return tn_cpu_gemm(&zeros, &still);
}

/* A short dot product takes no longer than its plan would. A strided vector is gathered first. */
static TN_NOINLINE bool try_dot(const tn_gemm *g) {
    enum { GATHERED_BYTES = 2048 };
    const tn_dtype dtype = g->compute;
    const int64_t size = tn_itemsize(dtype);
    tn_block vectors[2] = {{g->a.data, 0, g->a.col_stride}, {g->b.data, 0, g->b.row_stride}};
    const bool dense = vectors[0].col_stride == size && vectors[1].col_stride == size;
    if (g->k * size > (dense ? 2 * CHUNK_DEPTH : GATHERED_BYTES) || g->a.dtype != dtype ||
        g->b.dtype != dtype || g->c.dtype != dtype || tn_gemm_has_epilogue(g) ||
        tn_get_gemm_backend() == TN_GEMM_OPENBLAS)
        return false;
    _Alignas(64) char gathered[2][GATHERED_BYTES];
    for (int i = 0; !dense && i < 2; i++) {
        if (vectors[i].col_stride == size) continue;
        tn_cpu_move((tn_block){gathered[i], 0, size}, vectors[i], 1, g->k, size);
        vectors[i].data = gathered[i];
    }
    tn_gemm_kernels_for(dtype)->dots[dtype](&(tn_gemm_block){1,
                                                             1,
                                                             g->k,
                                                             {vectors[0].data, 0, size},
                                                             {vectors[1].data, size, 0},
                                                             .c = g->c.data,
                                                             .conjugates = g->conjugates});
    return true;
}

tn_status tn_cpu_gemm(const tn_gemm *gemm, const tn_batch *batch) {
    if (gemm->b_panel) return tn_cpu_gemm_prepacked(gemm, batch);
    if (gemm->k == 0) return multiply_empty(gemm, batch);
    if (gemm->m == 1 && gemm->n == 1 && batch->count == 1 && try_dot(gemm)) return TN_OK;
    const double nanoseconds =
        (double)batch->count * (20 + tn_gemm_nanoseconds(gemm->compute, (double)gemm->m,
                                                         (double)gemm->n, (double)gemm->k));
    int threads = tn_threads_for(nanoseconds);
    const tn_blas *blas = tn_blas_for(gemm);
    if (blas) threads = tn_blas_enter(threads);
    const tn_cut chunks = cut_depth(gemm, batch);
    const tn_status status = chunks.pieces > 1 ? multiply_long(gemm, batch, chunks, blas, threads)
                                               : multiply_tiles(gemm, batch, blas, threads,
                                                                gemm->a.dtype == TN_BFLOAT16);
    if (blas) tn_blas_leave(threads);
    return status;
}
