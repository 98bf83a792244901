/* Products with blocks on CPUs that have no dot product of bytes. The few such that have AVX-512
 * take the kernels for AVX2. */
#include "cpu/quant/block_product_kernels.h"

#ifndef __AVX512F__
#define KERNELS tn_block_products
#define HAS_DOTS 0
#include "cpu/quant/kernels/block_product_template.h"
#endif
