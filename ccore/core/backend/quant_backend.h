/* A device's work on quantised weights, which are rows of whole blocks in GGUF's layouts. */
#ifndef TN_CORE_QUANT_BACKEND_H
#define TN_CORE_QUANT_BACKEND_H

#include "core/backend/product_backend.h"

/* GGUF's type codes: TN_BLOCK_q4_0 and so on. */
enum {
#define TN_BLOCK_TYPE(name, code, ...) TN_BLOCK_##name = code,
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE
    TN_BLOCK_TYPE_COUNT
};

/* A row of cuda/quant/block_table.h. */
typedef struct {
    const char *name;
    int code, elements, bytes, scale_at, bias_at;
} tn_block_type;

/* NULL if the code is not supported. */
TN_PACKAGE_API const tn_block_type *tn_block_type_of(int code);

/* `gemm` with a matrix of blocks as b: c = activation(a w^T + bias + residual), for w (n, k).
 *
 * Row j of w starts at b.data + j * b.col_stride, at any alignment. The scale is 1, and no size is
 * 0. `compute` is float32 or float64; a has that dtype, and a and c have contiguous rows. c, the
 * bias and the residual may have any real dtype. In float32 a device may round a to 8 bits, with a
 * float32 scale for each 32 elements or fewer.
 *
 * With `backward` it is c = a w, for w (k, n) whose row i starts at b.data + i * b.row_stride. That
 * has no bias, residual or activation, and a is not rounded. */
typedef struct {
    tn_gemm gemm;
    const tn_block_type *type;
    bool backward;
} tn_block_product;

struct tn_quant_backend {
    /* From contiguous blocks to a contiguous tensor of any float dtype, through float32. */
    tn_status (*dequantize)(tn_tensor *y, const tn_block_type *type, const tn_tensor *blocks);
    tn_status (*multiply)(const tn_block_product *product);
};

#endif
