/* The steps of a softmax that meets its scores a block at a time. Rows of scratch are contiguous,
 * `stride` bytes apart, and may be read and written up to a whole vector. */
#ifndef TN_CPU_ATTENTION_KERNELS_H
#define TN_CPU_ATTENTION_KERNELS_H

#include "core/dtype.h"
#include "cpu/map/move.h"
#include "cpu/shared/isa.h"

/* For each query: the greatest score so far, and the sum of exp(score - greatest). */
typedef struct {
    void *greatest, *total;
} tn_softmax_state;

typedef struct {
    /* Adds the mask to the scores or, if it is boolean, makes them -inf where it is 0. Its rows are
     * contiguous, or have a col_stride of 0. */
    void (*mask)(tn_block scores, tn_block mask, int64_t rows, int64_t cols, bool boolean);

    /* With a column for each query: turns scores into weights, updates the state, and rescales the
     * `out_rows` rows of `out` to match. Row i is hidden from the columns under i - `diagonal`. */
    void (*columns)(tn_block scores, int64_t rows, int64_t cols, int64_t diagonal,
                    tn_softmax_state state, char *out, int64_t out_rows);

    /* Likewise for the n scores of one query, and its n_out results. */
    void (*row)(void *scores, int64_t n, tn_softmax_state state, void *out, int64_t n_out);

    /* Adds another state, of other keys, and its results, which are laid out as `out` is. Each
     * column has its own state, or the first if `same`. */
    void (*merge)(tn_softmax_state state, tn_block out, tn_softmax_state other,
                  const char *other_out, int64_t rows, int64_t cols, bool same);

    /* Divides the columns of `out` by their totals, or by the first if `same`; 0 gives 0. */
    void (*normalize)(tn_block out, int64_t rows, int64_t cols, const void *totals, bool same);

    /* totals[j] = the sum of x[i, j] * y[i, j] over the rows, which have the same stride. */
    void (*column_dots)(void *totals, tn_block x, const char *y, int64_t rows, int64_t cols);

    /* Turns scores, laid out as for `columns`, into their final weights by the final state. If
     * `slopes` is not NULL, turns those gradients of the weights into the scores' own, where
     * `means` has their weighted mean for each query. */
    void (*backward)(tn_block scores, char *slopes, int64_t rows, int64_t cols, int64_t diagonal,
                     tn_softmax_state state, const void *means);

    /* Copies contiguous rows to scratch, which may be the same, with 0 for what is not finite. */
    void (*keep_finite)(tn_block dst, tn_block src, int64_t rows, int64_t cols);
} tn_attention_kernels;

TN_ISA_DECLARE(tn_attention_kernels, tn_attention_f32);
TN_ISA_DECLARE(tn_attention_kernels, tn_attention_f64);

#endif
