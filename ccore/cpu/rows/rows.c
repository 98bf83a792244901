/* The CPU's operations along one axis. */
#include "cpu/rows/drivers.h"

const struct tn_row_backend tn_cpu_rows = {
    .normalize = tn_cpu_normalize,
    .scan = tn_cpu_scan,
    .topk = tn_cpu_topk,
    .rotate = tn_cpu_rotate,
    .drop = tn_cpu_drop,
    .softmax_gradient = tn_cpu_softmax_gradient,
    .group_norm = tn_cpu_group_norm,
    .norm_gradient = tn_cpu_norm_gradient,
    .channels_last_norm = tn_cpu_channels_last_norm,
    .cross_entropy = tn_cpu_cross_entropy,
    .cross_entropy_gradient = tn_cpu_cross_entropy_gradient,
    .update = tn_cpu_update,
};
