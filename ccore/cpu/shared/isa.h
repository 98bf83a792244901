/* Choosing kernels at run time. A file in kernels/ is compiled once for each instruction set and
 * defines one table of function pointers, `const T TN_ISA_NAME(name)`. Its header declares them all
 * with TN_ISA_DECLARE(T, name), and callers use TN_ISA_PICK(name)->kernel. */
#ifndef TN_CPU_ISA_H
#define TN_CPU_ISA_H

#include "core/common.h"

typedef enum { TN_ISA_BASELINE, TN_ISA_AVX2, TN_ISA_AVX512 } tn_isa;

/* Set when the library is loaded. */
extern __attribute__((visibility("hidden"))) tn_isa tn_isa_level;

/* Whether the kernels of that level may use cpu/simd/byte_dots.h: the CPU has AVX512-VNNI, AVX-VNNI
 * or Arm's dot products, and TENSORN_BYTE_DOTS is not 0. */
extern __attribute__((visibility("hidden"))) bool tn_has_byte_dots;

#define TN_ISA_NAME(name) TN_JOIN(TN_JOIN(name, _), TN_ISA)

#ifdef __x86_64__
#define TN_ISA_DECLARE(T, name) \
    extern __attribute__((visibility("hidden"))) const T name##_baseline, name##_avx2, name##_avx512
#define TN_ISA_PICK(name)                           \
    (tn_isa_level == TN_ISA_AVX512 ? &name##_avx512 \
     : tn_isa_level == TN_ISA_AVX2 ? &name##_avx2   \
                                   : &name##_baseline)
#else
#define TN_ISA_DECLARE(T, name) extern __attribute__((visibility("hidden"))) const T name##_baseline
#define TN_ISA_PICK(name) (&name##_baseline)
#endif

#endif
