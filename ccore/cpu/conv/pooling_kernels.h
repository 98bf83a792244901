/* The kernels of pooling with a channel in each lane, and of its gradient. */
#ifndef TN_CPU_POOLING_KERNELS_H
#define TN_CPU_POOLING_KERNELS_H

#include "cpu/map/move.h"

/* A window along one axis: its cells within the image, and how many an average counts. */
typedef struct {
    int64_t first, count, counted;
} tn_span;

/* Each block is of pixels, whose channels are contiguous. The first row of x and dx is `top`. */
typedef struct {
    tn_block x, y, dx;
    const tn_span *rows, *cols;
    int64_t height, width, channels, top; /* The first two are of y. */
    int64_t dilation[2];
    bool overwrites; /* Whether `spread` takes dx as 0, since each cell is in one window. */
} tn_pooled_plane;

typedef void (*tn_pooling_kernel)(const tn_pooled_plane *plane);

/* By whether it is an average. `spread` adds to dx what the gradient in y passes back. */
typedef struct {
    tn_pooling_kernel pool[2], spread[2];
} tn_pooling_steps;

typedef struct {
    tn_pooling_steps single, double_;
} tn_pooling_kernels;
TN_ISA_DECLARE(tn_pooling_kernels, tn_poolers);

#endif
