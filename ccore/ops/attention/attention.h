/* The two halves of attention's gradient. */
#ifndef TN_OPS_ATTENTION_H
#define TN_OPS_ATTENTION_H

#include "core/common.h"
#include "tensorn/gemm.h"

/* As tn_attention, into a new tensor. `statistics` gets another, or NULL on a device whose backward
 * pass needs none. */
TN_PACKAGE_API tn_status tn_attention_forward(tn_tensor **out, tn_tensor **statistics,
                                              const tn_tensor *q, const tn_tensor *k,
                                              const tn_tensor *v,
                                              const tn_attention_options *options);

typedef struct {
    const tn_tensor *out, *statistics; /* From tn_attention_forward. */
    const tn_tensor *gradient;         /* Of `out`, in its dtype. */
} tn_attention_saved;

/* New tensors with the gradients of q, k, v and the scores, or NULL where `wanted` lacks that bit.
 * They have the leading axes of `out`, heads included, and are float32 or float64. There must be
 * keys, and results. */
TN_PACKAGE_API tn_status tn_attention_backward(tn_tensor *gradients[4], unsigned wanted,
                                               const tn_tensor *q, const tn_tensor *k,
                                               const tn_tensor *v,
                                               const tn_attention_options *options,
                                               const tn_attention_saved *saved);

#endif
