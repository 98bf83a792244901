/* The CPU's entry in the device table. */
#include "core/backend/backend.h"

extern const struct tn_program_backend tn_cpu_programs;
extern const struct tn_index_backend tn_cpu_indexing;
extern const struct tn_row_backend tn_cpu_rows;
extern const struct tn_product_backend tn_cpu_products;
extern const struct tn_sort_backend tn_cpu_sorting;
extern const struct tn_quant_backend tn_cpu_blocks;
extern const struct tn_conv_backend tn_cpu_windows;
extern const struct tn_signal_backend tn_cpu_signals;
extern const struct tn_random_backend tn_cpu_random;

static const tn_backend cpu = {
    &tn_cpu_programs, &tn_cpu_indexing, &tn_cpu_rows,    &tn_cpu_products, &tn_cpu_sorting,
    &tn_cpu_blocks,   &tn_cpu_windows,  &tn_cpu_signals, &tn_cpu_random,   NULL};

const tn_backend *tn_backends[TN_DEVICE_CUDA + 1] = {[TN_DEVICE_CPU] = &cpu};
