#include "cpu/quant/block_product.h"

#include "cpu/quant/dequantize.h"

bool tn_cpu_has_block_product(const tn_block_product *product) {
    (void)product;
    return false;
}

tn_status tn_cpu_block_product(const tn_block_product *product) {
    return tn_cpu_widened_product(product);
}
