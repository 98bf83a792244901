/* Products with one row of x, for AVX2 without dot products. There, decoding is bound by the count
 * of instructions, and it takes fewer to multiply the blocks as they lie and to turn the products,
 * which are being added up anyway. That gains nothing for the types with five bits. */
#ifndef TN_CPU_LONE_ROW_H
#define TN_CPU_LONE_ROW_H

#include "cpu/quant/kernels/block_groups.h"

#define TURNS_PRODUCTS (TN_VBYTES == 32 && !HAS_DOTS)

#if TURNS_PRODUCTS
/* In each part, half as many sums of a and of b, which take turns by `size` bytes. */
TN_INLINE vi32 fold_words(vi32 a, vi32 b, int size) {
    return (vi32)tn_zip((vu8)a, (vu8)b, size, false) + (vi32)tn_zip((vu8)a, (vu8)b, size, true);
}

TN_INLINE vi16 fold_pairs(vi16 a, vi16 b, int size) {
    return (vi16)tn_zip((vu8)a, (vu8)b, size, false) + (vi16)tn_zip((vu8)a, (vu8)b, size, true);
}

/* Word i of each part is the sum of that part of sums[i]. */
TN_INLINE vi32 fold_four(const vi32 sums[4]) {
    return fold_words(fold_words(sums[0], sums[1], 4), fold_words(sums[2], sums[3], 4), 8);
}

TN_INLINE vi32 widen_pairs(vi16 pairs) { return add_pairs((vi32){0}, pairs); }

TN_INLINE vi8 load_twice(const int8_t *q) {
    return (vi8)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)q));
}

/* The products of an unturned group with x, added to its `start`. */
TN_INLINE vi32 sum_unturned(const consumer *to, const weight_group *group,
                            const tn_rounded_group *x) {
    const vi8 low = load_twice(x->q), high = load_twice(x->q + 16);
    if (to->bits == 8) { /* iq4_nl has no level of -128, so it can take x's signs. */
        vi32 sums[4];
        UNROLLED for (int j = 0; j < 4; j++) {
            sums[j] = widen_pairs(multiply_pairs((vu32)low, (vi8)group->q[j], true)) +
                      widen_pairs(multiply_pairs((vu32)high, (vi8)group->q[4 + j], true));
        }
        return fold_four(sums) + x->start;
    }
    vi16 pairs[4];
    UNROLLED for (int j = 0; j < 4; j++) {
        pairs[j] =
            multiply_pairs(group->q[j], low, false) + multiply_pairs(group->q[4 + j], high, false);
    }
    const vi16 all =
        fold_pairs(fold_pairs(pairs[0], pairs[1], 4), fold_pairs(pairs[2], pairs[3], 4), 8);
    return widen_pairs(all) + x->start;
}

/* Adds the term of the next group, whose products add up to `sum`. */
TN_INLINE void add_sum(consumer *to, vi32 sum, vf32 scale) {
    sum += rounded_at(to->x, 0, to->group)->start;
    *to->totals = add_term(*to->totals, to, sum, scale, (vf32){0});
    to->x += tn_rounded_bytes(to->group);
}

TN_INLINE vu32 load_whole(const char *p) { return (vu32)tn_held(tn_load_u8(p)); }

/* A block is one vector. */
TN_INLINE void read_alone_q8_0(consumer *to, const char *b, int64_t stride) {
    const vi8 x = tn_load_i8(rounded_at(to->x, 0, 32)->q);
    vi32 sums[LANES];
    fetch_ahead(to);
    UNROLLED for (int i = 0; i < LANES; i++) {
        sums[i] = widen_pairs(multiply_pairs(load_whole(b + i * stride + 2), x, true));
    }
    const __m256i low = (__m256i)fold_four(sums), high = (__m256i)fold_four(sums + 4);
    const vi32 sum = (vi32)_mm256_blend_epi32(low, high, 0xF0) +
                     (vi32)_mm256_permute2x128_si256(low, high, 0x21);
    add_sum(to, sum, load_halves(b, stride));
}

/* The products of half a q6_k block. Each vector has two groups, one in each part. */
TN_INLINE void multiply_half(vi16 pairs[4], const char *b, int half, const vi8 x[4]) {
    const vu32 tops = load_whole(b + 128 + 32 * half);
    const vu32 nibbles[] = {load_whole(b + 64 * half), load_whole(b + 64 * half + 32)};
    UNROLLED for (int j = 0; j < 4; j++) {
        pairs[j] = multiply_pairs(join_six_bits(nibbles[j % 2], tops, j), x[j], false);
    }
}

TN_INLINE void read_alone_q6_k(consumer *to, const char *b, int64_t stride) {
    const vf32 scale = load_halves(b + 208, stride);
    vu32 scales[4];
    load_words(scales, b + 192, stride);
#pragma GCC unroll 1
    for (int half = 0; half < 2; half++, scales[0] = scales[2], scales[1] = scales[3]) {
        vi8 x[4];
        UNROLLED for (int j = 0; j < 4; j++) {
            x[j] = (vi8)tn_load_parts((const char *)rounded_at(to->x, 2 * j, 16)->q,
                                      tn_rounded_bytes(16));
        }
        vi32 sums[4][LANES / 2];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            vi16 pairs[2][4];
            UNROLLED for (int k = 0; k < 2; k++) {
                fetch_ahead(to);
                multiply_half(pairs[k], b + (2 * i + k) * stride, half, x);
            }
            UNROLLED for (int j = 0; j < 4; j++) {
                sums[j][i] = widen_pairs(fold_pairs(pairs[0][j], pairs[1][j], 4));
            }
        }
        UNROLLED for (int j = 0; j < 4; j++) {
            const __m256i low = (__m256i)fold_words(sums[j][0], sums[j][1], 8);
            const __m256i high = (__m256i)fold_words(sums[j][2], sums[j][3], 8);
            add_sum(to, (vi32)_mm256_permute2x128_si256(low, high, 0x20),
                    scale_of_sixteen(scale, scales, 2 * j));
            add_sum(to, (vi32)_mm256_permute2x128_si256(low, high, 0x31),
                    scale_of_sixteen(scale, scales, 2 * j + 1));
        }
    }
}

#define READ_ALONE(name)                                  \
    (TN_BLOCK_##name == TN_BLOCK_q8_0   ? read_alone_q8_0 \
     : TN_BLOCK_##name == TN_BLOCK_q6_k ? read_alone_q6_k \
                                        : read_##name)
#else
#define sum_unturned sum_turned
#define READ_ALONE(name) read_##name
#endif

#endif
