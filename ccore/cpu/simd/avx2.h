/* AVX2 with FMA and F16C. Include cpu/simd/simd.h, which lists these functions. */
#ifndef TN_CPU_SIMD_AVX2_H
#define TN_CPU_SIMD_AVX2_H

#include <immintrin.h>

#define TN_HAS_FMA 1
#define TN_BLEND(mask, a, b) _mm256_blendv_epi8((__m256i)b, (__m256i)a, (__m256i)mask)

TN_INLINE vf32 tn_fma_f32(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
TN_INLINE vf32 tn_min_f32(vf32 a, vf32 b) { return _mm256_min_ps(a, b); }
TN_INLINE vf32 tn_max_f32(vf32 a, vf32 b) { return _mm256_max_ps(a, b); }
TN_INLINE vf32 tn_sqrt_f32(vf32 x) { return _mm256_sqrt_ps(x); }
TN_INLINE vf32 tn_floor_f32(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF); }
TN_INLINE vf32 tn_ceil_f32(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF); }
TN_INLINE vf32 tn_trunc_f32(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_ZERO); }
TN_INLINE vf32 tn_round_f32(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }

TN_INLINE vf64 tn_fma_f64(vf64 a, vf64 b, vf64 c) { return _mm256_fmadd_pd(a, b, c); }
TN_INLINE vf64 tn_min_f64(vf64 a, vf64 b) { return _mm256_min_pd(a, b); }
TN_INLINE vf64 tn_max_f64(vf64 a, vf64 b) { return _mm256_max_pd(a, b); }
TN_INLINE vf64 tn_sqrt_f64(vf64 x) { return _mm256_sqrt_pd(x); }
TN_INLINE vf64 tn_floor_f64(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TO_NEG_INF); }
TN_INLINE vf64 tn_ceil_f64(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TO_POS_INF); }
TN_INLINE vf64 tn_trunc_f64(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TO_ZERO); }
TN_INLINE vf64 tn_round_f64(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT); }

TN_INLINE vf64 tn_widen_low(vf32 v) { return _mm256_cvtps_pd(_mm256_castps256_ps128(v)); }
TN_INLINE vf64 tn_widen_high(vf32 v) { return _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1)); }
TN_INLINE vf32 tn_narrow_pair(vf64 low, vf64 high) {
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

TN_INLINE uint64_t tn_mask_bits(vi8 mask) { return (uint32_t)_mm256_movemask_epi8((__m256i)mask); }
TN_INLINE bool tn_any(vi8 mask) { return tn_mask_bits(mask) != 0; }

TN_INLINE __m256i tn_first_words(int64_t nbytes) {
    return (__m256i)((vi32){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)nbytes);
}
TN_INLINE vu8 tn_load_bytes(const void *p, int64_t n) {
    const __m256i whole = tn_first_words(n & -4), words = _mm256_maskload_epi32(p, whole);
    if (n % 4 == 0) return (vu8)words;
    /* The last one to three bytes. Through memory, the vector's load would wait for their stores.
     */
    const uint8_t *rest = (const uint8_t *)p + (n & -4);
    const int middle = (n & 3) / 2, last = (n & 3) - 1;
    const int word = rest[0] | rest[middle] << 8 * middle | rest[last] << 8 * last;
    return (vu8)(words | (_mm256_set1_epi32(word) & (tn_first_words(n) ^ whole)));
}
/* Masked stores are slow on AMD's CPUs. */
TN_INLINE void tn_store_bytes(void *p, vu8 v, int64_t n) {
    char *to = p;
    __m128i part = _mm256_castsi256_si128((__m256i)v);
    if (n & 32) _mm256_storeu_si256(p, (__m256i)v);
    if (n & 16) _mm_storeu_si128(p, part), to += 16, part = _mm256_extracti128_si256((__m256i)v, 1);
    if (n & 8) _mm_storel_epi64((void *)to, part), to += 8, part = _mm_unpackhi_epi64(part, part);
    uint64_t rest = (uint64_t)_mm_cvtsi128_si64(part);
    if (n & 4) memcpy(to, &rest, 4), to += 4, rest >>= 32;
    if (n & 2) memcpy(to, &rest, 2), to += 2, rest >>= 16;
    if (n & 1) memcpy(to, &rest, 1);
}

TN_INLINE vi8 tn_pack_16(vi16 a, vi16 b) {
    return (vi8)_mm256_permute4x64_epi64(_mm256_packs_epi16((__m256i)a, (__m256i)b), 0xD8);
}
TN_INLINE vi16 tn_pack_32(vi32 a, vi32 b) {
    return (vi16)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xD8);
}

TN_INLINE vu32 tn_load_extend_8(const void *p) {
    return (vu32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p));
}
TN_INLINE vu32 tn_load_extend_16(const void *p) {
    return (vu32)_mm256_cvtepu16_epi32(_mm_loadu_si128(p));
}
TN_INLINE vu8 tn_truncate_8(vu32 v) {
    const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    return (vu8)_mm256_permutevar8x32_epi32(halves, _mm256_set1_epi64x(4ll << 32));
}
TN_INLINE vu8 tn_truncate_16(vu32 v) {
    const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0D0C090805040100));
    return (vu8)_mm256_permute4x64_epi64(halves, 0x88);
}

#define TN_HAS_F16 1
TN_INLINE vf32 tn_load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
TN_INLINE vu8 tn_encode_f16(vf32 v) {
    return (vu8)_mm256_castsi128_si256(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* As many 16-bit lanes as a vector has floats. */
typedef uint16_t tn_halves __attribute__((vector_size(16)));
TN_INLINE tn_halves tn_load_signed_bytes(const void *p) {
    return (tn_halves)_mm_cvtepi8_epi16(_mm_loadl_epi64(p));
}
TN_INLINE vf32 tn_widen_f16(tn_halves v) { return _mm256_cvtph_ps((__m128i)v); }

TN_INLINE vi32 tn_permute_words(vi32 v, vi32 from) {
    return (vi32)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)from);
}

TN_INLINE void tn_stream(void *p, vu8 v) { _mm256_stream_si256(p, (__m256i)v); }
TN_INLINE void tn_stream_fence(void) { _mm_sfence(); }

#endif
