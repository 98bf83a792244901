/* The CPU's products in the device table. */
#include "cpu/gemm.h"

const struct tn_product_backend tn_cpu_products = {tn_cpu_gemm, tn_cpu_attention, tn_cpu_convolve,
                                                   tn_cpu_pool};
