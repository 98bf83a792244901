/* The kernels of the reductions. */
#ifndef TN_CPU_FOLDS_H
#define TN_CPU_FOLDS_H

#include "core/program.h"
#include "cpu/map/move.h"
#include "cpu/shared/isa.h"

enum {
    TN_FOLD_WIDTH = 2048, /* The most accumulators that a kernel is given. */
    TN_FOLD_HEIGHT = 64   /* The most rows that argmin and argmax fold across. */
};

/* Running results. Beside each value is its position (int64) for argmin and argmax, and for a
 * float64 sum the rounding error that it has dropped so far. Both arrays are padded to a whole
 * number of vectors, which a kernel may write. */
typedef struct {
    void *values, *extra;
} tn_accumulators;

/* Folds a block whose rows are contiguous. `position` is that of its first element along the axis
 * that is folded. Of equal extremes the first wins, and a NaN beats all numbers. */
typedef void (*tn_fold_kernel)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                               int64_t cols, int64_t position);

typedef struct {
    tn_fold_kernel along;  /* Each row into its own accumulator. */
    tn_fold_kernel across; /* Each column into its own accumulator. */
} tn_folder;

/* By the dtype of the values. Sums of narrower ones are 64 bits wide. A kernel may be NULL. */
typedef struct {
    tn_folder of[TN_DTYPE_COUNT_][TN_FOLD_COUNT];
    /* Quicker sums, and sums of squares, that are good for a result of the values' own dtype. */
    tn_folder short_sums[TN_DTYPE_COUNT_][TN_FOLD_SQUARES + 1];
} tn_fold_kernels;
TN_ISA_DECLARE(tn_fold_kernels, tn_folds);

/* What those lack, for complex64 and then complex128. */
extern const tn_folder tn_complex_folds[2][TN_FOLD_COUNT];

#endif
