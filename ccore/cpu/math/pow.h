/* Powers. tn_pow_of_size(a, y) is for a >= 0, and may give NaN where the answer is 1. */

#if TN_WIDTH == 32
/* 2^(y * (n + log2(1 + f))), to 32 bits. */
TN_INLINE vf64 tn_pow_widened(vf64 n, vf64 f, vf64 y) {
    const vf64 s = f / (f + 2), series = tn_polynomial_f64(s * s, tn_log2_short_terms_f64, 5);
    const vf64 t = tn_at_most_f64(tn_at_least_f64(y * tn_fma_f64(s, series, n), -200), 200);
    const vf64 whole = t + 0x1.8p52 - 0x1.8p52, r = t - whole;
    const vf64 power = tn_fma_f64(r, tn_polynomial_f64(r, tn_exp2_terms_f64, 7), tn_splat_f64(1));
    return power * tn_power_of_two_f64(whole);
}

TN_INLINE VEC FN(pow_of_size)(VEC a, VEC y) {
    const FN(log_parts) p = FN(log_in_parts)(a);
    return tn_narrow_pair(tn_pow_widened(tn_widen_low(p.n), tn_widen_low(p.f), tn_widen_low(y)),
                          tn_pow_widened(tn_widen_high(p.n), tn_widen_high(p.f), tn_widen_high(y)));
}
#elif TN_HAS_FMA
/* The logarithm is carried to 64 bits, each value beside its rounding error. */
TN_INLINE VEC FN(pow_of_size)(VEC a, VEC y) {
    const FN(log_parts) p = FN(log_in_parts)(a);
    const VEC sum = p.f + 2, inverse = 1 / sum, s = p.f * inverse;
    const VEC s_low = FMA(s, sum - 2 - p.f, FMA(-s, sum, p.f)) * inverse;
    const VEC z = s * s, cube = s * z, cube_low = FMA(s, FMA(s, s, -z), FMA(s, z, -cube));
    const VEC third = cube * TERM(two_thirds, 0);

    VEC low = FMA(cube, TERM(two_thirds, 0), -third);
    low = FMA(cube, TERM(two_thirds, 1), FMA(cube_low, TERM(two_thirds, 0), low));
    low = FMA(s_low + s_low, FMA(z, z, z) + 1, FMA(p.n, TERM(ln2, 1), low));
    const VEC whole = p.n * TERM(ln2, 0), first = whole + (s + s), second = first + third;
    low += (whole - first + (s + s)) + (first - second + third);
    low = FMA(cube * z, POLY(log_long, z), low);

    const VEC log = SELECT(low == low, second + low, second), t = y * log;
    const VEC t_low = FMA(y, second - log + low, FMA(y, log, -t));
    const FN(exp_parts) e =
        FN(exp_in_parts)(FN(clamp_for_exp)(t), SELECT(FN(abs)(t) < FN(exp_limit), t_low, NUM(0)));
    const VEC head = 1 + e.head;
    return FN(scale)(head + (1 - head + e.head + e.tail), e.n);
}
#else
/* Without FMA, libm is the quicker. */
TN_INLINE VEC FN(pow_of_size)(VEC a, VEC y) { return (VEC){pow(a[0], y[0]), pow(a[1], y[1])}; }
#endif

/* Method: exp(y log|x|) in extra precision. Error: 1; a result that the type can hold is exact. */
TN_INLINE VEC FN(pow)(VEC x, VEC y) {
    const VEC a = FN(abs)(x);
    VEC result = SELECT((a == 1) | (y == 0), NUM(1), FN(pow_of_size)(a, y));
    if (tn_any((vi8)((MASK)x < 0))) {
        const VEC half = y * NUM(0.5);
        const MASK whole = FN(round)(y) == y, odd = whole & (FN(round)(half) != half);
        result = FN(flip_sign)(result, (BITS)x & (BITS)odd);
        result = SELECT(~whole & (x < 0) & (a < NUM(INFINITY)), NUM(NAN), result);
    }
    return result;
}

/* Method: the plain formula, and libm where a square would leave the range. Error: 1.5. */
TN_INLINE VEC FN(hypot)(VEC x, VEC y) {
    const VEC sum = FMA(x, x, y * y), root = FN(sqrt)(sum);
    const MASK safe = (sum > NUM(BY_WIDTH(0x1p-100, 0x1p-960))) & (sum < NUM(INFINITY));
    if (TN_LIKELY(!tn_any((vi8)~safe))) return root;
    return FN(patch_pair)(root, ~safe & ((x != 0) | (y != 0)), BY_WIDTH(hypotf, hypot), x, y);
}
