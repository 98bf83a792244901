/* Condensing a tall real matrix of n columns into a short one with the same R, and so the same
 * singular values. Reflectors turn each chunk of its rows into a triangle. The first n rows stay as
 * they are, so that R has the signs that LAPACK would give it, where no pivot is zero.
 *
 * These are our own kernels, and need no gate. The cuts depend on the shape alone. */
#ifndef TN_CPU_LAPACK_TALL_H
#define TN_CPU_LAPACK_TALL_H

#include "core/tensor.h"

typedef struct {
    tn_dtype dtype;
    int64_t m, chunks;
    int64_t blocks;     /* In a chunk. */
    int64_t block_size; /* The elements that each keeps. */
    int n, height;
} tn_tall_plan;

/* For float32 or float64, and m >= 2 n > 0. */
TN_PACKAGE_API tn_tall_plan tn_tall_cut(tn_dtype dtype, int64_t m, int n);

/* `tall` is (count, m, n) and `stack` (count, n + chunks * n, n), with any strides. `reflectors`
 * has room for every block, or is NULL. An infinity or a NaN in `tall` leaves one in `stack`. */
TN_PACKAGE_API tn_status tn_tall_condense(const tn_tall_plan *plan, tn_tensor *stack,
                                          char *reflectors, const tn_tensor *tall);

/* The way back: turns the Q or U of a condensed matrix into that of the tall one. */
TN_PACKAGE_API tn_status tn_tall_expand(const tn_tall_plan *plan, tn_tensor *tall, char *reflectors,
                                        const tn_tensor *stack);

#endif
