/* The kernels of the reductions, for the real dtypes. float32 is summed in float64. */
#include "cpu/folds.h"

#include <math.h>

#include "cpu/simd/shuffle.h"

/* Few enough streams for the prefetchers, and enough to make the accumulators' traffic small. */
enum { ROWS_AT_ONCE = 8 };

#define is_nan(x) isnan((double)(x))

TN_INLINE vu8 load_some(const void *p, int64_t nbytes) {
    return nbytes == TN_VBYTES ? tn_load_u8(p) : tn_load_bytes(p, nbytes);
}

TN_INLINE vi8 first_bytes(int64_t count) {
    static const uint64_t ones_then_zeros[16] = {~0ull, ~0ull, ~0ull, ~0ull,
                                                 ~0ull, ~0ull, ~0ull, ~0ull};
    return tn_load_i8((const char *)ones_then_zeros + 64 - count);
}

TN_INLINE vf64 load_widened(const float *p, int64_t n) {
#if defined(__AVX512F__)
    if (n == 8) return _mm512_cvtps_pd(_mm256_loadu_ps(p));
#elif defined(__AVX2__)
    if (n == 4) return _mm256_cvtps_pd(_mm_loadu_ps(p));
#endif
    return n == 2 ? (vf64){p[0], p[1]} : tn_widen_low(tn_load_first_f32(p, n));
}

TN_INLINE vf64 squared(vf64 x) { return x * x; }

#define LOAD_F64(p, n) (vf64) load_some(p, (n) * 8)
#define LOAD_U64(p, n) (vu64) load_some(p, (n) * 8)
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

#define NAME sum_f32
#define A f64
#define AT double
#define IN float
#define LOAD(p, n) load_widened(p, n)
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

#define NAME sum_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) LOAD_F64(p, n)
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 1
#include "cpu/kernels/fold_loops.h"

#define NAME sum_i64
#define A u64
#define AT uint64_t
#define IN uint64_t
#define LOAD(p, n) LOAD_U64(p, n)
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

#define NAME squares_f32
#define A f64
#define AT double
#define IN float
#define LOAD(p, n) squared(load_widened(p, n))
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

#define NAME squares_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) squared(LOAD_F64(p, n))
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 1
#include "cpu/kernels/fold_loops.h"

#define NAME product_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) LOAD_F64(p, n)
#define COMBINE TIMES
#define IDENTITY 1
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

#define NAME product_i64
#define A u64
#define AT uint64_t
#define IN uint64_t
#define LOAD(p, n) LOAD_U64(p, n)
#define COMBINE TIMES
#define IDENTITY 1
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

#define S i8
#define T int8_t
#define M vi8
#define FLOATING 0
#define LOWEST INT8_MIN
#define HIGHEST INT8_MAX
#include "cpu/kernels/extremes.h"

#define S i16
#define T int16_t
#define M vi16
#define FLOATING 0
#define LOWEST INT16_MIN
#define HIGHEST INT16_MAX
#include "cpu/kernels/extremes.h"

#define S i32
#define T int32_t
#define M vi32
#define FLOATING 0
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#include "cpu/kernels/extremes.h"

#define S i64
#define T int64_t
#define M vi64
#define FLOATING 0
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#include "cpu/kernels/extremes.h"

#define S u8
#define T uint8_t
#define M vi8
#define FLOATING 0
#define LOWEST 0
#define HIGHEST UINT8_MAX
#include "cpu/kernels/extremes.h"

#define S u16
#define T uint16_t
#define M vi16
#define FLOATING 0
#define LOWEST 0
#define HIGHEST UINT16_MAX
#include "cpu/kernels/extremes.h"

#define S u32
#define T uint32_t
#define M vi32
#define FLOATING 0
#define LOWEST 0
#define HIGHEST UINT32_MAX
#include "cpu/kernels/extremes.h"

#define S u64
#define T uint64_t
#define M vi64
#define FLOATING 0
#define LOWEST 0
#define HIGHEST UINT64_MAX
#include "cpu/kernels/extremes.h"

#define S f32
#define T float
#define M vi32
#define FLOATING 1
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#include "cpu/kernels/extremes.h"

#define S f64
#define T double
#define M vi64
#define FLOATING 1
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#include "cpu/kernels/extremes.h"

#define FOLDER(name) {name##_along, name##_across}
#define EXTREMES(S) \
    [TN_FOLD_MIN] = FOLDER(min_##S), FOLDER(max_##S), FOLDER(min_##S##_arg), FOLDER(max_##S##_arg)

const tn_fold_kernels TN_ISA_NAME(tn_folds) = {{
    [TN_INT8] = {EXTREMES(i8)},
    [TN_INT16] = {EXTREMES(i16)},
    [TN_INT32] = {EXTREMES(i32)},
    [TN_INT64] = {FOLDER(sum_i64), [TN_FOLD_PRODUCT] = FOLDER(product_i64), EXTREMES(i64)},
    [TN_UINT8] = {EXTREMES(u8)},
    [TN_UINT16] = {EXTREMES(u16)},
    [TN_UINT32] = {EXTREMES(u32)},
    [TN_UINT64] = {EXTREMES(u64)},
    [TN_FLOAT32] = {FOLDER(sum_f32), FOLDER(squares_f32), EXTREMES(f32)},
    [TN_FLOAT64] = {FOLDER(sum_f64), FOLDER(squares_f64), FOLDER(product_f64), EXTREMES(f64)},
}};
