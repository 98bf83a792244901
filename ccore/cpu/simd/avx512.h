/* AVX-512 F, BW, DQ and VL. Include cpu/simd/simd.h, which lists these functions. */
#ifndef TN_CPU_SIMD_AVX512_H
#define TN_CPU_SIMD_AVX512_H

#include <immintrin.h>

#define TN_HAS_FMA 1

TN_INLINE vf32 tn_fma_f32(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
TN_INLINE vf32 tn_min_f32(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
TN_INLINE vf32 tn_max_f32(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
TN_INLINE vf32 tn_sqrt_f32(vf32 x) { return _mm512_sqrt_ps(x); }
TN_INLINE vf32 tn_floor_f32(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
TN_INLINE vf32 tn_ceil_f32(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF); }
TN_INLINE vf32 tn_trunc_f32(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO); }
TN_INLINE vf32 tn_round_f32(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }

TN_INLINE vf64 tn_fma_f64(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
TN_INLINE vf64 tn_min_f64(vf64 a, vf64 b) { return _mm512_min_pd(a, b); }
TN_INLINE vf64 tn_max_f64(vf64 a, vf64 b) { return _mm512_max_pd(a, b); }
TN_INLINE vf64 tn_sqrt_f64(vf64 x) { return _mm512_sqrt_pd(x); }
TN_INLINE vf64 tn_floor_f64(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEG_INF); }
TN_INLINE vf64 tn_ceil_f64(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_POS_INF); }
TN_INLINE vf64 tn_trunc_f64(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_ZERO); }
TN_INLINE vf64 tn_round_f64(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEAREST_INT); }

TN_INLINE vf64 tn_widen_low(vf32 v) { return _mm512_cvtps_pd(_mm512_castps512_ps256(v)); }
TN_INLINE vf64 tn_widen_high(vf32 v) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1)); }
TN_INLINE vf32 tn_narrow_pair(vf64 low, vf64 high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
}

TN_INLINE uint64_t tn_mask_bits(vi8 mask) { return _mm512_movepi8_mask((__m512i)mask); }
TN_INLINE bool tn_any(vi8 mask) { return tn_mask_bits(mask) != 0; }

TN_INLINE vu8 tn_load_bytes(const void *p, int64_t n) {
    return (vu8)_mm512_maskz_loadu_epi8(_bzhi_u64(~0ull, (unsigned)n), p);
}
TN_INLINE void tn_store_bytes(void *p, vu8 v, int64_t n) {
    _mm512_mask_storeu_epi8(p, _bzhi_u64(~0ull, (unsigned)n), (__m512i)v);
}

/* The pack instructions work within each 16 bytes; this puts their halves in order. */
TN_INLINE __m512i tn_order_packed(__m512i v) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), v);
}
TN_INLINE vi8 tn_pack_16(vi16 a, vi16 b) {
    return (vi8)tn_order_packed(_mm512_packs_epi16((__m512i)a, (__m512i)b));
}
TN_INLINE vi16 tn_pack_32(vi32 a, vi32 b) {
    return (vi16)tn_order_packed(_mm512_packs_epi32((__m512i)a, (__m512i)b));
}

TN_INLINE vu32 tn_load_extend_8(const void *p) {
    return (vu32)_mm512_cvtepu8_epi32(_mm_loadu_si128(p));
}
TN_INLINE vu32 tn_load_extend_16(const void *p) {
    return (vu32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(p));
}
TN_INLINE vu8 tn_truncate_8(vu32 v) {
    return (vu8)_mm512_castsi128_si512(_mm512_cvtepi32_epi8((__m512i)v));
}
TN_INLINE vu8 tn_truncate_16(vu32 v) {
    return (vu8)_mm512_castsi256_si512(_mm512_cvtepi32_epi16((__m512i)v));
}

#define TN_HAS_F16 1
TN_INLINE vf32 tn_load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
TN_INLINE vu8 tn_encode_f16(vf32 v) {
    return (vu8)_mm512_castsi256_si512(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* As many 16-bit lanes as a vector has floats. */
typedef uint16_t tn_halves __attribute__((vector_size(32)));
TN_INLINE tn_halves tn_load_signed_bytes(const void *p) {
    return (tn_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128(p));
}
TN_INLINE vf32 tn_widen_f16(tn_halves v) { return _mm512_cvtph_ps((__m256i)v); }

TN_INLINE vi32 tn_permute_words(vi32 v, vi32 from) {
    return (vi32)_mm512_permutexvar_epi32((__m512i)from, (__m512i)v);
}

TN_INLINE void tn_stream(void *p, vu8 v) { _mm512_stream_si512(p, (__m512i)v); }
TN_INLINE void tn_stream_fence(void) { _mm_sfence(); }

#endif
