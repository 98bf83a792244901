/* Vectors whose 32-bit lanes each hold four weights, and their products with four bytes of x.
 * Define HAS_DOTS first. */
#ifndef TN_CPU_BYTE_LANES_H
#define TN_CPU_BYTE_LANES_H

#include "cpu/simd/narrow.h"
#include "cpu/simd/shuffle.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

/* Weights under 128 suit every instruction. Those that fill a byte stay signed, except for VNNI. */
#if HAS_DOTS && defined(__x86_64__)
#define BYTE_ZERO 128
#else
#define BYTE_ZERO 0
#endif

/* Transposes the words of each part. */
TN_INLINE void turn_words(vu32 words[4], const vu8 rows[4]) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; j++)
        words[j] = (vu32)tn_zip(tn_zip(rows[0], rows[1], 4, j / 2),
                                tn_zip(rows[2], rows[3], 4, j / 2), 8, j % 2);
}

/* Lane i of words[j] is word j of the 16 bytes at p + i * stride. */
TN_INLINE void load_words(vu32 words[4], const char *p, int64_t stride) {
    vu8 rows[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) rows[i] = tn_load_parts(p + i * stride, 4 * stride);
    turn_words(words, rows);
}

/* The same for 32 bytes. Loads limit AVX-512, which takes half as many this way. */
TN_INLINE void load_eight_words(vu32 words[8], const char *p, int64_t stride) {
#ifdef __AVX512F__
    vu8 low[4], high[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m512i pairs[2];
#pragma GCC unroll 2
        for (int k = 0; k < 2; k++) {
            const char *row = p + (i + 8 * k) * stride;
            pairs[k] =
                _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)row)),
                                   _mm256_loadu_si256((const void *)(row + 4 * stride)), 1);
        }
        low[i] = (vu8)_mm512_shuffle_i32x4(pairs[0], pairs[1], 0x88);
        high[i] = (vu8)_mm512_shuffle_i32x4(pairs[0], pairs[1], 0xDD);
    }
    turn_words(words, low);
    turn_words(words + 4, high);
#else
    load_words(words, p, stride);
    load_words(words + 4, p + 16, stride);
#endif
}

/* The float16 in the low half of each lane. */
TN_INLINE vf32 widen_halves(vu32 words) {
#if defined(TN_HAS_F16)
    const vu8 halves = tn_truncate_16(words);
    return tn_load_f16(&halves);
#elif defined(__aarch64__)
    return (vf32)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words)));
#else
    return tn_decode_f16(words & 0xFFFF);
#endif
}

/* Lane i is the float16 at p + i * stride. */
TN_INLINE vf32 load_halves(const char *p, int64_t stride) {
#ifdef TN_HAS_F16
    tn_halves halves = {0};
#else
    vu16 halves = {0};
#endif
#pragma GCC unroll 16
    for (int i = 0; i < TN_LANES(float); i++) {
        uint16_t half;
        memcpy(&half, p + i * stride, sizeof half);
        halves[i] = half;
    }
    return tn_load_f16(&halves);
}

/* Each byte of `indices`, which is under 16, picks from its own 16 bytes of `table`. */
TN_INLINE vu32 look_up(vu8 table, vu32 indices) {
#if defined(__AVX2__)
    return (vu32)TN_X86(shuffle_epi8, table, indices);
#elif defined(__aarch64__)
    return (vu32)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
#else
    uint8_t bytes[16];
    tn_store_u32(bytes, indices);
    for (int i = 0; i < 16; i++) bytes[i] = table[bytes[i]];
    return tn_load_u32(bytes);
#endif
}

/* One byte of each lane, in all four of its places. */
TN_INLINE vu8 repeat_byte(vu32 words, int byte) {
#if defined(__AVX2__) || defined(__aarch64__)
    const vu32 firsts = ((vu32)tn_word_numbers() & 3) * 0x04040404;
    return (vu8)look_up((vu8)words, firsts + 0x01010101u * byte);
#else
    return (vu8)((words >> 8 * byte & 255) * 0x01010101);
#endif
}

/* Adds 16 to each byte of q where `bits` has the one bit that is set in `which`. */
TN_INLINE vu32 add_sixteens(vu32 q, vu8 bits, vu8 which) {
#ifdef __AVX512BW__
    return (vu32)_mm512_mask_add_epi8((__m512i)q,
                                      _mm512_test_epi8_mask((__m512i)bits, (__m512i)which),
                                      (__m512i)q, _mm512_set1_epi8(16));
#else
    return q | (vu32)((vu8)((bits & which) == which) & 16);
#endif
}

TN_INLINE vi8 splat_four(const int8_t *q) {
    int32_t word;
    memcpy(&word, q, sizeof word);
    return (vi8)tn_splat_i32(word);
}

#if HAS_DOTS
TN_INLINE vi32 add_dots(vi32 sums, vu32 w, vi8 x) {
#ifdef __x86_64__
    return tn_dot_u8_i8(sums, (vu8)w, x);
#else
    return tn_dot_i8_i8(sums, (vi8)w, x);
#endif
}

/* For bytes of x that are used once: AVX-512 spreads them as part of the same instruction. */
TN_INLINE vi32 add_dots_from(vi32 sums, vu32 w, const int8_t *x) {
#ifdef __AVX512BW__
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(w), "m"(*(const int32_t *)x));
    return sums;
#else
    return add_dots(sums, w, splat_four(x));
#endif
}
#else
/* The sums of two neighbouring products. x is never -128, so they fit, and it can be negated. */
TN_INLINE vi16 multiply_pairs(vu32 w, vi8 x, bool is_signed) {
#if defined(__AVX2__)
    if (!is_signed) return (vi16)TN_X86(maddubs_epi16, w, x);
    return (vi16)TN_X86(maddubs_epi16, _mm256_abs_epi8((__m256i)w), TN_X86(sign_epi8, x, w));
#elif defined(__aarch64__)
    (void)is_signed;
    return (vi16)vpaddq_s16(vmull_s8(vget_low_s8((int8x16_t)w), vget_low_s8((int8x16_t)x)),
                            vmull_high_s8((int8x16_t)w, (int8x16_t)x));
#else
    const vi16 even = is_signed ? (vi16)((vu16)w << 8) >> 8 : (vi16)w & 255;
    return even * ((vi16)((vu16)x << 8) >> 8) + ((vi16)w >> 8) * ((vi16)x >> 8);
#endif
}

TN_INLINE vi32 add_pairs(vi32 sums, vi16 pairs) {
#if defined(TN_X86)
    return sums + (vi32)TN_X86(madd_epi16, pairs, tn_splat_i16(1));
#elif defined(__aarch64__)
    return (vi32)vpadalq_s16((int32x4_t)sums, (int16x8_t)pairs);
#else
    return sums + ((vi32)((vu32)pairs << 16) >> 16) + ((vi32)pairs >> 16);
#endif
}

/* How many results of multiply_pairs can be added in 16 bits, for weights of this many bits. */
TN_INLINE int pairs_that_fit(int bits) { return bits < 8 ? 1 << (7 - bits) : 1; }
#endif

#endif
