/* The parameters of the product, convolution, attention and pooling kernels. C and CUDA both read
 * this file, after the fixed-width integers are defined. Strides are in bytes; any sign, or 0. */
#ifndef TN_PRODUCT_PARAMS_H
#define TN_PRODUCT_PARAMS_H

#include "shared/common_params.h"

enum {
    TN_TILE_SIDE = 16, /* A block's threads form a square, which takes as many terms at a step. */
    TN_PRODUCT_THREADS = TN_TILE_SIDE * TN_TILE_SIDE,
    TN_REPEAT_AXES = 4,
    TN_FILTER_ROWS = 4,    /* The rows of an image that a thread of tn_filter computes. */
    TN_DECODE_COLS = 128,  /* The columns of a result that a block of tn_decode computes. */
    TN_ATTENTION_KEYS = 64 /* The keys that tn_attend takes at a step. */
};

/* What a variant may give in place of an operand's dtype. */
enum {
    TN_ANY_DTYPE = -1, /* The kernel looks at the operand's own `dtype`, which is slower. */
    TN_ONES = -2       /* The operand is absent, and counts as all ones. */
};

/* The values of tn_activation. The table here is a link to the one among the public headers. */
enum {
    TN_GPU_IDENTITY,
#define TN_ACTIVATION(name, ...) TN_GPU_##name,
#include "gemm/activation_table.h"
#undef TN_ACTIVATION
};

/* The axes over which a problem repeats, fastest first. Those from `ndim` on have size 1. */
typedef struct {
    int64_t count, sizes[TN_REPEAT_AXES];
    int32_t ndim;
} tn_repeat;

/* A matrix for each repeat. An absent one is all zero bytes. */
typedef struct {
    char *data;
    struct tn_storage *storage; /* For the host alone. */
    int64_t row, col, steps[TN_REPEAT_AXES];
    int32_t dtype;
} tn_matrices;

/* c = activation(scale * sums + bias + residual). */
typedef struct {
    tn_matrices c, bias, residual;
    double scale;
    int32_t activation;
} tn_epilogue;

/* The sums are a b, for a (m, k) and b (k, n). */
typedef struct {
    int64_t m, n, k;
    tn_repeat repeat;
    tn_matrices a, b;
    tn_epilogue out;
    int32_t compute;
} tn_gpu_product;

typedef struct {
    tn_gpu_product product;
    int64_t b_by_row; /* How far b moves for each row of a; not 0 only where ROWS is 1. */
    int32_t lanes;    /* The threads that share a sum; a power of two. */
    int32_t adjacent; /* Whether those are neighbours, rather than the threads of adjacent sums. */
} tn_dots_params;

/* How a window slides along one axis of an image. */
typedef struct {
    int64_t length, positions; /* Of the input, and of the output. */
    int64_t taps, stride, padding, dilation;
    int64_t step; /* The input's stride. */
} tn_slide;

/* In the product, a is the filters and b the input; the rows of b and of the results are channels,
 * their columns run along an image's width, and n counts the pixels of all images. k counts a
 * filter's weights, and a's `col` moves to its next channel. The steps are these: */
enum { TN_BY_HEIGHT, TN_BY_IMAGE, TN_BY_GROUP };
typedef struct {
    tn_gpu_product product; /* Its `repeat` is unused. */
    tn_slide down, across;
    int64_t images, groups, channels; /* The last: of the input, in one group. */
    int64_t weight_down, weight_across;
    tn_meeting meeting; /* For tn_convolve, if its grid's y cuts the sums into parts. */
} tn_convolution_params;

/* Writes patches[image, group][weight, pixel] for pixels from `first` on. */
typedef struct {
    tn_convolution_params convolution;
    tn_matrices patches; /* Steps by group, then by image. */
    int64_t first, pixels;
} tn_patches_params;

typedef struct {
    int64_t queries, keys, width, out_width;
    tn_repeat repeat;
    tn_matrices q, k, v, out, mask;
    double scale;
    int32_t causal, compute;
    /* How many runs the keys are cut into, and their length. If there are several, `out` has a row
     * for each run of each query: the weighted sums, the greatest score, and the total weight. */
    int64_t parts, run;
    int32_t merging; /* Whether v is such rows, and the mask their greatest scores. */
} tn_attention_params;

/* `statistics` has a row for each query: its greatest score, its total weight, and the weighted
 * mean of its weights' gradients. A gradient that is not wanted is absent. */
typedef struct {
    tn_attention_params attention;
    tn_matrices of_out, of_q, of_k, of_v, of_scores, statistics;
    int64_t across; /* The tiles of columns. */
} tn_attention_backward_params;

/* For the gradient, x and the steps are of the result's gradient, and y is the input's. */
typedef struct {
    const char *x;
    char *y;
    int64_t *indices; /* Or NULL. */
    int64_t count, channels, image_step, channel_step;
    tn_slide down, across;
    int64_t divisor;
    int32_t count_padding, adaptive;
    int32_t channels_last; /* Whether y lies so, rather than row-major. */
    int32_t lanes;         /* The threads that share a window: 1 or 32. */
} tn_pooling_params;

#endif
