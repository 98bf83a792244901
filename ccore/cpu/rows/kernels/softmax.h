/* Softmax kernels: a template for cpu/simd/each_width.h.
 *
 * Maxima may pass over NaN, which reaches the whole row through the sum. They start from the least
 * finite value, so that a stretch of -inf adds 0 rather than NaN. */

TN_INLINE VEC FN(lowest)(void) { return NUM(-BY_WIDTH(FLT_MAX, DBL_MAX)); }

TN_INLINE VEC FN(row_maximum)(const REAL *x, int64_t n) {
    VEC m[4] = {FN(load)(x + n - LANES), FN(lowest)(), FN(lowest)(), FN(lowest)()};
    int64_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
#pragma GCC unroll 4
        for (int u = 0; u < 4; u++) m[u] = FN(max)(FN(load)(x + i + u * LANES), m[u]);
    }
    for (; i + LANES <= n; i += LANES) m[1] = FN(max)(FN(load)(x + i), m[1]);
    return FN(fold_lanes)(FN(max)(FN(max)(m[0], m[1]), FN(max)(m[2], m[3])), true);
}

/* Rows longer than a vector. */
TN_INLINE void FN(softmax_rows)(REAL *dst, const REAL *src, int64_t rows, int64_t n, bool log,
                                const tn_lead *lead) {
    const int64_t group = FN(group_size)(n);
    const tn_lead ahead = lead_or(lead, group * n * (int64_t)sizeof(REAL));
    for (; rows > 0; rows -= group, dst += group * n, src += group * n) {
        const int64_t count = tn_min(rows, group);
        VEC maxima[GROUP];
        REAL factors[GROUP];
        for (int64_t r = 0; r < count; r++) maxima[r] = FN(row_maximum)(src + r * n, n);
        for (int64_t r = 0; r < count; r++) {
            const double sum = FN(add_up)(log ? TERM_EXP : TERM_STORED_EXP, dst + r * n,
                                          src + r * n, n, maxima[r], ahead)
                                   .sum;
            factors[r] = (REAL)(log ? sum : 1 / sum);
        }
        for (int64_t r = 0; log && r < count; r++) factors[r] = FN(log)(NUM(factors[r]))[0];
        for (int64_t r = 0; r < count; r++) {
            const REAL *from = (log ? src : dst) + r * n;
            const VEC maximum = maxima[r], factor = NUM(factors[r]);
            REAL *to = dst + r * n;
            FOR_VECTORS(i, some, n, {
                const VEC x = FN(load_some)(from + i, some);
                FN(store_some)(to + i, log ? x - maximum - factor : x * factor, some);
            });
        }
        if (rows <= group) break;
    }
}

/* Slabs no larger than a vector. Each store runs into the next slabs, so those are loaded first. */
TN_INLINE void FN(softmax_packed)(REAL *dst, const REAL *src, tn_slabs shape, bool log) {
    const FN(packing) p = FN(pack)((int)shape.length, (int)shape.inner);
    const int64_t n = shape.outer * shape.length * shape.inner;
    VEC next = FN(load_some)(src, n);
    for (int64_t i = 0; i < n; i += p.used) {
        const VEC shifted = next - FN(fold_packed)(next, &p, true), e = FN(exp_negative)(shifted);
        const VEC sum = FN(fold_packed)(e, &p, false);
        if (i + p.used < n) next = FN(load_some)(src + i + p.used, n - i - p.used);
        FN(store_some)(dst + i, log ? shifted - FN(log)(sum) : e / sum, n - i);
    }
}

/* One vector's width of columns. They are kept side by side, whatever sets of the cache the stride
 * would have them share. */
TN_INLINE void FN(softmax_strip)(REAL *dst, const REAL *src, int64_t rows, int64_t some,
                                 int64_t stride, bool log) {
    VEC strip[TN_SHORT_COLUMN], maximum = FN(lowest)(), sum = {0};
    for (int64_t r = 0; r < rows; r++) {
        strip[r] = FN(load_some)(src + r * stride, some);
        maximum = FN(max)(strip[r], maximum);
    }
    for (int64_t r = 0; r < rows;) {
        VEC part = {0};
        for (const int64_t end = tn_min(rows, r + 32); r < end; r++) {
            fetch_ahead(dst + r * stride, src + r * stride, 128);
            const VEC shifted = strip[r] - maximum, e = FN(exp_negative)(shifted);
            strip[r] = log ? shifted : e;
            part += e;
        }
        sum += part;
    }
    const VEC factor = log ? FN(log)(sum) : 1 / sum;
    for (int64_t r = 0; r < rows; r++)
        FN(store_some)(dst + r * stride, log ? strip[r] - factor : strip[r] * factor, some);
}

static void FN(softmax_columns)(void *dst, const void *src, int64_t rows, int64_t cols,
                                int64_t stride, bool log) {
    FOR_VECTORS(i, some, cols,
                FN(softmax_strip)((REAL *)dst + i, (const REAL *)src + i, rows, some, stride, log));
}

static void FN(softmax_slabs)(REAL *dst, const REAL *src, tn_slabs shape, bool log,
                              const tn_lead *lead) {
    const int64_t size = shape.length * shape.inner;
    if (size <= LANES)
        FN(softmax_packed)(dst, src, shape, log);
    else if (shape.inner > 1)
        for (int64_t i = 0; i < shape.outer * size; i += size)
            FN(softmax_columns)(dst + i, src + i, shape.length, shape.inner, shape.inner, log);
    else if (log)
        FN(softmax_rows)(dst, src, shape.outer, size, true, lead);
    else
        FN(softmax_rows)(dst, src, shape.outer, size, false, lead);
}

static void FN(softmax_absorb)(void *maxima, void *sums, const void *src, int64_t rows,
                               int64_t cols, int64_t stride, bool first) {
    const int64_t ahead = rows * stride * (int64_t)sizeof(REAL);
    FOR_VECTORS(i, some, cols, {
        const REAL *x = (const REAL *)src + i;
        const VEC before = first ? FN(lowest)() : FN(load_some)((REAL *)maxima + i, some);
        VEC strip[TN_COLUMN_STEP], maximum = before, sum = {0};
        for (int64_t r = 0; r < rows; r++) {
            strip[r] = FN(load_some)(x + r * stride, some);
            maximum = FN(max)(strip[r], maximum);
        }
        for (int64_t r = 0; r < rows; r++) {
            tn_fetch(x + r * stride, ahead);
            sum += FN(exp_negative)(strip[r] - maximum);
        }
        if (!first)
            sum =
                FMA(FN(load_some)((REAL *)sums + i, some), FN(exp_negative)(before - maximum), sum);
        FN(store_some)((REAL *)maxima + i, maximum, some);
        FN(store_some)((REAL *)sums + i, sum, some);
    });
}

static void FN(softmax_finish)(void *dst, const void *src, int64_t rows, int64_t cols,
                               int64_t stride, const void *maxima, const void *factors, bool log) {
    const int64_t ahead = stride * (int64_t)sizeof(REAL) * (cols < 512 ? 8 : 1);
    for (int64_t r = 0; r < rows; r++) {
        const REAL *from = (const REAL *)src + r * stride;
        REAL *to = (REAL *)dst + r * stride;
        FOR_VECTORS(i, some, cols, {
            fetch_ahead(to + i, from + i, ahead);
            const VEC shifted =
                FN(load_some)(from + i, some) - FN(load_some)((const REAL *)maxima + i, some);
            const VEC factor = FN(load_some)((const REAL *)factors + i, some);
            FN(store_some)(to + i, log ? shifted - factor : FN(exp_negative)(shifted) * factor,
                           some);
        });
    }
}
