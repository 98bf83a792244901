/* The kernels of the reductions, for the real dtypes. float32 is summed in float64. */
#include "cpu/reduce/folds.h"

#include <math.h>

#include "cpu/reduce/kernels/widened.h"
#include "cpu/simd/narrow.h"

/* Few enough streams for the prefetchers, and enough to make the accumulators' traffic small. */
enum { ROWS_AT_ONCE = 8 };
enum { CHAINS = 8 }; /* Along a row, they hide each other's latency. */

/* Without AVX-512, memory serves four long streams a third faster than one. They are the quarters
 * of a long row, or of many short ones. The cache does better with one. */
enum { STREAMS = 4, LONG_ROW_BYTES = 32 << 10, MANY_ROWS_BYTES = 256 << 10 };

/* The lanes after a row's end are never used, so they may be loaded from the rows below. Returns
 * how many rows at the bottom have less than `nbytes` of the block after them. */
TN_INLINE int64_t spare_rows(int64_t row_stride, int64_t rows, int64_t nbytes) {
    return !nbytes ? 0 : row_stride > 0 ? tn_ceil_div(nbytes, row_stride) : rows;
}

#define is_nan(x) isnan((double)(x))

/* Of float16 or bfloat16. */
TN_INLINE vf64 load_halves(tn_dtype dtype, const uint16_t *p, int64_t n) {
#if defined(__AVX512F__)
    if (n == 8) {
        const __m128i v = _mm_loadu_si128((const void *)p);
        return _mm512_cvtps_pd(dtype == TN_FLOAT16
                                   ? _mm256_cvtph_ps(v)
                                   : (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(v), 16));
    }
#elif defined(__AVX2__)
    if (n == 4) {
        const __m128i v = _mm_loadl_epi64((const void *)p);
        return _mm256_cvtps_pd(dtype == TN_FLOAT16
                                   ? _mm_cvtph_ps(v)
                                   : (__m128)_mm_slli_epi32(_mm_cvtepu16_epi32(v), 16));
    }
#endif
    return tn_widen_low(tn_load_first_as(dtype, p, n));
}

TN_INLINE vf64 squared(vf64 x) { return x * x; }
TN_INLINE vf64 plus_square(vf64 sum, vf64 x) { return tn_fma_f64(x, x, sum); }

#define LOAD_F64(p, n) (vf64) tn_load_some_u8(p, (n) * 8)
#define LOAD_U64(p, n) (vu64) tn_load_some_u8(p, (n) * 8)
/* Multiplying by 1 changes no bit, and leaves the adders free for the conversions. */
#define PLUS_BY_FMA(a, v) (TN_HAS_FMA ? tn_fma_f64(v, tn_splat_f64(1), a) : (a) + (v))
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

#define NAME sum_f32
#define A f64
#define AT double
#define IN float
#define LOAD(p, n) load_widened(p, n)
#define ABSORB PLUS_BY_FMA
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME sum_f16
#define A f64
#define AT double
#define IN uint16_t
#define LOAD(p, n) load_halves(TN_FLOAT16, p, n)
#define ABSORB PLUS_BY_FMA
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME sum_bf16
#define A f64
#define AT double
#define IN uint16_t
#define LOAD(p, n) load_halves(TN_BFLOAT16, p, n)
#define ABSORB PLUS_BY_FMA
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME sum_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) LOAD_F64(p, n)
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 1
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME sum_i64
#define A u64
#define AT uint64_t
#define IN uint64_t
#define LOAD(p, n) LOAD_U64(p, n)
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME squares_f32
#define A f64
#define AT double
#define IN float
#define LOAD(p, n) load_widened(p, n)
#define TERM squared
#define ABSORB plus_square
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME squares_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) LOAD_F64(p, n)
#define TERM squared
#define ABSORB plus_square
#define COMBINE PLUS
#define IDENTITY 0
#define COMPENSATED 1
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME product_f32
#define A f64
#define AT double
#define IN float
#define LOAD(p, n) load_widened(p, n)
#define COMBINE TIMES
#define IDENTITY 1
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME product_f64
#define A f64
#define AT double
#define IN double
#define LOAD(p, n) LOAD_F64(p, n)
#define COMBINE TIMES
#define IDENTITY 1
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define NAME product_i64
#define A u64
#define AT uint64_t
#define IN uint64_t
#define LOAD(p, n) LOAD_U64(p, n)
#define COMBINE TIMES
#define IDENTITY 1
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

#define S i8
#define T int8_t
#define M vi8
#define LOWEST INT8_MIN
#define HIGHEST INT8_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S i16
#define T int16_t
#define M vi16
#define LOWEST INT16_MIN
#define HIGHEST INT16_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S i32
#define T int32_t
#define M vi32
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S i64
#define T int64_t
#define M vi64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S u8
#define T uint8_t
#define M vi8
#define LOWEST 0
#define HIGHEST UINT8_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S u16
#define T uint16_t
#define M vi16
#define LOWEST 0
#define HIGHEST UINT16_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S u32
#define T uint32_t
#define M vi32
#define LOWEST 0
#define HIGHEST UINT32_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S u64
#define T uint64_t
#define M vi64
#define LOWEST 0
#define HIGHEST UINT64_MAX
#include "cpu/reduce/kernels/extremes.h"

#define S f32
#define T float
#define M vi32
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define FLOATS
#include "cpu/reduce/kernels/extremes.h"

#define S f64
#define T double
#define M vi64
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define FLOATS
#include "cpu/reduce/kernels/extremes.h"

/* A complex sum is two real ones. */
#define COMPLEX_SUM(name, real)                                                                    \
    static void name##_along(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows, \
                             int64_t cols, int64_t position) {                                     \
        (void)position;                                                                            \
        real##_rows(acc, x, row_stride, rows, cols, 2);                                            \
    }                                                                                              \
    static void name##_across(tn_accumulators acc, const char *x, int64_t row_stride,              \
                              int64_t rows, int64_t cols, int64_t position) {                      \
        real##_across(acc, x, row_stride, rows, 2 * cols, position);                               \
    }
COMPLEX_SUM(sum_c64, sum_f32)
COMPLEX_SUM(sum_c128, sum_f64)

/* And a row's sum of squares is that of its parts. */
#define COMPLEX_SQUARES(name, real)                                                                \
    static void name##_along(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows, \
                             int64_t cols, int64_t position) {                                     \
        real##_along(acc, x, row_stride, rows, 2 * cols, position);                                \
    }
COMPLEX_SQUARES(squares_c64, squares_f32)
COMPLEX_SQUARES(squares_c128, squares_f64)

#include "cpu/reduce/kernels/short_sums.h"

/* The mask of every other field of `bits` bits. */
TN_INLINE uint64_t even_fields(int bits) { return UINT64_MAX / ((1ull << bits) + 1); }

/* Adds each two neighbouring fields of `bits` bits into one twice as wide. */
TN_INLINE vu64 add_pairs(vu64 v, int bits) {
    const uint64_t low = even_fields(bits);
    return (v & low) + (v >> bits & low);
}

/* Signed values are summed after being moved up by half their range. */
TN_INLINE uint64_t bias_of(tn_dtype dtype) {
    return tn_kind_of(dtype) == TN_KIND_INT ? 1ull << (8 * tn_itemsize(dtype) - 1) : 0;
}

/* Small integers as unsigned fields: with that bias, and bools as 0 or 1. */
TN_INLINE vu64 as_fields(vu8 v, tn_dtype dtype) {
    if (dtype == TN_BOOL) v = tn_minimum_u8(v, tn_splat_u8(1));
    const uint64_t biases = bias_of(dtype) * (UINT64_MAX / ((1ull << 8 * tn_itemsize(dtype)) - 1));
    return (vu64)v ^ biases;
}

/* 128 pairs of bytes fit in 16 bits. */
TN_INLINE uint64_t sum_small_integers(const char *x, int64_t nbytes, tn_dtype dtype) {
    const int bits = 8 * (int)tn_itemsize(dtype);
    vu64 total = {0};
    for (int64_t i = 0; i < nbytes;) {
        vu64 sums = {0};
        for (const int64_t end = tn_min(nbytes, i + 128 * TN_VBYTES); i < end; i += TN_VBYTES) {
            const vu8 v =
                TN_LIKELY(i + TN_VBYTES <= end) ? tn_load_u8(x + i) : tn_load_bytes(x + i, end - i);
            sums += add_pairs(as_fields(v, dtype), bits);
        }
        for (int wider = 2 * bits; wider < 64; wider *= 2) sums = add_pairs(sums, wider);
        total += sums;
    }
    uint64_t sum =
        -bias_of(dtype) * (uint64_t)(tn_round_up(nbytes, TN_VBYTES) / tn_itemsize(dtype));
    for (int i = 0; i < TN_LANES(uint64_t); i++) sum += total[i];
    return sum;
}

/* The even and the odd columns are summed apart, in fields of twice their width. */
TN_INLINE void sum_small_columns(uint64_t *totals, const char *x, int64_t row_stride, int64_t rows,
                                 int64_t cols, tn_dtype dtype) {
    enum { PIECE_BYTES = 2048, MOST_ROWS = 256 };
    const int size = (int)tn_itemsize(dtype), bits = 8 * size;
    const uint64_t low = even_fields(bits);
    union {
        vu64 vectors[PIECE_BYTES / TN_VBYTES];
        uint16_t of_1[PIECE_BYTES / 2];
        uint32_t of_2[PIECE_BYTES / 4];
        uint64_t of_4[PIECE_BYTES / 8];
    } sums[2];
    for (int64_t col = 0; col < cols; col += PIECE_BYTES / size) {
        const int64_t count = tn_min(cols - col, PIECE_BYTES / size), nbytes = count * size;
        for (int64_t first = 0; first < rows; first += MOST_ROWS) {
            const int64_t height = tn_min(rows - first, MOST_ROWS);
            for (int64_t row = 0; row < height; row += ROWS_AT_ONCE)
                for (int64_t i = 0, k = 0; i < nbytes; i += TN_VBYTES, k++) {
                    const char *p = x + (first + row) * row_stride + col * size + i;
                    vu64 even = {0}, odd = {0};
                    if (row) even = sums[0].vectors[k], odd = sums[1].vectors[k];
                    for (int64_t left = tn_min(height - row, ROWS_AT_ONCE); left; left--) {
                        const vu64 v = as_fields(tn_load_some_u8(p, nbytes - i), dtype);
                        even += v & low, odd += v >> bits & low;
                        p += row_stride;
                    }
                    sums[0].vectors[k] = even, sums[1].vectors[k] = odd;
                }
#define FIELD(side, k) \
    (size == 1 ? sums[side].of_1[k] : size == 2 ? sums[side].of_2[k] : sums[side].of_4[k])
            const uint64_t excess = bias_of(dtype) * (uint64_t)height;
            for (int64_t k = 0; k < count / 2; k++) {
                totals[col + 2 * k] += FIELD(0, k) - excess;
                totals[col + 2 * k + 1] += FIELD(1, k) - excess;
            }
            if (count % 2) totals[col + count - 1] += FIELD(0, count / 2) - excess;
#undef FIELD
        }
    }
}

#define SMALL_SUM(name, dtype)                                                                     \
    static void name##_across(tn_accumulators acc, const char *x, int64_t row_stride,              \
                              int64_t rows, int64_t cols, int64_t position) {                      \
        (void)position;                                                                            \
        sum_small_columns(acc.values, x, row_stride, rows, cols, dtype);                           \
    }                                                                                              \
    static void name##_along(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows, \
                             int64_t cols, int64_t position) {                                     \
        (void)position;                                                                            \
        for (int64_t r = 0; r < rows; r++)                                                         \
            ((uint64_t *)acc.values)[r] +=                                                         \
                sum_small_integers(x + r * row_stride, cols * tn_itemsize(dtype), dtype);          \
    }
SMALL_SUM(sum_bool, TN_BOOL)
SMALL_SUM(sum_i8, TN_INT8)
SMALL_SUM(sum_i16, TN_INT16)
SMALL_SUM(sum_i32, TN_INT32)
SMALL_SUM(sum_u8, TN_UINT8)
SMALL_SUM(sum_u16, TN_UINT16)
SMALL_SUM(sum_u32, TN_UINT32)

/* The place of the first bool that is `wanted`, or n. Borrowed memory may hold any byte for true.
 */
TN_INLINE int64_t find_bool(const char *x, int64_t n, bool wanted) {
    int64_t i = 0;
    for (; i + 2 * TN_VBYTES <= n; i += 2 * TN_VBYTES) {
        const vu8 a = tn_load_u8(x + i), b = tn_load_u8(x + i + TN_VBYTES);
        if (tn_any(wanted ? (a | b) != 0 : tn_minimum_u8(a, b) == 0)) break;
    }
    for (; i < n; i += TN_VBYTES) {
        const vu8 v = tn_load_some_u8(x + i, n - i);
        const uint64_t found = tn_mask_bits(wanted ? v != 0 : v == 0);
        if (found) return tn_min(i + __builtin_ctzll(found), n);
    }
    return n;
}

#define FIND_BOOL(name, wanted)                                                            \
    static void name(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows, \
                     int64_t cols, int64_t position) {                                     \
        uint8_t *best = acc.values;                                                        \
        for (int64_t r = 0; r < rows; r++) {                                               \
            const int64_t at =                                                             \
                best[r] == wanted ? cols : find_bool(x + r * row_stride, cols, wanted);    \
            if (at < cols) best[r] = wanted, ((int64_t *)acc.extra)[r] = position + at;    \
        }                                                                                  \
    }
FIND_BOOL(find_false, false)
FIND_BOOL(find_true, true)

#define FOLDER(name) {name##_along, name##_across}
#define EXTREMES(S) \
    [TN_FOLD_MIN] = FOLDER(min_##S), FOLDER(max_##S), FOLDER(min_##S##_arg), FOLDER(max_##S##_arg)

const tn_fold_kernels TN_ISA_NAME(tn_folds) = {
    {
        [TN_BOOL] = {FOLDER(sum_bool), [TN_FOLD_ARGMIN] = {find_false, NULL}, {find_true, NULL}},
        [TN_INT8] = {FOLDER(sum_i8), EXTREMES(i8)},
        [TN_INT16] = {FOLDER(sum_i16), EXTREMES(i16)},
        [TN_INT32] = {FOLDER(sum_i32), EXTREMES(i32)},
        [TN_INT64] = {FOLDER(sum_i64), [TN_FOLD_PRODUCT] = FOLDER(product_i64), EXTREMES(i64)},
        [TN_UINT8] = {FOLDER(sum_u8), EXTREMES(u8)},
        [TN_UINT16] = {FOLDER(sum_u16), EXTREMES(u16)},
        [TN_UINT32] = {FOLDER(sum_u32), EXTREMES(u32)},
        [TN_UINT64] = {EXTREMES(u64)},
        [TN_FLOAT16] = {FOLDER(sum_f16)},
        [TN_BFLOAT16] = {FOLDER(sum_bf16)},
        [TN_FLOAT32] = {FOLDER(sum_f32), FOLDER(squares_f32), FOLDER(product_f32), EXTREMES(f32)},
        [TN_FLOAT64] = {FOLDER(sum_f64), FOLDER(squares_f64), FOLDER(product_f64), EXTREMES(f64)},
        [TN_COMPLEX64] = {FOLDER(sum_c64), {squares_c64_along, NULL}},
        [TN_COMPLEX128] = {FOLDER(sum_c128), {squares_c128_along, NULL}},
    },
    {
        [TN_FLOAT16] = {FOLDER(short_f16)},
        [TN_BFLOAT16] = {FOLDER(short_bf16)},
        [TN_FLOAT32] = {FOLDER(short_f32), {short_squares_along, NULL}},
        [TN_COMPLEX64] = {FOLDER(short_c64)},
    }};
