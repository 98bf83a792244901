/* Group norm's passes over pixels whose channels are neighbours: a template for
 * cpu/simd/each_width.h. */

TN_INLINE void FN(add_widened)(double *totals, VEC v) {
    typedef double wide __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));
    *(wide *)totals += __builtin_convertvector(v, wide);
}

/* Adds a few rows of a strip of channels to its partial sums. Going along the rows, and not down
 * the channels, reads memory in its own order. */
TN_INLINE void FN(sum_rows)(int rows, int arrays, VEC *partials, const tn_pixels *p, int64_t row,
                            int64_t first, int64_t channels) {
    const int64_t stride = p->stride, ahead = 2 * rows * stride * (int64_t)sizeof(REAL);
    const REAL *x = (const REAL *)p->src + row * stride + first;
    const REAL *g = arrays == 4 ? (const REAL *)p->g + row * stride + first : NULL;
    const REAL *shifts = (const REAL *)p->terms + first;
    FOR_VECTORS(i, some, channels, {
        const VEC shift = FN(load)(shifts + i);
        VEC totals[4] = {{0}};
        UNROLL for (int r = 0; r < rows; r++) {
            const VEC deviation = FN(load_some)(x + r * stride + i, some) - shift;
            tn_fetch(x + r * stride + i, ahead);
            totals[0] += deviation, totals[1] = FMA(deviation, deviation, totals[1]);
            if (arrays < 4) continue;
            const VEC slope = FN(load_some)(g + r * stride + i, some);
            tn_fetch(g + r * stride + i, ahead);
            totals[2] += slope, totals[3] = FMA(slope, deviation, totals[3]);
        }
        UNROLL for (int k = 0; k < arrays; k++) *partials++ += totals[k];
    });
}

TN_INLINE void FN(sum_all_channels)(int arrays, double *sums, const tn_pixels *p) {
    enum { STRIP = 1024, TOGETHER = 4 };
    VEC partials[4 * STRIP / LANES];
    for (int64_t first = 0; first < p->channels; first += STRIP) {
        const int64_t channels = tn_min(p->channels - first, STRIP);
        const int64_t vectors = tn_ceil_div(channels, LANES);
        int64_t row = 0;
        memset(partials, 0, (size_t)(arrays * vectors) * sizeof(VEC));
        for (; row + TOGETHER <= p->rows; row += TOGETHER)
            FN(sum_rows)(TOGETHER, arrays, partials, p, row, first, channels);
        for (; row < p->rows; row++) FN(sum_rows)(1, arrays, partials, p, row, first, channels);
        for (int64_t v = 0; v < vectors; v++)
            UNROLL for (int k = 0; k < arrays; k++)
                FN(add_widened)(sums + k * p->pitch + first + v * LANES, partials[v * arrays + k]);
    }
}

static void FN(channel_sums)(double *sums, const tn_pixels *p) {
    if (p->g)
        FN(sum_all_channels)(4, sums, p);
    else
        FN(sum_all_channels)(2, sums, p);
}

TN_INLINE void FN(apply_terms)(int rows, bool has_g, REAL *dst, const tn_pixels *p, int64_t row) {
    const int64_t stride = p->stride, ahead = 2 * rows * stride * (int64_t)sizeof(REAL);
    const int64_t channels = p->channels;
    const REAL *shifts = p->terms, *factors = shifts + p->pitch, *offsets = factors + p->pitch;
    const REAL *weights = offsets + p->pitch, *x = (const REAL *)p->src + row * stride;
    const REAL *g = has_g ? (const REAL *)p->g + row * stride : NULL;
    REAL *y = dst + row * stride;
    FOR_VECTORS(i, some, channels, {
        const VEC shift = FN(load)(shifts + i), factor = FN(load)(factors + i);
        const VEC offset = FN(load)(offsets + i), weight = FN(load)(weights + i);
        UNROLL for (int r = 0; r < rows; r++) {
            const int64_t at = r * stride + i;
            const VEC deviation = FN(load_some)(x + at, some) - shift;
            const VEC rest = has_g ? FMA(FN(load_some)(g + at, some), weight, offset) : offset;
            tn_fetch(x + at, ahead), tn_fetch(y + at, ahead);
            FN(store_some)(y + at, FMA(deviation, factor, rest), some);
        }
    });
}

TN_INLINE void FN(apply_all_terms)(bool has_g, REAL *dst, const tn_pixels *p) {
    for (int64_t row = 0; row + 2 <= p->rows; row += 2) FN(apply_terms)(2, has_g, dst, p, row);
    if (p->rows % 2) FN(apply_terms)(1, has_g, dst, p, p->rows - 1);
}

static void FN(channel_terms)(void *dst, const tn_pixels *p) {
    if (p->g)
        FN(apply_all_terms)(true, dst, p);
    else
        FN(apply_all_terms)(false, dst, p);
}
