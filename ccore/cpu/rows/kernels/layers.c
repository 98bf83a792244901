/* The kernels of cpu/rows/layer_kernels.h. */
#include "cpu/random/kernels/philox.h"
#include "cpu/rows/kernels/common.h"
#include "cpu/rows/layer_kernels.h"
#include "cpu/simd/shuffle.h"

static void powers(double *dst, int64_t count, double log_ratio) {
    static const double numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int64_t i = 0; i < tn_round_up(count, TN_WIDEST_VECTOR); i += TN_LANES(double))
        tn_store_f64(dst + i, tn_exp_f64((tn_load_f64(numbers) + (double)i) * log_ratio));
}

static TN_NOINLINE void turn(vf64 *cosines, vf64 *sines, vf64 angles) {
    *cosines = tn_cos_f64(angles), *sines = tn_sin_f64(angles);
}

#define TN_TEMPLATE "cpu/rows/kernels/pointwise.h"
#include "cpu/simd/each_width.h"
#define TN_TEMPLATE "cpu/rows/kernels/gradients.h"
#include "cpu/simd/each_width.h"
#define TN_TEMPLATE "cpu/rows/kernels/groups.h"
#include "cpu/simd/each_width.h"
#define TN_TEMPLATE "cpu/rows/kernels/channels.h"
#include "cpu/simd/each_width.h"

#define KERNELS(S)                    \
    {tn_angles_##S,                   \
     tn_rotate_##S,                   \
     tn_drop_##S,                     \
     tn_softmax_gradient_rows_##S,    \
     tn_softmax_gradient_columns_##S, \
     tn_group_norm_##S,               \
     tn_norm_gradient_##S,            \
     tn_channel_sums_##S,             \
     tn_channel_terms_##S,            \
     tn_update_##S}

const tn_layer_kernels TN_ISA_NAME(tn_layers) = {KERNELS(f32), KERNELS(f64), powers};
