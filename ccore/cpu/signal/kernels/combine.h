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

static void FN(combine)(char *dst, const char *src, int64_t length, const tn_taps *taps,
                        int64_t begin, int64_t end, int64_t origin) {
    const int64_t lanes = TN_LANES(REAL), width = taps->width * BY_WIDTH(2, 1);
    const tn_span *const spans = taps->spans;
    const REAL *weights = (const REAL *)taps->weights + begin * width;
    REAL *y = (REAL *)dst;
    if (length == 1) { /* A lone signal. */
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
        if (TN_UNLIKELY(count == 0)) {
            memset(y, 0, (size_t)length * sizeof *y);
        } else if (length >= lanes) {
            int64_t c = 0;
            for (; c + 4 * lanes <= length; c += 4 * lanes)
                FN(combine_vectors)(y + c, x + c, length, weights, count, 4);
            if (c + 2 * lanes <= length) {
                FN(combine_vectors)(y + c, x + c, length, weights, count, 2);
                c += 2 * lanes;
            }
            for (; c < length; c += lanes) { /* The last vector overlaps the one before it. */
                const int64_t at = tn_min(c, length - lanes);
                FN(combine_vectors)(y + at, x + at, length, weights, count, 1);
            }
        } else if (length >= 4) {
            VEC sum = weights[0] * FN(load_first)(x, length);
            for (int64_t k = 1; k < count; k++)
                sum += weights[k] * FN(load_first)(x + k * length, length);
            FN(store_first)(y, sum, length);
        } else {
            for (int64_t c = 0; c < length; c++) {
                REAL sum = weights[0] * x[c];
                for (int64_t k = 1; k < count; k++) sum += weights[k] * x[k * length + c];
                y[c] = sum;
            }
        }
    }
}
