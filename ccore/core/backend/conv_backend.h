/* A device's convolution and pooling. */
#ifndef TN_CORE_CONV_BACKEND_H
#define TN_CORE_CONV_BACKEND_H

#include "core/backend/product_backend.h"
#include "tensorn/conv.h"

/* y[n, k, i, j] = activation(bias[k] + residual[n, k, i, j] + the sum over c, u and v of
 * weight[g, k', c, u, v] * x[n, g * C' + c, i * stride + u * dilation - padding, likewise for j]),
 * where k is channel k' of group g, which has C' inputs. x is 0 outside its bounds, and y's shape
 * says how far the window goes. Padding may be negative; x and weight may be empty. */
typedef struct {
    const tn_tensor *x, *weight, *bias, *residual;
    tn_tensor *y;
    tn_window window;
    tn_activation activation;
    tn_dtype compute; /* As in tn_gemm. */
} tn_convolution;

/* All tensors are 4-d; y and indices, which may be NULL, are row-major. */
typedef struct {
    const tn_tensor *x;
    tn_tensor *y, *indices;
    bool average;
    tn_pooling_options options;
} tn_pooling;

struct tn_conv_backend {
    tn_status (*convolve)(const tn_convolution *convolution);
    tn_status (*pool)(const tn_pooling *pooling);
    /* A whole transposed convolution, whose window and weights are as core/backend/phases.h takes
     * them. Where it is NULL, `convolve` gets each phase. */
    tn_status (*convolve_transposed)(const tn_convolution *whole);
    /* Whether a new result of convolving these images is to have its channels side by side, as they
     * have. NULL if it never is. */
    bool (*keeps_channels_last)(const tn_tensor *x);
};

#endif
