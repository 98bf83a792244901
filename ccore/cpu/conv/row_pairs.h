/* Convolution of row-major float32 images by Winograd's method down the columns alone. It suits
 * layers with too few channels, or too long a filter or stride, for the square tiles of winograd.h.
 *
 * Two rows of the result are made from four sums: the upper is SHARED + SIGNED + UPPER, and the
 * lower SHARED - SIGNED + LOWER. Three taps that meet neighbouring rows then take four products
 * rather than six, and two take three. */
#ifndef TN_CPU_ROW_PAIRS_H
#define TN_CPU_ROW_PAIRS_H

#include "core/backend/conv_backend.h"
#include "cpu/map/move.h"

typedef enum { TN_SUM_SHARED, TN_SUM_SIGNED, TN_SUM_UPPER, TN_SUM_LOWER, TN_PAIR_SUMS } tn_pair_sum;

enum { TN_PAIR_OUTPUTS = 6 }; /* The most channels of a strip. */

/* Two rows of a strip of the result's channels. Strides and offsets are in bytes. */
typedef struct {
    tn_block y; /* A row for each channel; col_stride leads to the lower line, unless it is 0. */
    int64_t outputs, cols; /* At least a vector of the latter. */
    const char *inputs;
    const int64_t *offsets; /* Of each term's inputs: those of the first sum, then the second's. */
    int64_t depths[TN_PAIR_SUMS];
    const float *weights; /* TN_PAIR_OUTPUTS biases, and then as many weights for each term. */
    bool relu;
} tn_pair_strip;

typedef struct {
    int64_t lanes;
    /* Returns whether all the results were finite. */
    bool (*multiply)(const tn_pair_strip *strip);
    /* to = a + sign * b, for whole vectors. */
    void (*combine)(char *to, const char *a, const char *b, float sign, int64_t nbytes);
} tn_row_pair_kernels;
TN_ISA_DECLARE(tn_row_pair_kernels, tn_row_pairs);

/* Whether the method applies, and is the faster. */
bool tn_row_pairs_pay(const tn_convolution *c);

/* Leaves *done false where a result is not finite, as tn_winograd_convolve does. */
tn_status tn_row_pairs_convolve(bool *done, const tn_convolution *c);

#endif
