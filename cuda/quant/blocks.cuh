// Decoding GGUF's blocks of the type whose code is QTYPE, a run of eight elements at a time. Every
// type gives a run as signed bytes with a scale and an offset. ccore/cpu/quant/kernels/dequantize.c
// describes the layouts, and the elements here have the same bits.
#pragma once
#include "shared/types.cuh"

#include "quant/quant_params.h"

#define TN_GRID __device__ const
#include "quant/block_grids.h"

enum {
#define TN_BLOCK_TYPE(name, code, ...) TN_BLOCK_##name = code,
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE
};

template <int code> struct Layout;
#define TN_BLOCK_TYPE(name, code, elements_, bytes_, scale_at_, bias_at_)                        \
    template <> struct Layout<code> {                                                            \
        enum { elements = elements_, bytes = bytes_, scale_at = scale_at_, bias_at = bias_at_ }; \
    };
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE

constexpr int BLOCK_BYTES = Layout<QTYPE>::bytes, BLOCK_RUNS = Layout<QTYPE>::elements / TN_RUN;
constexpr bool HAS_OFFSET = Layout<QTYPE>::bias_at != Layout<QTYPE>::scale_at;

// Eight bytes, worked on side by side.
typedef uint64_t Bytes;
constexpr Bytes ONES = 0x0101010101010101, TOPS = 0x80 * ONES;

struct Run {
    Bytes integers;
    float scale, offset;

    TN_DEVICE float integer(int i) const { return (int8_t)(integers >> 8 * i); }
    TN_DEVICE float element(int i) const {
        const float scaled = __fmul_rn(integer(i), scale);
        return HAS_OFFSET ? __fadd_rn(scaled, offset) : scaled;
    }
};

// A block starts at a multiple of ALIGNED bytes, which is 1, 2, 4 or 8. A field of N bytes is at a
// multiple of that or of N within it, whichever is less.
template <int N> TN_DEVICE Bytes bytes_at(const uint8_t *p) {
    constexpr int SIZE = N < ALIGNED ? N : ALIGNED;
    using Unit = If<SIZE == 1, uint8_t, If<SIZE == 2, uint16_t, If<SIZE == 4, uint32_t, Bytes>>>;
    Bytes value = 0;
#pragma unroll
    for (int i = 0; i < N / SIZE; i++) value |= (Bytes)((const Unit *)p)[i] << 8 * SIZE * i;
    return value;
}

// `width` bits of each of eight bytes, from bit `shift` up.
TN_DEVICE Bytes field(const uint8_t *p, int shift, int width) {
    return bytes_at<8>(p) >> shift & ((1 << width) - 1) * ONES;
}

// Each of eight bits as a byte of 0 or 1.
TN_DEVICE Bytes spread(uint32_t bits) {
    const uint32_t low = (bits & 15) * 0x204081, high = (bits >> 4 & 15) * 0x204081;
    return (low | (Bytes)high << 32) & ONES;
}

// Subtracts from bytes that are under 128.
TN_DEVICE Bytes less(Bytes x, int amount) { return ((x | TOPS) - amount * ONES) ^ TOPS; }

// Run r of bit planes of 32 bytes.
TN_DEVICE Bytes plane(const uint8_t *p, int r, int width) {
    const int group = r / 4, groups = 8 / width;
    return field(p + 32 * (group / groups) + 8 * (r % 4), width * (group % groups), width);
}

// Run r of 32 nibbles, of which the low ones are the first half.
TN_DEVICE Bytes nibbles(const uint8_t *p, int r) { return field(p + 8 * (r % 2), 4 * (r / 2), 4); }

TN_DEVICE int nibble(const uint8_t *p, int index) { return p[index / 2] >> 4 * (index % 2) & 15; }

TN_DEVICE int six_bits(const uint8_t *p, int group, int which) {
    const int own = p[4 * which + group % 4];
    return group < 4 ? own & 63 : (p[4 + group] >> 4 * which & 15) | own >> 6 << 4;
}

// Picks from sixteen numbers. The selectors of a permutation are nibbles, so each four are
// gathered.
template <int... numbers> TN_DEVICE Bytes look_up(Bytes picks) {
    constexpr int table[16] = {numbers...};
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) words[i / 4] |= (uint32_t)(table[i] & 255) << 8 * (i % 4);
    Bytes found = 0;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t x = picks >> 32 * half;
        x = __byte_perm(x | x >> 4, 0, 0x4420);
        const uint32_t low = __byte_perm(words[0], words[1], x & 0x7777);
        const uint32_t high = __byte_perm(words[2], words[3], x & 0x7777);
        found |= (Bytes)__byte_perm(low, high, 0x3210 | (x & 0x8888) >> 1) << 32 * half;
    }
    return found;
}

TN_DEVICE Bytes doubled_fp4(Bytes picks) {
    return look_up<0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12>(picks);
}

// The levels of a point of eight coordinates, and of two points of four.
TN_DEVICE Bytes point(Bytes x) {
    x = (x | x << 24) & 0x000000FF000000FF;
    x = (x | x << 12) & 0x000F000F000F000F;
    return (x | x << 6) & 3 * ONES;
}

TN_DEVICE Bytes two_points(Bytes first, Bytes second) {
    Bytes x = first | second << 32;
    x = (x | x << 8) & 0x00FF00FF00FF00FF;
    return (x | x << 4) & 15 * ONES;
}

// No magnitude is 0, so negating one carries nothing into the next.
TN_DEVICE Bytes with_signs(Bytes magnitudes, uint32_t signs) {
    const Bytes negative = spread(signs);
    return (magnitudes ^ negative * 255) + negative;
}

TN_DEVICE uint32_t even_signs(uint32_t bits) {
    return (bits & 127) | (__popc(bits & 127) & 1) << 7;
}

TN_DEVICE Run iq2(uint32_t levels, uint32_t signs, float scale, int step) {
    const Bytes x = point(levels);
    return {with_signs(8 * ONES + 17 * x + (x >> 1 & ONES), signs),
            scale * (2 * step + 1) * 0.125f};
}

TN_DEVICE Run iq1(int index, bool down, float scale, int step) {
    return {less(8 * point(tn_grid_iq1[index]), down ? 9 : 7), scale * (2 * step + 1) * 0.125f};
}

TN_DEVICE Bytes ternary(const uint8_t *b, int r) {
    Bytes found = 0;
    for (int i = 0; i < TN_RUN; i++) {
        const int e = TN_RUN * r + i;
        const int at = e < 160 ? e % 32 : e < 240 ? 32 + e % 16 : 48 + e % 4;
        uint32_t x = b[at];
        for (int digit = e < 160 ? e / 32 : e < 240 ? e / 16 - 10 : e / 4 - 60; digit; digit--)
            x *= 3;
        found |= (Bytes)((x & 255) * 3 >> 8) << 8 * i;
    }
    return less(found, 1);
}

// Run r of the block at b.
template <int Q = QTYPE> TN_DEVICE Run run_of(const uint8_t *b, int r) {
    [[maybe_unused]] const float scale = float_from_half(bytes_at<2>(b + Layout<Q>::scale_at));
    [[maybe_unused]] const float bias = float_from_half(bytes_at<2>(b + Layout<Q>::bias_at));
    [[maybe_unused]] const int pair = r / 2, group = r / 4; // Of 16 elements, and of 32.
    if constexpr (Q == TN_BLOCK_q8_0) {
        return {bytes_at<8>(b + 2 + 8 * r), scale};
    } else if constexpr (Q == TN_BLOCK_q4_0) {
        return {less(nibbles(b + 2, r), 8), scale};
    } else if constexpr (Q == TN_BLOCK_q4_1) {
        return {nibbles(b + 4, r), scale, bias};
    } else if constexpr (Q == TN_BLOCK_q5_0) {
        return {less(nibbles(b + 6, r) | spread(b[2 + r]) << 4, 16), scale};
    } else if constexpr (Q == TN_BLOCK_q5_1) {
        return {nibbles(b + 8, r) | spread(b[4 + r]) << 4, scale, bias};
    } else if constexpr (Q == TN_BLOCK_q2_k) {
        return {plane(b + 16, r, 2), scale * (b[pair] & 15), -(bias * (b[pair] >> 4))};
    } else if constexpr (Q == TN_BLOCK_q3_k) {
        const int low = b[96 + pair % 8] >> 4 * (pair / 8) & 15;
        const int high = b[104 + pair % 4] >> 2 * (pair / 4) & 3;
        return {less(plane(b + 32, r, 2) | plane(b, r, 1) << 2, 4),
                scale * ((low | high << 4) - 32)};
    } else if constexpr (Q == TN_BLOCK_q4_k || Q == TN_BLOCK_q5_k) {
        const Bytes high = Q == TN_BLOCK_q5_k ? plane(b + 16, r, 1) << 4 : 0;
        return {plane(b + BLOCK_BYTES - 128, r, 4) | high, scale * six_bits(b + 4, group, 0),
                -(bias * six_bits(b + 4, group, 1))};
    } else if constexpr (Q == TN_BLOCK_q6_k) {
        const Bytes low = field(b + 64 * (r / 16) + 8 * (r % 8), 4 * (r / 8 % 2), 4);
        return {less(low | plane(b + 128, r, 2) << 4, 32), scale * (int8_t)b[192 + pair]};
    } else if constexpr (Q == TN_BLOCK_tq1_0) {
        return {ternary(b, r), scale};
    } else if constexpr (Q == TN_BLOCK_tq2_0) {
        return {less(plane(b, r, 2), 1), scale};
    } else if constexpr (Q == TN_BLOCK_iq4_nl) {
        return {look_up<TN_NONLINEAR_LEVELS>(nibbles(b + 2, r)), scale};
    } else if constexpr (Q == TN_BLOCK_iq4_xs) {
        const int high = bytes_at<2>(b + 2) >> 2 * group & 3;
        return {look_up<TN_NONLINEAR_LEVELS>(nibbles(b + 8 + 16 * group, r % 4)),
                scale * ((nibble(b + 4, group) | high << 4) - 32)};
    } else if constexpr (Q == TN_BLOCK_mxfp4) {
        return {doubled_fp4(nibbles(b + 1, r)),
                __uint_as_float(b[0] > 1 ? (b[0] - 1u) << 23 : 1u << (21 + b[0]))};
    } else if constexpr (Q == TN_BLOCK_nvfp4) {
        const int exponent = b[pair] >> 3 & 15, mantissa = b[pair] & 7;
        const int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
        return {doubled_fp4(field(b + 4 + 8 * pair, 4 * (r % 2), 4)),
                b[pair] == 0x7F ? 0 : steps * 0x1p-10f};
    } else if constexpr (Q == TN_BLOCK_iq2_xxs) {
        const uint32_t word = bytes_at<4>(b + 6 + 8 * group);
        return iq2(tn_grid_iq2_xxs[b[2 + 8 * group + r % 4]], even_signs(word >> 7 * (r % 4)),
                   scale, word >> 28);
    } else if constexpr (Q == TN_BLOCK_iq2_xs) {
        const uint32_t word = bytes_at<2>(b + 2 + 2 * r);
        return iq2(tn_grid_iq2_xs[word & 511], even_signs(word >> 9), scale, nibble(b + 66, pair));
    } else if constexpr (Q == TN_BLOCK_iq2_s) {
        const int high = b[66 + group] >> 2 * (r % 4) & 3;
        return iq2(tn_grid_iq2_s[b[2 + r] | high << 8], b[34 + r], scale, nibble(b + 74, pair));
    } else if constexpr (Q == TN_BLOCK_iq3_xxs) {
        const uint32_t word = bytes_at<4>(b + 66 + 4 * group);
        const Bytes x = two_points(tn_grid_iq3_xxs[b[2 + 2 * r]], tn_grid_iq3_xxs[b[3 + 2 * r]]);
        const Bytes magnitudes = 4 * ONES + 8 * x + ((x + ONES) >> 2 & 2 * ONES);
        return {with_signs(magnitudes, even_signs(word >> 7 * (r % 4))),
                scale * (2 * (word >> 28) + 1) * 0.25f};
    } else if constexpr (Q == TN_BLOCK_iq3_s) {
        const int high = b[66 + group] >> 2 * (r % 4);
        const Bytes x = two_points(tn_grid_iq3_s[b[2 + 2 * r] | (high & 1) << 8],
                                   tn_grid_iq3_s[b[3 + 2 * r] | (high & 2) << 7]);
        return {with_signs(2 * x + ONES, b[74 + r]), scale * (2 * nibble(b + 106, group) + 1)};
    } else if constexpr (Q == TN_BLOCK_iq1_s) {
        const int word = bytes_at<2>(b + 34 + 2 * group);
        return iq1(b[2 + r] | (word >> 3 * (r % 4) & 7) << 8, word >> 15, scale, word >> 12 & 7);
    } else {
        static_assert(Q == TN_BLOCK_iq1_m, "a block type has no decoder");
        uint32_t half = 0;
        for (int i = 0; i < 4; i++) half |= b[49 + 2 * i] >> 4 << 4 * i;
        const int high = nibble(b + 32, r);
        return iq1(b[r] | (high & 7) << 8, high >> 3, float_from_half(half),
                   bytes_at<2>(b + 48 + 2 * (pair / 4)) >> 3 * (pair % 4) & 7);
    }
}

// Run `index` of a row of blocks.
TN_DEVICE Run run_in(const char *row, uint64_t index) {
    return run_of((const uint8_t *)row + index / BLOCK_RUNS * BLOCK_BYTES, index % BLOCK_RUNS);
}
