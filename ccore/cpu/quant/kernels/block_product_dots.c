/* Products with blocks through VNNI, or Arm's dot products. */
#include "cpu/simd/byte_dots.h"

#ifdef TN_BYTE_DOTS
#define KERNELS tn_block_dot_products
#define HAS_DOTS 1
#include "cpu/quant/kernels/block_product_template.h"
#endif
