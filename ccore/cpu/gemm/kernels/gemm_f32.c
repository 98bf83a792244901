/* The GEMM kernels for float32, and for the low-precision floats that are summed in it. */
#include "cpu/gemm/kernels/gemm_lanes.h"
#include "cpu/map/move.h"
#include "cpu/simd/narrow.h"

#define T float
#define S f32
#define DTYPE TN_FLOAT32
#define MASK vi32
#define IS_FLOAT 1

#define SOURCES(X) NARROW_FLOATS(X) X(i8, TN_INT8)
#define NARROW_FLOATS(X) \
    X(f16, TN_FLOAT16) X(bf16, TN_BFLOAT16) X(e4m3, TN_FLOAT8_E4M3FN) X(e5m2, TN_FLOAT8_E5M2)

TN_INLINE vf32 load_source(tn_dtype dtype, const char *p, int64_t n) {
    if (dtype == TN_INT8) return __builtin_convertvector(tn_load_int8s(p, n), vf32);
#if TN_VBYTES == 32
    /* As a float16 that is 256 times too small. Its top exponent bit starts as a copy of the sign;
     * adding 1 to the code flips that bit only for NaN, so the two differ just where it is due. */
    if (dtype == TN_FLOAT8_E4M3FN && n >= TN_LANES(float)) {
        const __m128i code = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64((const void *)p)), 7);
        const __m128i next = _mm_add_epi16(code, _mm_set1_epi16(0x80));
        return _mm256_cvtph_ps(code ^ (next & _mm_set1_epi16(0x4000))) * 256;
    }
#endif
    return n >= TN_LANES(float) ? tn_load_as(dtype, p) : tn_load_first_as(dtype, p, n);
}

#if TN_VBYTES == 64
#define HAS_PAIRS

/* In assembly, because the rest of this file must run on CPUs without the instruction. */
TN_INLINE vf32 multiply_add_pairs(const char *x, vf32 y, vf32 sum) {
    uint32_t pair;
    memcpy(&pair, x, sizeof pair);
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(tn_splat_u32(pair)), "v"(y));
    return sum;
}

TN_INLINE vu32 load_halves(const char *p, int64_t n) {
    const __mmask16 wanted = n < 16 ? (__mmask16)((1u << n) - 1) : 0xFFFF;
    return (vu32)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(wanted, p));
}

static void pack_pairs(tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    for (int64_t p = 0; p < depth; p += 2) {
        const char *even = src.data + p * src.row_stride;
        char *to = dst.data + p / 2 * dst.row_stride;
        for (int64_t j = 0; j < cols; j += 16) {
            vu32 pairs = load_halves(even + 2 * j, cols - j);
            if (p + 1 < depth) pairs |= load_halves(even + src.row_stride + 2 * j, cols - j) << 16;
            tn_store_u32(to + (j >> 6) * dst.col_stride + (j & 63) * 4, pairs);
        }
    }
}

/* Numbers from 2^-56 up are multiples of 2^-63, so sums of their products are 0 or normal. */
static bool has_tiny(tn_block x, int64_t rows, int64_t cols) {
    __m512i least = _mm512_set1_epi16(-1);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += 32) {
            const char *at = x.data + i * x.row_stride + 2 * j;
            const vu16 v = cols - j >= 32 ? tn_load_u16(at) : tn_load_first_u16(at, cols - j);
            least = _mm512_min_epu16(least, (__m512i)((v & 0x7FFF) - 1));
        }
    return tn_any((vi8)((vu16)least < ((127 - 56) << 7) - 1));
}
#endif

#include "cpu/gemm/kernels/gemm_template.h"
