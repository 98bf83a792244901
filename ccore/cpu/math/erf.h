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
    const VEC far = 1 - FN(exp_bounded)(POLY(erfc, a - 1));
    return FN(flip_sign)(SELECT(a < 1, FMA(a, POLY(erf, a * a), a), far), (BITS)x);
#endif
}

/* max(x, 0) - a Phi(-a) with a = |x|, where Phi(-a) is exp(-a^2 / 2) times a smooth factor. */
TN_INLINE VEC FN(gelu_by_exp)(VEC x) {
    const VEC a = FN(at_most)(FN(abs)(x), BY_WIDTH(15, 39)), u = a / (a + 4);
    const VEC half = a * NUM(-0.5), power = half * a, factor = u * POLY(normal, u - NUM(0.5));
    const FN(scaled) e = FN(exp_scaled)(power);
    const VEC value = FMA(e.value, FN(residual)(half, a, -power), e.value);
    return FN(at_least)(x, -0.0) - FN(scale)(factor * value, e.n);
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
