/* A symmetric matrix times a vector, for cpu/simd/each_width.h. Each element is read once, and
 * serves its own row and its mirror image's. */

/* Rows [i, i + count) of four columns. */
TN_INLINE void FN(symmetric_rows)(REAL *y, const REAL *a, int64_t stride, const REAL *x, int64_t i,
                                  int64_t count, const VEC *factors, VEC *dots) {
    const bool whole = count == TN_LANES(REAL);
    const VEC across = whole ? FN(load)(x + i) : FN(load_first)(x + i, count);
    VEC sum = whole ? FN(load)(y + i) : FN(load_first)(y + i, count);
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) {
        const REAL *at = a + k * stride + i;
        const VEC v = whole ? FN(load)(at) : FN(load_first)(at, count);
        sum = FMA(v, factors[k], sum);
        dots[k] = FMA(v, across, dots[k]);
    }
    whole ? FN(store)(y + i, sum) : FN(store_first)(y + i, sum, count);
}

/* A strip starts at a multiple of 4, so only the matrix's last columns are fewer. */
static void FN(symmetric)(char *product, tn_columns matrix, const char *vector, int n, int first,
                          int end) {
    const int64_t stride = matrix.stride, lanes = TN_LANES(REAL);
    const REAL *x = (const REAL *)vector;
    REAL *y = (REAL *)product;
    memset(y + first, 0, (size_t)(n - first) * sizeof *y);
    for (int j = first; j < end; j += 4) {
        const REAL *a = (const REAL *)matrix.data + j * stride;
        const int below = (int)tn_min(j + 4, n);
        for (int c = j; c < below; c++)
            for (int i = j; i < below; i++)
                y[i] += x[c] * (i < c ? a[(i - j) * stride + c] : a[(c - j) * stride + i]);
        if (below == n) return;
        const VEC factors[4] = {NUM(x[j]), NUM(x[j + 1]), NUM(x[j + 2]), NUM(x[j + 3])};
        VEC dots[4] = {NUM(0), NUM(0), NUM(0), NUM(0)};
        /* Counted from the end, vectors keep their places as the matrix shrinks. */
        const int64_t head = (n - below) % lanes;
        if (head) FN(symmetric_rows)(y, a, stride, x, below, head, factors, dots);
        for (int64_t i = below + head; i < n; i += lanes)
            FN(symmetric_rows)(y, a, stride, x, i, lanes, factors, dots);
        REAL sums[4][TN_LANES(REAL)];
        memcpy(sums, dots, sizeof sums);
#pragma GCC unroll 4
        for (int half = (int)lanes / 2; half; half /= 2)
#pragma GCC unroll 4
            for (int k = 0; k < 4; k++)
                for (int i = 0; i < half; i++) sums[k][i] += sums[k][i + half];
        for (int k = 0; k < 4; k++) y[j + k] += sums[k][0];
    }
}
