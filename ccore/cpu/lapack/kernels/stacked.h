/* Small matrices, one in each lane, for cpu/simd/each_width.h. The steps are LAPACK's unblocked
 * ones; where it would branch, the lanes select. */

/* `size` elements of each of `count` items, `step` apart. Spare lanes repeat the first. */
static void FN(into_lanes)(VEC *to, const REAL *from, int64_t step, int count, int size) {
    for (int lane = 0; lane < TN_LANES(REAL); lane++) {
        const REAL *item = from + (lane < count ? lane : 0) * step;
#pragma GCC unroll 4
        for (int i = 0; i < size; i++) ((REAL *)(to + i))[lane] = item[i];
    }
}

static void FN(out_of_lanes)(REAL *to, int64_t step, const VEC *from, int count, int size) {
    for (int lane = 0; lane < count; lane++)
#pragma GCC unroll 4
        for (int i = 0; i < size; i++) to[lane * step + i] = ((const REAL *)(from + i))[lane];
}

/* Exchanges element j of a column with the one that `pivot` names in each lane. */
TN_INLINE void FN(exchange)(VEC *column, int n, int j, VEC pivot) {
    const VEC old = column[j];
    VEC chosen = old;
    for (int i = j + 1; i < n; i++) {
        const MASK here = (MASK)(pivot == NUM(i));
        chosen = SELECT(here, column[i], chosen);
        column[i] = SELECT(here, old, column[i]);
    }
    column[j] = chosen;
}

/* Applies the first `steps` exchanges and eliminations to a column. */
TN_INLINE void FN(eliminate)(VEC *column, const VEC *a, const VEC *pivots, int n, int steps) {
    for (int j = 0; j < steps; j++) {
        FN(exchange)(column, n, j, pivots[j]);
        for (int i = j + 1; i < n; i++) column[i] -= a[j * n + i] * column[j];
    }
}

static void FN(solve_stacked)(const tn_small_matrices *s, int64_t first, int count) {
    const int n = s->n;
    VEC a[TN_MOST_STACKED * TN_MOST_STACKED], pivots[TN_MOST_STACKED], x[TN_MOST_STACKED];
    VEC info = NUM(0);
    REAL *matrices = (REAL *)s->a + first * n * n;
    FN(into_lanes)(a, matrices, n * n, count, n * n);
    for (int j = 0; j < n; j++) {
        VEC *column = a + j * n;
        FN(eliminate)(column, a, pivots, n, j);
        VEC largest = FN(abs)(column[j]);
        pivots[j] = NUM(j);
        for (int i = j + 1; i < n; i++) {
            const MASK larger = (MASK)(FN(abs)(column[i]) > largest);
            largest = SELECT(larger, FN(abs)(column[i]), largest);
            pivots[j] = SELECT(larger, NUM(i), pivots[j]);
        }
        FN(exchange)(column, n, j, pivots[j]);
        const MASK singular = (MASK)(largest == 0);
        info = SELECT(singular & (MASK)(info == 0), NUM(j + 1), info);
        const VEC divisor = SELECT(singular, NUM(1), column[j]);
        for (int i = j + 1; i < n; i++) column[i] /= divisor;
    }
    for (int lane = 0; lane < count; lane++) {
        s->infos[first + lane] = (int)info[lane];
        for (int j = 0; !s->b && j < n; j++) {
            matrices[lane * n * n + j * (n + 1)] = a[j * (n + 1)][lane];
            s->pivots[(first + lane) * n + j] = (int)pivots[j][lane] + 1;
        }
    }
    for (int64_t k = 0; s->b && k < s->columns; k++) {
        REAL *b = (REAL *)s->b + (first * s->columns + k) * n;
        FN(into_lanes)(x, b, s->columns * n, count, n);
        FN(eliminate)(x, a, pivots, n, n);
        for (int j = n - 1; j >= 0; j--) {
            x[j] /= a[j * n + j];
            for (int i = 0; i < j; i++) x[i] -= a[j * n + i] * x[j];
        }
        FN(out_of_lanes)(b, s->columns * n, x, count, n);
    }
}

static void FN(cholesky_stacked)(const tn_small_matrices *s, int64_t first, int count) {
    const int n = s->n, down = s->upper ? n : 1, along = s->upper ? 1 : n;
    VEC a[TN_MOST_STACKED * TN_MOST_STACKED], info = NUM(0);
    REAL *matrices = (REAL *)s->a + first * n * n;
    FN(into_lanes)(a, matrices, n * n, count, n * n);
    for (int j = 0; j < n; j++)
        for (int i = j; i < n; i++) {
            VEC sum = a[i * down + j * along];
            for (int k = 0; k < j; k++) sum -= a[i * down + k * along] * a[j * down + k * along];
            if (i == j) info = SELECT((sum <= 0) & (info == 0), NUM(j + 1), info);
            a[i * down + j * along] = i == j ? FN(sqrt)(sum) : sum / a[j * (n + 1)];
        }
    FN(out_of_lanes)(matrices, n * n, a, count, n * n);
    for (int lane = 0; lane < count; lane++) s->infos[first + lane] = (int)info[lane];
}
