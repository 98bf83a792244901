/* min or max of one real type, and where it is. The including file defines S, T and M (a suffix of
 * simd.h, its scalar type and its mask type), SIDE (min or max), BEATS (< or >) and WORST. This
 * file undefines the last three, and has no include guard. */
#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)
#define EXTREME(name) TN_JOIN(TN_JOIN(TN_JOIN(SIDE, _), S), name)

/* Where x takes the place of `best`: it is beyond it, or is the first NaN. */
TN_INLINE M EXTREME(_improves)(V best, V x) {
    const V same_x = x, same_best = best; /* Only a NaN differs from itself. */
    return (M)((x BEATS best) | ((x != same_x) & (best == same_best)));
}

TN_INLINE V EXTREME(_of)(V a, V b) {
#if FLOATING
    return TN_JOIN(TN_JOIN(TN_JOIN(tn_, SIDE), imum_), S)(a, b);
#else
    return F(select)((M)(b BEATS a), b, a);
#endif
}

#define NAME EXTREME()
#define A S
#define AT T
#define IN T
#define LOAD(p, n) (V) load_some(p, (n) * (int64_t)sizeof(T))
#define COMBINE EXTREME(_of)
#define IDENTITY WORST
#define COMPENSATED 0
#include "cpu/kernels/fold_loops.h"

/* A piece is searched only if its extreme improves on the best so far, which soon becomes rare. */
static void EXTREME(_arg_along)(tn_accumulators acc, const char *x, int64_t row_stride,
                                int64_t rows, int64_t cols, int64_t position) {
    const int64_t lanes = TN_LANES(T), piece = 32 * lanes;
    for (int64_t r = 0; r < rows; r++) {
        const T *row = (const T *)(x + r * row_stride);
        T best = ((T *)acc.values)[r];
        int64_t at = -1;
        for (int64_t c = 0; c < cols; c += piece) {
            const T extreme = EXTREME(_row)(row + c, tn_min(piece, cols - c));
            if (extreme BEATS best || (is_nan(extreme) && !is_nan(best))) best = extreme, at = c;
        }
        if (at < 0) continue;
        for (; at + lanes <= cols; at += lanes) {
            const V v = F(load)(row + at), same = v;
            if (tn_any((vi8)((v == best) | (v != same)))) break;
        }
        while (row[at] != best && !is_nan(row[at]) && at + 1 < cols) at++;
        ((T *)acc.values)[r] = best;
        ((int64_t *)acc.extra)[r] = position + at;
    }
}

static void EXTREME(_arg_across)(tn_accumulators acc, const char *x, int64_t row_stride,
                                 int64_t rows, int64_t cols, int64_t position) {
    const int64_t lanes = TN_LANES(T);
    M winners[TN_FOLD_WIDTH / TN_LANES(T)]; /* The row of each new best, counted from 1; or 0. */
    for (int64_t top = 0; top < rows; top += ROWS_AT_ONCE)
        for (int64_t c = 0; c < cols; c += lanes) {
            const int64_t nbytes = tn_min(lanes, cols - c) * (int64_t)sizeof(T);
            V best = F(load)((T *)acc.values + c);
            M winner = top ? winners[c / lanes] : (M){0}, row = (M){0} + (int8_t)top;
            for (int64_t r = top; r < tn_min(top + ROWS_AT_ONCE, rows); r++) {
                const V v = (V)load_some((const T *)(x + r * row_stride) + c, nbytes);
                const M improves = EXTREME(_improves)(best, v);
                best = F(select)(improves, v, best);
                row += 1;
                winner ^= (winner ^ row) & improves;
            }
            F(store)((T *)acc.values + c, best);
            winners[c / lanes] = winner;
        }
    const __typeof__(winners[0][0]) *won = (const void *)winners;
    int64_t *positions = acc.extra;
#pragma omp simd
    for (int64_t c = 0; c < cols; c++) positions[c] = won[c] ? position + won[c] - 1 : positions[c];
}

#undef EXTREME
#undef F
#undef V
#undef WORST
#undef BEATS
#undef SIDE
