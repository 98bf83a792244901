/* Convolution and pooling. `dst`, dtypes and sums are as in gemm.h. */
#ifndef TENSORN_CONV_H
#define TENSORN_CONV_H

#include "tensorn/gemm.h"

/* How a window slides. Each pair is for (height, width). */
typedef struct {
    int64_t stride[2], padding[2], dilation[2];
} tn_window;

typedef struct {
    tn_window window;
    int64_t groups;
    /* More at the bottom and right: zeros for conv2d's input, cells for its transpose's output. */
    int64_t extra[2];
    tn_activation activation;
} tn_conv_options;

/* As PyTorch's, for x (N, C, H, W) or (C, H, W), and bias (K,) or NULL. The weight is
 * (K, C / groups, kH, kW), and for the transpose (C, K / groups, kH, kW). NULL options are one
 * group, no padding, and strides and dilations of 1. */
TN_API tn_status tn_conv2d(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                           const tn_tensor *bias, const tn_conv_options *options);
TN_API tn_status tn_conv_transpose2d(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                                     const tn_tensor *bias, const tn_conv_options *options);

/* relu(x + f(relu(f(x, w1) + b1), w2) + b2). For matrices f is x w; for 4-d weights, whose sizes
 * are odd, it is the convolution that keeps the image's size. The biases may be NULL. */
TN_API tn_status tn_residual_block(tn_tensor **dst, const tn_tensor *x, const tn_tensor *w1,
                                   const tn_tensor *w2, const tn_tensor *b1, const tn_tensor *b2);

typedef struct {
    int64_t kernel[2];
    tn_window window;
    bool ceil_mode;     /* Keeps a last window that hangs over the edge. */
    bool count_padding; /* For an average: whether padding counts as cells. */
    int64_t divisor;    /* For an average: in place of the count, unless 0. */
} tn_pooling_options;

/* As PyTorch's, for x (N, C, H, W) or (C, H, W). `indices`, unless NULL, receives each maximum's
 * row-major position in its image. The average of integers is float64. */
TN_API tn_status tn_max_pool2d(tn_tensor **dst, tn_tensor **indices, const tn_tensor *x,
                               const tn_pooling_options *options);
TN_API tn_status tn_avg_pool2d(tn_tensor **dst, const tn_tensor *x,
                               const tn_pooling_options *options);

#endif
