/* GGUF's quantised blocks. Each has a float16 scale, perhaps a float16 bias, and packed integers.
 */
#ifndef TN_CPU_DEQUANTIZE_H
#define TN_CPU_DEQUANTIZE_H

#include "cpu/isa.h"

typedef struct {
    int elements, bytes;
    int scale_at, bias_at; /* Byte offsets in the block; equal if it has no bias. */
    /* Decodes `count` blocks. `factors` holds the scale and the bias of each, as float32. */
    void (*decode)(float *y, const uint8_t *blocks, const float *factors, int64_t count);
} tn_block_type;

/* By GGUF's type code; `decode` is NULL for codes that are not supported. */
enum { TN_BLOCK_TYPE_COUNT = 15 };
typedef struct {
    tn_block_type types[TN_BLOCK_TYPE_COUNT];
} tn_block_types;

TN_ISA_DECLARE(tn_block_types, tn_block_kernels);

const tn_block_type *tn_cpu_block_type(int code); /* NULL if it is not supported. */
void tn_cpu_dequantize(float *y, const tn_block_type *type, const uint8_t *blocks, int64_t count);

#endif
