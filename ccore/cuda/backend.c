#include "cuda/runtime/runtime.h"

extern const struct tn_program_backend tn_cuda_programs;
extern const struct tn_index_backend tn_cuda_indexing;
extern const struct tn_row_backend tn_cuda_rows;
extern const struct tn_product_backend tn_cuda_products;
extern const struct tn_sort_backend tn_cuda_sorting;
extern const struct tn_quant_backend tn_cuda_blocks;
extern const struct tn_conv_backend tn_cuda_windows;
extern const struct tn_signal_backend tn_cuda_signals;
extern const struct tn_random_backend tn_cuda_random;

const tn_backend tn_cuda_backend = {
    &tn_cuda_programs, &tn_cuda_indexing, &tn_cuda_rows,    &tn_cuda_products, &tn_cuda_sorting,
    &tn_cuda_blocks,   &tn_cuda_windows,  &tn_cuda_signals, &tn_cuda_random,   tn_cuda_transfer};
