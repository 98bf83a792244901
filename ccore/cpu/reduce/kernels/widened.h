/* Reading rows of float32 as vectors of float64. */
#ifndef TN_CPU_REDUCE_WIDENED_H
#define TN_CPU_REDUCE_WIDENED_H

#include "cpu/simd/shuffle.h"

/* One stream alone needs help to be fetched on Zen 3; on Zen 4, with loads of whole lines, the help
 * costs a fifth. */
enum { FETCH_AHEAD = TN_VBYTES < 64 ? 2048 : 0 };

TN_INLINE vi8 first_bytes(int64_t count) {
    static const uint64_t ones_then_zeros[16] = {~0ull, ~0ull, ~0ull, ~0ull,
                                                 ~0ull, ~0ull, ~0ull, ~0ull};
    return tn_load_i8((const char *)ones_then_zeros + 64 - count);
}

TN_INLINE vf64 load_widened(const float *p, int64_t n) {
#if defined(__AVX512F__)
    if (n == 8) return _mm512_cvtps_pd(_mm256_loadu_ps(p));
#elif defined(__AVX2__)
    if (n == 4) return _mm256_cvtps_pd(_mm_loadu_ps(p));
#endif
    return n == 2 ? (vf64){p[0], p[1]} : tn_widen_low(tn_load_first_f32(p, n));
}

#endif
