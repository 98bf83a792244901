/* Operations on quantised tensors. One is a uint8 tensor whose last axis has a row's blocks, and
 * `type` is GGUF's code for them. `dst` is as in ops.h. */
#ifndef TN_OPS_BLOCKS_H
#define TN_OPS_BLOCKS_H

#include "core/backend/quant_backend.h"

/* The elements, in a real float dtype. */
TN_PACKAGE_API tn_status tn_dequantize(tn_tensor **dst, const tn_tensor *blocks, int type,
                                       tn_dtype dtype);

/* The blocks that come nearest to real floats on the CPU. *out must be NULL. */
TN_PACKAGE_API tn_status tn_quantize(tn_tensor **out, const tn_tensor *x, int type);

/* activation(x w^T + bias + residual), or with `backward` x w. The weight has no say in the
 * result's dtype, which is float32 if the others are all integers. */
typedef struct {
    const tn_tensor *x, *blocks;
    tn_linear_options options;
    int type;
    bool backward;
} tn_block_call;

TN_PACKAGE_API tn_status tn_block_linear(tn_tensor **dst, const tn_block_call *call);

#endif
