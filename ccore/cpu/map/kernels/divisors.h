/* Quotients of unsigned lanes by one divisor, as a multiplication and two shifts: Granlund and
 * Montgomery, "Division by invariant integers using multiplication" (1994), section 4. */
#ifndef TN_CPU_KERNELS_DIVISORS_H
#define TN_CPU_KERNELS_DIVISORS_H

#include "cpu/simd/simd.h"

typedef struct {
    uint64_t factor;
    int first_shift, last_shift;
} divisor;

/* For d >= 1. Bytes are divided in lanes of 16 bits. */
TN_INLINE divisor prepare_divisor(uint64_t d, int bits) {
    __extension__ typedef unsigned __int128 wide;
    const int log = d == 1 ? 0 : 64 - __builtin_clzll(d - 1);
    const uint64_t excess = (uint64_t)(((wide)1 << log) - d);
    const uint64_t factor =
        bits == 64 ? (uint64_t)(((wide)excess << 64) / d) : (excess << (bits == 32 ? 32 : 16)) / d;
    return (divisor){factor + 1, log > 0, log - (log > 0)};
}

TN_INLINE vu16 high_product_16(vu16 x, uint64_t factor) {
#ifdef TN_X86
    return (vu16)TN_X86(mulhi_epu16, x, tn_splat_u16((uint16_t)factor));
#else
    const uint32_t f = (uint32_t)factor;
    return (vu16)(((vu32)x & 0xFFFF) * f >> 16 | (((vu32)x >> 16) * f & 0xFFFF0000));
#endif
}

TN_INLINE vu32 high_product_32(vu32 x, uint64_t factor) {
    const vu64 even = tn_wide_product((vu64)x, (uint32_t)factor);
    const vu64 odd = tn_wide_product((vu64)x >> 32, (uint32_t)factor);
    return (vu32)(even >> 32 | (odd & 0xFFFFFFFF00000000));
}

TN_INLINE vu64 high_product_64(vu64 x, uint64_t factor) {
    const uint32_t low = (uint32_t)factor, high = (uint32_t)(factor >> 32);
    const vu64 first = tn_wide_product(x >> 32, low) + (tn_wide_product(x, low) >> 32);
    const vu64 second = tn_wide_product(x, high) + (first & UINT32_MAX);
    return tn_wide_product(x >> 32, high) + (first >> 32) + (second >> 32);
}

#define QUOTIENT(bits)                                                   \
    TN_INLINE vu##bits quotient_##bits(vu##bits x, const divisor *d) {   \
        const vu##bits high = high_product_##bits(x, d->factor);         \
        return (high + ((x - high) >> d->first_shift)) >> d->last_shift; \
    }
QUOTIENT(16)
QUOTIENT(32)
QUOTIENT(64)
#undef QUOTIENT

/* As quotient_32, for numbers that fill the low halves of their lanes. */
TN_INLINE vu64 quotient_of_halves(vu64 x, const divisor *d) {
    return (x + (tn_wide_product(x, (uint32_t)d->factor) >> 32)) >>
           (d->first_shift + d->last_shift);
}

TN_INLINE vu8 quotient_8(vu8 x, const divisor *d) {
    return (vu8)(quotient_16((vu16)x & 0xFF, d) | quotient_16((vu16)x >> 8, d) << 8);
}

#endif
