/* The low-precision floats, to and from vectors of float32. For S in f16, bf16, e4m3, e5m2, tf32:
 *
 *   tn_load_S(p), tn_store_S(p, v)                     TN_LANES(float) elements
 *   tn_load_first_S(p, n), tn_store_first_S(p, v, n)   the first n of them; zeros follow
 *   tn_encode_S(v)                                     the stored bytes, at the start of a vector
 *
 * Widening is exact. Narrowing rounds to nearest even, overflows to infinity (e4m3: to NaN), and
 * keeps NaN. tn_load_as(dtype, p) and its kin take a dtype, which should be a constant. */
#ifndef TN_CPU_SIMD_NARROW_H
#define TN_CPU_SIMD_NARROW_H

#include "core/dtype.h"
#include "cpu/simd/simd.h"

TN_INLINE bool tn_any_nan(vf32 a, vf32 b) {
#if defined(__AVX512F__)
    return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
#elif defined(__AVX2__)
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
#else
    return tn_any((vi8)((a != a) | (b != b)));
#endif
}

/* The high 16 bits of each lane of a, and then of b. */
TN_INLINE vi16 tn_high_halves(vu32 a, vu32 b) {
#ifdef __AVX512F__
    const vi16 odd = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                      33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return (vi16)_mm512_permutex2var_epi16((__m512i)a, (__m512i)odd, (__m512i)b);
#else
    return tn_pack_32((vi32)a >> 16, (vi32)b >> 16);
#endif
}

/* The code of |v| in a format of `width` bits, in each lane's low bits; magnitudes from `limit` on,
 * and NaN, take limit's code. Adding a power of two whose last place is that of the result does the
 * rounding, of subnormals too, and leaves the significand in the low bits of the sum. */
TN_INLINE vu32 tn_encode_size(vf32 v, int width, int mantissa, int bias, float limit) {
    const uint32_t least = 128 - bias, shift = 23 - mantissa;
    const uint32_t rebias = -(least << mantissa) & ((1u << width) - 1);
    const vf32 size = tn_min_f32(tn_abs_f32(v), tn_splat_f32(limit));
    const vu32 power = (vu32)tn_max_f32(size, (vf32)tn_splat_u32(least << 23)) & 0x7F800000;
    return (vu32)(size + (vf32)(power + (shift << 23 | rebias))) + (power >> shift);
}

TN_INLINE vu32 tn_encode_small(vf32 v, int width, int mantissa, int bias, float limit) {
    const vu32 code = tn_encode_size(v, width, mantissa, bias, limit);
    const uint32_t sign = 1u << (width - 1);
    return code ^ ((code ^ (vu32)v >> (32 - width)) & sign);
}

/* The inverse, for finite values. No operand is subnormal, which some CPUs are slow at. */
TN_INLINE vf32 tn_decode_small(vu32 code, int width, int mantissa, int bias) {
    const vu32 size = code & ((1u << (width - 1)) - 1);
    const vf32 normal = (vf32)((size << (23 - mantissa)) + ((127u - bias) << 23));
    const vf32 least = (vf32)tn_splat_u32((128u - bias) << 23);
    return tn_copysign_f32(tn_min_f32(normal, normal + normal - least),
                           (vf32)(code << (32 - width)));
}

#ifndef TN_HAS_F16
TN_INLINE vf32 tn_decode_f16(vu32 code) {
    const vu32 special = (vu32)((code & 0x7C00) == 0x7C00) & 0x7F800000;
    return (vf32)((vu32)tn_decode_small(code, 16, 10, 15) | special);
}
TN_INLINE vf32 tn_load_f16(const void *p) { return tn_decode_f16(tn_load_extend_16(p)); }
TN_INLINE vu8 tn_encode_f16(vf32 v) {
    return tn_truncate_16(tn_encode_small(v, 16, 10, 15, 65536) | ((vu32)(v != v) & 0x200));
}
#endif

TN_INLINE vf32 tn_load_e5m2(const void *p) {
#ifdef TN_HAS_F16
    return tn_widen_f16(tn_load_signed_bytes(p) << 8);
#else
    return tn_decode_f16(tn_load_extend_8(p) << 8);
#endif
}
TN_INLINE vu32 tn_code_e5m2(vf32 v) {
    const vu32 code = tn_encode_small(v, 8, 2, 15, 65536);
    return TN_LIKELY(!tn_any_nan(v, v)) ? code : tn_select_u32(v != v, code | 2, code);
}
TN_INLINE vu8 tn_encode_e5m2(vf32 v) { return tn_truncate_8(tn_code_e5m2(v)); }

/* The code for NaN is the one that 480 would have. */
TN_INLINE vf32 tn_load_e4m3(const void *p) {
#ifdef TN_HAS_F16
    /* Bit 14 is to be set for NaN alone, which is the one code whose successor carries into it. */
    const tn_halves bits = tn_load_signed_bytes(p) << 7;
    return tn_widen_f16(bits ^ ((bits + 0x80) & 0x4000)) * 256;
#else
    const vf32 v = tn_decode_small(tn_load_extend_8(p), 8, 3, 7);
    return (vf32)tn_select_u32(tn_abs_f32(v) == 480, (vu32)v | 0x7FC00000, (vu32)v);
#endif
}
TN_INLINE vu8 tn_encode_e4m3(vf32 v) { return tn_truncate_8(tn_encode_small(v, 8, 3, 7, 480)); }

/* v's bits, such that dropping the last `dropped` of them rounds to nearest even. The first is not
 * for a NaN with any of those set. */
TN_INLINE vu32 tn_bias_number(vf32 v, int dropped) {
    const vu32 bits = (vu32)v;
    return bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1);
}
TN_INLINE vu32 tn_bias_for_rounding(vf32 v, int dropped) {
    return tn_select_u32(v != v, (vu32)v | 0x400000, tn_bias_number(v, dropped));
}

#if TN_VBYTES == 32
/* Rounds two vectors at once, from the halves of their lanes. A tie is first lowered where the
 * half that is kept is even. */
TN_INLINE __m256i tn_round_halves(__m256i kept, __m256i dropped) {
    const vu16 up = (vu16)TN_X86(subs_epu16, dropped, ~(vu16)kept & 1) >> 15;
    return (__m256i)((vu16)kept + up);
}
#endif

/* Two vectors as one of bfloat16. */
TN_INLINE vi16 tn_encode_bf16_pair(vf32 low, vf32 high) {
    if (TN_UNLIKELY(tn_any_nan(low, high)))
        return tn_high_halves(tn_bias_for_rounding(low, 16), tn_bias_for_rounding(high, 16));
#if TN_VBYTES == 32
    const __m256i apart = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i a = _mm256_shuffle_epi8((__m256i)low, apart);
    const __m256i b = _mm256_shuffle_epi8((__m256i)high, apart);
    return (vi16)_mm256_permute4x64_epi64(
        tn_round_halves(_mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(a, b)), 0xD8);
#else
    return tn_high_halves(tn_bias_number(low, 16), tn_bias_number(high, 16));
#endif
}

/* Likewise, as its even and its odd lanes. A NaN needs care only if it may have low bits set. */
TN_INLINE vu32 tn_join_bf16(vf32 even, vf32 odd, bool any_nan) {
    if (any_nan && TN_UNLIKELY(tn_any_nan(even, odd)))
        return tn_bias_for_rounding(even, 16) >> 16 | (tn_bias_for_rounding(odd, 16) & 0xFFFF0000);
#if TN_VBYTES == 32
    return (vu32)tn_round_halves(
        _mm256_blend_epi16((__m256i)((vu32)even >> 16), (__m256i)odd, 0xAA),
        _mm256_blend_epi16((__m256i)even, (__m256i)((vu32)odd << 16), 0xAA));
#else
    return tn_bias_number(even, 16) >> 16 | (tn_bias_number(odd, 16) & 0xFFFF0000);
#endif
}

TN_INLINE vf32 tn_load_bf16(const void *p) { return (vf32)(tn_load_extend_16(p) << 16); }
TN_INLINE vu8 tn_encode_bf16(vf32 v) { return tn_truncate_16(tn_bias_for_rounding(v, 16) >> 16); }

TN_INLINE vf32 tn_load_tf32(const void *p) { return tn_load_f32(p); }
TN_INLINE vu8 tn_encode_tf32(vf32 v) { return (vu8)(tn_bias_for_rounding(v, 13) & ~0x1FFFu); }

/* X(suffix, dtype, bytes) */
#define TN_NARROW_FLOATS(X)      \
    X(f16, TN_FLOAT16, 2)        \
    X(bf16, TN_BFLOAT16, 2)      \
    X(e4m3, TN_FLOAT8_E4M3FN, 1) \
    X(e5m2, TN_FLOAT8_E5M2, 1)   \
    X(tf32, TN_TF32, 4)

#define TN_NARROW_ACCESS(S, dtype, bytes)                           \
    TN_INLINE void tn_store_##S(void *p, vf32 v) {                  \
        const vu8 code = tn_encode_##S(v);                          \
        memcpy(p, &code, TN_LANES(float) * bytes);                  \
    }                                                               \
    TN_INLINE vf32 tn_load_first_##S(const void *p, int64_t n) {    \
        const vu8 code = tn_load_bytes(p, n * bytes);               \
        return tn_load_##S(&code);                                  \
    }                                                               \
    TN_INLINE void tn_store_first_##S(void *p, vf32 v, int64_t n) { \
        tn_store_bytes(p, tn_encode_##S(v), n * bytes);             \
    }
TN_NARROW_FLOATS(TN_NARROW_ACCESS)

/* `dtype` is float32 or a low-precision float. */
#define TN_CASE(S, dtype, bytes) \
    case dtype: return tn_load_##S(p);
TN_INLINE vf32 tn_load_as(tn_dtype dtype, const void *p) {
    switch (dtype) {
        TN_NARROW_FLOATS(TN_CASE)
    default: return tn_load_f32(p);
    }
}
#undef TN_CASE

#define TN_CASE(S, dtype, bytes) \
    case dtype: return tn_encode_##S(v);
TN_INLINE vu8 tn_encode_as(tn_dtype dtype, vf32 v) {
    switch (dtype) {
        TN_NARROW_FLOATS(TN_CASE)
    default: return (vu8)v;
    }
}
#undef TN_CASE

TN_INLINE vf32 tn_load_first_as(tn_dtype dtype, const void *p, int64_t n) {
    const vu8 code = tn_load_bytes(p, n * tn_itemsize(dtype));
    return tn_load_as(dtype, &code);
}
TN_INLINE void tn_store_as(tn_dtype dtype, void *p, vf32 v) {
    const vu8 code = tn_encode_as(dtype, v);
    memcpy(p, &code, (size_t)(TN_LANES(float) * tn_itemsize(dtype)));
}
TN_INLINE void tn_store_pair_as(tn_dtype dtype, char *p, vf32 low, vf32 high) {
    if (dtype == TN_BFLOAT16) {
        tn_store_i16(p, tn_encode_bf16_pair(low, high));
        return;
    }
    tn_store_as(dtype, p, low);
    tn_store_as(dtype, p + TN_LANES(float) * tn_itemsize(dtype), high);
}
TN_INLINE void tn_store_first_as(tn_dtype dtype, void *p, vf32 v, int64_t n) {
    tn_store_bytes(p, tn_encode_as(dtype, v), n * tn_itemsize(dtype));
}

#endif
