/* The GPU's convolution and pooling in the device table. */
#include "cuda/conv/convolution.h"

/* Tensor cores read the channels of a pixel together. */
static bool likes_channels_last(tn_dtype dtype) {
    return dtype == TN_FLOAT16 || dtype == TN_BFLOAT16;
}

const struct tn_conv_backend tn_cuda_windows = {
    .convolve = tn_cuda_convolve,
    .convolve_transposed = tn_cuda_convolve_transposed,
    .filter_gradient = tn_cuda_filter_gradient,
    .pool = tn_cuda_pool,
    .pooling_gradient = tn_cuda_pooling_gradient,
    .wants_indices = true,
    .likes_channels_last = likes_channels_last,
};
