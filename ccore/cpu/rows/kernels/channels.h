/* Group norm's passes over pixels whose channels are neighbours: a template for
 * cpu/simd/each_width.h. */

TN_INLINE void FN(add_widened)(double *totals, VEC v) {
    typedef double wide __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));
    *(wide *)totals += __builtin_convertvector(v, wide);
}

static void FN(channel_sums)(double *sums, const tn_pixels *p) {
    const int64_t rows = p->rows, stride = p->stride, ahead = rows * stride * (int64_t)sizeof(REAL);
    FOR_VECTORS(i, some, p->channels, {
        const REAL *x = (const REAL *)p->src + i, *g = p->g ? (const REAL *)p->g + i : NULL;
        const VEC shift = FN(load)((const REAL *)p->terms + i);
        VEC plain = {0}, squares = {0}, slopes = {0}, products = {0};
        for (int64_t at = 0; at < rows * stride; at += stride) {
            const VEC deviation = FN(load_some)(x + at, some) - shift;
            tn_fetch(x + at, ahead);
            plain += deviation, squares = FMA(deviation, deviation, squares);
            if (!g) continue;
            const VEC slope = FN(load_some)(g + at, some);
            tn_fetch(g + at, ahead);
            slopes += slope, products = FMA(slope, deviation, products);
        }
        FN(add_widened)(sums + i, plain), FN(add_widened)(sums + p->pitch + i, squares);
        if (g)
            FN(add_widened)(sums + 2 * p->pitch + i, slopes),
                FN(add_widened)(sums + 3 * p->pitch + i, products);
    });
}

static void FN(channel_terms)(void *dst, const tn_pixels *p) {
    const int64_t channels = p->channels, stride = p->stride,
                  ahead = 8 * stride * (int64_t)sizeof(REAL);
    const REAL *shifts = p->terms, *factors = shifts + p->pitch, *offsets = factors + p->pitch;
    const REAL *x = p->src, *g = p->g, *weights = offsets + p->pitch;
    REAL *y = dst;
    for (int64_t at = 0, end = p->rows * stride; at < end; at += stride)
        FOR_VECTORS(i, some, channels, {
            const VEC deviation = FN(load_some)(x + at + i, some) - FN(load)(shifts + i);
            VEC offset = FN(load)(offsets + i);
            tn_fetch(y + at + i, ahead);
            if (g) offset = FMA(FN(load_some)(g + at + i, some), FN(load)(weights + i), offset);
            FN(store_some)(y + at + i, FMA(deviation, FN(load)(factors + i), offset), some);
        });
}
