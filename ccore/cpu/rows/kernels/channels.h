/* Group norm's passes over pixels whose channels are neighbours: a template for
 * cpu/simd/each_width.h. */

TN_INLINE void FN(add_widened)(double *totals, VEC v) {
    typedef double wide __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));
    *(wide *)totals += __builtin_convertvector(v, wide);
}

/* Down some neighbouring vectors of channels, which hide each other's latency. */
TN_INLINE void FN(sum_channels)(int vectors, int arrays, double *sums, const tn_pixels *p,
                                int64_t i, int64_t some) {
    const int64_t rows = p->rows, stride = p->stride, ahead = rows * stride * (int64_t)sizeof(REAL);
    const REAL *x = (const REAL *)p->src + i, *g = arrays == 4 ? (const REAL *)p->g + i : NULL;
    VEC shifts[4], totals[4][4] = {{{0}}};
    UNROLL for (int v = 0; v < vectors; v++) {
        shifts[v] = FN(load)((const REAL *)p->terms + i + v * LANES);
    }
    for (int64_t row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            const int64_t at = row * stride + v * LANES;
            const bool fetches = v * sizeof(VEC) % 64 == 0;
            const VEC deviation = FN(load_some)(x + at, some) - shifts[v];
            if (fetches) tn_fetch(x + at, ahead);
            totals[0][v] += deviation, totals[1][v] = FMA(deviation, deviation, totals[1][v]);
            if (arrays < 4) continue;
            const VEC slope = FN(load_some)(g + at, some);
            if (fetches) tn_fetch(g + at, ahead);
            totals[2][v] += slope, totals[3][v] = FMA(slope, deviation, totals[3][v]);
        }
    }
    UNROLL for (int k = 0; k < arrays; k++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            FN(add_widened)(sums + k * p->pitch + i + v * LANES, totals[k][v]);
        }
    }
}

TN_INLINE void FN(sum_all_channels)(int arrays, double *sums, const tn_pixels *p) {
    const int vectors = 8 / arrays;
    int64_t i = 0;
    for (; i + vectors * LANES <= p->channels; i += vectors * LANES)
        FN(sum_channels)(vectors, arrays, sums, p, i, LANES);
    FOR_VECTORS(k, some, p->channels - i, { FN(sum_channels)(1, arrays, sums, p, i + k, some); });
}

static void FN(channel_sums)(double *sums, const tn_pixels *p) {
    if (p->g)
        FN(sum_all_channels)(4, sums, p);
    else
        FN(sum_all_channels)(2, sums, p);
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
