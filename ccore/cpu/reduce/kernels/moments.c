/* The kernels of cpu/reduce/moments.h. */
#include "cpu/reduce/moments.h"

#include "cpu/reduce/kernels/widened.h"

enum { LANES = TN_LANES(double), CHAINS = 4, ROWS_AT_ONCE = 8 };

typedef struct {
    vf64 sum, squares;
} sums;

TN_INLINE void absorb(sums *s, vf64 difference) {
    s->sum += difference;
    s->squares = tn_fma_f64(difference, difference, s->squares);
}

TN_INLINE sums joined(sums a, sums b) { return (sums){a.sum + b.sum, a.squares + b.squares}; }

TN_INLINE tn_moments centred(double first, double sum, double squares, double per_term) {
    return (tn_moments){first + sum * per_term, squares - sum * sum * per_term};
}

static tn_moments along(const float *x, int64_t n) {
    const double first = x[0];
    sums chains[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS * LANES <= n; i += CHAINS * LANES) {
        if (FETCH_AHEAD > 0) tn_fetch(x + i, FETCH_AHEAD);
#pragma GCC unroll 4
        for (int k = 0; k < CHAINS; k++)
            absorb(&chains[k], load_widened(x + i + k * LANES, LANES) - first);
    }
    sums all = joined(joined(chains[0], chains[1]), joined(chains[2], chains[3]));
    for (; i + LANES <= n; i += LANES) absorb(&all, load_widened(x + i, LANES) - first);
    if (i < n)
        absorb(&all, (vf64)((vi8)(load_widened(x + i, n - i) - first) & first_bytes((n - i) * 8)));
    return centred(first, tn_lane_total_f64(all.sum), tn_lane_total_f64(all.squares),
                   1 / (double)n);
}

TN_INLINE void absorb_rows(sums *into, const float *top, const float *x, int64_t stride,
                           int64_t rows, int64_t n) {
    const vf64 first = load_widened(top, n);
    sums s = {0};
#pragma GCC unroll 8
    for (int64_t r = 0; r < rows; r++) absorb(&s, load_widened(x + r * stride, n) - first);
    *into = joined(*into, s);
}

static void across(tn_moments *out, const float *x, int64_t stride, int64_t rows, int64_t cols) {
    sums all[TN_MOMENT_WIDTH / LANES];
    memset(all, 0, (size_t)tn_ceil_div(cols, LANES) * sizeof *all);
    for (int64_t r = 0; r < rows; r += ROWS_AT_ONCE) {
        const float *band = x + r * stride;
        int64_t c = 0;
        for (; r + ROWS_AT_ONCE <= rows && c + LANES <= cols; c += LANES)
            absorb_rows(&all[c / LANES], x + c, band + c, stride, ROWS_AT_ONCE, LANES);
        for (; c < cols; c += LANES)
            absorb_rows(&all[c / LANES], x + c, band + c, stride, tn_min(rows - r, ROWS_AT_ONCE),
                        tn_min(cols - c, LANES));
    }
    const double per_term = 1 / (double)rows;
    for (int64_t c = 0; c < cols; c++) {
        const sums *s = &all[c / LANES];
        out[c] = centred(x[c], s->sum[c % LANES], s->squares[c % LANES], per_term);
    }
}

const tn_moment_kernels TN_ISA_NAME(tn_moment_sums) = {along, across};
