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

static FN(totals) FN(shifted_totals)(const REAL *x, int64_t n, REAL shift) {
    return FN(add_up)(TERM_SHIFTED, NULL, x, n, NUM(shift), 0);
}

TN_INLINE REAL FN(mean_of)(const REAL *x, int64_t n, const tn_grouping *how) {
    return how->centred
               ? (REAL)(FN(add_up)(TERM_PLAIN, NULL, x, n, NUM(0), 0).sum * (1 / (double)n))
               : 0;
}

/* Sets the drift, and returns the variance. */
TN_INLINE double FN(spread_of)(FN(moments) * m, int64_t n, const tn_grouping *how) {
    const FN(totals) t = FN(shifted_totals)(m->x, n, m->mean);
    const double drift = how->centred ? t.sum / (double)n : 0;
    const double spread = t.squares * (1 / (double)n) - drift * drift;
    m->drift = (REAL)drift;
    return spread < 0 ? 0 : spread;
}

static TN_NOINLINE void FN(measure_extreme)(FN(moments) * m, REAL *spare, int64_t n,
                                            const tn_grouping *how) {
    const double root_eps = sqrt(how->eps);
    double largest = fmax(root_eps, DBL_MIN);
    for (int64_t i = 0; i < n; i++) largest = fmax(largest, fabs(m->x[i]));
    const double unit = isinf(largest) ? 1 : ldexp(1, -ilogb(largest));
    for (int64_t i = 0; i < n; i++) spare[i] = (REAL)(m->x[i] * unit);
    m->x = spare;
    m->mean = how->centred ? (REAL)(FN(shifted_totals)(spare, n, 0).sum / (double)n) : 0;
    const double deviation = sqrt(FN(spread_of)(m, n, how));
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
        moments[r].x = (const REAL *)rows->src + (first + r) * rows->pitch;
        moments[r].mean = FN(mean_of)(moments[r].x, n, how);
    }
    for (int64_t r = 0; r < count; r++) {
        const double variance = FN(spread_of)(&moments[r], n, how) + how->eps;
        if (variance > BY_WIDTH(0x1p-100, 0x1p-960) && variance < BY_WIDTH(FLT_MAX, DBL_MAX))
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
            for (int64_t c = 0, at = 0; c < s.count; c++, at += s.length) {
                VEC w = NUM(FN(of_channel)(rows->weight, c, 1));
                VEC b = NUM(FN(of_channel)(rows->bias, c, -0.0));
                FOR_VECTORS(i, some, s.length, {
                    tn_fetch(m.x + at + i, ahead), tn_fetch(y + at + i, 1024);
                    if (s.weights) w = FN(load_some)(s.weights + i, some);
                    if (s.biases) b = FN(load_some)(s.biases + i, some);
                    FN(store_some)(y + at + i, FMA(FN(normalized)(&m, at + i, some), w, b), some);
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
    *plain = *weighted = 0;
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
            sum += FN(fold_lanes)(sums, false)[0], products += FN(fold_lanes)(terms, false)[0];
        }
        const double weight = by_runs ? FN(of_channel)(rows->weight, c, 1) : 1;
        *plain += weight * sum, *weighted += weight * products;
        if (weight_sums && by_runs) weight_sums[c] += (REAL)products, bias_sums[c] += (REAL)sum;
    }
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
