/* The entries of tn_cuda_rows, with the contracts of core/backend/row_backend.h. */
#ifndef TN_CUDA_ROWS_H
#define TN_CUDA_ROWS_H

#include "core/backend/row_backend.h"

tn_status tn_cuda_normalize(tn_tensor *dst, const tn_tensor *src, const tn_normalization *how);
/* dst may also be src itself. */
tn_status tn_cuda_scan(tn_tensor *dst, const tn_tensor *src, int axis, bool product);
tn_status tn_cuda_topk(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis);
tn_status tn_cuda_rotate(tn_tensor *dst, const tn_tensor *src, const tn_rotation *how);
tn_status tn_cuda_drop(tn_tensor *dst, const tn_tensor *src, const tn_dropping *how);
tn_status tn_cuda_softmax_gradient(tn_tensor *dst, const tn_tensor *y, const tn_tensor *g, int axis,
                                   bool log);
tn_status tn_cuda_group_norm(tn_tensor *dst, const tn_tensor *src, const tn_grouping *how);
tn_status tn_cuda_norm_gradient(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src,
                                const tn_tensor *g, const tn_grouping *how);
tn_status tn_cuda_cross_entropy(tn_tensor *loss, tn_tensor *notes, const tn_tensor *logits,
                                const tn_labelling *how);
tn_status tn_cuda_cross_entropy_gradient(tn_tensor *dst, const tn_tensor *notes,
                                         const tn_tensor *logits, const tn_tensor *g,
                                         const tn_labelling *how);
tn_status tn_cuda_update(int64_t count, const tn_update *updates, const tn_optimizer *how);

#endif
