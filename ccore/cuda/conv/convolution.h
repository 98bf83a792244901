/* The routes of convolution. A transposed one has the window of the whole layer. */
#ifndef TN_CUDA_CONVOLUTION_H
#define TN_CUDA_CONVOLUTION_H

#include <math.h>

#include "core/backend/phases.h"
#include "cuda/gemm/products.h"

tn_status tn_cuda_convolve(const tn_convolution *convolution);
tn_status tn_cuda_convolve_transposed(const tn_convolution *whole);
tn_status tn_cuda_filter_gradient(const tn_convolution *convolution);
tn_status tn_cuda_pool(const tn_pooling *pooling);
tn_status tn_cuda_pooling_gradient(tn_tensor *dx, const tn_pooling *pooling);

static inline tn_slide tn_slide_of(const tn_tensor *x, const tn_tensor *y, const tn_window *window,
                                   int axis, int64_t taps) {
    return (tn_slide){.length = x->sizes[2 + axis],
                      .positions = y->sizes[2 + axis],
                      .taps = taps,
                      .stride = window->stride[axis],
                      .padding = window->padding[axis],
                      .dilation = window->dilation[axis],
                      .step = tn_byte_stride(x, 2 + axis)};
}

/* Whether a kernel may keep the positions along an axis in 30 bits. */
static inline bool tn_slide_is_short(const tn_slide *axis) {
    const int64_t most = 1 << 28;
    return axis->length < most && tn_abs(axis->padding) < most &&
           axis->positions < most / axis->stride && axis->taps < most / axis->dilation;
}

/* How many blocks are worth sharing a sum, if each needs `least` terms, and the last block alone
 * joins their parts, each in the time of `per_join` terms. */
static inline int64_t tn_parts_that_pay(int64_t terms, int64_t least, int64_t per_join) {
    return tn_min(terms / least, (int64_t)sqrt((double)(terms / per_join)));
}

bool tn_cores_can_convolve(const tn_convolution *c);
tn_status tn_convolve_on_cores(const tn_convolution *c, bool transposed);

#endif
