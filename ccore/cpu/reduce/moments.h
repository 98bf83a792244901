/* Means and squared deviations of float32 values, from one pass.
 *
 * A kernel sums, in float64, the differences from its first value and their squares. Cancellation
 * between the two sums costs at most the logarithm of the count in bits, so a kernel is given few
 * enough values for far more than float32's to be left. */
#ifndef TN_CPU_MOMENTS_H
#define TN_CPU_MOMENTS_H

#include "cpu/shared/isa.h"

enum {
    TN_MOMENT_TERMS = 4096, /* The most values for one result. */
    TN_MOMENT_WIDTH = 1024  /* The most columns. */
};

typedef struct {
    double mean, squares;
} tn_moments;

typedef struct {
    tn_moments (*along)(const float *x, int64_t n);
    /* Of each column. Rows are `stride` elements apart. */
    void (*across)(tn_moments *out, const float *x, int64_t stride, int64_t rows, int64_t cols);
} tn_moment_kernels;
TN_ISA_DECLARE(tn_moment_kernels, tn_moment_sums);

#endif
