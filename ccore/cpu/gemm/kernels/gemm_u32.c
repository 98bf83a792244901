/* The GEMM kernels for bool and integers of up to 32 bits. */
#include "core/dtype.h"
#include "cpu/gemm/gemm_kernels.h"
#include "cpu/gemm/kernels/gemm_lanes.h"
#include "cpu/simd/byte_dots.h"

#define T uint32_t
#define S u32
#define DTYPE TN_UINT32
#define MASK vi32
#define IS_FLOAT 0

#define SOURCES(X) X(i8, TN_INT8) X(u8, TN_UINT8) X(i16, TN_INT16)

TN_INLINE vu32 load_source(tn_dtype dtype, const char *p, int64_t n) {
    if (dtype == TN_INT8) return (vu32)tn_load_int8s(p, n);
    if (dtype == TN_UINT8 || dtype == TN_INT16) {
        vu8 some;
        if (n < TN_LANES(T))
            some = tn_load_bytes(p, dtype == TN_INT16 ? 2 * n : n), p = (const char *)&some;
        return dtype == TN_UINT8 ? tn_load_extend_8(p)
                                 : (vu32)((vi32)(tn_load_extend_16(p) << 16) >> 16);
    }
    return n >= TN_LANES(T) ? tn_load_u32(p) : tn_load_first_u32(p, n);
}

#ifdef TN_X86
#define HAS_PAIRS

/* vpmaddwd. Its one sum that is out of range, of two squares of -32768, wraps as ours do. */
TN_INLINE vu32 multiply_add_pairs(const char *x, vu32 y, vu32 sum) {
    sum += (vu32)TN_X86(madd_epi16, tn_splat_u32(*(const T *)x), y);
    __asm__("" : "+v"(sum)); /* Or the additions are regrouped, and the registers run out. */
    return sum;
}
#endif

#ifdef TN_BYTE_DOTS
#define HAS_QUADS

TN_INLINE vu32 multiply_add_quads(const char *x, vu32 y, vu32 sum) {
#ifdef TN_X86
    return (vu32)tn_dot_u8_i8((vi32)sum, (vu8)tn_splat_u32(*(const T *)x), (vi8)y);
#else
    return (vu32)tn_dot_i8_i8((vi32)sum, (vi8)tn_splat_u32(*(const T *)x), (vi8)y);
#endif
}

#ifdef TN_X86
static void lift(tn_block dst, tn_block src, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++, dst.data += dst.row_stride, src.data += src.row_stride) {
        int64_t j = 0;
        for (; j + TN_VBYTES <= cols; j += TN_VBYTES) {
            tn_fetch(src.data + j, 4 * src.row_stride);
            tn_store_u8(dst.data + j, tn_load_u8(src.data + j) ^ 128);
        }
        if (j < cols) tn_store_u8(dst.data + j, tn_load_bytes(src.data + j, cols - j) ^ 128);
    }
}
#endif
#endif

#define HAS_INTERLEAVE

#include "cpu/gemm/kernels/gemm_template.h"
