/* Quantised weights on a GPU. A few rows are multiplied straight from the blocks. For more, a panel
 * of the weight is widened at a time, and goes to the float product. */
#include "core/backend/quant_backend.h"
#include "cuda/gemm/products.h"
#include "cuda/shared/plans.h"
#include "quant/quant_params.h"

static const tn_kernel widen_kernel = {"quant/widen.cu", "tn_widen", "QTYPE ALIGNED DTYPE PACKED",
                                       NULL};
static const tn_kernel dots_kernel = {"quant/block_dots.cu", "tn_block_dots",
                                      "QTYPE ALIGNED ROWS COLS", NULL};

enum { MOST_DOT_ROWS = 2 * TN_BLOCK_DOT_ROWS, DOT_COLS = 2 };

/* What every block's address is a multiple of: as much as its size allows, up to 8, or else 1. */
static int alignment_of(const tn_block_type *type, const char *blocks, int64_t step) {
    const int most = (int)tn_min(type->bytes & -type->bytes, 8);
    return ((int64_t)(uintptr_t)blocks | step) % most ? 1 : most;
}

/* Both are (rows, cols), with contiguous rows. */
static tn_status widen(tn_matrices y, const tn_block_type *type, tn_matrices blocks, int64_t rows,
                       int64_t cols) {
    const int aligned = alignment_of(type, blocks.data, blocks.row);
    return tn_launch_over(
        rows * cols / TN_RUN,
        (tn_launch){
            .kernel = &widen_kernel,
            .variant = TN_VARIANT(type->code, aligned, y.dtype, tn_has_packs(y, cols, TN_RUN)),
            .params = &(tn_widen_params){y.data, blocks.data, rows, cols, y.row, blocks.row},
            .uses = TN_USES(y.storage, blocks.storage)});
}

static tn_status dequantize(tn_tensor *y, const tn_block_type *type, const tn_tensor *blocks) {
    const tn_matrix to = {y->data, 0, tn_itemsize(y->dtype), y->dtype};
    const tn_matrix from = {blocks->data, 0, 1, TN_UINT8};
    return widen(tn_matrices_of(to, y->storage), type, tn_matrices_of(from, blocks->storage), 1,
                 y->count);
}

static tn_status multiply_blocks(const tn_gpu_product *p, const tn_block_type *type) {
    const int rows = p->m > 1 ? TN_BLOCK_DOT_ROWS : 1;
    const int64_t warps = tn_ceil_div(p->m, rows) * tn_ceil_div(p->n, DOT_COLS);
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(
        &dots_kernel,
        TN_VARIANT(type->code, alignment_of(type, p->b.data, p->b.col), rows, DOT_COLS),
        tn_ceil_div(warps, TN_PRODUCT_THREADS / 32), p, tn_product_uses(storages, p));
}

/* A panel is whole rows of the weight. Those are columns of the result, or for a backward product
 * terms of its sums, which then pass from each panel to the next as its residual. */
static tn_status multiply_panels(const tn_gpu_product *p, const tn_block_type *type,
                                 bool backward) {
    const tn_dtype compute = p->compute;
    const tn_storage *beside = p->out.c.storage;
    const int64_t rows = backward ? p->k : p->n, cols = backward ? p->n : p->k;
    const int64_t most = tn_max(tn_panel_bytes(p) / (cols * tn_itemsize(compute)) / 16, 1) * 16;
    const int64_t step = tn_min(tn_round_up(tn_ceil_div(rows, tn_ceil_div(rows, most)), 16), rows);
    tn_matrices blocks = backward ? p->b : tn_matrices_transposed(p->b), panel, sums[2] = {0};
    TN_TRY(tn_new_matrices(&panel, beside, compute, step, cols, &p->repeat));
    tn_status status = TN_OK;
    for (int i = 0; backward && i < 2 && (i + 1) * step < rows && status == TN_OK; i++)
        status = tn_new_matrices(&sums[i], beside, compute, p->m, p->n, &p->repeat);
    for (int64_t first = 0; first < rows && status == TN_OK; first += step) {
        const int64_t count = tn_min(step, rows - first), turn = first / step % 2;
        tn_gpu_product part = *p;
        if (backward) {
            part.k = count;
            part.b = panel;
            tn_matrices_move(&part.a, first * p->a.col);
            if (first) part.out.residual = sums[!turn];
            if (first + count < rows) part.out.c = sums[turn];
        } else {
            part.n = count;
            part.b = tn_matrices_transposed(panel);
            tn_matrices_move(&part.out.c, first * p->out.c.col);
            tn_matrices_move(&part.out.bias, first * p->out.bias.col);
            tn_matrices_move(&part.out.residual, first * p->out.residual.col);
        }
        status = widen(panel, type, blocks, count, cols);
        if (status == TN_OK) status = tn_cuda_multiply(&part);
        tn_matrices_move(&blocks, count * blocks.row);
    }
    tn_storage_release(panel.storage);
    for (int i = 0; i < 2; i++)
        if (sums[i].storage) tn_storage_release(sums[i].storage);
    return status;
}

static tn_status multiply(const tn_block_product *product) {
    const tn_gemm *g = &product->gemm;
    const tn_gpu_product p = {.m = g->m,
                              .n = g->n,
                              .k = g->k,
                              .repeat = {1, {1, 1, 1, 1}, 0},
                              .a = tn_matrices_of(g->a, g->storages[0]),
                              .b = tn_matrices_of(g->b, g->storages[1]),
                              .out = {.c = tn_matrices_of(g->c, g->storages[2]),
                                      .residual = tn_matrices_of(g->residual, g->storages[3]),
                                      .bias = tn_matrices_of(g->bias, g->storages[4]),
                                      .scale = 1,
                                      .activation = g->activation},
                              .compute = g->compute};
    if (!product->backward && p.compute == TN_FLOAT32 && p.m <= MOST_DOT_ROWS &&
        tn_has_packs(p.a, p.k, TN_RUN))
        return multiply_blocks(&p, product->type);
    return multiply_panels(&p, product->type, product->backward);
}

const struct tn_quant_backend tn_cuda_blocks = {dequantize, multiply};
