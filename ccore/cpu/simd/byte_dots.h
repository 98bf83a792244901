/* The instructions that add four products of bytes to each 32-bit lane, without saturating. They
 * may run only if tn_has_byte_dots, and are in assembly, because the rest of a kernel's file must
 * run on CPUs without them. TN_BYTE_DOTS says that this instruction set has such a function. */
#ifndef TN_CPU_BYTE_DOTS_H
#define TN_CPU_BYTE_DOTS_H

#include "cpu/simd/simd.h"

#if defined(__x86_64__) && TN_VBYTES >= 32
#define TN_BYTE_DOTS

/* Unsigned bytes times signed ones: vpdpbusd, of AVX512-VNNI or of AVX-VNNI. */
TN_INLINE vi32 tn_dot_u8_i8(vi32 sum, vu8 x, vi8 y) {
#if TN_VBYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(y));
#endif
    return sum;
}

#elif defined(__aarch64__)
#define TN_BYTE_DOTS

/* Signed bytes times signed ones: sdot. */
TN_INLINE vi32 tn_dot_i8_i8(vi32 sum, vi8 x, vi8 y) {
    __asm__(
#ifndef __ARM_FEATURE_DOTPROD
        ".arch armv8.2-a+dotprod\n\t"
#endif
        "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(x), "w"(y));
    return sum;
}
#endif

#endif
