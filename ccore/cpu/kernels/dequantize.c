/* One decoder for each of GGUF's block types. A block is unpacked sixteen integers at a time, and
 * each becomes scale * integer, plus or minus a bias where the type has one. Every product and sum
 * rounds to float32 by itself, so all instruction sets give the bits of the reference decoder. */
#include "cpu/dequantize.h"

#include "cpu/simd/simd.h"

typedef uint8_t run __attribute__((vector_size(16)));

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

/* The sixteen bits of two bytes, each as 0 or 16. */
TN_INLINE run fifth_bits(const uint8_t *p) {
    typedef uint64_t halves __attribute__((vector_size(16)));
    const uint64_t spread = 0x0101010101010101, pick = 0x8040201008040201;
    return (run)((run)(halves){p[0] * spread & pick, p[1] * spread & pick} != 0) & 16;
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

/* Name, GGUF's code, elements, bytes, and the offsets of the scale and the bias. */
#define TYPES(X)                    \
    X(q4_0, 2, 32, 18, 0, 0)        \
    X(q4_1, 3, 32, 20, 0, 2)        \
    X(q5_0, 6, 32, 22, 0, 0)        \
    X(q5_1, 7, 32, 24, 0, 2)        \
    X(q8_0, 8, 32, 34, 0, 0)        \
    X(q2_k, 10, 256, 84, 80, 82)    \
    X(q3_k, 11, 256, 110, 108, 108) \
    X(q4_k, 12, 256, 144, 0, 2)     \
    X(q5_k, 13, 256, 176, 0, 2)     \
    X(q6_k, 14, 256, 210, 208, 208)

#define DECODER(name, code, elements, bytes, scale_at, bias_at)                              \
    static void decode_##name(float *y, const uint8_t *b, const float *factors, int64_t n) { \
        for (int64_t i = 0; i < n; i++)                                                      \
            name(y + i * elements, b + i * bytes, factors[2 * i], factors[2 * i + 1]);       \
    }
TYPES(DECODER)

#define ROW(name, code, elements, bytes, scale_at, bias_at) \
    [code] = {elements, bytes, scale_at, bias_at, decode_##name},
const tn_block_types TN_ISA_NAME(tn_block_kernels) = {{TYPES(ROW)}};
