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

TN_INLINE REAL FN(of_channel)(const void *values, int64_t channel, REAL otherwise) {
    return values ? ((const REAL *)values)[channel] : otherwise;
}

/* What is fetched while one batch of rows is written: the next, or a later part of a long row. */
TN_INLINE int64_t FN(reach_of)(const tn_norm_rows *rows, int64_t count) {
    const int64_t n = rows->how->channels * rows->how->run;
    return count * (rows->rows > 1 ? rows->pitch : n) * (int64_t)sizeof(REAL);
}

/* Where runs are single elements, a vector has several channels. Otherwise it has one. */
static void FN(group_norm)(const tn_norm_rows *rows) {
    const int64_t channels = rows->how->channels, run = rows->how->run;
    const REAL *weight = rows->weight, *bias = rows->bias;
    FN(moments) moments[GROUP];
    for (int64_t first = 0, count; first < rows->rows; first += count) {
        count = FN(measure)(moments, rows, first);
        const int64_t ahead = FN(reach_of)(rows, count);
        for (int64_t r = 0; r < count; r++) {
            const FN(moments) m = moments[r];
            const REAL *x = m.x;
            REAL *y = (REAL *)rows->dst + (first + r) * rows->pitch;
            if (run == 1)
                FOR_VECTORS(i, some, channels, {
                    tn_fetch(x + i, ahead), tn_fetch(y + i, ahead);
                    const VEC w = weight ? FN(load_some)(weight + i, some) : NUM(1);
                    const VEC b = bias ? FN(load_some)(bias + i, some) : NUM(-0.0);
                    FN(store_some)(y + i, FMA(FN(normalized)(&m, i, some), w, b), some);
                });
            for (int64_t c = 0; run > 1 && c < channels; c++, x += run, y += run) {
                const VEC factor = NUM(FN(of_channel)(weight, c, 1) * m.scale);
                const VEC b = NUM(FN(of_channel)(bias, c, -0.0));
                FOR_VECTORS(i, some, run, {
                    tn_fetch(x + i, ahead), tn_fetch(y + i, 1024);
                    const VEC deviation = FN(load_some)(x + i, some) - m.mean - m.drift;
                    FN(store_some)(y + i, FMA(deviation, factor, b), some);
                });
            }
        }
    }
}

/* Over a row: the sums of h and of h * z. */
typedef struct {
    double plain, weighted;
} FN(slopes);

/* These two also add to the parameters' sums, and fetch the lines of `dst`. */
TN_INLINE FN(slopes) FN(slopes_of_elements)(const tn_norm_rows *rows, const FN(moments) m,
                                            const REAL *g, const REAL *dst) {
    const int64_t n = rows->how->channels;
    const REAL *weight = rows->weight;
    REAL *weight_sums = rows->weight_sums, *bias_sums = rows->bias_sums;
    FN(slopes) total = {0, 0};
    for (int64_t at = 0; at < n; at += 64 * LANES) {
        VEC sums = {0}, products = {0};
        FOR_VECTORS(i, some, tn_min(n - at, 64 * LANES), {
            const int64_t k = at + i;
            VEC z = FN(normalized)(&m, k, some), h = FN(load_some)(g + k, some);
            if (some < LANES) z = (VEC)((MASK)z & FN(first_lanes)(some));
            tn_fetch(dst + k, 0);
            if (weight_sums) {
                FN(store_some)(weight_sums + k, FMA(h, z, FN(load_some)(weight_sums + k, some)),
                               some);
                FN(store_some)(bias_sums + k, h + FN(load_some)(bias_sums + k, some), some);
            }
            if (weight) h *= FN(load_some)(weight + k, some);
            sums += h, products = FMA(h, z, products);
        });
        FN(fold_two)(&total.plain, &total.weighted, sums, products);
    }
    return total;
}

TN_INLINE FN(slopes) FN(slopes_of_runs)(const tn_norm_rows *rows, const FN(moments) m,
                                        const REAL *g, const REAL *dst) {
    const int64_t channels = rows->how->channels, run = rows->how->run;
    const REAL *x = m.x, *weight = rows->weight;
    REAL *weight_sums = rows->weight_sums, *bias_sums = rows->bias_sums;
    FN(slopes) total = {0, 0};
    for (int64_t c = 0; c < channels; c++) {
        double sum = -0.0, moment = -0.0;
        for (int64_t left = run, n; left; left -= n, x += n, g += n, dst += n) {
            VEC sums = {0}, products = {0};
            n = tn_min(left, 64 * LANES);
            FOR_VECTORS(i, some, n, {
                const VEC h = FN(load_some)(g + i, some);
                tn_fetch(dst + i, 0);
                sums += h, products = FMA(h, FN(load_some)(x + i, some) - m.mean, products);
            });
            FN(fold_two)(&sum, &moment, sums, products);
        }
        const double product = (moment - m.drift * sum) * m.scale, w = FN(of_channel)(weight, c, 1);
        total.plain += w * sum, total.weighted += w * product;
        if (weight_sums) weight_sums[c] += (REAL)product, bias_sums[c] += (REAL)sum;
    }
    return total;
}

static void FN(norm_gradient)(const tn_norm_rows *rows) {
    const int64_t channels = rows->how->channels, run = rows->how->run, pitch = rows->pitch;
    const double share = 1 / (double)(channels * run);
    const REAL *weight = rows->weight;
    FN(moments) moments[GROUP];
    FN(slopes) slopes[GROUP];
    for (int64_t first = 0, count; first < rows->rows; first += count) {
        count = FN(measure)(moments, rows, first);
        const int64_t ahead = FN(reach_of)(rows, count);
        for (int64_t r = 0, at = first * pitch; r < count; r++, at += pitch) {
            const REAL *g = (const REAL *)rows->g + at, *y = rows->dst ? (REAL *)rows->dst + at : g;
            slopes[r] = run == 1 ? FN(slopes_of_elements)(rows, moments[r], g, y)
                                 : FN(slopes_of_runs)(rows, moments[r], g, y);
        }
        for (int64_t r = 0, at = first * pitch; rows->dst && r < count; r++, at += pitch) {
            const FN(moments) m = moments[r];
            const REAL *x = m.x, *g = (const REAL *)rows->g + at;
            REAL *y = (REAL *)rows->dst + at;
            /* The result is (h + (x - mean) * slope + offset) / deviation. */
            const double tilt = -slopes[r].weighted * share * m.scale;
            const VEC slope = NUM(tilt);
            const VEC offset =
                NUM((rows->how->centred ? -slopes[r].plain * share : 0) - tilt * m.drift);
            const int64_t n = run == 1 ? channels : run;
            const bool weighs_each = run == 1 && weight;
            for (int64_t c = 0; c < (run == 1 ? 1 : channels); c++, x += n, g += n, y += n) {
                VEC w = NUM(FN(of_channel)(weight, c, 1));
                FOR_VECTORS(i, some, n, {
                    tn_fetch(x + i, ahead), tn_fetch(g + i, ahead);
                    if (weighs_each) w = FN(load_some)(weight + i, some);
                    const VEC h = FMA(FN(load_some)(g + i, some), w, offset);
                    const VEC deviation = FN(load_some)(x + i, some) - m.mean;
                    FN(store_some)(y + i, FMA(deviation, slope, h) * m.inverse_deviation, some);
                });
            }
        }
    }
}
