#include "cpu/signal/signal_kernels.h"
#include "cpu/simd/shuffle.h"

#define TN_TEMPLATE "cpu/signal/kernels/combine.h"
#include "cpu/simd/each_width.h"

#define TN_TEMPLATE "cpu/signal/kernels/fourier.h"
#include "cpu/simd/each_width.h"

const tn_signal_table TN_ISA_NAME(tn_signal) = {
    {tn_combine_f32, TN_LANES(float), tn_forward_f32, tn_transposed_f32},
    {tn_combine_f64, TN_LANES(double), tn_forward_f64, tn_transposed_f64},
};
