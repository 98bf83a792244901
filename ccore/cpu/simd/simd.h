/* Vectors of the native width, for the files in kernels/ folders. Arithmetic and comparisons are
 * the compiler's own operators; a comparison gives a mask, whose lanes are 0 or -1. Each
 * instruction set's header adds what operators cannot say:
 *
 *   tn_fma_f32(a, b, c)          a * b + c, rounded once if TN_HAS_FMA
 *   tn_min_f32, tn_max_f32       a < b ? a : b, and a > b ? a : b; so b if either is NaN
 *   tn_sqrt_f32, tn_floor_f32, tn_ceil_f32, tn_trunc_f32, tn_round_f32 (to even)
 *                                and all of the above for f64
 *   tn_widen_low(v), tn_widen_high(v), tn_narrow_pair(low, high)     float32 to float64 and back
 *   tn_any(mask)                 whether a lane is set; takes the mask as vi8
 *   tn_mask_bits(mask)           a bit for each byte of a vi8 mask, the first lowest
 *   tn_load_bytes(p, n), tn_store_bytes(p, v, n)     the first n <= TN_VBYTES bytes; zeros follow
 *   tn_pack_16, tn_pack_32       two vectors as one of signed lanes half as wide, in which they fit
 *   tn_load_extend_8(p), _16     TN_LANES(float) unsigned integers, each widened to 32 bits
 *   tn_truncate_8(v), _16        each lane's low bits, packed at the start of a vector
 *   tn_permute_words(v, from)    lane i is v[from[i]]
 *   tn_stream(p, v), tn_stream_fence()               an aligned store that bypasses the cache */
#ifndef TN_CPU_SIMD_H
#define TN_CPU_SIMD_H

#include <string.h>

#include "cpu/shared/isa.h"

#if defined(__AVX512F__)
#define TN_VBYTES 64
#elif defined(__AVX2__)
#define TN_VBYTES 32
#else
#define TN_VBYTES 16
#endif

#define TN_LANES(T) ((int64_t)(TN_VBYTES / sizeof(T)))

typedef float vf32 __attribute__((vector_size(TN_VBYTES)));
typedef double vf64 __attribute__((vector_size(TN_VBYTES)));
typedef int8_t vi8 __attribute__((vector_size(TN_VBYTES)));
typedef int16_t vi16 __attribute__((vector_size(TN_VBYTES)));
typedef int32_t vi32 __attribute__((vector_size(TN_VBYTES)));
typedef int64_t vi64 __attribute__((vector_size(TN_VBYTES)));
typedef uint8_t vu8 __attribute__((vector_size(TN_VBYTES)));
typedef uint16_t vu16 __attribute__((vector_size(TN_VBYTES)));
typedef uint32_t vu32 __attribute__((vector_size(TN_VBYTES)));
typedef uint64_t vu64 __attribute__((vector_size(TN_VBYTES)));

#if defined(__AVX512F__)
#include "cpu/simd/avx512.h"
#elif defined(__AVX2__)
#include "cpu/simd/avx2.h"
#elif defined(__SSE2__)
#include "cpu/simd/sse2.h"
#else
#include "cpu/simd/portable.h"
#endif

#ifndef TN_BLEND
#define TN_BLEND(mask, a, b) (b ^ ((a ^ b) & mask))
#endif

/* For each type: tn_splat_f32(x), tn_load_f32(p), tn_store_f32(p, v), their tn_load_first_f32(p, n)
 * and tn_store_first_f32(p, v, n) for a tail, and tn_select_f32(mask, if_set, if_clear).
 * tn_load_some_f32 and tn_store_some_f32 take n elements, or a whole vector if there are that many.
 */
#define TN_VECTOR_BASICS(S, T, M)                                                      \
    TN_INLINE v##S tn_splat_##S(T x) { return x - (v##S){0}; }                         \
    TN_INLINE v##S tn_load_##S(const void *p) {                                        \
        v##S v;                                                                        \
        memcpy(&v, p, sizeof v);                                                       \
        return v;                                                                      \
    }                                                                                  \
    TN_INLINE void tn_store_##S(void *p, v##S v) { memcpy(p, &v, sizeof v); }          \
    TN_INLINE v##S tn_load_first_##S(const void *p, int64_t n) {                       \
        return (v##S)tn_load_bytes(p, n * (int64_t)sizeof(T));                         \
    }                                                                                  \
    TN_INLINE void tn_store_first_##S(void *p, v##S v, int64_t n) {                    \
        tn_store_bytes(p, (vu8)v, n * (int64_t)sizeof(T));                             \
    }                                                                                  \
    TN_INLINE v##S tn_load_some_##S(const void *p, int64_t n) {                        \
        return TN_LIKELY(n >= TN_LANES(T)) ? tn_load_##S(p) : tn_load_first_##S(p, n); \
    }                                                                                  \
    TN_INLINE void tn_store_some_##S(void *p, v##S v, int64_t n) {                     \
        if (TN_LIKELY(n >= TN_LANES(T)))                                               \
            tn_store_##S(p, v);                                                        \
        else                                                                           \
            tn_store_first_##S(p, v, n);                                               \
    }                                                                                  \
    TN_INLINE v##S tn_select_##S(M mask, v##S a, v##S b) {                             \
        return (v##S)TN_BLEND(mask, (M)a, (M)b);                                       \
    }

TN_VECTOR_BASICS(f32, float, vi32)
TN_VECTOR_BASICS(f64, double, vi64)
TN_VECTOR_BASICS(i8, int8_t, vi8)
TN_VECTOR_BASICS(i16, int16_t, vi16)
TN_VECTOR_BASICS(i32, int32_t, vi32)
TN_VECTOR_BASICS(i64, int64_t, vi64)
TN_VECTOR_BASICS(u8, uint8_t, vi8)
TN_VECTOR_BASICS(u16, uint16_t, vi16)
TN_VECTOR_BASICS(u32, uint32_t, vi32)
TN_VECTOR_BASICS(u64, uint64_t, vi64)

/* Keeps what was loaded in a register. The compiler would load it again for each use. */
TN_INLINE vu8 tn_held(vu8 x) {
#ifdef __x86_64__
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Lane i holds i. */
TN_INLINE vi32 tn_word_numbers(void) {
#if TN_VBYTES == 64
    return (vi32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif TN_VBYTES == 32
    return (vi32){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (vi32){0, 1, 2, 3};
#endif
}

/* Two masks as one whose lanes are half as wide. */
TN_INLINE vi32 tn_pack_masks_64(vi64 a, vi64 b) { return (vi32)tn_pack_32((vi32)a, (vi32)b); }

/* Whole numbers under 2^51 in size, between int64 and float64: beside 1.5 * 2^52 they are its low
 * bits. Only AVX-512 has instructions for this. */
TN_INLINE vf64 tn_small_to_f64(vi64 x) { return (vf64)((vu64)x + 0x4338000000000000) - 0x1.8p52; }
TN_INLINE vi64 tn_small_to_i64(vf64 x) { return (vi64)((vu64)(x + 0x1.8p52) - 0x4338000000000000); }

/* Asks for the cache line at an offset from p, which may be anywhere. */
TN_INLINE void tn_fetch(const void *p, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)offset));
}

/* tn_maximum_f32 and tn_minimum_f32 give NaN if either operand is: a set lane of a mask is one. */
#define TN_FLOAT_BASICS(S, M, SIGN)                                    \
    TN_INLINE v##S tn_abs_##S(v##S x) { return (v##S)((M)x & ~SIGN); } \
    TN_INLINE v##S tn_copysign_##S(v##S x, v##S y) {                   \
        return (v##S)(((M)x & ~SIGN) | ((M)y & SIGN));                 \
    }                                                                  \
    TN_INLINE v##S tn_maximum_##S(v##S x, v##S y) {                    \
        return (v##S)((M)tn_max_##S(x, y) | (M)(x != x));              \
    }                                                                  \
    TN_INLINE v##S tn_minimum_##S(v##S x, v##S y) {                    \
        return (v##S)((M)tn_min_##S(x, y) | (M)(x != x));              \
    }

TN_FLOAT_BASICS(f32, vi32, INT32_MIN)
TN_FLOAT_BASICS(f64, vi64, INT64_MIN)

/* The lanes where either is NaN. */
#if TN_VBYTES == 64
TN_INLINE vi32 tn_unordered_f32(vf32 x, vf32 y) {
    return (vi32)_mm512_movm_epi32(_mm512_cmp_ps_mask(x, y, _CMP_UNORD_Q));
}
TN_INLINE vi64 tn_unordered_f64(vf64 x, vf64 y) {
    return (vi64)_mm512_movm_epi64(_mm512_cmp_pd_mask(x, y, _CMP_UNORD_Q));
}
#elif TN_VBYTES == 32
TN_INLINE vi32 tn_unordered_f32(vf32 x, vf32 y) { return (vi32)_mm256_cmp_ps(x, y, _CMP_UNORD_Q); }
TN_INLINE vi64 tn_unordered_f64(vf64 x, vf64 y) { return (vi64)_mm256_cmp_pd(x, y, _CMP_UNORD_Q); }
#else
TN_INLINE vi32 tn_unordered_f32(vf32 x, vf32 y) { return (x != x) | (y != y); }
TN_INLINE vi64 tn_unordered_f64(vf64 x, vf64 y) { return (x != x) | (y != y); }
#endif

#if defined(__AVX512F__)
#define TN_X86(name, a, b) (vu8) _mm512_##name((__m512i)(a), (__m512i)(b))
#elif defined(__AVX2__)
#define TN_X86(name, a, b) (vu8) _mm256_##name((__m256i)(a), (__m256i)(b))
#elif defined(__SSE2__)
#define TN_X86(name, a, b) (vu8) _mm_##name((__m128i)(a), (__m128i)(b))
#endif

/* The 64-bit products of the low halves of the lanes. */
TN_INLINE vu64 tn_wide_product(vu64 x, uint32_t factor) {
#ifdef TN_X86
    return (vu64)TN_X86(mul_epu32, x, tn_splat_u64(factor));
#else
    return (x & UINT32_MAX) * factor;
#endif
}

/* tn_maximum_i8 and so on. GCC does not find the instructions for these by itself. */
#define TN_EXTREMES_BY_SELECT(S, M)                                                           \
    TN_INLINE v##S tn_maximum_##S(v##S x, v##S y) { return tn_select_##S((M)(x > y), x, y); } \
    TN_INLINE v##S tn_minimum_##S(v##S x, v##S y) { return tn_select_##S((M)(x < y), x, y); }
#ifdef __AVX2__
#define TN_EXTREMES(S, M)                                                                   \
    TN_INLINE v##S tn_maximum_##S(v##S x, v##S y) { return (v##S)TN_X86(max_ep##S, x, y); } \
    TN_INLINE v##S tn_minimum_##S(v##S x, v##S y) { return (v##S)TN_X86(min_ep##S, x, y); }
#else
#define TN_EXTREMES TN_EXTREMES_BY_SELECT
#endif

TN_EXTREMES(i8, vi8)
TN_EXTREMES(i16, vi16)
TN_EXTREMES(i32, vi32)
TN_EXTREMES(u8, vi8)
TN_EXTREMES(u16, vi16)
TN_EXTREMES(u32, vi32)
#ifdef __AVX512F__
TN_EXTREMES(i64, vi64)
TN_EXTREMES(u64, vi64)
#else
TN_EXTREMES_BY_SELECT(i64, vi64)
TN_EXTREMES_BY_SELECT(u64, vi64)
#endif

#endif
