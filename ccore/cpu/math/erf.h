/* The error function, and GELU. */

/* Method: a polynomial up to 1, and beyond it 1 - exp(polynomial); or 32 polynomials. Error: 2. */
TN_INLINE VEC FN(erf)(VEC x) {
#if TN_WIDTH == 32 && defined(__AVX512F__)
    /* The first piece is of erf(x) - x, and the only one whose offset is above its constant. */
    const VEC a = FN(at_most)(FN(abs)(x), tn_erf_end);
    const tn_piece p = PIECE(erf, a, a);
    return FN(flip_sign)(FMA(p.offset, p.slope, FN(max)(p.constant, p.offset)), (BITS)x);
#else
    const VEC a = FN(at_most)(FN(abs)(x), BY_WIDTH(4, 6));
    const VEC far = 1 - FN(exp_modest)(POLY(erfc, a - 1));
    return FN(flip_sign)(SELECT(a < 1, FMA(a, POLY(erf, a * a), a), far), (BITS)x);
#endif
}

/* max(x, 0) - a Phi(-a) with a = |x|, where Phi(-a) is exp(-a^2 / 2) times a smooth factor. */
TN_INLINE VEC FN(gelu_by_exp)(VEC x) {
    const VEC a = FN(at_most)(FN(abs)(x), BY_WIDTH(15, 39));
    /* a^2 = t - n log(4), of which t has to be exact. The power of two is 2^(n + 96). */
    const REAL shifter = SHIFTER + BIAS + 96, unit = 0x1p-96f;
    const VEC shifted = FMA(a * a, NUM(-0.5 * M_LOG2E), NUM(shifter)), n = shifted - shifter;
    const VEC t = FMA(n, 2 * TERM(ln2, 1), FN(residual)(a, a, n * (2 * TERM(ln2, 0))));
    const VEC bell = FMA(POLY_TIMES(bell, t, unit), t, NUM(unit));
#if TN_WIDTH == 32
    const VEC factor = POLY(normal_above, a) / POLY(normal_below, a);
#else
    const VEC factor = POLY(normal, a / (a + 4) - 0.5) / (a + 4);
#endif
    const VEC rest = a * (VEC)((BITS)shifted << MANTISSA);
    return FMA(-(factor * bell), rest, FN(at_least)(x, -0.0));
}

/* x Phi(x). Error: 8, in the negative tail too. -inf gives -0. */
TN_INLINE VEC FN(gelu)(VEC x) {
#if TN_WIDTH == 32 && defined(__AVX512F__)
    const VEC a = FN(at_most)(FN(abs)(x), tn_normal_end);
    const tn_piece p = PIECE(normal, a, a);
    const VEC result = FMA(-a, FMA(p.offset, p.slope, p.constant), FN(at_least)(x, -0.0));
    if (TN_LIKELY(!FN(any_less)(x, NUM(-tn_normal_end)))) return result;
    return SELECT(x < -tn_normal_end, FN(gelu_by_exp)(x), result);
#else
    return FN(gelu_by_exp)(x);
#endif
}
