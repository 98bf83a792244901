/* One decoder for each of GGUF's block types. A block is unpacked sixteen integers at a time, and
 * each becomes scale * integer, plus or minus a bias where the type has one. Every product and sum
 * rounds to float32 by itself, so all instruction sets give the bits of the reference decoder. */
#include "cpu/quant/dequantize.h"

#include "cpu/quant/block_grids.h"
#include "cpu/simd/narrow.h"

typedef uint8_t run __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));

TN_INLINE run load(const uint8_t *p) {
    run v;
    memcpy(&v, p, sizeof v);
    return v;
}

/* `width` bits of each of sixteen bytes, from bit `shift` up. */
TN_INLINE run field(const uint8_t *p, int shift, int width) {
    typedef uint16_t pairs __attribute__((vector_size(16))); /* x86 cannot shift bytes. */
    return (run)((pairs)load(p) >> shift) & (uint8_t)((1 << width) - 1);
}

/* The sixteen bits of two bytes, each as 0 or all ones. */
TN_INLINE run bit_masks(uint8_t first, uint8_t second) {
    const uint64_t spread = 0x0101010101010101, pick = 0x8040201008040201;
    return (run)((run)(halves){first * spread & pick, second * spread & pick} != 0);
}

TN_INLINE run fifth_bits(const uint8_t *p) { return bit_masks(p[0], p[1]) & 16; }

TN_INLINE uint32_t little_endian(const uint8_t *p, int nbytes) {
    uint32_t value = 0;
    memcpy(&value, p, (size_t)nbytes);
    return value;
}

/* The signed bytes that fill vector `index` of a run's floats. */
TN_INLINE vf32 widen(run q, int index) {
#if defined(__AVX512F__)
    (void)index;
    const vi32 wide = (vi32)_mm512_cvtepi8_epi32((__m128i)q);
#elif defined(__AVX2__)
    const vi32 wide =
        (vi32)_mm256_cvtepi8_epi32(index ? _mm_srli_si128((__m128i)q, 8) : (__m128i)q);
#else
    const uint32_t word = ((vu32)q)[index];
    const vi32 wide = (vi32)(vu32){word << 24, word << 16, word << 8, word} >> 24;
#endif
    return __builtin_convertvector(wide, vf32);
}

TN_INLINE void put(float *y, run q, float scale) {
#pragma GCC unroll 4
    for (int i = 0; i < 16 / TN_LANES(float); i++)
        tn_store_f32(y + i * TN_LANES(float), widen(q, i) * scale);
}

TN_INLINE void put_biased(float *y, run q, float scale, float bias) {
#pragma GCC unroll 4
    for (int i = 0; i < 16 / TN_LANES(float); i++)
        tn_store_f32(y + i * TN_LANES(float), widen(q, i) * scale + bias);
}

/* In the 32-element types, the low nibbles are the first half and the high nibbles the second. */
TN_INLINE void q4_0(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 2; r++) put(y + 16 * r, field(b + 2, 4 * r, 4) - 8, scale);
}

TN_INLINE void q4_1(float *y, const uint8_t *b, float scale, float bias) {
    for (int r = 0; r < 2; r++) put_biased(y + 16 * r, field(b + 4, 4 * r, 4), scale, bias);
}

TN_INLINE void q5_0(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 2; r++)
        put(y + 16 * r, (field(b + 6, 4 * r, 4) | fifth_bits(b + 2 + 2 * r)) - 16, scale);
}

TN_INLINE void q5_1(float *y, const uint8_t *b, float scale, float bias) {
    for (int r = 0; r < 2; r++)
        put_biased(y + 16 * r, field(b + 8, 4 * r, 4) | fifth_bits(b + 4 + 2 * r), scale, bias);
}

TN_INLINE void q8_0(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 2; r++) put(y + 16 * r, load(b + 2 + 16 * r), scale);
}

/* The 256-element types spread a run over bit planes: with fields of `width` bits, each 32 bytes
 * hold 8 / width consecutive groups of 32 elements, from the lowest bits up. */
TN_INLINE run plane(const uint8_t *p, int r, int width) {
    const int group = r / 2, groups = 8 / width;
    return field(p + 32 * (group / groups) + 16 * (r % 2), width * (group % groups), width);
}

/* 16 bytes of 4-bit scales and biases, then 2-bit integers. */
TN_INLINE void q2_k(float *y, const uint8_t *b, float scale, float bias) {
    for (int r = 0; r < 16; r++)
        put_biased(y + 16 * r, plane(b + 16, r, 2), scale * (b[r] & 15), -(bias * (b[r] >> 4)));
}

/* The third bits, the low two bits, then sixteen 6-bit scales as nibbles and pairs of bits. */
TN_INLINE void q3_k(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const int low = b[96 + r % 8] >> 4 * (r / 8) & 15, high = b[104 + r % 4] >> 2 * (r / 4) & 3;
        const run q = (plane(b + 32, r, 2) | plane(b, r, 1) << 2) - 4;
        put(y + 16 * r, q, scale * ((low | high << 4) - 32));
    }
}

/* Twelve bytes hold a 6-bit scale (`which` 0) and bias (1) for each of eight groups. The last four
 * groups have their low bits in the last four bytes, and their high bits above the first groups'.
 */
TN_INLINE int six_bits(const uint8_t *p, int group, int which) {
    const int own = p[4 * which + group % 4];
    return group < 4 ? own & 63 : (p[4 + group] >> 4 * which & 15) | own >> 6 << 4;
}

TN_INLINE void put_group(float *y, run q, const uint8_t *b, int r, float scale, float bias) {
    put_biased(y + 16 * r, q, scale * six_bits(b + 4, r / 2, 0),
               -(bias * six_bits(b + 4, r / 2, 1)));
}

TN_INLINE void q4_k(float *y, const uint8_t *b, float scale, float bias) {
#pragma GCC unroll 16
    for (int r = 0; r < 16; r++) put_group(y, plane(b + 16, r, 4), b, r, scale, bias);
}

TN_INLINE void q5_k(float *y, const uint8_t *b, float scale, float bias) {
#pragma GCC unroll 16
    for (int r = 0; r < 16; r++)
        put_group(y, plane(b + 48, r, 4) | plane(b + 16, r, 1) << 4, b, r, scale, bias);
}

/* Low nibbles in planes of 64 bytes, the high two bits, then sixteen signed scales. */
TN_INLINE void q6_k(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const run low = field(b + 64 * (r / 8) + 16 * (r % 4), 4 * (r / 4 % 2), 4);
        put(y + 16 * r, (low | plane(b + 128, r, 2) << 4) - 32, scale * (int8_t)b[192 + r]);
    }
}

/* Ternary types */

/* A byte is a fraction of 256, and its first five digits in base 3 are elements. Multiplying by a
 * power of 3 brings one to the front. */
TN_INLINE run leading_trits(run x) { return (run)(x < 86) - (run)(x > 170); }

/* Groups of 32, 16 and 4 bytes. Each gives all its first digits, then its second, and so on. */
TN_INLINE void tq1_0(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    run first = load(b), second = load(b + 16), third = load(b + 32);
    for (int digit = 0; digit < 5; digit++, first *= 3, second *= 3, third *= 3) {
        put(y + 32 * digit, leading_trits(first), scale);
        put(y + 32 * digit + 16, leading_trits(second), scale);
        put(y + 160 + 16 * digit, leading_trits(third), scale);
    }
    const uint64_t last = little_endian(b + 48, 4) * UINT64_C(0x100000001);
    const run powers = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    put(y + 240, leading_trits((run)(halves){last, last} * powers), scale);
}

TN_INLINE void tq2_0(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) put(y + 16 * r, plane(b, r, 2) - 1, scale);
}

/* Types whose nibbles pick from sixteen numbers */

static const int8_t nonlinear[16] = {TN_NONLINEAR_LEVELS};
/* Twice each value of a 4-bit float. The scales are halved to match. */
static const int8_t doubled_fp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

TN_INLINE run look_up(const int8_t *table, run nibbles) {
#ifdef __AVX2__
    return (run)_mm_shuffle_epi8((__m128i)load((const uint8_t *)table), (__m128i)nibbles);
#else
    uint8_t values[16];
    for (int i = 0; i < 16; i++) values[i] = (uint8_t)table[nibbles[i]];
    return load(values);
#endif
}

TN_INLINE void put_nibbles(float *y, const int8_t *table, const uint8_t *p, float scale) {
    for (int r = 0; r < 2; r++) put(y + 16 * r, look_up(table, field(p, 4 * r, 4)), scale);
}

TN_INLINE int nibble(const uint8_t *p, int index) { return p[index / 2] >> 4 * (index % 2) & 15; }

TN_INLINE void iq4_nl(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    put_nibbles(y, nonlinear, b + 2, scale);
}

/* Eight 6-bit scales, as their high pairs of bits and then their nibbles, before eight groups. */
TN_INLINE void iq4_xs(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int g = 0; g < 8; g++) {
        const int high = little_endian(b + 2, 2) >> 2 * g & 3;
        put_nibbles(y + 32 * g, nonlinear, b + 8 + 16 * g,
                    scale * ((nibble(b + 4, g) | high << 4) - 32));
    }
}

TN_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The scale is one byte, an exponent. Halved, the least two are subnormal. */
TN_INLINE void mxfp4(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    scale = float_of(b[0] > 1 ? (b[0] - 1u) << 23 : 1u << (21 + b[0]));
    put_nibbles(y, doubled_fp4, b + 1, scale);
}

/* Four scales in float8_e4m3 without a sign, whose NaN counts as 0. Each has eight bytes. */
TN_INLINE void nvfp4(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 4; r++) {
        const int exponent = b[r] >> 3 & 15, mantissa = b[r] & 7;
        const int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
        scale = b[r] == 0x7F ? 0 : steps * 0x1p-10f;
        uint64_t pairs;
        memcpy(&pairs, b + 4 + 8 * r, sizeof pairs);
        put(y + 16 * r, look_up(doubled_fp4, (run)(halves){pairs, pairs >> 4} & 15), scale);
    }
}

/* Types whose elements are the coordinates of points of a grid */

/* The levels of two points of eight coordinates. */
TN_INLINE run two_points(const uint16_t *grid, int first, int second) {
    halves x = {grid[first], grid[second]};
    x = (x | x << 24) & 0x000000FF000000FF;
    x = (x | x << 12) & 0x000F000F000F000F;
    return (run)(x | x << 6) & 3;
}

/* Those of four points of four. Each index has its ninth bit in `high`. */
TN_INLINE run four_points(const uint16_t *grid, const uint8_t *low, int high) {
    typedef uint32_t quarters __attribute__((vector_size(16)));
    quarters x = {grid[low[0] | (high << 8 & 256)], grid[low[1] | (high << 7 & 256)],
                  grid[low[2] | (high << 6 & 256)], grid[low[3] | (high << 5 & 256)]};
    x = (x | x << 8) & 0x00FF00FF;
    return (run)(x | x << 4) & 15;
}

TN_INLINE run with_signs(run magnitudes, uint8_t first, uint8_t second) {
    const run negative = bit_masks(first, second);
    return (magnitudes ^ negative) - negative;
}

/* Seven signs are stored, and the eighth makes the number of negative ones even. */
TN_INLINE uint8_t even_signs(uint32_t bits) {
    return (uint8_t)((bits & 127) | __builtin_parity(bits & 127) << 7);
}

/* In IQ2, the three levels stand for 8, 25 and 43. */
TN_INLINE void put_iq2(float *y, run levels, uint8_t first, uint8_t second, float scale, int step) {
    const run magnitudes = 8 + ((run)(levels > 0) & 17) + ((run)(levels > 1) & 18);
    put(y, with_signs(magnitudes, first, second), scale * (2 * step + 1) * 0.125f);
}

/* For each 32 elements: four indices, then a word of four times seven signs and a 4-bit scale. */
TN_INLINE void iq2_xxs(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const uint8_t *group = b + 2 + 8 * (r / 2), *index = group + 2 * (r % 2);
        const uint32_t word = little_endian(group + 4, 4), signs = word >> 14 * (r % 2);
        put_iq2(y + 16 * r, two_points(tn_grid_iq2_xxs, index[0], index[1]), even_signs(signs),
                even_signs(signs >> 7), scale, word >> 28);
    }
}

/* A 9-bit index under seven signs for each point, then a 4-bit scale for each two. */
TN_INLINE void iq2_xs(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const uint32_t word = little_endian(b + 2 + 4 * r, 4);
        put_iq2(y + 16 * r, two_points(tn_grid_iq2_xs, word & 511, word >> 16 & 511),
                even_signs(word >> 9), even_signs(word >> 25), scale, nibble(b + 66, r));
    }
}

/* The indices' low bytes, all signs, the indices' high pairs of bits, and 4-bit scales. */
TN_INLINE void iq2_s(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const uint8_t *low = b + 2 + 2 * r, *signs = low + 32;
        const int high = nibble(b + 66, r);
        const run levels =
            two_points(tn_grid_iq2_s, low[0] | (high & 3) << 8, low[1] | high >> 2 << 8);
        put_iq2(y + 16 * r, levels, signs[0], signs[1], scale, nibble(b + 74, r));
    }
}

/* 64 indices, then words as in IQ2_XXS. The levels stand for 4, 12, ... 52, and 62. */
TN_INLINE void iq3_xxs(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const uint32_t word = little_endian(b + 66 + 4 * (r / 2), 4), signs = word >> 14 * (r % 2);
        const run levels = four_points(tn_grid_iq3_xxs, b + 2 + 4 * r, 0);
        const run magnitudes = 4 + 8 * levels + ((run)(levels == 7) & 2);
        put(y + 16 * r, with_signs(magnitudes, even_signs(signs), even_signs(signs >> 7)),
            scale * (2 * (word >> 28) + 1) * 0.25f);
    }
}

/* The indices' low bytes, their ninth bits, all signs, and 4-bit scales. Magnitudes are odd. */
TN_INLINE void iq3_s(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const run levels = four_points(tn_grid_iq3_s, b + 2 + 4 * r, nibble(b + 66, r));
        put(y + 16 * r, with_signs(2 * levels + 1, b[74 + 2 * r], b[75 + 2 * r]),
            scale * (2 * nibble(b + 106, r / 2) + 1));
    }
}

/* In IQ1 the levels stand for -1, 0 and 1, and a point moves up or down by an eighth. Each nibble
 * of `high` has the top three bits of an index, and above them whether its point moves down. */
TN_INLINE void put_iq1(float *y, const uint8_t *low, int high, float scale, int step) {
    const run levels =
        two_points(tn_grid_iq1, low[0] | (high & 7) << 8, low[1] | (high >> 4 & 7) << 8);
    const run down = bit_masks((uint8_t)-(high >> 3 & 1), (uint8_t)-(high >> 7 & 1));
    put(y, 8 * levels - 7 - (down & 2), scale * (2 * step + 1) * 0.125f);
}

/* 32 low bytes. Then for each 32 elements, 3 bits of each index, a 3-bit scale and a direction. */
TN_INLINE void iq1_s(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    for (int r = 0; r < 16; r++) {
        const int word = little_endian(b + 34 + 2 * (r / 2), 2), tops = word >> 6 * (r % 2);
        const int high = (tops & 7) | (tops >> 3 & 7) << 4 | (word >> 15) * 0x88;
        put_iq1(y + 16 * r, b + 2 + 2 * r, high, scale, word >> 12 & 7);
    }
}

/* 32 low bytes and 32 nibbles. Then four words, each of four 3-bit scales and a quarter of the
 * block's float16 scale. */
TN_INLINE void iq1_m(float *y, const uint8_t *b, float scale, float bias) {
    (void)bias;
    uint16_t half = 0;
    for (int i = 0; i < 4; i++) half |= b[49 + 2 * i] >> 4 << 4 * i;
    scale = tn_load_first_f16(&half, 1)[0];
    for (int r = 0; r < 16; r++)
        put_iq1(y + 16 * r, b + 2 * r, b[32 + r], scale,
                little_endian(b + 48 + 2 * (r / 4), 2) >> 3 * (r % 4) & 7);
}

#define TN_BLOCK_TYPE(name, code, elements, bytes, ...)                                      \
    static void decode_##name(float *y, const uint8_t *b, const float *factors, int64_t n) { \
        for (int64_t i = 0; i < n; i++)                                                      \
            name(y + i * elements, b + i * bytes, factors[2 * i], factors[2 * i + 1]);       \
    }
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE

const tn_block_decoders TN_ISA_NAME(tn_block_kernels) = {{
#define TN_BLOCK_TYPE(name, code, ...) [code] = decode_##name,
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE
}};
