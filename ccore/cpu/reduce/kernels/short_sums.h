/* Sums whose result is no wider than float32. Converting every value to float64 would take most of
 * their time, so eight vectors at a time are first summed in float32, as a tree. What is left over,
 * and whatever float32 cannot hold, goes to the kernels that work wholly in float64.
 *
 * Include it after those. It has no include guard. */

/* A row may end with half a tree, but docs/dtypes.md keeps sums of fewer terms in float64. */
enum { TREE = 8, LEAST_TERMS = 64 };

/* Never long rows, which alone are added in another order: a row's bits must not depend on how many
 * it is folded with. */
TN_INLINE bool streams_rows(int64_t rows, int64_t row_bytes) {
    return TN_VBYTES < 64 && row_bytes < LONG_ROW_BYTES && rows * row_bytes >= MANY_ROWS_BYTES;
}

/* The terms in a vector's worth of bytes. Two 16-bit values share a lane. */
TN_INLINE vf32 leaf(tn_dtype dtype, const char *p) {
    const vu32 bits = tn_load_u32(p);
    if (dtype == TN_FLOAT16) return tn_load_f16(p) + tn_load_f16(p + TN_VBYTES / 2);
    return dtype == TN_BFLOAT16 ? (vf32)(bits << 16) + (vf32)(bits & 0xFFFF0000) : (vf32)bits;
}

/* A tree's leaves are as above, or the squares of those, or have a column in each lane. */
typedef enum { PLAIN, SQUARED, ACROSS } leaves;

/* The leaves are in pairs, `stride` apart within each. */
TN_INLINE vf32 half_tree(tn_dtype dtype, leaves kind, const char *p, int64_t stride,
                         int64_t pair_stride) {
    vf32 pairs[2];
#pragma GCC unroll 2
    for (int k = 0; k < 2; k++, p += pair_stride) {
        const vf32 a = kind == ACROSS ? tn_load_as(dtype, p) : leaf(dtype, p);
        const vf32 b = kind == ACROSS ? tn_load_as(dtype, p + stride) : leaf(dtype, p + stride);
        pairs[k] = kind == SQUARED ? tn_fma_f32(a, a, b * b) : a + b;
    }
    return pairs[0] + pairs[1];
}

TN_INLINE vf32 tree(tn_dtype dtype, leaves kind, const char *p, int64_t stride,
                    int64_t pair_stride) {
    return half_tree(dtype, kind, p, stride, pair_stride) +
           half_tree(dtype, kind, p + 2 * pair_stride, stride, pair_stride);
}

typedef struct {
    vf64 low, high;
} wide_sums;

TN_INLINE void add_tree(wide_sums *sums, vf32 sum) {
    sums->low += tn_widen_low(sum), sums->high += tn_widen_high(sum);
}

/* Of `count` rows, which are `apart` bytes from one another. */
TN_INLINE void sum_trees(wide_sums *out, int count, tn_dtype dtype, bool squares, const char *x,
                         int64_t apart, int64_t trees) {
    const leaves kind = squares ? SQUARED : PLAIN;
    wide_sums sums[STREAMS] = {0};
    if (count == 1 && TN_VBYTES < 64 && trees * TREE * TN_VBYTES >= LONG_ROW_BYTES) {
        const int64_t quarter = trees * TREE / STREAMS * TN_VBYTES;
        for (; trees; trees--, x += 2 * TN_VBYTES)
            add_tree(sums, tree(dtype, kind, x, TN_VBYTES, quarter));
    }
    for (; trees; trees--, x += TREE * TN_VBYTES) {
#pragma GCC unroll 8
        for (int line = 0; count == 1 && FETCH_AHEAD > 0 && line < TREE * TN_VBYTES; line += 64)
            tn_fetch(x + line, FETCH_AHEAD);
#pragma GCC unroll 4
        for (int k = 0; k < count; k++)
            add_tree(sums + k, tree(dtype, kind, x + k * apart, TN_VBYTES, 2 * TN_VBYTES));
    }
#pragma GCC unroll 4
    for (int k = 0; k < count; k++) out[k] = sums[k];
}

/* Adds up the lanes into the first `parts`. Returns false if a tree overflowed, or if squares are
 * so small that those which underflowed could count. */
TN_INLINE bool join_lanes(vf64 *out, wide_sums sums, bool squares, int parts) {
    vf64 all = sums.low + sums.high;
#pragma GCC unroll 3
    for (int bytes = TN_VBYTES / 2; bytes >= 8 * parts; bytes /= 2)
        all += (vf64)tn_upper_bytes((vu8)all, bytes);
    *out = all;
    return isfinite(all[0] + all[parts - 1]) && (!squares || all[0] > 0x1p-90);
}

#define SHORT_ALONG(name, wide, IN, dtype, squares, parts)                                         \
    TN_INLINE void name##_rows(int count, double *values, const char *x, int64_t row_stride,       \
                               int64_t apart, int64_t n) {                                         \
        const int64_t each = TREE * TN_LANES(IN);                                                  \
        wide_sums sums[STREAMS];                                                                   \
        sum_trees(sums, count, dtype, squares, x, apart * row_stride, n / each);                   \
        for (int r = 0; r < count; r++) {                                                          \
            const IN *row = (const IN *)(x + r * apart * row_stride);                              \
            vf64 sum = {0};                                                                        \
            int64_t done = n / each * each;                                                        \
            if (each / 2 >= LEAST_TERMS * parts && n - done >= each / 2) {                         \
                add_tree(sums + r,                                                                 \
                         half_tree(dtype, squares ? SQUARED : PLAIN, (const char *)(row + done),   \
                                   TN_VBYTES, 2 * TN_VBYTES));                                     \
                done += each / 2;                                                                  \
            }                                                                                      \
            if (done && !join_lanes(&sum, sums[r], squares, parts)) done = 0, sum = (vf64){0};     \
            if (done < n) sum += wide##_row(row + done, n - done, parts);                          \
            for (int k = 0; k < parts; k++) values[r * apart * parts + k] += sum[k];               \
        }                                                                                          \
    }                                                                                              \
    static void name##_along(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows, \
                             int64_t cols, int64_t position) {                                     \
        (void)position;                                                                            \
        const int64_t n = cols * parts;                                                            \
        const int64_t quarter = streams_rows(rows, n * (int64_t)sizeof(IN)) ? rows / STREAMS : 0;  \
        double *values = acc.values;                                                               \
        for (int64_t r = 0; r < quarter; r++)                                                      \
            name##_rows(STREAMS, values + r * parts, x + r * row_stride, row_stride, quarter, n);  \
        for (int64_t r = STREAMS * quarter; r < rows; r++)                                         \
            name##_rows(1, values + r * parts, x + r * row_stride, row_stride, 0, n);              \
    }
SHORT_ALONG(short_f16, sum_f16, uint16_t, TN_FLOAT16, false, 1)
SHORT_ALONG(short_bf16, sum_bf16, uint16_t, TN_BFLOAT16, false, 1)
SHORT_ALONG(short_f32, sum_f32, float, TN_FLOAT32, false, 1)
SHORT_ALONG(short_c64, sum_f32, float, TN_FLOAT32, false, 2)
SHORT_ALONG(short_squares, squares_f32, float, TN_FLOAT32, true, 1)

TN_INLINE void short_across(tn_dtype dtype, tn_fold_kernel wide, tn_accumulators acc, const char *x,
                            int64_t row_stride, int64_t rows, int64_t cols, int64_t position) {
    enum { LANES = TN_LANES(float) };
    const int64_t size = tn_itemsize(dtype);
    /* The last columns take a second pass, which costs too much where they are much of a row. */
    const int64_t width = cols % LANES && cols < 4 * LANES ? 0 : cols / LANES * LANES;
    const int64_t height = width ? rows / TREE * TREE : 0;
    double *const values = acc.values;
    /* Eight short rows side by side are no stream that the CPU sees. Four distant pairs are four.
     */
    const bool by_quarters = TN_VBYTES < 64 && row_stride <= 1024;
    const int64_t apart = (by_quarters ? height / 4 : 2) * row_stride;
    for (int64_t trees = 0; trees < height / TREE; trees++) {
        const char *band = x + trees * (by_quarters ? 2 : TREE) * row_stride;
        int64_t c = 0;
        for (; c < width; c += LANES) {
            const vf32 sum = tree(dtype, ACROSS, band + c * size, row_stride, apart);
            if (TN_UNLIKELY(tn_any_nan(sum - sum, sum))) break;
            double *low = values + c, *high = low + LANES / 2;
            tn_store_f64(low, tn_load_f64(low) + tn_widen_low(sum));
            tn_store_f64(high, tn_load_f64(high) + tn_widen_high(sum));
        }
        for (int pair = 0; c < width && pair < TREE / 2; pair++)
            wide((tn_accumulators){values + c, acc.extra}, band + pair * apart + c * size,
                 row_stride, 2, width - c, position);
    }
    if (width < cols && height)
        wide((tn_accumulators){values + width, acc.extra}, x + width * size, row_stride, height,
             cols - width, position);
    if (height < rows)
        wide(acc, x + height * row_stride, row_stride, rows - height, cols, position);
}

#define SHORT_ACROSS(S, dtype)                                                             \
    static void short_##S##_across(tn_accumulators acc, const char *x, int64_t row_stride, \
                                   int64_t rows, int64_t cols, int64_t position) {         \
        short_across(dtype, sum_##S##_across, acc, x, row_stride, rows, cols, position);   \
    }
SHORT_ACROSS(f16, TN_FLOAT16)
SHORT_ACROSS(bf16, TN_BFLOAT16)
SHORT_ACROSS(f32, TN_FLOAT32)

static void short_c64_across(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                             int64_t cols, int64_t position) {
    short_f32_across(acc, x, row_stride, rows, 2 * cols, position);
}
