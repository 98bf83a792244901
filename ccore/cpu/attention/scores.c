#include "cpu/attention/scores.h"

tn_attention_problem tn_attention_item(const tn_attention_problem *p, const tn_batch *batch,
                                       int64_t index) {
    int64_t offsets[TN_BATCH_OPERANDS];
    tn_batch_offsets(offsets, batch, index);
    tn_attention_problem item = *p;
    item.q.data += offsets[0];
    item.k.data += offsets[1];
    item.v.data += offsets[2];
    item.out.data += offsets[3];
    if (item.mask.data) item.mask.data += offsets[4];
    if (item.statistics) item.statistics += index * 2 * p->queries * tn_itemsize(p->compute);
    return item;
}

void tn_rescale(tn_block x, tn_dtype compute, double scale, int64_t rows, int64_t cols) {
    if (scale == 1) return;
    const tn_gemm scaling = {.c.data = x.data, .scale = scale, .compute = compute};
    tn_gemm_finish(&scaling, x, 0, 0, rows, cols);
}

void tn_mask_scores(tn_dtype compute, tn_block scores, tn_matrix mask, int64_t rows, int64_t cols,
                    char *copy) {
    const int64_t size = tn_itemsize(compute);
    const tn_block terms = {copy, mask.col_stride ? scores.row_stride : size,
                            mask.col_stride ? size : 0};
    if (mask.col_stride)
        tn_cpu_convert(terms, compute, tn_block_of(mask), mask.dtype, rows, cols);
    else
        tn_cpu_convert((tn_block){copy, 0, size}, compute, tn_block_of(tn_transposed(mask)),
                       mask.dtype, 1, rows);
    tn_attention_kernels_for(compute)->mask(scores, terms, rows, cols, mask.dtype == TN_BOOL);
}

tn_block tn_compact_rows(tn_dtype compute, tn_matrix x, int64_t rows, int64_t cols, char *copy) {
    const int64_t size = tn_itemsize(compute), stride = tn_round_up(cols * size, 64);
    /* Rows that are a multiple of this apart share few of the first-level cache's sets. */
    const bool clash = x.row_stride % 512 == 0 && tn_abs(x.row_stride) > stride;
    if (cols == 0 || (tn_reads_as(x.dtype, compute) && !clash)) return tn_block_of(x);
    const tn_block to = {copy, stride, size};
    tn_gemm_stage(tn_gemm_kernels_for(compute), to, compute, x, rows, cols);
    return to;
}

void tn_rows_to_lanes(tn_dtype compute, tn_block dst, tn_matrix x, int64_t count, int64_t width,
                      char *slab) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(compute);
    dst.col_stride *= kernels->panel_cols;
    if (width) tn_gemm_pack(kernels, dst, tn_transposed(x), compute, width, count, slab);
}

/* The end of the columns from `first` on that go together, and how many keys they see. */
static int64_t take_columns(int64_t *seen, const tn_gemm_kernels *kernels, int64_t first,
                            int64_t cols, int64_t keys, int64_t diagonal) {
    const int64_t end = tn_min(first + kernels->panel_cols, cols);
    *seen = tn_max(tn_min(end + diagonal, keys), 1);
    return *seen == keys ? cols : end;
}

void tn_seen_scores(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                    int64_t rows, int64_t cols, int64_t depth, int64_t diagonal) {
    for (int64_t j = 0, end, seen; j < cols; j = end) {
        end = take_columns(&seen, kernels, j, cols, rows, diagonal);
        tn_tile_product(kernels, tn_block_at(c, 0, j), a, tn_block_at(b, 0, j), seen, end - j,
                        depth, false);
    }
}

void tn_sum_seen_keys(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                      int64_t rows, int64_t cols, int64_t depth, int64_t diagonal,
                      bool accumulate) {
    for (int64_t j = 0, end, seen; j < cols; j = end) {
        end = take_columns(&seen, kernels, j, cols, depth, diagonal);
        tn_tile_product(kernels, tn_block_at(c, 0, j), a, tn_block_at(b, 0, j), rows, end - j, seen,
                        accumulate);
    }
}

void tn_sum_seeing_queries(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                           int64_t rows, int64_t cols, int64_t depth, int64_t diagonal) {
    enum { STEP = 2 * TN_GEMM_ROWS };
    for (int64_t i = 0, end; i < rows; i = end) {
        const int64_t first = tn_min(tn_max(i - diagonal, 0), depth - 1);
        end = tn_min(tn_round_up(tn_max(i, diagonal) + 1, STEP), rows);
        tn_tile_product(kernels, tn_block_at(c, i, 0), tn_block_at(a, i, first),
                        tn_block_at(b, first, 0), end - i, cols, depth - first, true);
    }
}

bool tn_is_read_in_place(tn_dtype compute, tn_matrix x, int64_t rows, int64_t cols) {
    return tn_gemm_kernels_for(compute)->axpys[tn_source_dtype(x.dtype, compute)] &&
           (tn_has_rows(x, cols) || tn_has_rows(tn_transposed(x), rows));
}

void tn_few_rows_product(tn_dtype compute, tn_block c, tn_block a, tn_matrix b, int64_t rows,
                         int64_t cols, int64_t depth, bool accumulate, double streamed_bytes) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(compute);
    const tn_dtype source = tn_source_dtype(b.dtype, compute);
    const bool dots = tn_has_rows(tn_transposed(b), depth) && (cols == 1 || !tn_has_rows(b, cols));
    (dots ? kernels->dots : kernels->axpys)[source](&(tn_gemm_block){
        rows, cols, depth, a, tn_block_of(b), .c = c.data, .c_stride = c.row_stride,
        .accumulate = accumulate, .asks_ahead = tn_gemm_asks_ahead(streamed_bytes, dots)});
}

void tn_score_tile(const tn_attention_problem *p, tn_block scores, tn_block k, tn_block queries,
                   int64_t key, int64_t rows, int64_t first, int64_t count, char *copy) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(p->compute);
    const int64_t cols = tn_round_up(count, kernels->lanes);
    tn_seen_scores(kernels, scores, k, queries, rows, cols, p->width,
                   tn_tile_diagonal(p, key, first));
    tn_rescale(scores, p->compute, tn_score_scale(p), rows, cols);
    if (p->mask.data)
        tn_mask_scores(p->compute, scores, tn_transposed(tn_matrix_at(p->mask, first, key)), rows,
                       count, copy);
}
