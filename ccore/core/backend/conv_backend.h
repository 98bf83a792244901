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
    tn_dtype compute;      /* As in tn_gemm. */
    const tn_tensor *laid; /* What `lay_out` made of the weight, or NULL. */
} tn_convolution;

/* All tensors are 4-d. y is row-major, or has its channels last and no gaps; only in the first case
 * may there be indices, which lie likewise. Window i of an adaptive pooling, along an axis where x
 * has n cells and y has m, runs from floor(i n / m) to before ceil((i + 1) n / m). */
typedef struct {
    const tn_tensor *x;
    tn_tensor *y, *indices;
    bool average, adaptive;
    tn_pooling_options options;
} tn_pooling;

struct tn_conv_backend {
    tn_status (*convolve)(const tn_convolution *convolution);
    /* A whole transposed convolution, whose window and weights are as core/backend/phases.h takes
     * them. Where it is NULL, `convolve` gets each phase. */
    tn_status (*convolve_transposed)(const tn_convolution *whole);
    /* Writes the gradient of the weight, which is row-major and has the compute dtype, from x and
     * from that of the result in y. None of them is empty. */
    tn_status (*filter_gradient)(const tn_convolution *convolution);
    /* The forms of a weight (1, K, C, kH, kW) that `convolve` reads. It may leave *out NULL, and
     * may itself be NULL. */
    tn_status (*lay_out)(tn_tensor **out, const tn_tensor *weight);
    tn_status (*pool)(const tn_pooling *pooling);
    /* Writes the gradient of x, for real floats, from that of the result in y, which has any
     * strides. It lies as a result of `pool` may. A maximum comes with indices if the next entry
     * asks for them. */
    tn_status (*pooling_gradient)(tn_tensor *dx, const tn_pooling *pooling);
    bool wants_indices;
    /* Whether images of this dtype do best with their channels side by side. */
    bool (*likes_channels_last)(tn_dtype dtype);
};

/* Whether the channels of images (N, C, H, W) lie closer than their pixels. */
static inline bool tn_channels_are_last(const tn_tensor *t) {
    return t->sizes[1] > 1 && t->strides[1] == 1 && t->sizes[2] * t->sizes[3] > 1;
}

#endif
