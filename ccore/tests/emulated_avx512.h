/* The AVX-512 intrinsics that the kernels use, for Clang on a CPU with AVX2. checks/avx512.sh puts
 * this before each kernel. An instruction that works within 32 bytes is its AVX2 form on each half;
 * the others follow the pseudocode of Intel's manual. A missing one is a compile error. */
#ifndef TN_TESTS_EMULATED_AVX512_H
#define TN_TESTS_EMULATED_AVX512_H

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define __AVX512F__ 1
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline, unused))

typedef int8_t i8x16 __attribute__((vector_size(16)));
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int16_t i16x32 __attribute__((vector_size(64)));
typedef int32_t i32x16 __attribute__((vector_size(64)));
typedef uint32_t u32x16 __attribute__((vector_size(64)));
typedef uint64_t u64x8 __attribute__((vector_size(64)));

#define LOW(v) __builtin_shufflevector((__m512i)(v), (__m512i){0}, 0, 1, 2, 3)
#define HIGH(v) __builtin_shufflevector((__m512i)(v), (__m512i){0}, 4, 5, 6, 7)
#define JOIN(low, high) \
    __builtin_shufflevector((__m256i)(low), (__m256i)(high), 0, 1, 2, 3, 4, 5, 6, 7)

/* T is the suffix of the vector types: nothing, d or i. */
#define BY_HALVES(T, f, ...) \
    ((__m512##T)JOIN(f((__m256##T)LOW(__VA_ARGS__)), f((__m256##T)HIGH(__VA_ARGS__))))
#define BY_HALVES_2(T, f, a, b)                               \
    ((__m512##T)JOIN(f((__m256##T)LOW(a), (__m256##T)LOW(b)), \
                     f((__m256##T)HIGH(a), (__m256##T)HIGH(b))))
#define BY_HALVES_3(T, f, a, b, c)                                               \
    ((__m512##T)JOIN(f((__m256##T)LOW(a), (__m256##T)LOW(b), (__m256##T)LOW(c)), \
                     f((__m256##T)HIGH(a), (__m256##T)HIGH(b), (__m256##T)HIGH(c))))
#define WITH_CONSTANT(T, f, a, constant) \
    ((__m512##T)JOIN(f((__m256##T)LOW(a), constant), f((__m256##T)HIGH(a), constant)))

#undef _mm512_roundscale_ps
#undef _mm512_roundscale_pd
#undef _mm512_extractf32x8_ps
#undef _mm512_insertf32x8
#undef _mm512_inserti32x4
#undef _mm512_shuffle_i64x2
#undef _mm512_setr_epi64
#undef _mm512_cvtps_ph
#undef _mm512_cmp_ps_mask
#undef _mm512_cmp_pd_mask
#undef _mm512_cmplt_epu32_mask
#undef _mm512_cmplt_epu64_mask
#undef _mm512_getmant_ps
#undef _mm512_getmant_pd

/* Lane by lane, or within each 16 bytes. */
#define _mm512_fmadd_ps(a, b, c) BY_HALVES_3(, _mm256_fmadd_ps, a, b, c)
#define _mm512_fmadd_pd(a, b, c) BY_HALVES_3(d, _mm256_fmadd_pd, a, b, c)
#define _mm512_sqrt_ps(a) BY_HALVES(, _mm256_sqrt_ps, a)
#define _mm512_sqrt_pd(a) BY_HALVES(d, _mm256_sqrt_pd, a)
#define _mm512_roundscale_ps(a, mode) WITH_CONSTANT(, _mm256_round_ps, a, mode)
#define _mm512_roundscale_pd(a, mode) WITH_CONSTANT(d, _mm256_round_pd, a, mode)
#define _mm512_min_ps(a, b) BY_HALVES_2(, _mm256_min_ps, a, b)
#define _mm512_max_ps(a, b) BY_HALVES_2(, _mm256_max_ps, a, b)
#define _mm512_min_pd(a, b) BY_HALVES_2(d, _mm256_min_pd, a, b)
#define _mm512_max_pd(a, b) BY_HALVES_2(d, _mm256_max_pd, a, b)
#define _mm512_min_epi8(a, b) BY_HALVES_2(i, _mm256_min_epi8, a, b)
#define _mm512_min_epi16(a, b) BY_HALVES_2(i, _mm256_min_epi16, a, b)
#define _mm512_min_epi32(a, b) BY_HALVES_2(i, _mm256_min_epi32, a, b)
#define _mm512_min_epu8(a, b) BY_HALVES_2(i, _mm256_min_epu8, a, b)
#define _mm512_min_epu16(a, b) BY_HALVES_2(i, _mm256_min_epu16, a, b)
#define _mm512_min_epu32(a, b) BY_HALVES_2(i, _mm256_min_epu32, a, b)
#define _mm512_max_epi8(a, b) BY_HALVES_2(i, _mm256_max_epi8, a, b)
#define _mm512_max_epi16(a, b) BY_HALVES_2(i, _mm256_max_epi16, a, b)
#define _mm512_max_epi32(a, b) BY_HALVES_2(i, _mm256_max_epi32, a, b)
#define _mm512_max_epu8(a, b) BY_HALVES_2(i, _mm256_max_epu8, a, b)
#define _mm512_max_epu16(a, b) BY_HALVES_2(i, _mm256_max_epu16, a, b)
#define _mm512_max_epu32(a, b) BY_HALVES_2(i, _mm256_max_epu32, a, b)
#define _mm512_unpacklo_epi8(a, b) BY_HALVES_2(i, _mm256_unpacklo_epi8, a, b)
#define _mm512_unpacklo_epi16(a, b) BY_HALVES_2(i, _mm256_unpacklo_epi16, a, b)
#define _mm512_unpacklo_epi32(a, b) BY_HALVES_2(i, _mm256_unpacklo_epi32, a, b)
#define _mm512_unpacklo_epi64(a, b) BY_HALVES_2(i, _mm256_unpacklo_epi64, a, b)
#define _mm512_unpackhi_epi8(a, b) BY_HALVES_2(i, _mm256_unpackhi_epi8, a, b)
#define _mm512_unpackhi_epi16(a, b) BY_HALVES_2(i, _mm256_unpackhi_epi16, a, b)
#define _mm512_unpackhi_epi32(a, b) BY_HALVES_2(i, _mm256_unpackhi_epi32, a, b)
#define _mm512_unpackhi_epi64(a, b) BY_HALVES_2(i, _mm256_unpackhi_epi64, a, b)
#define _mm512_packs_epi16(a, b) BY_HALVES_2(i, _mm256_packs_epi16, a, b)
#define _mm512_packs_epi32(a, b) BY_HALVES_2(i, _mm256_packs_epi32, a, b)
#define _mm512_madd_epi16(a, b) BY_HALVES_2(i, _mm256_madd_epi16, a, b)
#define _mm512_mulhi_epu16(a, b) BY_HALVES_2(i, _mm256_mulhi_epu16, a, b)
#define _mm512_mul_epu32(a, b) BY_HALVES_2(i, _mm256_mul_epu32, a, b)
#define _mm512_shuffle_epi8(a, b) BY_HALVES_2(i, _mm256_shuffle_epi8, a, b)

/* Making vectors and taking them apart. A widening cast leaves the rest undefined: here, not 0. */
#define JUNK _mm256_set1_epi8(-91)
#define _mm512_castsi256_si512(a) JOIN(a, JUNK)
#define _mm512_castps256_ps512(a) ((__m512)JOIN(a, JUNK))
#define _mm512_castsi128_si512(a) JOIN(_mm256_inserti128_si256(JUNK, a, 0), JUNK)
#define _mm512_castps512_ps256(a) ((__m256)LOW(a))
#define _mm512_extractf32x8_ps(a, half) ((__m256)((half) ? HIGH(a) : LOW(a)))
#define _mm512_insertf32x8(a, b, half) ((__m512)((half) ? JOIN(LOW(a), b) : JOIN(b, HIGH(a))))
#define _mm512_set1_epi16(x) JOIN(_mm256_set1_epi16(x), _mm256_set1_epi16(x))
#define _mm512_setr_epi64(...) ((__m512i){__VA_ARGS__})

#define _mm512_inserti32x4 insert_part
INLINE __m512i insert_part(__m512i a, __m128i b, int part) {
    a[2 * part] = b[0];
    a[2 * part + 1] = b[1];
    return a;
}

#define _mm512_shuffle_i64x2 shuffle_parts
INLINE __m512i shuffle_parts(__m512i a, __m512i b, int picks) {
    const int p = picks % 4 * 2, q = picks / 4 % 4 * 2, r = picks / 16 % 4 * 2, s = picks / 64 * 2;
    return (__m512i){a[p], a[p + 1], a[q], a[q + 1], b[r], b[r + 1], b[s], b[s + 1]};
}

/* Conversions. */
#define CONVERT(v, From, To) __builtin_convertvector((From)(v), To)
#define _mm512_cvtps_pd(a) CONVERT(a, __m256, __m512d)
#define _mm512_cvtpd_ps(a) CONVERT(a, __m512d, __m256)
#define _mm512_cvtepi8_epi32(a) ((__m512i)CONVERT(a, i8x16, i32x16))
#define _mm512_cvtepu8_epi32(a) ((__m512i)CONVERT(a, u8x16, i32x16))
#define _mm512_cvtepu16_epi32(a) ((__m512i)CONVERT(a, u16x16, i32x16))
#define _mm512_cvtepi32_epi8(a) ((__m128i)CONVERT(a, u32x16, u8x16))
#define _mm512_cvtepi32_epi16(a) ((__m256i)CONVERT(a, u32x16, u16x16))
#define _mm512_cvtph_ps(a)                                    \
    ((__m512)JOIN(_mm256_cvtph_ps(_mm256_castsi256_si128(a)), \
                  _mm256_cvtph_ps(_mm256_extracti128_si256(a, 1))))
#define _mm512_cvtps_ph(a, mode) \
    _mm256_set_m128i(_mm256_cvtps_ph((__m256)HIGH(a), mode), _mm256_cvtps_ph((__m256)LOW(a), mode))

/* Masks. A lane that is masked off is not touched, and so cannot fault. */
#define BITS_BY_HALVES(movemask, T, lanes, v)                                                 \
    ((uint32_t)movemask((__m256##T)LOW(v)) | (uint64_t)(uint32_t)movemask((__m256##T)HIGH(v)) \
                                                 << lanes)
#define _mm512_movepi8_mask(a) BITS_BY_HALVES(_mm256_movemask_epi8, i, 32, a)
#define BITS_32(v) BITS_BY_HALVES(_mm256_movemask_ps, , 8, v)
#define BITS_64(v) BITS_BY_HALVES(_mm256_movemask_pd, d, 4, v)
#define _mm512_test_epi32_mask test_32
#define _mm512_test_epi64_mask test_64
INLINE uint64_t test_32(__m512i a, __m512i b) { return BITS_32((i32x16)(a & b) != 0); }
INLINE uint64_t test_64(__m512i a, __m512i b) { return BITS_64((a & b) != 0); }
#define _mm512_cmplt_epu32_mask(a, b) BITS_32((u32x16)(a) < (u32x16)(b))
#define _mm512_cmplt_epu64_mask(a, b) BITS_64((u64x8)(a) < (u64x8)(b))
#define _mm512_cmp_ps_mask compare_32
#define _mm512_cmp_pd_mask compare_64
INLINE uint64_t compare_32(__m512 a, __m512 b, int how) {
    if (how == _CMP_UNORD_Q) return BITS_32((a != a) | (b != b));
    if (how != _CMP_LT_OQ) __builtin_trap();
    return BITS_32(a < b);
}
INLINE uint64_t compare_64(__m512d a, __m512d b, int how) {
    if (how == _CMP_UNORD_Q) return BITS_64((a != a) | (b != b));
    if (how != _CMP_LT_OQ) __builtin_trap();
    return BITS_64(a < b);
}

APART void copy_lanes(void *to, const void *from, uint64_t mask, int size) {
    for (; mask; mask &= mask - 1)
        for (int i = __builtin_ctzll(mask) * size, end = i + size; i < end; i++)
            ((char *)to)[i] = ((const char *)from)[i];
}
#define LOAD_LANES(T, mask, p, size)         \
    ({                                       \
        T loaded_ = {0};                     \
        copy_lanes(&loaded_, p, mask, size); \
        loaded_;                             \
    })
#define _mm512_maskz_loadu_epi8(mask, p) LOAD_LANES(__m512i, mask, p, 1)
#define _mm256_maskz_loadu_epi16(mask, p) LOAD_LANES(__m256i, (uint16_t)(mask), p, 2)
#define _mm512_mask_storeu_epi8(p, mask, v) copy_lanes(p, (__m512i[]){v}, mask, 1)

#define _mm512_stream_si512 store_aligned
APART void store_aligned(void *p, __m512i v) {
    if ((uintptr_t)p % 64) __builtin_trap();
    memcpy(p, &v, 64);
}

#define LANE_BY_LANE(T, name, parameters, expression)                      \
    APART T name parameters {                                              \
        T r;                                                               \
        for (size_t i = 0; i < 64 / sizeof r[0]; i++) r[i] = (expression); \
        return r;                                                          \
    }

#define _mm512_mask_blend_ps blend_32
#define _mm512_mask_blend_pd blend_64
LANE_BY_LANE(__m512, blend_32, (uint64_t mask, __m512 a, __m512 b), mask >> i & 1 ? b[i] : a[i])
LANE_BY_LANE(__m512d, blend_64, (uint64_t mask, __m512d a, __m512d b), mask >> i & 1 ? b[i] : a[i])

#define _mm512_movm_epi32(mask) ((__m512i)spread_32(mask))
#define _mm512_movm_epi64 spread_64
LANE_BY_LANE(i32x16, spread_32, (uint64_t mask), mask >> i & 1 ? -1 : 0)
LANE_BY_LANE(__m512i, spread_64, (uint64_t mask), mask >> i & 1 ? -1 : 0)

#define _mm512_min_epi64(a, b) choose_64(a < b, a, b)
#define _mm512_max_epi64(a, b) choose_64(a > b, a, b)
#define _mm512_min_epu64(a, b) choose_64((u64x8)a < (u64x8)b, a, b)
#define _mm512_max_epu64(a, b) choose_64((u64x8)a > (u64x8)b, a, b)
#define choose_64(mask, a, b) (b ^ ((a ^ b) & (__m512i)(mask)))

#define _mm512_mask_compress_epi32(rest, mask, v) compress(rest, mask, v, 4)
#define _mm512_mask_compress_epi64(rest, mask, v) compress(rest, mask, v, 8)
APART __m512i compress(__m512i rest, unsigned mask, __m512i v, size_t size) {
    for (size_t i = 0, found = 0; i < 64 / size; i++)
        if (mask >> i & 1) memcpy((char *)&rest + found++ * size, (char *)&v + i * size, size);
    return rest;
}

/* Permutations read only the low bits of an index. */
#define _mm512_permutexvar_ps(k, a) ((__m512)pick_32((i32x16)(k), (i32x16)(a), (i32x16)(a)))
#define _mm512_permutexvar_epi32(k, a) ((__m512i)_mm512_permutexvar_ps(k, a))
#define _mm512_permutexvar_epi64(k, a) pick_64(k, a, a)
#define _mm512_permutex2var_ps(a, k, b) ((__m512)pick_32((i32x16)(k), (i32x16)(a), (i32x16)(b)))
#define _mm512_permutex2var_epi32(a, k, b) ((__m512i)_mm512_permutex2var_ps(a, k, b))
#define _mm512_permutex2var_pd(a, k, b) ((__m512d)pick_64(k, (__m512i)(a), (__m512i)(b)))
#define _mm512_permutex2var_epi16(a, k, b) ((__m512i)pick_16((i16x32)(k), (i16x32)(a), (i16x32)(b)))
LANE_BY_LANE(i16x32, pick_16, (i16x32 k, i16x32 a, i16x32 b), (k[i] & 32 ? b : a)[k[i] & 31])
LANE_BY_LANE(i32x16, pick_32, (i32x16 k, i32x16 a, i32x16 b), (k[i] & 16 ? b : a)[k[i] & 15])
LANE_BY_LANE(__m512i, pick_64, (__m512i k, __m512i a, __m512i b), (k[i] & 8 ? b : a)[k[i] & 7])

/* VSCALEF: x * 2^floor(n), rounded once. An infinite n decides even where x is a quiet NaN. */
APART long double scale_one(long double x, double n) {
    if (isnan(x) && isinf(n)) return n > 0 ? INFINITY : 0;
    if (!isfinite(n)) return x * (n < 0 ? 0 : n);
    return ldexpl(x, (int)fmax(-5000, fmin(floor(n), 5000)));
}

/* VGETMANT. `sign` has a bit to clear the sign and one to make negative numbers NaN. */
APART double mantissa_of(double x, int interval, int sign) {
    if (isnan(x) || (x < 0 && sign & 2)) return NAN;
    double m = 1;
    if (x != 0 && !isinf(x)) {
        const int exponent = ilogb(x);
        m = scalbn(fabs(x), -exponent);
        if (interval == _MM_MANT_NORM_p5_1 || (interval == _MM_MANT_NORM_p5_2 && exponent % 2) ||
            (interval == _MM_MANT_NORM_p75_1p5 && m >= 1.5))
            m /= 2;
    }
    return sign & 1 ? m : copysign(m, x);
}

#define _mm512_scalef_ps scale_32
#define _mm512_scalef_pd scale_64
#define _mm512_getexp_ps exponent_32
#define _mm512_getexp_pd exponent_64
#define _mm512_getmant_ps mantissa_32
#define _mm512_getmant_pd mantissa_64
LANE_BY_LANE(__m512, scale_32, (__m512 x, __m512 n), scale_one(x[i], n[i]))
LANE_BY_LANE(__m512d, scale_64, (__m512d x, __m512d n), scale_one(x[i], n[i]))
LANE_BY_LANE(__m512, exponent_32, (__m512 x), logb(x[i]))
LANE_BY_LANE(__m512d, exponent_64, (__m512d x), logb(x[i]))
LANE_BY_LANE(__m512, mantissa_32, (__m512 x, int range, int sign), mantissa_of(x[i], range, sign))
LANE_BY_LANE(__m512d, mantissa_64, (__m512d x, int range, int sign), mantissa_of(x[i], range, sign))

/* VDPBF16PS: the high pair is added first, and subnormal operands and sums are 0. */
INLINE __m512 flushed(__m512 x) {
    return (__m512)((i32x16)x & ((((i32x16)x & 0x7F800000) != 0) | INT32_MIN));
}
APART __m512 dot_pairs(__m512 sum, u32x16 a, u32x16 b) {
    const __m512 a0 = flushed((__m512)(a << 16)), a1 = flushed((__m512)(a & 0xFFFF0000));
    const __m512 b0 = flushed((__m512)(b << 16)), b1 = flushed((__m512)(b & 0xFFFF0000));
    sum = flushed(_mm512_fmadd_ps(a1, b1, flushed(sum)));
    return flushed(_mm512_fmadd_ps(a0, b0, sum));
}

#undef INLINE
#undef APART

#endif
