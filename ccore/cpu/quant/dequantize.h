/* Widening quantised blocks, and products that do so a panel at a time. */
#ifndef TN_CPU_DEQUANTIZE_H
#define TN_CPU_DEQUANTIZE_H

#include "core/backend/quant_backend.h"
#include "cpu/shared/isa.h"

/* By GGUF's type code. Each decodes `count` blocks, whose scales and biases are in `factors`. */
typedef struct {
    void (*decode[TN_BLOCK_TYPE_COUNT])(float *y, const uint8_t *blocks, const float *factors,
                                        int64_t count);
} tn_block_decoders;

TN_ISA_DECLARE(tn_block_decoders, tn_block_kernels);

/* Widens `count` blocks to a float dtype, on the calling thread. */
void tn_widen_blocks(char *y, tn_dtype dtype, const tn_block_type *type, const char *blocks,
                     int64_t count);

tn_status tn_cpu_dequantize(tn_tensor *y, const tn_block_type *type, const tn_tensor *blocks);

/* Any product with blocks. It does not round a. */
tn_status tn_cpu_widened_product(const tn_block_product *product);

#endif
