/* The GPU's convolution and pooling in the device table. */
#include "cuda/conv/convolution.h"

const struct tn_conv_backend tn_cuda_windows = {.convolve = tn_cuda_convolve,
                                                .pool = tn_cuda_pool,
                                                .convolve_transposed = tn_cuda_convolve_transposed,
                                                .keeps_channels_last = tn_cuda_keeps_channels_last};
