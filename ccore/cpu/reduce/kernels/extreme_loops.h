/* min or max of one real type, and where it is. The including file defines S, T and M (a suffix of
 * simd.h, its scalar type and its mask type), SIDE (min or max), BEATS (< or >) and WORST. This
 * file undefines the last three, and has no include guard. */
#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)
#define EXTREME(name) TN_JOIN(TN_JOIN(TN_JOIN(SIDE, _), S), name)
#define ON_SIDE(rest) TN_JOIN(TN_JOIN(TN_JOIN(tn_, SIDE), rest), S)

/* Where x takes the place of `best`: it is beyond it, or is the first NaN. */
TN_INLINE M EXTREME(_improves)(V best, V x) {
    const V same_x = x, same_best = best; /* Only a NaN differs from itself. */
    return (M)((x BEATS best) | ((x != same_x) & (best == same_best)));
}

#ifdef FLOATS
/* A NaN that `best` already is stays, so only the new values need a test. */
TN_INLINE V EXTREME(_of_three)(V best, V x, V y) {
    return (V)((M)ON_SIDE(_)(ON_SIDE(_)(x, y), best) | F(unordered)(x, y));
}
#define ABSORB_TWO EXTREME(_of_three)
#endif

#define NAME EXTREME()
#define A S
#define AT T
#define IN T
#define LOAD(p, n) (V) tn_load_some_u8(p, (n) * (int64_t)sizeof(T))
#define COMBINE ON_SIDE(imum_)
#define IDENTITY WORST
#define COMPENSATED 0
#include "cpu/reduce/kernels/fold_loops.h"

/* The lanes that hold `best`. Only a NaN best can stand beside a NaN. */
TN_INLINE vi8 EXTREME(_matches)(V v, T best, bool nan) {
    const V same = v;
    return nan ? (vi8)(v != same) : (vi8)(v == best);
}

/* The first place of `best`, which is among the n elements. */
TN_INLINE int64_t EXTREME(_find)(const T *x, int64_t n, T best, bool nan) {
    enum { LANES = TN_LANES(T) };
    int64_t i = 0;
    uint64_t bits = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
        vi8 found[4];
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            found[k] = EXTREME(_matches)(F(load)(x + i + k * LANES), best, nan);
        if (!tn_any(found[0] | found[1] | found[2] | found[3])) continue;
        uint64_t vectors[4], which = 0; /* Chosen without a branch. */
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++)
            which |= (uint64_t)((vectors[k] = tn_mask_bits(found[k])) != 0) << k;
        bits = vectors[__builtin_ctzll(which)];
        i += __builtin_ctzll(which) * LANES;
        break;
    }
    for (; !bits && i < n; i += bits ? 0 : LANES) {
        const V v = (V)tn_load_some_u8(x + i, tn_min(n - i, LANES) * (int64_t)sizeof(T));
        bits = tn_mask_bits(EXTREME(_matches)(v, best, nan));
    }
    /* It is missing only if another thread has just changed the elements. */
    return bits ? tn_min(i + __builtin_ctzll(bits) / (int)sizeof(T), n - 1) : 0;
}

/* Only the piece that holds a row's extreme is searched. The rows' searches come after all their
 * extremes, so that no branch waits for a long chain. */
static void EXTREME(_arg_along)(tn_accumulators acc, const char *x, int64_t row_stride,
                                int64_t rows, int64_t cols, int64_t position) {
    const int64_t piece = 64 * TN_LANES(T);
    T *values = acc.values;
    for (int64_t top = 0; top < rows; top += ROWS_AT_ONCE) {
        const int64_t count = tn_min(rows - top, ROWS_AT_ONCE);
        int64_t pieces[ROWS_AT_ONCE];
        for (int64_t r = top; r < top + count; r++) {
            const T *row = (const T *)(x + r * row_stride);
            T best = values[r];
            int64_t at = -1;
            for (int64_t c = 0; c < cols; c += piece) {
                const T extreme = EXTREME(_row)(row + c, tn_min(piece, cols - c), 1)[0];
                if (extreme BEATS best || (is_nan(extreme) && !is_nan(best)))
                    best = extreme, at = c;
            }
            values[r] = best;
            pieces[r - top] = at;
        }
        for (int64_t r = top; r < top + count; r++) {
            const int64_t at = pieces[r - top], n = tn_min(piece, cols - at);
            if (at < 0) continue;
            const T *from = (const T *)(x + r * row_stride) + at;
            ((int64_t *)acc.extra)[r] =
                position + at +
                (is_nan(values[r]) ? EXTREME(_find)(from, n, 0, true)
                                   : EXTREME(_find)(from, n, values[r], false));
        }
    }
}

/* Rows [top, top + count) of one vector of columns. */
TN_INLINE void EXTREME(_arg_band)(T *values, M *winners, const char *x, int64_t row_stride,
                                  int64_t top, int64_t count, int64_t nbytes) {
    V best = F(load)(values);
    M winner = top ? *winners : (M){0}, row = (M){0} + (int8_t)top;
#pragma GCC unroll 8
    for (int64_t r = 0; r < count; r++) {
        const V v = (V)tn_load_some_u8(x + (top + r) * row_stride, nbytes);
        const M improves = EXTREME(_improves)(best, v);
        best = F(select)(improves, v, best);
        row += 1;
        winner = (M)F(select)(improves, (V)row, (V)winner);
    }
    F(store)(values, best);
    *winners = winner;
}

static void EXTREME(_arg_across)(tn_accumulators acc, const char *x, int64_t row_stride,
                                 int64_t rows, int64_t cols, int64_t position) {
    const int64_t lanes = TN_LANES(T), size = sizeof(T);
    const bool is_float = (T)0.5 != 0; /* The unrolled copy is not worth its size for the rest. */
    M winners[TN_FOLD_WIDTH / TN_LANES(T)]; /* The row of each new best, counted from 1; or 0. */
    for (int64_t top = 0; top < rows; top += ROWS_AT_ONCE) {
        int64_t c = 0;
        for (; is_float && top + ROWS_AT_ONCE <= rows && c + lanes <= cols; c += lanes)
            EXTREME(_arg_band)((T *)acc.values + c, &winners[c / lanes], x + c * size, row_stride,
                               top, ROWS_AT_ONCE, TN_VBYTES);
        for (; c < cols; c += lanes)
            EXTREME(_arg_band)((T *)acc.values + c, &winners[c / lanes], x + c * size, row_stride,
                               top, tn_min(rows - top, ROWS_AT_ONCE),
                               tn_min(lanes, cols - c) * size);
    }
    const __typeof__(winners[0][0]) *won = (const void *)winners;
    int64_t *positions = acc.extra;
#pragma omp simd
    for (int64_t c = 0; c < cols; c++) positions[c] = won[c] ? position + won[c] - 1 : positions[c];
}

#undef ON_SIDE
#undef EXTREME
#undef F
#undef V
#undef WORST
#undef BEATS
#undef SIDE
