/* Moving chosen lanes to the front of a vector. The baseline has no instruction for it. */
#ifndef TN_CPU_SIMD_COMPRESS_H
#define TN_CPU_SIMD_COMPRESS_H

#include "cpu/simd/simd.h"

#define TN_HAS_COMPRESS (TN_VBYTES > 16)

#if TN_VBYTES == 32
/* The positions of the set bits of m, a nibble each. */
#define TN_NIBBLE(m, i) (((m) >> i & 1u) * i << 4 * __builtin_popcount((m) & ((1u << i) - 1)))
#define TN_ORDER(m)                                                                           \
    TN_NIBBLE(m, 1) | TN_NIBBLE(m, 2) | TN_NIBBLE(m, 3) | TN_NIBBLE(m, 4) | TN_NIBBLE(m, 5) | \
        TN_NIBBLE(m, 6) | TN_NIBBLE(m, 7)
#define TN_ORDER_OF_PAIRS(m) \
    TN_ORDER(((m) & 1) * 3 + ((m) & 2) * 6 + ((m) & 4) * 12 + ((m) & 8) * 24)
#define TN_4_OF(X, m) X(m), X(m + 1), X(m + 2), X(m + 3)
#define TN_16_OF(X, m) TN_4_OF(X, m), TN_4_OF(X, m + 4), TN_4_OF(X, m + 8), TN_4_OF(X, m + 12)
#define TN_64_OF(X, m) TN_16_OF(X, m), TN_16_OF(X, m + 16), TN_16_OF(X, m + 32), TN_16_OF(X, m + 48)
#endif

#if TN_HAS_COMPRESS
/* Those lanes, of 4 or 8 bytes, whose bits are set, in order. The rest is unspecified. */
TN_INLINE vu8 tn_compress(vu8 v, unsigned bits, int64_t size) {
#if TN_VBYTES == 64
    return (vu8)(size == 4 ? _mm512_mask_compress_epi32((__m512i)v, (__mmask16)bits, (__m512i)v)
                           : _mm512_mask_compress_epi64((__m512i)v, (__mmask8)bits, (__m512i)v));
#else
    static const uint32_t words[] = {TN_64_OF(TN_ORDER, 0), TN_64_OF(TN_ORDER, 64),
                                     TN_64_OF(TN_ORDER, 128), TN_64_OF(TN_ORDER, 192)};
    static const uint32_t pairs[] = {TN_16_OF(TN_ORDER_OF_PAIRS, 0)};
    const vu32 order = tn_splat_u32((size == 4 ? words : pairs)[bits]);
    return (vu8)tn_permute_words((vi32)v, (vi32)(order >> (vu32){0, 4, 8, 12, 16, 20, 24, 28}));
#endif
}
#endif

#endif
