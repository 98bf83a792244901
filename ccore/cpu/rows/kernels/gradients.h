/* The gradients of softmax and of its logarithm: a template for cpu/simd/each_width.h. They are
 * y * (g - sum(g * y)), and g - exp(y) * sum(g). */

TN_INLINE VEC FN(softmax_term)(const REAL *y, const REAL *g, int64_t some, bool log) {
    return log ? FN(load_some)(g, some) : FN(load_some)(g, some) * FN(load_some)(y, some);
}

TN_INLINE void FN(softmax_slope)(REAL *dst, const REAL *y, const REAL *g, VEC sum, int64_t some,
                                 bool log) {
    const VEC value = FN(load_some)(y, some), slope = FN(load_some)(g, some);
    FN(store_some)(dst, log ? FMA(FN(exp_negative)(value), -sum, slope) : value * (slope - sum),
                   some);
}

static void FN(softmax_gradient_rows)(void *dst, const void *y, const void *g, int64_t rows,
                                      int64_t n, bool log) {
    const int64_t group = FN(group_size)(n), ahead = group * n * (int64_t)sizeof(REAL);
    for (int64_t first = 0; first < rows; first += group) {
        const int64_t count = tn_min(rows - first, group);
        REAL sums[GROUP], *to = (REAL *)dst + first * n;
        const REAL *values = (const REAL *)y + first * n, *slopes = (const REAL *)g + first * n;
        for (int64_t r = 0; r < count; r++) {
            double total = 0;
            for (int64_t at = r * n, end = at + n; at < end; at += 64 * LANES) {
                VEC sum = {0}, other = {0};
                FOR_VECTORS(i, some, tn_min(end - at, 64 * LANES), {
                    tn_fetch(to + at + i, 0);
                    const VEC next =
                        other + FN(softmax_term)(values + at + i, slopes + at + i, some, log);
                    other = sum, sum = next;
                });
                total += FN(fold_lanes)(sum + other, false)[0];
            }
            sums[r] = (REAL)total;
        }
        for (int64_t r = 0; r < count; r++, to += n, values += n, slopes += n) {
            const VEC sum = NUM(sums[r]);
            FOR_VECTORS(i, some, n, {
                tn_fetch(values + i, ahead), tn_fetch(slopes + i, ahead);
                FN(softmax_slope)(to + i, values + i, slopes + i, sum, some, log);
            });
        }
    }
}

static void FN(softmax_gradient_columns)(void *dst, const void *y, const void *g, int64_t rows,
                                         int64_t cols, int64_t stride, bool log) {
    enum { PART_ROWS = 256 };
    const REAL *values = y, *slopes = g;
    VEC sums[TN_GRADIENT_COLUMNS / LANES], parts[TN_GRADIENT_COLUMNS / LANES];
    const int64_t vectors = tn_ceil_div(cols, LANES);
    for (int64_t v = 0; v < vectors; v++) sums[v] = parts[v] = NUM(0);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t v = 0, at = r * stride; v < vectors; v++, at += LANES)
            parts[v] += FN(softmax_term)(values + at, slopes + at, cols - v * LANES, log);
        if ((r + 1) % PART_ROWS && r + 1 < rows) continue;
        for (int64_t v = 0; v < vectors; v++) sums[v] += parts[v], parts[v] = NUM(0);
    }
    for (int64_t r = rows; r-- > 0;)
        for (int64_t v = 0, at = r * stride; v < vectors; v++, at += LANES)
            FN(softmax_slope)((REAL *)dst + at, values + at, slopes + at, sums[v], cols - v * LANES,
                              log);
}
