/* The scores of a tile of keys and queries, which both passes must compute to the same bits. */
#ifndef TN_CPU_ATTENTION_SCORES_H
#define TN_CPU_ATTENTION_SCORES_H

#include <math.h>

#include "cpu/attention/attention_kernels.h"
#include "cpu/gemm/gemm.h"

/* A tile has this many keys, and up to this many queries, one in each lane. */
enum { TN_TILE_KEYS = 96, TN_TILE_QUERIES = 64 };

static inline const tn_attention_kernels *tn_attention_kernels_for(tn_dtype compute) {
    return compute == TN_FLOAT32 ? TN_ISA_PICK(tn_attention_f32) : TN_ISA_PICK(tn_attention_f64);
}

/* A scale that shrinks goes on the queries, and one that enlarges on the scores. Neither then
 * overflows on the way to a score that does not. */
static inline double tn_query_scale(const tn_attention_problem *p) {
    return fabs(p->scale) < 1 ? p->scale : 1;
}
static inline double tn_score_scale(const tn_attention_problem *p) {
    return fabs(p->scale) < 1 ? 1 : p->scale;
}

/* How many keys the queries before `end` see. */
static inline int64_t tn_visible_keys(const tn_attention_problem *p, int64_t end) {
    return p->causal ? tn_max(end + p->keys - p->queries, 0) : p->keys;
}

/* In the tile whose corner is (key, first), row i is hidden from the columns under i minus this. */
static inline int64_t tn_tile_diagonal(const tn_attention_problem *p, int64_t key, int64_t first) {
    return p->causal ? first + p->keys - p->queries - key : TN_TILE_KEYS;
}

/* One repeat of a problem. */
tn_attention_problem tn_attention_item(const tn_attention_problem *p, const tn_batch *batch,
                                       int64_t index);

void tn_rescale(tn_block x, tn_dtype compute, double scale, int64_t rows, int64_t cols);

/* `copy` has as much room as the scores. */
void tn_mask_scores(tn_dtype compute, tn_block scores, tn_matrix mask, int64_t rows, int64_t cols,
                    char *copy);

/* Rows of x in the compute dtype and close together: where they lie, or in `copy`, which has room
 * for rows of whole vectors. */
tn_block tn_compact_rows(tn_dtype compute, tn_matrix x, int64_t rows, int64_t cols, char *copy);

/* Turns `count` rows of x into the columns of `dst`, whose rows are whole vectors. `slab` has
 * tn_gemm_slab_bytes. */
void tn_rows_to_lanes(tn_dtype compute, tn_block dst, tn_matrix x, int64_t count, int64_t width,
                      char *slab);

/* c = a b, or c += a b, where the rows of b are whole vectors. */
static inline void tn_tile_product(const tn_gemm_kernels *kernels, tn_block c, tn_block a,
                                   tn_block b, int64_t rows, int64_t cols, int64_t depth,
                                   bool accumulate) {
    kernels->panels(&(tn_gemm_block){rows, cols, depth, a, b, kernels->panel_cols * b.col_stride,
                                     c.data, c.row_stride, .accumulate = accumulate});
}

/* The same, without most of what a tile's `diagonal` hides. The keys are c's rows, the depth, and
 * c's rows again; the queries are the columns, the columns, and the depth. The first leaves
 * hidden places of c as they were. The others need zeros there, in b or a, and the last adds to c.
 */
void tn_seen_scores(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                    int64_t rows, int64_t cols, int64_t depth, int64_t diagonal);
void tn_sum_seen_keys(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                      int64_t rows, int64_t cols, int64_t depth, int64_t diagonal, bool accumulate);
void tn_sum_seeing_queries(const tn_gemm_kernels *kernels, tn_block c, tn_block a, tn_block b,
                           int64_t rows, int64_t cols, int64_t depth, int64_t diagonal);

/* Whether tn_few_rows_product can read x where it lies. */
bool tn_is_read_in_place(tn_dtype compute, tn_matrix x, int64_t rows, int64_t cols);

/* c = a b, or c += a b, where a and c have a few contiguous rows, and b is read once and in place.
 * It is part of a stream of so many bytes. */
void tn_few_rows_product(tn_dtype compute, tn_block c, tn_block a, tn_matrix b, int64_t rows,
                         int64_t cols, int64_t depth, bool accumulate, double streamed_bytes);

static inline tn_block tn_turned(tn_block x) {
    return (tn_block){x.data, x.col_stride, x.row_stride};
}

/* The masked scores of `rows` keys from `key` on, which are in `k`, and `count` queries from
 * `first` on, which are in the lanes of `queries` times tn_query_scale. Those that causality hides
 * may hold anything, and are left to the softmax. */
void tn_score_tile(const tn_attention_problem *p, tn_block scores, tn_block k, tn_block queries,
                   int64_t key, int64_t rows, int64_t first, int64_t count, char *copy);

#endif
