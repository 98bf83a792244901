/* Group norm, and the gradients of all three norms: a template for cpu/simd/each_width.h.
 *
 * With z the normalised row and h = g * weight, the input's gradient is
 * (h - mean(h) - z * mean(h * z)) / deviation. The moments are found again from the input, which
 * has to be read anyway. A row whose variance would overflow or vanish is first scaled into
 * `spare`.
 */

/* z = (x - mean - drift) * scale */
typedef struct {
    const REAL *x;
    REAL mean, drift, scale, inverse_deviation;
} FN(moments);

static TN_NOINLINE void FN(measure_extreme)(FN(moments) * m, REAL *spare, int64_t n,
                                            const tn_grouping *how) {
    const double root_eps = sqrt(how->eps);
    double largest = fmax(root_eps, DBL_MIN);
    for (int64_t i = 0; i < n; i++) largest = fmax(largest, fabs(m->x[i]));
    const double unit = isinf(largest) ? 1 : ldexp(1, -ilogb(largest));
    for (int64_t i = 0; i < n; i++) spare[i] = (REAL)(m->x[i] * unit);
    const FN(spread) s = FN(spread_of)(spare, n, how->centred);
    const double deviation = sqrt(s.variance);
    m->x = spare, m->mean = s.shift, m->drift = s.drift;
    m->scale = deviation == 0 && root_eps ? 0 : (REAL)(1 / hypot(deviation, root_eps * unit));
    m->inverse_deviation = (REAL)(1 / hypot(deviation / unit, root_eps));
}

/* The moments of as many rows from `first` on as go together. Returns their number. */
static int64_t FN(measure)(FN(moments) * moments, const tn_norm_rows *rows, int64_t first) {
    const tn_grouping *how = rows->how;
    const int64_t n = how->channels * how->run;
    const int64_t count = tn_min(rows->rows - first, n * GROUP <= TN_NORM_BATCH ? GROUP
                                                     : n * 2 <= TN_NORM_BATCH   ? 2
                                                                                : 1);
    for (int64_t r = 0; r < count; r++) {
        const REAL *x = (const REAL *)rows->src + (first + r) * rows->pitch;
        const FN(spread) s = FN(spread_of)(x, n, how->centred);
        const double variance = s.variance + how->eps;
        moments[r].x = x, moments[r].mean = s.shift, moments[r].drift = s.drift;
        if (variance > FN(least_variance) && variance < FN(greatest_variance))
            moments[r].scale = moments[r].inverse_deviation = (REAL)(1 / sqrt(variance));
        else
            FN(measure_extreme)(&moments[r], (REAL *)rows->spare + r * n, n, how);
    }
    return count;
}

TN_INLINE VEC FN(normalized)(const FN(moments) * m, int64_t at, int64_t some) {
    return (FN(load_some)(m->x + at, some) - m->mean - m->drift) * m->scale;
}

/* A row is cut into stretches: one for each run, or if runs are single elements, one in all. */
typedef struct {
    int64_t count, length;
    const REAL *weights, *biases; /* For each element of the only stretch, or else NULL. */
} FN(stretches);

TN_INLINE FN(stretches) FN(stretches_of)(const tn_norm_rows *rows) {
    const tn_grouping *how = rows->how;
    if (how->run > 1) return (FN(stretches)){how->channels, how->run, NULL, NULL};
    return (FN(stretches)){1, how->channels, rows->weight, rows->bias};
}

TN_INLINE REAL FN(of_channel)(const void *values, int64_t channel, REAL otherwise) {
    return values ? ((const REAL *)values)[channel] : otherwise;
}

/* What is fetched while one batch of rows is written: the next, or a later part of a long row. */
TN_INLINE int64_t FN(reach_of)(const tn_norm_rows *rows, int64_t count) {
    const int64_t n = rows->how->channels * rows->how->run;
    return count * (rows->rows > 1 ? rows->pitch : n) * (int64_t)sizeof(REAL);
}

static void FN(group_norm)(const tn_norm_rows *rows) {
    const FN(stretches) s = FN(stretches_of)(rows);
    FN(moments) moments[GROUP];
    for (int64_t first = 0, count; first < rows->rows; first += count) {
        count = FN(measure)(moments, rows, first);
        const int64_t ahead = FN(reach_of)(rows, count);
        for (int64_t r = 0; r < count; r++) {
            const FN(moments) m = moments[r];
            REAL *y = (REAL *)rows->dst + (first + r) * rows->pitch;
            if (rows->how->run == 1) {
                FOR_VECTORS(i, some, s.length, {
                    tn_fetch(m.x + i, ahead), tn_fetch(y + i, ahead);
                    const VEC w = s.weights ? FN(load_some)(s.weights + i, some) : NUM(1);
                    const VEC b = s.biases ? FN(load_some)(s.biases + i, some) : NUM(-0.0);
                    FN(store_some)(y + i, FMA(FN(normalized)(&m, i, some), w, b), some);
                });
                continue;
            }
            const REAL *x = m.x;
            for (int64_t c = 0; c < s.count; c++, x += s.length, y += s.length) {
                const VEC factor = NUM(FN(of_channel)(rows->weight, c, 1) * m.scale);
                const VEC bias = NUM(FN(of_channel)(rows->bias, c, -0.0));
                FOR_VECTORS(i, some, s.length, {
                    tn_fetch(x + i, ahead), tn_fetch(y + i, 1024);
                    const VEC deviation = FN(load_some)(x + i, some) - m.mean - m.drift;
                    FN(store_some)(y + i, FMA(deviation, factor, bias), some);
                });
            }
        }
    }
}

/* The sums of h and of h * z over a row, which also adds to the parameters' sums. */
TN_INLINE void FN(slope_sums)(double *plain, double *weighted, const tn_norm_rows *rows,
                              const FN(moments) m, const REAL *g, const REAL *dst) {
    const FN(stretches) s = FN(stretches_of)(rows);
    const bool by_runs = rows->how->run > 1;
    REAL *weight_sums = rows->weight_sums, *bias_sums = rows->bias_sums;
    const bool adds_each = weight_sums && !by_runs;
    double all = 0, all_products = 0;
    for (int64_t c = 0; c < s.count; c++) {
        double sum = 0, products = 0;
        for (int64_t at = c * s.length, end = at + s.length; at < end; at += 64 * LANES) {
            VEC sums = {0}, terms = {0};
            FOR_VECTORS(i, some, tn_min(end - at, 64 * LANES), {
                const int64_t k = at + i;
                VEC z = FN(normalized)(&m, k, some), h = FN(load_some)(g + k, some);
                if (some < LANES) z = (VEC)((MASK)z & FN(first_lanes)(some));
                tn_fetch(dst, k * (int64_t)sizeof(REAL));
                if (adds_each) {
                    FN(store_some)(weight_sums + k, FMA(h, z, FN(load_some)(weight_sums + k, some)),
                                   some);
                    FN(store_some)(bias_sums + k, h + FN(load_some)(bias_sums + k, some), some);
                }
                if (s.weights) h *= FN(load_some)(s.weights + k, some);
                sums += h, terms = FMA(h, z, terms);
            });
            FN(fold_two)(&sum, &products, sums, terms);
        }
        const double weight = by_runs ? FN(of_channel)(rows->weight, c, 1) : 1;
        all += weight * sum, all_products += weight * products;
        if (weight_sums && by_runs) weight_sums[c] += (REAL)products, bias_sums[c] += (REAL)sum;
    }
    *plain = all, *weighted = all_products;
}

static void FN(norm_gradient)(const tn_norm_rows *rows) {
    const FN(stretches) s = FN(stretches_of)(rows);
    const double share = 1 / (double)(s.count * s.length);
    FN(moments) moments[GROUP];
    double plain[GROUP], weighted[GROUP];
    for (int64_t first = 0, count; first < rows->rows; first += count) {
        count = FN(measure)(moments, rows, first);
        const int64_t ahead = FN(reach_of)(rows, count);
        const REAL *g = (const REAL *)rows->g + first * rows->pitch;
        REAL *y = rows->dst ? (REAL *)rows->dst + first * rows->pitch : NULL;
        for (int64_t r = 0; r < count; r++)
            FN(slope_sums)(&plain[r], &weighted[r], rows, moments[r], g + r * rows->pitch,
                           (y ? y : g) + r * rows->pitch);
        for (int64_t r = 0; y && r < count; r++) {
            const FN(moments) m = moments[r];
            const VEC offset = NUM(rows->how->centred ? -plain[r] * share : 0);
            const VEC slope = NUM(-weighted[r] * share);
            for (int64_t c = 0, at = 0; c < s.count; c++, at += s.length) {
                const REAL *from = g + r * rows->pitch + at;
                REAL *to = y + r * rows->pitch + at;
                VEC w = NUM(FN(of_channel)(rows->weight, c, 1));
                FOR_VECTORS(i, some, s.length, {
                    tn_fetch(m.x + at + i, ahead), tn_fetch(from + i, ahead);
                    if (s.weights) w = FN(load_some)(s.weights + i, some);
                    const VEC h = FMA(FN(load_some)(from + i, some), w, offset);
                    const VEC z = FN(normalized)(&m, at + i, some);
                    FN(store_some)(to + i, FMA(z, slope, h) * m.inverse_deviation, some);
                });
            }
        }
    }
}
