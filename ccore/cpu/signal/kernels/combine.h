/* Weighted sums of rows, for cpu/simd/each_width.h. Only the rows of a span are read, so a NaN goes
 * no further than the filter reaches, and a lone weight of 1 copies. */

TN_INLINE void FN(combine_vectors)(REAL *y, const REAL *x, int64_t length, const REAL *weights,
                                   int64_t count, int vectors) {
    VEC sums[4];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) sums[v] = weights[0] * FN(load)(x + v * TN_LANES(REAL));
    for (int64_t k = 1; k < count; k++) {
        x += length;
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) sums[v] += weights[k] * FN(load)(x + v * TN_LANES(REAL));
    }
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) FN(store)(y + v * TN_LANES(REAL), sums[v]);
}

/* The first `n` elements of a sum of rows that are `length` apart. */
TN_INLINE void FN(combine_row)(REAL *y, const REAL *x, int64_t n, int64_t length,
                               const REAL *weights, int64_t count) {
    const int64_t lanes = TN_LANES(REAL);
    if (TN_UNLIKELY(count == 0)) {
        memset(y, 0, (size_t)n * sizeof *y);
    } else if (n >= lanes) {
        int64_t c = 0;
        for (; c + 4 * lanes <= n; c += 4 * lanes)
            FN(combine_vectors)(y + c, x + c, length, weights, count, 4);
        if (c + 2 * lanes <= n) {
            FN(combine_vectors)(y + c, x + c, length, weights, count, 2);
            c += 2 * lanes;
        }
        for (; c < n; c += lanes) { /* The last vector overlaps the one before it. */
            const int64_t at = tn_min(c, n - lanes);
            FN(combine_vectors)(y + at, x + at, length, weights, count, 1);
        }
    } else if (n >= 4) {
        VEC sum = weights[0] * FN(load_first)(x, n);
        for (int64_t k = 1; k < count; k++) sum += weights[k] * FN(load_first)(x + k * length, n);
        FN(store_first)(y, sum, n);
    } else {
        for (int64_t c = 0; c < n; c++) {
            REAL sum = weights[0] * x[c];
            for (int64_t k = 1; k < count; k++) sum += weights[k] * x[k * length + c];
            y[c] = sum;
        }
    }
}

static TN_NOINLINE void FN(combine_chains)(REAL *y, const REAL *x, int64_t length,
                                           const REAL *weights, int64_t count) {
    enum { MOST = 256 };
    REAL part[MOST];
    double totals[MOST];
    for (int64_t c = 0; c < length; c += MOST) {
        const int64_t n = tn_min(length - c, MOST);
        for (int64_t i = 0; i < n; i++) totals[i] = -0.0;
        for (int64_t k = 0; k < count; k += TN_CHAIN_TAPS) {
            const int64_t taps = tn_min(count - k, TN_CHAIN_TAPS);
            FN(combine_row)(part, x + k * length + c, n, length, weights + k, taps);
            for (int64_t i = 0; i < n; i++) totals[i] += part[i];
        }
        for (int64_t i = 0; i < n; i++) y[c + i] = (REAL)totals[i];
    }
}

static void FN(combine)(char *dst, const char *src, int64_t length, const tn_taps *taps,
                        int64_t begin, int64_t end, int64_t origin) {
    const int64_t width = taps->width * BY_WIDTH(2, 1);
    const tn_span *const spans = taps->spans;
    const REAL *weights = (const REAL *)taps->weights + begin * width;
    REAL *y = (REAL *)dst;
    if (length == 1 && taps->width <= TN_CHAIN_TAPS) { /* A lone signal. */
        for (int64_t i = begin; i < end; i++, weights += width) {
            const int64_t count = spans[i].end - spans[i].first;
            const REAL *x = (const REAL *)src + (spans[i].first - origin);
            REAL sum = count ? weights[0] * x[0] : 0;
            for (int64_t k = 1; k < count; k++) sum += weights[k] * x[k];
            *y++ = sum;
        }
        return;
    }
    for (int64_t i = begin; i < end; i++, y += length, weights += width) {
        const int64_t count = spans[i].end - spans[i].first;
        const REAL *x = (const REAL *)src + (spans[i].first - origin) * length;
        if (TN_UNLIKELY(count > TN_CHAIN_TAPS))
            FN(combine_chains)(y, x, length, weights, count);
        else
            FN(combine_row)(y, x, length, length, weights, count);
    }
}
