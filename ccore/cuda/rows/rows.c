#include "cuda/rows/rows.h"

const struct tn_row_backend tn_cuda_rows = {
    .normalize = tn_cuda_normalize,
    .scan = tn_cuda_scan,
    .topk = tn_cuda_topk,
    .reads_narrow_weights = true,
    .rotate = tn_cuda_rotate,
    .drop = tn_cuda_drop,
    .softmax_gradient = tn_cuda_softmax_gradient,
    .group_norm = tn_cuda_group_norm,
    .norm_gradient = tn_cuda_norm_gradient,
    .cross_entropy = tn_cuda_cross_entropy,
    .cross_entropy_gradient = tn_cuda_cross_entropy_gradient,
    .update = tn_cuda_update,
};
