/* The kernels of cpu/rows/layer_kernels.h. */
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

/* The 64-bit products of the low halves of the lanes. */
TN_INLINE vu64 wide_product(vu64 x, uint32_t factor) {
#ifdef TN_X86
    return (vu64)TN_X86(mul_epu32, x, tn_splat_u64(factor));
#else
    return (x & UINT32_MAX) * factor;
#endif
}

/* TN_DRAWN_TOGETHER words of Philox4x32-10 (Salmon et al., 2011), four for each counter from the
 * one given. A lane's low half holds a word. The counters are dealt so that the last zips put them
 * in order. */
static void draw(uint32_t *words, uint64_t counter, const tn_dropping *how) {
    enum { WAYS = TN_VBYTES == 64 ? 4 : 2, EACH = TN_VBYTES / 8 };
    static const uint64_t dealt[] = {0, EACH / 2,     1, EACH / 2 + 1,
                                     2, EACH / 2 + 2, 3, EACH / 2 + 3};
    for (int done = 0; done < TN_DRAWN_TOGETHER / 4; done += WAYS * EACH) {
        vu64 x[WAYS][4];
#pragma GCC unroll 4
        for (int u = 0; u < WAYS; u++) {
            x[u][0] = tn_load_u64(dealt) + (counter + (uint64_t)(done + u * EACH));
            x[u][1] = x[u][0] >> 32;
            x[u][2] = tn_splat_u64(how->stream), x[u][3] = tn_splat_u64(how->stream >> 32);
        }
        vu64 first = tn_splat_u64(how->key), second = tn_splat_u64(how->key >> 32);
#pragma GCC unroll 2
        for (int round = 0; round < 10; round++, first += 0x9E3779B9, second += 0xBB67AE85) {
#pragma GCC unroll 4
            for (int u = 0; u < WAYS; u++) {
                const vu64 a = wide_product(x[u][0], 0xD2511F53),
                           b = wide_product(x[u][2], 0xCD9E8D57);
                x[u][0] = b >> 32 ^ x[u][1] ^ first, x[u][1] = b;
                x[u][2] = a >> 32 ^ x[u][3] ^ second, x[u][3] = a;
            }
        }
#pragma GCC unroll 4
        for (int u = 0; u < WAYS; u++) {
            const vu8 low = (vu8)((x[u][0] & UINT32_MAX) | x[u][1] << 32);
            const vu8 high = (vu8)((x[u][2] & UINT32_MAX) | x[u][3] << 32);
            uint32_t *to = words + 4 * (done + u * EACH);
            tn_store_u8(to, tn_zip(low, high, 8, false));
            tn_store_u8(to + 2 * EACH, tn_zip(low, high, 8, true));
        }
    }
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
