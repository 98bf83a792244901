/* Products that multiply the blocks' integers as they are. */
#ifndef TN_CPU_BLOCK_PRODUCT_H
#define TN_CPU_BLOCK_PRODUCT_H

#include "core/backend/quant_backend.h"

/* These are asked only about forward products in float32. */
bool tn_cpu_has_block_product(const tn_block_product *product);
tn_status tn_cpu_block_product(const tn_block_product *product);

#endif
