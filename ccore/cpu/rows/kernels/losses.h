/* The two passes of cross-entropy: a template for cpu/simd/each_width.h, after softmax.h. */

static void FN(summarize_rows)(tn_row_summary *out, const void *src, int64_t rows, int64_t n,
                               bool adds_shifts) {
    const int64_t ahead = rows * n * (int64_t)sizeof(REAL);
    REAL *x = (REAL *)src; /* It is not written. */
    for (int64_t r = 0; r < rows && n >= LANES; r++) out[r].top = FN(row_maximum)(x + r * n, n)[0];
    for (int64_t r = 0; r < rows && n < LANES; r++) {
        const VEC row = SELECT(FN(first_lanes)(n), FN(load_first)(x + r * n, n), FN(lowest)());
        out[r].top = FN(fold_lanes)(FN(max)(row, FN(lowest)()), true)[0];
    }
    for (int64_t r = 0; r < rows; r++, x += n) {
        out[r].exps = FN(add_up)(TERM_EXP, x, x, n, NUM(out[r].top), (tn_lead){ahead, ahead}).sum;
        out[r].shifts =
            adds_shifts ? FN(add_up)(TERM_SHIFTED, x, x, n, NUM(out[r].top), (tn_lead){0}).sum : 0;
    }
}

static void FN(scaled_exp)(void *dst, const void *src, int64_t n, double top, double factor,
                           double offset) {
    const VEC shift = NUM(top), scale = NUM(factor), minus = NUM(-offset);
    FOR_VECTORS(i, some, n, {
        const REAL *x = (const REAL *)src + i;
        REAL *y = (REAL *)dst + i;
        fetch_ahead(y, x, 2048);
        FN(store_some)(y, FMA(FN(exp_negative)(FN(load_some)(x, some) - shift), scale, minus),
                       some);
    });
}
