/* One fold, along rows and across them. The including file defines these, which this file
 * undefines:
 *
 *   NAME            the kernels are NAME_along and NAME_across
 *   A, AT           the accumulators' suffix in simd.h, and their scalar type
 *   IN              the input's scalar type
 *   LOAD(p, n)      the first n inputs at p, as a vector of accumulator terms
 *   COMBINE(a, b), IDENTITY
 *   COMPENSATED     1 to keep each accumulator's rounding error, else 0
 *
 * It has no include guard. */
#define AV TN_JOIN(v, A)
#define ON_A(name) TN_JOIN(tn_##name##_, A)
#define OWN(name) TN_JOIN(NAME, _##name)
#define LANES TN_LANES(AT)

TN_INLINE AT OWN(row)(const IN *x, int64_t n) {
    const AV identity = ON_A(splat)(IDENTITY);
    AV v = identity;
    int64_t i = 0;
    if (n >= 4 * LANES) { /* Four chains hide the latency of each. */
        AV chains[4] = {identity, identity, identity, identity};
        for (; i + 4 * LANES <= n; i += 4 * LANES)
#pragma GCC unroll 4
            for (int k = 0; k < 4; k++)
                chains[k] = COMBINE(chains[k], LOAD(x + i + k * LANES, LANES));
        v = COMBINE(COMBINE(chains[0], chains[1]), COMBINE(chains[2], chains[3]));
    }
    for (; i + LANES <= n; i += LANES) v = COMBINE(v, LOAD(x + i, LANES));
    if (i < n)
        v = COMBINE(v, (AV)tn_select_u8(first_bytes((n - i) * (int64_t)sizeof(AT)),
                                        (vu8)LOAD(x + i, n - i), (vu8)identity));
#pragma GCC unroll 6
    for (int halving = 1; halving <= __builtin_ctz(LANES); halving++)
        v = COMBINE(v, (AV)tn_upper_bytes((vu8)v, TN_VBYTES >> halving));
    return v[0];
}

/* Knuth's two-sum finds what adding v to `before` rounded away. */
TN_INLINE AV OWN(dropped)(AV before, AV v, AV sum) {
    const AV part = sum - before;
    return (before - (sum - part)) + (v - part);
}

static void OWN(along)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                       int64_t cols, int64_t position) {
    (void)position;
    AT *values = acc.values, *errors = acc.extra;
    for (int64_t r = 0; r < rows; r++) {
        const AV before = ON_A(splat)(values[r]);
        const AV v = ON_A(splat)(OWN(row)((const IN *)(x + r * row_stride), cols)),
                 after = COMBINE(before, v);
        values[r] = after[0];
        if (COMPENSATED) errors[r] += OWN(dropped)(before, v, after)[0];
    }
}

TN_INLINE void OWN(columns)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                            int64_t c, int64_t n, bool whole) {
    AT *values = (AT *)acc.values + c, *errors = (AT *)acc.extra + c;
    AV v = LOAD((const IN *)x + c, n);
    if (whole) {
#pragma GCC unroll 8
        for (int64_t r = 1; r < ROWS_AT_ONCE; r++)
            v = COMBINE(v, LOAD((const IN *)(x + r * row_stride) + c, n));
    } else {
        for (int64_t r = 1; r < rows; r++)
            v = COMBINE(v, LOAD((const IN *)(x + r * row_stride) + c, n));
    }
    const AV before = ON_A(load)(values), after = COMBINE(before, v);
    ON_A(store)(values, after);
    if (COMPENSATED) ON_A(store)(errors, ON_A(load)(errors) + OWN(dropped)(before, v, after));
}

static void OWN(across)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                        int64_t cols, int64_t position) {
    (void)position;
    for (int64_t r = 0; r < rows; r += ROWS_AT_ONCE) {
        const char *band = x + r * row_stride;
        int64_t c = 0;
        for (; r + ROWS_AT_ONCE <= rows && c + LANES <= cols; c += LANES)
            OWN(columns)(acc, band, row_stride, ROWS_AT_ONCE, c, LANES, true);
        for (; c < cols; c += LANES)
            OWN(columns)(acc, band, row_stride, tn_min(rows - r, ROWS_AT_ONCE), c,
                         tn_min(cols - c, LANES), false);
    }
}

#undef LANES
#undef OWN
#undef ON_A
#undef AV
#undef COMPENSATED
#undef IDENTITY
#undef COMBINE
#undef LOAD
#undef IN
#undef AT
#undef A
#undef NAME
