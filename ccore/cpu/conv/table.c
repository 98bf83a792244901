/* The CPU's convolution and pooling in the device table. */
#include "cpu/conv/window.h"

static bool likes_channels_last(tn_dtype dtype) { return tn_compute_dtype(dtype) == TN_FLOAT32; }

const struct tn_conv_backend tn_cpu_windows = {
    .convolve = tn_cpu_convolve,
    .filter_gradient = tn_cpu_filter_gradient,
    .lay_out = tn_cpu_lay_out_filters,
    .pool = tn_cpu_pool,
    .pooling_gradient = tn_pool_in_lanes,
    .likes_channels_last = likes_channels_last,
};
