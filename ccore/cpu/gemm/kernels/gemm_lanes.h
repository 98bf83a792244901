/* Shuffles that the GEMM and Winograd kernels share, for elements of 4 or 8 bytes. */
#ifndef TN_CPU_KERNELS_GEMM_LANES_H
#define TN_CPU_KERNELS_GEMM_LANES_H

#include "cpu/simd/shuffle.h"

/* Reads 16 bytes from each of a vector's worth of rows. Lane i of columns[q] is row i's element q.
 */
TN_INLINE void tn_load_columns(vu8 *columns, const char *rows, int64_t stride, int size) {
    const int count = 16 / size;
    vu8 v[4];
    UNROLL for (int q = 0; q < count; q++) v[q] = tn_load_parts(rows + q * stride, count * stride);
    UNROLL for (int high = 0; high < 2; high++) {
        if (size == 8) {
            columns[high] = tn_zip(v[0], v[1], 8, high);
            continue;
        }
        const vu8 upper = tn_zip(v[0], v[1], 4, high), lower = tn_zip(v[2], v[3], 4, high);
        columns[2 * high] = tn_zip(upper, lower, 8, false);
        columns[2 * high + 1] = tn_zip(upper, lower, 8, true);
    }
}

/* Up to a vector of 32-bit lanes, from the first n signed bytes; zeros follow. */
TN_INLINE vi32 tn_load_int8s(const char *p, int64_t n) {
    vu8 some;
    if (n < TN_LANES(int32_t)) some = tn_load_bytes(p, n), p = (const char *)&some;
#if defined(__AVX512F__)
    return (vi32)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)p));
#elif defined(__AVX2__)
    return (vi32)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p));
#else
    return (vi32)(tn_load_extend_8(p) << 24) >> 24;
#endif
}

#endif
