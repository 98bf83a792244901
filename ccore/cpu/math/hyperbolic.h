/* Hyperbolic functions and their inverses. Error of each: 2. */

/* (exp(a) + sign * exp(-a)) / 2, for a >= 0. Scaling comes last, so that nothing overflows early.
 */
TN_INLINE VEC FN(exp_pair)(VEC a, REAL sign) {
    const FN(exp_parts) e = FN(exp_in_parts)(FN(at_most)(a, FN(exp_limit)), NUM(0));
    const VEC head = 1 + e.head, tail = 1 - head + e.head + e.tail;
    const VEC inverse = FN(power_of_two)(FN(at_least)(e.n * -2, -100)) / (head + tail);
    return FN(scale)(head + FMA(inverse, NUM(sign), tail), e.n - 1);
}

TN_INLINE VEC FN(sinh)(VEC x) {
    const VEC a = FN(abs)(x), z = a * a;
    return FN(flip_sign)(SELECT(a < 1, FMA(a * z, POLY(sinh, z), a), FN(exp_pair)(a, -1)), (BITS)x);
}

TN_INLINE VEC FN(cosh)(VEC x) { return FN(exp_pair)(FN(abs)(x), 1); }

/* Method: a polynomial near 0, and beyond it 1 - 2 / (exp(2|x|) + 1); or 32 polynomials. */
TN_INLINE VEC FN(tanh)(VEC x) {
#if TN_WIDTH == 32 && defined(__AVX512F__)
    const VEC a = FN(abs)(x);
    const tn_piece p = PIECE(tanh, FN(at_most)(a, tn_tanh_end), FN(at_most)(a, 31 * tn_tanh_step));
    return FN(flip_sign)(FMA(p.offset, p.slope, p.constant), (BITS)x);
#else
    const VEC a = FN(at_most)(FN(abs)(x), 20), z = a * a;
#if TN_WIDTH == 32 && TN_HAS_FMA
    /* The larger `a` is, the less exp's error counts. So one step takes it to a power of two. */
    const VEC shifted = FMA(a, NUM(2 * M_LOG2E), NUM(SHIFTER + BIAS));
    const VEC r = FMA(a, NUM(2 * M_LOG2E), (SHIFTER + BIAS) - shifted);
    const VEC power = FMA(POLY(exp2, r), r, NUM(1));
    const VEC far = 1 - 2 / FMA(power, (VEC)((BITS)shifted << MANTISSA), NUM(1));
#else
    const VEC far = 1 - 2 / (FN(exp_modest)(a + a) + 1);
#endif
    return FN(flip_sign)(SELECT(a < NUM(0.625), FMA(a * z, POLY(tanh, z), a), far), (BITS)x);
#endif
}

/* From here on, sqrt(x^2 +- 1) is x. */
static const REAL FN(root_limit) = BY_WIDTH(0x1p13f, 0x1p28);

/* Method: log1p(a + a^2 / (1 + sqrt(1 + a^2))), and log(2a) for large a. */
TN_INLINE VEC FN(asinh)(VEC x) {
    const VEC a = FN(abs)(x), z = a * a, tail = z / (1 + FN(sqrt)(z + 1));
    const MASK large = a > FN(root_limit);
    const VEC size =
        FN(log1p_of_sum)(a, SELECT(large, NUM(-1), tail), SELECT(large, NUM(1), NUM(0)));
    return FN(flip_sign)(size, (BITS)x);
}

/* Method: log1p(t + sqrt(t^2 + 2t)) with t = x - 1, and log(2x) for large x. */
TN_INLINE VEC FN(acosh)(VEC x) {
    const VEC t = x - 1, root = FN(sqrt)(FMA(t, t, t + t));
    const MASK large = x > FN(root_limit);
    const VEC result = FN(log1p_of_sum)(SELECT(large, x, root), SELECT(large, NUM(-1), t),
                                        SELECT(large, NUM(1), NUM(0)));
    return SELECT(x < 1, NUM(NAN), result);
}

/* Method: log1p(2a + 2a^2 / (1 - a)) / 2. */
TN_INLINE VEC FN(atanh)(VEC x) {
    const VEC a = FN(abs)(x), twice = a + a, tail = twice * a / (1 - a);
    const VEC size =
        FN(log1p_of_sum)(FN(max)(twice, tail), FN(min)(twice, tail), NUM(-0.0)) * NUM(0.5);
    return SELECT(a > 1, NUM(NAN), FN(flip_sign)(size, (BITS)x));
}
