/* Reads a block from each of a vector's rows, and gives its groups in order to `take_group`. No
 * load leaves the block. The layouts are described in dequantize.c. */
#ifndef TN_CPU_BLOCK_GROUPS_H
#define TN_CPU_BLOCK_GROUPS_H

#include "cpu/quant/kernels/block_consumer.h"

/* The name, the length of a group, the bits of an integer, its zero, and whether it has a minimum.
 */
#define FORMATS(X)                     \
    X(q4_0, 32, 4, 8, false)           \
    X(q4_1, 32, 4, 0, true)            \
    X(q5_0, 32, 5, 16, false)          \
    X(q5_1, 32, 5, 0, true)            \
    X(q8_0, 32, 8, BYTE_ZERO, false)   \
    X(iq4_nl, 32, 8, BYTE_ZERO, false) \
    X(q4_k, 32, 4, 0, true)            \
    X(q5_k, 32, 5, 0, true)            \
    X(q6_k, 16, 6, 32, false)

/* Lane i of q[j] is four of row i's integers, from 4 * j on. If the consumer takes them unturned,
 * the 16 bytes of part i are instead those of row 4 * i + j % 4, from 16 * (j / 4) on. */
typedef struct {
    vf32 scale, minimum;
    vu32 q[8];
} weight_group;

TN_INLINE void take_group(consumer *to, const weight_group *group);

/* 16 bytes of each row, in the order that the consumer takes. */
TN_INLINE void load_integers(const consumer *to, vu32 q[4], const char *p, int64_t stride) {
    if (!to->unturned) {
        load_words(q, p, stride);
        return;
    }
    UNROLLED for (int j = 0; j < 4; j++) q[j] = (vu32)tn_load_parts(p + j * stride, 4 * stride);
}

/* Starts a 32-element block whose nibbles are `at` bytes in. Gives its first words as `head`. */
TN_INLINE weight_group read_nibbles(const consumer *to, vu32 head[4], const char *b, int64_t stride,
                                    int at) {
    weight_group group;
    vu32 words[4];
    load_words(head, b, stride);
    load_integers(to, words, b + at, stride);
    group.scale = to->unturned && at == 2 ? load_halves(b, stride) : widen_halves(head[0]);
    group.minimum = widen_halves(head[0] >> 16);
    UNROLLED for (int j = 0; j < 8; j++) { group.q[j] = words[j % 4] >> 4 * (j / 4) & 0x0F0F0F0F; }
    return group;
}

/* The fifth bits are the four bytes of `head` from `at` on. */
TN_INLINE void add_fifth_bits(weight_group *group, const vu32 head[4], int at) {
    UNROLLED for (int j = 0; j < 8; j++) {
        const int byte = at + j / 2;
        group->q[j] = add_sixteens(group->q[j], repeat_byte(head[byte / 4], byte % 4),
                                   (vu8)tn_splat_u32(0x08040201u << 4 * (j % 2)));
    }
}

TN_INLINE void read_q4_0(consumer *to, const char *b, int64_t stride) {
    vu32 head[4];
    const weight_group group = read_nibbles(to, head, b, stride, 2);
    take_group(to, &group);
}

TN_INLINE void read_q4_1(consumer *to, const char *b, int64_t stride) {
    vu32 head[4];
    const weight_group group = read_nibbles(to, head, b, stride, 4);
    take_group(to, &group);
}

TN_INLINE void read_q5_0(consumer *to, const char *b, int64_t stride) {
    vu32 head[4];
    weight_group group = read_nibbles(to, head, b, stride, 6);
    add_fifth_bits(&group, head, 2);
    take_group(to, &group);
}

TN_INLINE void read_q5_1(consumer *to, const char *b, int64_t stride) {
    vu32 head[4];
    weight_group group = read_nibbles(to, head, b, stride, 8);
    add_fifth_bits(&group, head, 4);
    take_group(to, &group);
}

TN_INLINE void read_iq4_nl(consumer *to, const char *b, int64_t stride) {
    static const int8_t levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};
    const vu8 table = tn_load_parts((const char *)levels, 0) ^ BYTE_ZERO;
    vu32 head[4];
    weight_group group = read_nibbles(to, head, b, stride, 2);
    UNROLLED for (int j = 0; j < 8; j++) { group.q[j] = look_up(table, group.q[j]); }
    take_group(to, &group);
}

/* The same as load_integers, for 32 bytes. */
TN_INLINE void load_more_integers(const consumer *to, vu32 words[8], const char *p,
                                  int64_t stride) {
    if (!to->unturned) {
        load_eight_words(words, p, stride);
        return;
    }
    load_integers(to, words, p, stride);
    load_integers(to, words + 4, p + 16, stride);
}

TN_INLINE void read_q8_0(consumer *to, const char *b, int64_t stride) {
    vu32 head[4];
    load_words(head, b, stride);
    weight_group group = {.scale = widen_halves(head[0])};
    load_more_integers(to, group.q, b + 2, stride);
    UNROLLED for (int j = 0; j < 8; j++) { group.q[j] ^= 0x01010101u * BYTE_ZERO; }
    take_group(to, &group);
}

TN_INLINE vf32 to_float(vi32 v) { return __builtin_convertvector(v, vf32); }

/* q4_k, and with `has_fifth` q5_k. Each 32 bytes of nibbles are two groups. */
TN_INLINE void read_nested(consumer *to, const char *b, int64_t stride, bool has_fifth) {
    vu32 head[4], fifth[8], words[8];
    load_words(head, b, stride);
    if (has_fifth) load_more_integers(to, fifth, b + 16, stride);
    const vf32 scale = widen_halves(head[0]), minimum = -widen_halves(head[0] >> 16);
    vu32 scales = head[1] & 0x3F3F3F3F, minimums = head[2] & 0x3F3F3F3F;
#pragma GCC unroll 1
    for (int pair = 0; pair < 4; pair++) {
        if (pair == 2) {
            scales = (head[3] & 0x0F0F0F0F) | (head[1] >> 2 & 0x30303030);
            minimums = (head[3] >> 4 & 0x0F0F0F0F) | (head[2] >> 2 & 0x30303030);
        }
        load_more_integers(to, words, b + (has_fifth ? 48 : 16) + 32 * pair, stride);
        UNROLLED for (int high = 0; high < 2; high++, scales >>= 8, minimums >>= 8) {
            weight_group group = {.scale = scale * to_float((vi32)scales & 255),
                                  .minimum = minimum * to_float((vi32)minimums & 255)};
            const vu8 which = tn_splat_u8((uint8_t)(1 << (2 * pair + high)));
            UNROLLED for (int j = 0; j < 8; j++) {
                group.q[j] = words[j] >> 4 * high & 0x0F0F0F0F;
                if (has_fifth) group.q[j] = add_sixteens(group.q[j], (vu8)fifth[j], which);
            }
            take_group(to, &group);
        }
    }
}

TN_INLINE void read_q4_k(consumer *to, const char *b, int64_t stride) {
    read_nested(to, b, stride, false);
}

TN_INLINE void read_q5_k(consumer *to, const char *b, int64_t stride) {
    read_nested(to, b, stride, true);
}

/* Quarter j of half a q6_k block, from that quarter's bytes of nibbles and the half's top bits. */
TN_INLINE vu32 join_six_bits(vu32 nibbles, vu32 tops, int j) {
    const vu32 placed = j < 3 ? tops << (4 - 2 * j) : tops >> 2;
    return (nibbles >> 4 * (j / 2) & 0x0F0F0F0F) | (placed & 0x30303030);
}

/* Byte g of the words `own`, which is signed, times the block's scale. */
TN_INLINE vf32 scale_of_sixteen(vf32 scale, const vu32 *own, int g) {
    return scale * to_float((vi32)(own[g / 4] << 8 * (3 - g % 4)) >> 24);
}

TN_INLINE void read_q6_k(consumer *to, const char *b, int64_t stride) {
    vu32 scales[4], tail[4], low[16], high[8];
    load_words(scales, b + 192, stride);
    load_words(tail, b + 194, stride);
    const vf32 scale = widen_halves(tail[3] >> 16);
#pragma GCC unroll 1
    for (int half = 0; half < 2; half++, scales[0] = scales[2], scales[1] = scales[3]) {
        UNROLLED for (int g = 0; g < 8; g++) {
            if (g == 0 || g == 2) load_eight_words(low + 4 * g, b + 64 * half + 16 * g, stride);
            if (g == 0) load_eight_words(high, b + 128 + 32 * half, stride);
            weight_group group = {.scale = scale_of_sixteen(scale, scales, g)};
            UNROLLED for (int j = 0; j < 4; j++) {
                group.q[j] = join_six_bits(low[4 * (g % 4) + j], high[4 * (g % 2) + j], g / 2);
            }
            take_group(to, &group);
        }
    }
}

#endif
