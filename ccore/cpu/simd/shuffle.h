/* Moving lanes about, for transposes and horizontal folds. A "part" is 16 bytes of a vector. */
#ifndef TN_CPU_SIMD_SHUFFLE_H
#define TN_CPU_SIMD_SHUFFLE_H

#include "cpu/simd/simd.h"

/* Part i comes from p + i * stride. */
TN_INLINE vu8 tn_load_parts(const char *p, int64_t stride) {
#if defined(__AVX2__)
    const __m256i low = _mm256_loadu2_m128i((const void *)(p + stride), (const void *)p);
#if defined(__AVX512F__)
    const __m512i three = _mm512_inserti32x4(_mm512_castsi256_si512(low),
                                             _mm_loadu_si128((const void *)(p + 2 * stride)), 2);
    return (vu8)_mm512_inserti32x4(three, _mm_loadu_si128((const void *)(p + 3 * stride)), 3);
#else
    return (vu8)low;
#endif
#else
    (void)stride;
    return tn_load_u8(p);
#endif
}

/* In each part, the `size`-byte lanes of the low or high halves of a and b, taken in turn. */
TN_INLINE vu8 tn_zip(vu8 a, vu8 b, int size, bool high) {
#ifdef TN_X86
    switch (size) {
    case 1: return high ? TN_X86(unpackhi_epi8, a, b) : TN_X86(unpacklo_epi8, a, b);
    case 2: return high ? TN_X86(unpackhi_epi16, a, b) : TN_X86(unpacklo_epi16, a, b);
    case 4: return high ? TN_X86(unpackhi_epi32, a, b) : TN_X86(unpacklo_epi32, a, b);
    default: return high ? TN_X86(unpackhi_epi64, a, b) : TN_X86(unpacklo_epi64, a, b);
    }
#else
    vu8 zipped = {0};
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        zipped[i] = (i / size % 2 ? b : a)[8 * high + i / size / 2 * size + i % size];
    return zipped;
#endif
}

/* A vector that starts with the bytes [count, 2 * count) of v; `count` is a power of two. */
TN_INLINE vu8 tn_upper_bytes(vu8 v, int count) {
#if defined(__AVX512F__)
    if (count == 32) return (vu8)_mm512_shuffle_i64x2((__m512i)v, (__m512i)v, 0x4E);
    if (count == 16) return (vu8)_mm512_shuffle_i64x2((__m512i)v, (__m512i)v, 0xB1);
#elif defined(__AVX2__)
    if (count == 16) return (vu8)_mm256_permute4x64_epi64((__m256i)v, 0x4E);
#endif
    return count >= 8 ? tn_zip(v, v, 8, true) : (vu8)((vu64)v >> 8 * count);
}

#define UNROLL _Pragma("GCC unroll 16")

/* tn_lane_total_f32 and tn_lane_total_f64 add up a vector by halves. */
#define TN_LANE_TOTAL(S, T)                                                           \
    TN_INLINE T tn_lane_total_##S(v##S v) {                                           \
        UNROLL for (int count = TN_VBYTES / 2; count >= (int)sizeof(T); count /= 2) { \
            v += (v##S)tn_upper_bytes((vu8)v, count);                                 \
        }                                                                             \
        return v[0];                                                                  \
    }
TN_LANE_TOTAL(f32, float)
TN_LANE_TOTAL(f64, double)

/* Sets lane `i` of `out` to lane `index`, an expression in i, of x followed by y. `Mask` is the
 * integer vector of the same lanes. */
#ifdef __clang__
#define TN_PICK_LANES(out, Mask, x, y, index)                                  \
    UNROLL for (int i = 0, n = sizeof(x) / sizeof(x[0]); i < n; i++)(out)[i] = \
        ((index) < n ? x : y)[(index) % n]
#else
#define TN_PICK_LANES(out, Mask, x, y, index)                                               \
    do {                                                                                    \
        Mask from = {0};                                                                    \
        UNROLL for (int i = 0; i < (int)(sizeof(x) / sizeof(x[0])); i++) from[i] = (index); \
        out = __builtin_shuffle(x, y, from);                                                \
    } while (0)
#endif

#endif
