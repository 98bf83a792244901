/* The kernels of cpu/conv/pooling_kernels.h. */
#include "cpu/conv/pooling_kernels.h"

#include "cpu/simd/shuffle.h"

enum { TOGETHER = 4 }; /* Vectors of channels that share the loops over a window. */

typedef enum { MAXIMUM, AVERAGE, SPREAD_MAXIMUM, SPREAD_AVERAGE } task;

#define TN_TEMPLATE "cpu/conv/kernels/pooling_template.h"
#include "cpu/simd/each_width.h"

const tn_pooling_kernels TN_ISA_NAME(tn_poolers) = {
    {{tn_pool_maxima_f32, tn_pool_averages_f32}, {tn_spread_maxima_f32, tn_spread_averages_f32}},
    {{tn_pool_maxima_f64, tn_pool_averages_f64}, {tn_spread_maxima_f64, tn_spread_averages_f64}},
};
