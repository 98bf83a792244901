/* Layers along the rows of a tensor, and the gradients of those in tensorn/rows.h. The results
 * are new, and have the float dtype of the first operand, which must be real. Their bits
 * do not depend on the thread count. */
#ifndef TN_OPS_ROWS_LAYERS_H
#define TN_OPS_ROWS_LAYERS_H

#include "core/backend/layer_settings.h"

/* The rotary embedding of (..., width), or `backwards` its inverse. `frequencies` may be NULL. */
TN_PACKAGE_API tn_status tn_rope(tn_tensor **out, const tn_tensor *src, const tn_tensor *positions,
                                 const tn_tensor *frequencies, double base, bool interleaved,
                                 bool backwards);

TN_PACKAGE_API tn_status tn_dropout(tn_tensor **out, const tn_tensor *src, double p, uint64_t key,
                                    uint64_t stream);

/* The gradient of the input, from the result y of a softmax or of its logarithm, and y's. */
TN_PACKAGE_API tn_status tn_softmax_gradient(tn_tensor **out, const tn_tensor *y,
                                             const tn_tensor *g, int axis, bool log);

/* Of (samples, channels, ...). The weight and the bias may be NULL. */
TN_PACKAGE_API tn_status tn_group_norm(tn_tensor **out, const tn_tensor *src, int64_t groups,
                                       const tn_tensor *weight, const tn_tensor *bias, double eps);

/* The wanted ones of the gradients of a norm's input, weight and bias; the last two in the compute
 * dtype. 0 groups mean a norm along the last axis: layer norm if `centred`, or else RMS norm. */
TN_PACKAGE_API tn_status tn_norm_gradients(tn_tensor *out[3], const bool wanted[3],
                                           const tn_tensor *src, const tn_tensor *g,
                                           const tn_tensor *weight, int64_t groups, bool centred,
                                           double eps);

/* The labels in `how` may be any integers. `notes` are bytes that only the gradient reads. */
TN_PACKAGE_API tn_status tn_cross_entropy(tn_tensor **out, tn_tensor **notes,
                                          const tn_tensor *logits, tn_labelling how);
TN_PACKAGE_API tn_status tn_cross_entropy_gradient(tn_tensor **out, const tn_tensor *notes,
                                                   const tn_tensor *logits, const tn_tensor *g,
                                                   tn_labelling how);

#endif
