/* The CPU's work on blocks in the device table. */
#include "cpu/quant/block_product.h"
#include "cpu/quant/dequantize.h"

static tn_status multiply(const tn_block_product *product) {
    const bool tuned = !product->backward && product->gemm.compute == TN_FLOAT32 &&
                       tn_cpu_has_block_product(product);
    return tuned ? tn_cpu_block_product(product) : tn_cpu_widened_product(product);
}

const struct tn_quant_backend tn_cpu_blocks = {tn_cpu_dequantize, multiply};
