/* Householder's QR of one block of a tall matrix, and the product with its Q, for
 * cpu/simd/each_width.h. A reflector acts on the block's rows and on one row of `top`, where its
 * vector is 1. In a chunk's first block that row is the block's own, and `top` is NULL here. */

/* The products of `count` vectors with `width` columns. A lone vector is taken in several parts. */
TN_INLINE void FN(overlaps)(REAL (*sums)[WIDEST], const REAL *v, const REAL *c, int64_t stride,
                            int64_t height, int count, int width) {
    const int64_t apart = count == 1 ? TN_LANES(REAL) : 0;
    VEC dots[TN_GROUP][WIDEST] = {{{0}}};
    for (int64_t i = 0; i < height; i += TN_GROUP / count * TN_LANES(REAL)) {
        VEC x[WIDEST];
        UNROLL for (int g = 0; g < TN_GROUP; g++) {
            const VEC y = (VEC)tn_held(tn_load_u8(v + i + g * (apart ? apart : stride)));
            UNROLL for (int k = 0; k < width; k++) {
                if (apart || !g) x[k] = FN(load)(c + k * stride + i + g * apart);
                dots[g][k] = FMA(x[k], y, dots[g][k]);
            }
        }
    }
    UNROLL for (int k = 0; k < width; k++) {
        if (count == 1) dots[0][k] = (dots[0][k] + dots[1][k]) + (dots[2][k] + dots[3][k]);
        UNROLL for (int g = 0; g < count; g++) sums[g][k] = FN(lane_total)(dots[g][k]);
    }
}

/* Applies `count` reflectors to `width` columns, the last one first if `back`. */
TN_INLINE void FN(reflect_tile)(const tn_row_block *b, int first, REAL *c, REAL *top, bool back,
                                int count, int width) {
    const int64_t stride = b->stride, height = b->height;
    const REAL *v = (const REAL *)b->vectors + first * stride;
    const REAL *couplings = (const REAL *)b->couplings + first * TN_GROUP + first % TN_GROUP;
    REAL w[TN_GROUP][WIDEST];
    VEC factors[TN_GROUP][WIDEST];
    FN(overlaps)(w, v, c, stride, height, count, width);
    UNROLL for (int step = 0; step < count; step++) UNROLL for (int k = 0; k < width; k++) {
        const int g = back ? count - 1 - step : step;
        if (top) w[g][k] += top[k * b->n + first + g];
        UNROLL for (int done = 0; done < step; done++) {
            const int e = back ? count - 1 - done : done;
            w[g][k] += w[e][k] * couplings[tn_max(e, g) * TN_GROUP + tn_min(e, g)];
        }
        w[g][k] *= -couplings[g * TN_GROUP + g];
        if (top) top[k * b->n + first + g] += w[g][k];
        factors[g][k] = NUM(w[g][k]);
    }
    for (int64_t i = 0; i < height; i += TN_LANES(REAL)) {
        VEC x[WIDEST];
        UNROLL for (int k = 0; k < width; k++) x[k] = FN(load)(c + k * stride + i);
        UNROLL for (int g = 0; g < count; g++) {
            const VEC y = (VEC)tn_held(tn_load_u8(v + g * stride + i));
            UNROLL for (int k = 0; k < width; k++) x[k] = FMA(y, factors[g][k], x[k]);
        }
        UNROLL for (int k = 0; k < width; k++) FN(store)(c + k * stride + i, x[k]);
    }
}

/* Likewise to `columns` columns. */
TN_INLINE void FN(reflect_columns)(const tn_row_block *b, int first, REAL *c, REAL *top,
                                   int columns, bool back, int count) {
    for (int k = 0, width; k < columns; k += width) {
        REAL *tile = c + (int64_t)k * b->stride, *above = top ? top + k * b->n : NULL;
        width = columns - k == WIDEST + 1 ? 2 : (int)tn_min(columns - k, WIDEST);
        if (width == 3) FN(reflect_tile)(b, first, tile, above, back, count, 3);
        if (width == 2) FN(reflect_tile)(b, first, tile, above, back, count, 2);
        if (width == 1) FN(reflect_tile)(b, first, tile, above, back, count, 1);
    }
}

static TN_NOINLINE void FN(reflect_once)(const tn_row_block *b, int at, REAL *c, REAL *top,
                                         int columns) {
    FN(reflect_columns)(b, at, c, top, columns, false, 1);
}

static TN_NOINLINE REAL FN(overlap)(const REAL *x, const REAL *y, int64_t height) {
    REAL sum[1][WIDEST];
    FN(overlaps)(sum, x, y, 0, height, 1, 1);
    return sum[0][0];
}

/* Turns x into the vector of the reflector that moves all its length to `pivot`, with the sign that
 * LAPACK gives it. Returns the reflector's factor, which is 0 if x is. */
static REAL FN(annihilate)(REAL *pivot, REAL *x, int64_t height) {
    const REAL limit = BY_WIDTH(0x1p60f, 0x1p600);
    REAL squares = FN(overlap)(x, x, height);
    double alpha = *pivot;
    int exponent = 0;
    if (!(squares > 1 / limit && squares + alpha * alpha < limit)) {
        double largest = 0;
        for (int64_t i = 0; i < height; i++) largest = fmax(largest, fabs(x[i]));
        if (squares == 0 && largest == 0) return 0;
        if (!isfinite(largest = fmax(largest, fabs(alpha)))) return *pivot = NAN;
        frexp(largest, &exponent);
        for (int64_t i = 0; i < height; i++) x[i] = (REAL)ldexp(x[i], -exponent);
        alpha = ldexp(alpha, -exponent);
        squares = FN(overlap)(x, x, height);
    }
    const double beta = -copysign(sqrt(alpha * alpha + squares), alpha);
    const VEC scale = NUM(1 / (alpha - beta));
    for (int64_t i = 0; i < height; i += TN_LANES(REAL)) FN(store)(x + i, FN(load)(x + i) * scale);
    *pivot = (REAL)(exponent ? ldexp(beta, exponent) : beta);
    return (REAL)((beta - alpha) / beta);
}

static void FN(factor_block)(const tn_row_block *b, char *triangle) {
    const int n = b->n;
    const int64_t stride = b->stride;
    for (int k = 0; k < n; k++) {
        const int place = k % TN_GROUP, end = (int)tn_min(k - place + TN_GROUP, n);
        REAL *x = (REAL *)b->vectors + k * stride, *r = (REAL *)triangle + k * n;
        REAL *couplings = (REAL *)b->couplings + k * TN_GROUP, *top = b->is_first ? NULL : r + n;
        for (int i = 0; b->is_first && i < n; i++) r[i] = i <= k ? x[i] : 0;
        if (b->is_first) memset(x, 0, (size_t)(k + 1) * sizeof *x);
        couplings[place] = FN(annihilate)(r + k, x, b->height);
        if (b->is_first) x[k] = 1;
        FN(reflect_once)(b, k, x + stride, top, end - k - 1);
        for (int e = 0; e < place && end % TN_GROUP == 0; e++)
            couplings[e] = FN(overlap)(x + (e - place) * stride, x, b->height);
        if (place == TN_GROUP - 1)
            FN(reflect_columns)(b, k - place, x + stride, top, n - end, false, TN_GROUP);
    }
}

/* The later reflectors leave a column alone that has only zeros in their rows, so a triangular
 * `top` takes half the work. */
static void FN(expand_block)(const tn_row_block *b, char *columns, char *above, int count) {
    const int n = b->n;
    for (int k = 0; k < count; k += WIDEST) {
        const int width = (int)tn_min(count - k, WIDEST);
        REAL *c = (REAL *)columns + (int64_t)k * b->stride, *top = (REAL *)above + k * n;
        int used = 0;
        for (int t = 0; t < width; t++) {
            memset(c + t * b->stride, 0, (size_t)b->height * sizeof *c);
            if (b->is_first) memcpy(c + t * b->stride, top + t * n, (size_t)n * sizeof *c);
            int rows = n;
            while (rows > used && top[t * n + rows - 1] == 0) rows--;
            used = rows;
        }
        if (b->is_first) top = NULL;
        for (; used > n - n % TN_GROUP; used--) FN(reflect_once)(b, used - 1, c, top, width);
        for (int at = (int)tn_round_up(used, TN_GROUP); at; at -= TN_GROUP)
            FN(reflect_columns)(b, at - TN_GROUP, c, top, width, true, TN_GROUP);
    }
}
