/* The packed method for integers of 8 and 16 bits, summed in 32. Neighbours in the sum share a
 * word, and one instruction multiplies and adds them all: four bytes where the CPU has byte dot
 * products, or else two 16-bit numbers. Neither saturates, as vpmaddubsw would. */
#include <string.h>

#include "cpu/gemm/gemm.h"

enum { MOST_WORDS = 512, STRIP_ROWS = 4 * TN_GEMM_ROWS, MOST_ROWS = 1020, SLAB_ROWS = 16 };

/* What the operands are held as: TN_INT8 or TN_INT16. */
static tn_dtype held_as(const tn_gemm_kernels *kernels, const tn_gemm *g) {
    const bool fits = g->a.dtype == TN_INT8 || (g->a.dtype == TN_UINT8 && kernels->lift);
    return kernels->quads && tn_has_byte_dots && fits && g->b.dtype == TN_INT8 ? TN_INT8 : TN_INT16;
}

/* Contiguous rows of whole words, which end in zeros. */
static tn_block in_words(char *scratch, tn_matrix x, tn_dtype held, int64_t rows, int64_t depth) {
    const int64_t size = tn_itemsize(held), nbytes = depth * size;
    const tn_block copy = {scratch, tn_padded_stride(nbytes), size};
    for (int64_t i = 0; nbytes % 4 && i < rows; i++)
        memset(scratch + i * copy.row_stride + nbytes / 4 * 4, 0, 4);
    tn_cpu_convert(copy, size == 1 ? x.dtype : held, tn_block_of(x), x.dtype, rows, depth);
    return (tn_block){copy.data, copy.row_stride, 4};
}

static void pack(const tn_gemm_kernels *kernels, tn_block dst, tn_matrix b, tn_dtype held,
                 int64_t depth, int64_t cols, char *slab) {
    const int64_t size = tn_itemsize(held), words = tn_ceil_div(depth * size, 4);
    if (tn_runs_down(b, depth, cols)) {
        const bool ready = b.dtype == held && b.row_stride == size && depth * size % 4 == 0 &&
                           ((uintptr_t)b.data | (uintptr_t)b.col_stride) % 4 == 0 &&
                           b.col_stride != 4;
        for (int64_t j = 0, width = kernels->panel_cols; j < cols; j += width) {
            const int64_t count = tn_min(cols - j, width);
            const tn_matrix columns = tn_transposed(tn_matrix_at(b, 0, j));
            const tn_block from =
                ready ? tn_block_of(columns) : in_words(slab, columns, held, count, depth);
            kernels->pack(tn_block_at(dst, 0, j / width), (tn_block){from.data, 4, from.row_stride},
                          words, count);
        }
        return;
    }
    for (int64_t p = 0; p < depth; p += SLAB_ROWS) {
        const int64_t count = tn_min(depth - p, SLAB_ROWS);
        tn_block from = tn_block_of(tn_matrix_at(b, p, 0));
        if (b.dtype != held || b.col_stride != size) {
            const tn_block copy = {slab, cols * size, size};
            tn_cpu_convert(copy, held, from, b.dtype, count, cols);
            from = copy;
        }
        kernels->interleave(tn_block_at(dst, p * size / 4, 0), from, count, cols);
    }
}

/* Where the instruction takes a's bytes as unsigned, signed ones get 128 added. The row after each
 * panel takes that away again. */
static void end_panels(const tn_gemm_kernels *kernels, tn_gemm_block block, bool lifts, char *row,
                       uint32_t *excess) {
    const int64_t width = kernels->panel_cols;
    const tn_block ends = tn_block_at(block.b, block.depth, 0);
    for (int64_t j = 0; j < block.cols; j += width)
        memset(tn_block_at(ends, 0, j / width).data, 0, (size_t)ends.row_stride);
    if (!lifts) return;
    memset(row, 128, (size_t)(4 * block.depth));
    block.rows = 1, block.a = (tn_block){row, 0, 4};
    block.c = (char *)excess, block.accumulate = false;
    kernels->quads(&block);
    for (int64_t j = 0; j < block.cols; j += width) {
        uint32_t *end = (uint32_t *)tn_block_at(ends, 0, j / width).data;
        for (int64_t q = 0; q < tn_min(block.cols - j, width); q++) end[q] = -excess[j + q];
    }
}

/* The bytes that fill a row's last word meet zeros in b. */
static tn_block lifted(const tn_gemm_kernels *kernels, char *scratch, tn_matrix a, int64_t rows,
                       int64_t depth) {
    const tn_block copy = {scratch, tn_padded_stride(depth), 4};
    kernels->lift(copy,
                  a.col_stride == 1 ? tn_block_of(a) : in_words(scratch, a, TN_INT8, rows, depth),
                  rows, depth);
    return copy;
}

static void narrow(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_gemm_kernels *kernels = plan->kernels;
    const tn_dtype held = held_as(kernels, g);
    const bool lifts = held == TN_INT8 && g->a.dtype == TN_INT8 && kernels->lift;
    const int64_t stride = 4 * kernels->panel_cols;
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t depth = tn_min(g->k - p, plan->depth);
        const int64_t words = tn_ceil_div(depth * tn_itemsize(held), 4);
        tn_gemm_block block = {
            .cols = g->n,
            .depth = words,
            .b = {space->b + tn_round_up(4 * g->n, 64), stride, (words + 1) * stride},
            .b_panel = (words + 1) * stride,
            .c_stride = space->sums.row_stride,
            .accumulate = p > 0};
        pack(kernels, block.b, tn_matrix_at(g->b, p, 0), held, depth, g->n, space->a);
        if (held == TN_INT8) end_panels(kernels, block, lifts, space->a, (uint32_t *)space->b);
        for (int64_t i = 0; i < g->m; i += STRIP_ROWS) {
            const tn_block sums = tn_block_at(space->sums, i, 0);
            block.rows = tn_min(g->m - i, STRIP_ROWS);
            const tn_matrix a = tn_matrix_at(g->a, i, p);
            block.a = lifts ? lifted(kernels, space->a, a, block.rows, depth)
                            : in_words(space->a, a, held, block.rows, depth);
            block.c = sums.data;
            (held == TN_INT8 ? kernels->quads : kernels->paired)(&block);
            if (p + depth == g->k) tn_gemm_finish(g, sums, i, 0, block.rows, g->n);
        }
    }
}

static void by_quad_dots(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    plan->kernels->quad_dots(
        &(tn_gemm_block){g->m, g->n, g->k, tn_block_of(g->a), tn_block_of(g->b),
                         .c = space->sums.data, .c_stride = space->sums.row_stride,
                         .asks_ahead = tn_gemm_asks_ahead(plan->streamed_bytes, true)});
    tn_gemm_finish(g, space->sums, 0, 0, g->m, g->n);
}

/* One side is too short to pay for packing the other, and both lie along the sum. */
static bool plan_quad_dots(tn_gemm_plan *plan, const tn_gemm *given) {
    const int64_t few = tn_min(given->m, given->n);
    if (!plan->kernels->quad_dots || !tn_has_byte_dots || given->a.dtype != TN_INT8 ||
        given->b.dtype != TN_INT8 || given->a.col_stride != 1 || given->b.row_stride != 1 ||
        few > TN_GEMM_QUAD_ROWS || given->k < 32 * few)
        return false;
    plan->flipped = given->n < given->m;
    const tn_gemm g = plan->flipped ? tn_gemm_flipped(given) : *given;
    plan->method = by_quad_dots;
    plan->copy_c = !tn_writes_as(g.c.dtype, g.compute) || !tn_has_rows(g.c, g.n);
    plan->row_step = plan->rows = g.m;
    plan->col_step = 16;
    plan->streamed_bytes = g.n * g.k;
    plan->cols = tn_min(g.n, 2048);
    if (plan->copy_c) plan->c_bytes = plan->rows * tn_padded_stride(4 * plan->cols);
    return true;
}

static bool fits_16_bits(tn_dtype dtype) {
    return dtype == TN_BOOL || dtype == TN_INT8 || dtype == TN_UINT8 || dtype == TN_INT16;
}

bool tn_gemm_plan_narrow(tn_gemm_plan *plan, const tn_gemm *g) {
    if (g->compute != TN_UINT32 || !fits_16_bits(g->a.dtype) || !fits_16_bits(g->b.dtype))
        return false;
    if (plan_quad_dots(plan, g)) return true;
    if (g->m < 3 || g->n < 4 || g->k < 8) return false;
    const tn_gemm_kernels *kernels = plan->kernels;
    const int64_t size = tn_itemsize(held_as(kernels, g)), width = kernels->panel_cols;
    if (size == 2 && !kernels->paired) return false;
    plan->method = narrow;
    plan->depth = tn_gemm_even_depth(g->k, MOST_WORDS * 4 / size);
    const int64_t row = tn_padded_stride(plan->depth * size);
    const int64_t fitting = tn_gemm_packed_bytes() / (plan->depth * size * width);
    const int64_t panels = tn_min(tn_max(fitting, 1), 1024 / width);
    plan->copy_c = !tn_writes_as(g->c.dtype, g->compute) || !tn_has_rows(g->c, g->n);
    plan->rows = plan->copy_c ? tn_min(g->m, MOST_ROWS) : g->m;
    plan->cols = tn_min(g->n, panels * width);
    plan->row_step = TN_GEMM_ROWS;
    plan->col_step = width;
    plan->a_bytes =
        tn_max(tn_max(STRIP_ROWS, width) * row, tn_round_up(SLAB_ROWS * size * plan->cols, 64));
    plan->b_bytes = tn_round_up(plan->cols, 64) * (row + 8);
    if (plan->copy_c) plan->c_bytes = plan->rows * tn_padded_stride(4 * plan->cols);
    return true;
}
