/* One fold, along rows and across them. The including file defines these, which this file
 * undefines:
 *
 *   NAME            the kernels are NAME_along and NAME_across
 *   A, AT           the accumulators' suffix in simd.h, and their scalar type
 *   IN              the input's scalar type
 *   LOAD(p, n)      the first n inputs at p, as a vector of the accumulators' type
 *   COMBINE(a, b), IDENTITY
 *   TERM(v), ABSORB(a, v)   optional: the term of a loaded vector, and COMBINE(a, TERM(v))
 *   ABSORB_TWO(a, v, w)     optional: both of those at once, if that takes fewer steps
 *   COMPENSATED     1 to keep each accumulator's rounding error, else 0
 *
 * It has no include guard. */
#define AV TN_JOIN(v, A)
#define ON_A(name) TN_JOIN(tn_##name##_, A)
#define OWN(name) TN_JOIN(NAME, _##name)
#define LANES TN_LANES(AT)

#ifndef TERM
#define TERM(v) (v)
#endif
#ifndef ABSORB
#define ABSORB(a, v) COMBINE(a, TERM(v))
#endif

/* Of so many turns of CHAINS vectors. A turn's pairs of vectors are neighbours, or else come from
 * the quarters of the whole. */
TN_INLINE AV OWN(turns)(const IN *x, int64_t turns, bool by_quarters) {
    const int64_t apart = (by_quarters ? turns : 1) * 2 * LANES;
    const int64_t step = (by_quarters ? 2 : CHAINS) * LANES;
    AV chains[CHAINS];
#define AT_CHAIN(k) (x + (k) / 2 * apart + (k) % 2 * LANES)
#pragma GCC unroll 8
    for (int k = 0; k < CHAINS; k++)
        chains[k] = ABSORB(ON_A(splat)(IDENTITY), LOAD(AT_CHAIN(k), LANES));
    for (x += step; --turns; x += step)
#pragma GCC unroll 8
        for (int k = 0; k < CHAINS; k++) {
            if (FETCH_AHEAD > 0 && !by_quarters && k * LANES * sizeof(IN) % 64 == 0)
                tn_fetch(AT_CHAIN(k), FETCH_AHEAD);
#ifdef ABSORB_TWO
            if (k % 2)
                chains[k] =
                    ABSORB_TWO(chains[k], LOAD(AT_CHAIN(k - 1), LANES), LOAD(AT_CHAIN(k), LANES));
#else
            chains[k] = ABSORB(chains[k], LOAD(AT_CHAIN(k), LANES));
#endif
        }
#undef AT_CHAIN
    return COMBINE(COMBINE(COMBINE(chains[0], chains[1]), COMBINE(chains[2], chains[3])),
                   COMBINE(COMBINE(chains[4], chains[5]), COMBINE(chains[6], chains[7])));
}

static TN_NOINLINE AV OWN(quarters)(const IN *x, int64_t turns) {
    return OWN(turns)(x, turns, true);
}

/* Folds a row into the first `parts` lanes, 1 or 2, to which its elements belong in turn. */
TN_INLINE AV OWN(row)(const IN *x, int64_t n, int parts) {
    const AV identity = ON_A(splat)(IDENTITY);
    AV v = identity;
    int64_t i = 0;
    if (n >= CHAINS * LANES) {
        const int64_t turns = n / (CHAINS * LANES);
        const bool is_long = TN_VBYTES == 32 && n * (int64_t)sizeof(IN) >= LONG_ROW_BYTES;
        v = TN_UNLIKELY(is_long) ? OWN(quarters)(x, turns) : OWN(turns)(x, turns, false);
        i = turns * CHAINS * LANES;
    }
    for (; i + LANES <= n; i += LANES) v = COMBINE(v, TERM(LOAD(x + i, LANES)));
    if (i < n)
        v = COMBINE(v, (AV)tn_select_u8(first_bytes((n - i) * (int64_t)sizeof(AT)),
                                        (vu8)TERM(LOAD(x + i, n - i)), (vu8)identity));
    const int halvings = __builtin_ctz(LANES / parts);
#pragma GCC unroll 6
    for (int halving = 1; halving <= halvings; halving++)
        v = COMBINE(v, (AV)tn_upper_bytes((vu8)v, TN_VBYTES >> halving));
    return v;
}

/* Knuth's two-sum finds what adding v to `before` rounded away. */
TN_INLINE AV OWN(dropped)(AV before, AV v, AV sum) {
    const AV part = sum - before;
    return (before - (sum - part)) + (v - part);
}

TN_INLINE void OWN(rows)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                         int64_t cols, int parts) {
    AT *values = acc.values, *errors = acc.extra;
    for (int64_t r = 0; r < rows; r++, values += parts, errors += parts) {
        AV before = ON_A(splat)(values[0]);
        before[1] = values[parts - 1];
        const AV v = OWN(row)((const IN *)(x + r * row_stride), cols * parts, parts);
        const AV after = COMBINE(before, v), dropped = OWN(dropped)(before, v, after);
        for (int k = 0; k < parts; k++) {
            values[k] = after[k];
            if (COMPENSATED) errors[k] += dropped[k];
        }
    }
}

static void OWN(along)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                       int64_t cols, int64_t position) {
    (void)position;
    OWN(rows)(acc, x, row_stride, rows, cols, 1);
}

TN_INLINE void OWN(columns)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                            int64_t c, int64_t n, bool whole) {
    AT *values = (AT *)acc.values + c, *errors = (AT *)acc.extra + c;
    AV v = TERM(LOAD((const IN *)x + c, n));
    if (whole) {
        AV other = TERM(LOAD((const IN *)(x + row_stride) + c, n)); /* Halves the chain. */
#pragma GCC unroll 4
        for (int64_t r = 2; r < ROWS_AT_ONCE; r += 2) {
            v = ABSORB(v, LOAD((const IN *)(x + r * row_stride) + c, n));
            other = ABSORB(other, LOAD((const IN *)(x + (r + 1) * row_stride) + c, n));
        }
        v = COMBINE(v, other);
    } else {
        for (int64_t r = 1; r < rows; r++)
            v = ABSORB(v, LOAD((const IN *)(x + r * row_stride) + c, n));
    }
    const AV before = ON_A(load)(values), after = COMBINE(before, v);
    ON_A(store)(values, after);
    if (COMPENSATED) ON_A(store)(errors, ON_A(load)(errors) + OWN(dropped)(before, v, after));
}

static void OWN(across)(tn_accumulators acc, const char *x, int64_t row_stride, int64_t rows,
                        int64_t cols, int64_t position) {
    (void)position;
    const int64_t spare = spare_rows(row_stride, rows, (-cols & (LANES - 1)) * (int64_t)sizeof(IN));
    for (int64_t r = 0; r < rows; r += ROWS_AT_ONCE) {
        const char *band = x + r * row_stride;
        const int64_t count = tn_min(rows - r, ROWS_AT_ONCE);
        const int64_t end = r + count > rows - spare ? cols - LANES + 1 : cols;
        int64_t c = 0;
        for (; count == ROWS_AT_ONCE && c < end; c += LANES)
            OWN(columns)(acc, band, row_stride, ROWS_AT_ONCE, c, LANES, true);
        for (; c < end; c += LANES) OWN(columns)(acc, band, row_stride, count, c, LANES, false);
        if (c < cols) OWN(columns)(acc, band, row_stride, count, c, cols - c, false);
    }
}

#undef ABSORB
#undef ABSORB_TWO
#undef TERM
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
