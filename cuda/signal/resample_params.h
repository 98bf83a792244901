// The parameter of the kernels of resample.cu.
#pragma once
#include "shared/common_params.h"
#include "signal/taps.h"

typedef struct {
    tn_stretch stretch;
    int64_t from, to; // The axis's length in x and in y.
    int64_t width;    // Of a row of the weights.
    tn_span *rows;    // The span of each row of the matrix...
    tn_span *columns; // ...and for the transpose, the rows that have each column.
    char *weights;    // In the dtype of the sums, though a row has room for float64.
} tn_resampled_axis;

// x and y are row-major (planes, height, width, channels).
typedef struct {
    const char *x;
    char *y;
    int64_t count, channels; // Of y.
    int transposed;
    tn_divisor by_channels, by_width, by_height; // If the count is under 2^31.
    tn_resampled_axis axes[2];
} tn_resample_params;
