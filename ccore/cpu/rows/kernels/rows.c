/* The kernels of cpu/rows/kernels.h. */
#include "cpu/rows/kernels.h"
#include "cpu/rows/kernels/common.h"

#define TN_TEMPLATE "cpu/rows/kernels/softmax.h"
#include "cpu/simd/each_width.h"
#define TN_TEMPLATE "cpu/rows/kernels/norm.h"
#include "cpu/simd/each_width.h"
#define TN_TEMPLATE "cpu/rows/kernels/losses.h"
#include "cpu/simd/each_width.h"

/* Strictly in order, so that running sums of positive terms never decrease. Few columns are each a
 * chain of dependent steps, and two slabs' chains overlap. Short rows too are taken down the
 * columns, since each would otherwise wait for the stores of the one before. */
#define SCAN(name, S, T, op)                                                                      \
    static void name(void *block, int64_t slabs, int64_t rows, int64_t cols) {                    \
        T *x = block;                                                                             \
        const int64_t size = rows * cols;                                                         \
        for (; cols < TN_LANES(T) && slabs > 0; slabs -= 2, x += (slabs > 0) * 2 * size)          \
            for (int64_t c = 0; c < cols; c++) {                                                  \
                T *y = slabs > 1 ? x + size : x, first = x[c], second = y[c];                     \
                for (int64_t i = c + cols; i < size; i += cols) {                                 \
                    first = first op x[i], second = second op y[i];                               \
                    x[i] = first, y[i] = second;                                                  \
                }                                                                                 \
            }                                                                                     \
        for (; cols <= 16 && rows > 16 && slabs > 0; slabs--, x += size) {                        \
            int64_t c = 0;                                                                        \
            for (; c + TN_LANES(T) <= cols; c += TN_LANES(T)) {                                   \
                v##S running = tn_load_##S(x + c);                                                \
                for (int64_t i = c + cols; i < size; i += cols)                                   \
                    tn_store_##S(x + i, running = running op tn_load_##S(x + i));                 \
            }                                                                                     \
            for (; c < cols; c++) {                                                               \
                T running = x[c];                                                                 \
                for (int64_t i = c + cols; i < size; i += cols) x[i] = running = running op x[i]; \
            }                                                                                     \
        }                                                                                         \
        for (; slabs > 0; slabs--, x += cols)                                                     \
            for (int64_t r = 1; r < rows; r++, x += cols) {                                       \
                int64_t c = 0;                                                                    \
                for (; c + TN_LANES(T) <= cols; c += TN_LANES(T))                                 \
                    tn_store_##S(x + cols + c, tn_load_##S(x + c) op tn_load_##S(x + cols + c));  \
                for (; c < cols; c++) x[cols + c] = x[c] op x[cols + c];                          \
            }                                                                                     \
    }
SCAN(sum_integers, u64, uint64_t, +)
SCAN(multiply_integers, u64, uint64_t, *)
SCAN(sum_reals, f64, double, +)
SCAN(multiply_reals, f64, double, *)

static void sum_complex(void *block, int64_t slabs, int64_t rows, int64_t cols) {
    sum_reals(block, slabs, rows, 2 * cols);
}

static void multiply_complex(void *block, int64_t slabs, int64_t rows, int64_t cols) {
    for (double *x = block; slabs > 0; slabs--, x += 2 * rows * cols) {
        double *y = x + 2 * cols, re = x[0], im = x[1];
        for (int64_t i = 0; i < 2 * (rows - 1) * cols; i += 2) {
            if (cols > 1) re = x[i], im = x[i + 1]; /* A lone column's stays in registers. */
            const double real = re * y[i] - im * y[i + 1];
            y[i + 1] = im = re * y[i + 1] + im * y[i];
            y[i] = re = real;
        }
    }
}

TN_INLINE vi64 key_of(vi64 bits, tn_dtype dtype) {
    if (dtype == TN_UINT64) return bits ^ INT64_MIN;
    const vf64 x = (vf64)bits + 0; /* -0 becomes 0. */
    return tn_select_i64(x != x, tn_splat_i64(INT64_MAX), (vi64)x ^ ((x < 0) & INT64_MAX));
}

static void to_keys(int64_t *block, int64_t n, tn_dtype dtype) {
    for (; n >= TN_LANES(int64_t); n -= TN_LANES(int64_t), block += TN_LANES(int64_t))
        tn_store_i64(block, key_of(tn_load_i64(block), dtype));
    if (n) tn_store_first_i64(block, key_of(tn_load_first_i64(block, n), dtype), n);
}

static int64_t first_above(const int64_t *keys, int64_t n, int64_t bar) {
    int64_t i = 0;
    while (i + TN_LANES(int64_t) <= n && !tn_any((vi8)(tn_load_i64(keys + i) > bar)))
        i += TN_LANES(int64_t);
    while (i < n && keys[i] <= bar) i++;
    return i;
}

/* An insertion sort without branches, with a column in each lane. It keeps the best `k`. */
TN_INLINE void rank_lanes(tn_key_row *places, const tn_key_row *keys, int64_t rows, int64_t c,
                          int k) {
    vi64 best[TN_MOST_RANKED] = {0}, where[TN_MOST_RANKED] = {0};
    for (int64_t r = 0; r < rows; r++) {
        vi64 key = tn_load_i64(keys[r].of + c), row = tn_splat_i64(r), moves = {0};
#pragma GCC unroll 4
        for (int s = 0; s < k; s++) {
            moves |= (key > best[s]) | -(int64_t)(r == s);
            const vi64 former = best[s], former_row = where[s];
            best[s] = tn_select_i64(moves, key, former), key = tn_select_i64(moves, former, key);
            where[s] = tn_select_i64(moves, row, former_row);
            row = tn_select_i64(moves, former_row, row);
        }
    }
#pragma GCC unroll 4
    for (int s = 0; s < k; s++) tn_store_i64(places[s].of + c, where[s]);
}

static void rank_columns(tn_key_row *places, const tn_key_row *keys, int64_t rows, int64_t count,
                         int64_t k) {
    for (int64_t c = 0; c < count; c += TN_LANES(int64_t))
        k == 1   ? rank_lanes(places, keys, rows, c, 1)
        : k == 2 ? rank_lanes(places, keys, rows, c, 2)
                 : rank_lanes(places, keys, rows, c, TN_MOST_RANKED);
}

#define NORMALIZE(S)                                                        \
    {tn_normalize_slabs_##S, tn_softmax_columns_##S, tn_softmax_absorb_##S, \
     tn_softmax_finish_##S,  tn_summarize_rows_##S,  tn_scaled_exp_##S}

const tn_row_kernels TN_ISA_NAME(tn_rows) = {
    .f32 = NORMALIZE(f32),
    .f64 = NORMALIZE(f64),
    .integer = {sum_integers, multiply_integers},
    .real = {sum_reals, multiply_reals},
    .complex_ = {sum_complex, multiply_complex},
    .to_keys = to_keys,
    .first_above = first_above,
    .rank_columns = rank_columns,
};
