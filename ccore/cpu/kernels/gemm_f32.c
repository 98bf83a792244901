/* The GEMM kernels for float32, and for the low-precision floats that are summed in it. */
#include "cpu/simd/narrow.h"

#define T float
#define S f32
#define DTYPE TN_FLOAT32
#define MASK vi32
#define IS_FLOAT 1

#define SOURCES(X) \
    X(f16, TN_FLOAT16) X(bf16, TN_BFLOAT16) X(e4m3, TN_FLOAT8_E4M3FN) X(e5m2, TN_FLOAT8_E5M2)

TN_INLINE vf32 load_source(tn_dtype dtype, const char *p, int64_t n) {
    return n >= TN_LANES(float) ? tn_load_as(dtype, p) : tn_load_first_as(dtype, p, n);
}

#include "cpu/kernels/gemm_template.h"
