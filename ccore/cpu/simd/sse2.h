/* SSE2, which every x86-64 CPU has. Include cpu/simd/simd.h, which lists these functions. */
#ifndef TN_CPU_SIMD_SSE2_H
#define TN_CPU_SIMD_SSE2_H

#include <immintrin.h>

#define TN_HAS_FMA 0

TN_INLINE vf32 tn_fma_f32(vf32 a, vf32 b, vf32 c) { return a * b + c; }
TN_INLINE vf32 tn_min_f32(vf32 a, vf32 b) { return _mm_min_ps(a, b); }
TN_INLINE vf32 tn_max_f32(vf32 a, vf32 b) { return _mm_max_ps(a, b); }
TN_INLINE vf32 tn_sqrt_f32(vf32 x) { return _mm_sqrt_ps(x); }

TN_INLINE vf64 tn_fma_f64(vf64 a, vf64 b, vf64 c) { return a * b + c; }
TN_INLINE vf64 tn_min_f64(vf64 a, vf64 b) { return _mm_min_pd(a, b); }
TN_INLINE vf64 tn_max_f64(vf64 a, vf64 b) { return _mm_max_pd(a, b); }
TN_INLINE vf64 tn_sqrt_f64(vf64 x) { return _mm_sqrt_pd(x); }

/* Adding and subtracting BIG, from which on every float is whole, rounds to even. The other three
 * step back where that went the wrong way. All keep the sign, of zero too. */
#define TN_ROUNDING(S, M, SIGN, BIG)                                          \
    TN_INLINE v##S tn_round_##S(v##S x) {                                     \
        const v##S size = (v##S)((M)x & ~SIGN);                               \
        const v##S shift = (v##S)((M)(BIG - (v##S){0}) & (M)(size < BIG));    \
        return (v##S)((M)(size + shift - shift) | ((M)x & SIGN));             \
    }                                                                         \
    TN_INLINE v##S tn_floor_##S(v##S x) {                                     \
        const v##S nearest = tn_round_##S(x);                                 \
        return nearest - (v##S)((M)(1 - (v##S){0}) & (M)(nearest > x));       \
    }                                                                         \
    TN_INLINE v##S tn_ceil_##S(v##S x) { return -tn_floor_##S(-x); }          \
    TN_INLINE v##S tn_trunc_##S(v##S x) {                                     \
        return (v##S)((M)tn_floor_##S((v##S)((M)x & ~SIGN)) | ((M)x & SIGN)); \
    }
TN_ROUNDING(f32, vi32, INT32_MIN, 0x1p23f)
TN_ROUNDING(f64, vi64, INT64_MIN, 0x1p52)

TN_INLINE vf64 tn_widen_low(vf32 v) { return _mm_cvtps_pd(v); }
TN_INLINE vf64 tn_widen_high(vf32 v) { return _mm_cvtps_pd(_mm_movehl_ps(v, v)); }
TN_INLINE vf32 tn_narrow_pair(vf64 low, vf64 high) {
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
}

TN_INLINE uint64_t tn_mask_bits(vi8 mask) { return (uint32_t)_mm_movemask_epi8((__m128i)mask); }
TN_INLINE bool tn_any(vi8 mask) { return tn_mask_bits(mask) != 0; }

TN_INLINE vu8 tn_load_bytes(const void *p, int64_t n) {
    vu8 v = {0};
    memcpy(&v, p, (size_t)n);
    return v;
}
TN_INLINE void tn_store_bytes(void *p, vu8 v, int64_t n) { memcpy(p, &v, (size_t)n); }

TN_INLINE vi8 tn_pack_16(vi16 a, vi16 b) { return (vi8)_mm_packs_epi16((__m128i)a, (__m128i)b); }
TN_INLINE vi16 tn_pack_32(vi32 a, vi32 b) { return (vi16)_mm_packs_epi32((__m128i)a, (__m128i)b); }

TN_INLINE vu32 tn_load_extend_8(const void *p) {
    int32_t bytes;
    memcpy(&bytes, p, sizeof bytes);
    const __m128i zero = _mm_setzero_si128();
    return (vu32)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(bytes), zero), zero);
}
TN_INLINE vu32 tn_load_extend_16(const void *p) {
    return (vu32)_mm_unpacklo_epi16(_mm_loadl_epi64(p), _mm_setzero_si128());
}
TN_INLINE vu8 tn_truncate_16(vu32 v) {
    const __m128i extended = (__m128i)((vi32)(v << 16) >> 16);
    return (vu8)_mm_packs_epi32(extended, extended);
}
TN_INLINE vu8 tn_truncate_8(vu32 v) {
    const __m128i halves = _mm_packs_epi32((__m128i)(v & 255), (__m128i)(v & 255));
    return (vu8)_mm_packus_epi16(halves, halves);
}

TN_INLINE vi32 tn_permute_words(vi32 v, vi32 from) {
    return (vi32){v[from[0]], v[from[1]], v[from[2]], v[from[3]]};
}

TN_INLINE void tn_stream(void *p, vu8 v) { _mm_stream_si128(p, (__m128i)v); }
TN_INLINE void tn_stream_fence(void) { _mm_sfence(); }

#endif
