/* Powers. tn_pow_of_size(a, y) is for a >= 0, and may give NaN where the answer is 1. */

#if TN_WIDTH == 32
/* 2^(y * (n + log2(1 + f))), to 32 bits. */
TN_INLINE vf64 tn_pow_widened(vf64 n, vf64 f, vf64 y) {
    const vf64 s = f / (f + 2), series = tn_polynomial_f64(s * s, tn_log2_short_terms_f64, 5, 1);
    const vf64 t = tn_at_most_f64(tn_at_least_f64(y * tn_fma_f64(s, series, n), -200), 200);
    const vf64 whole = t + 0x1.8p52 - 0x1.8p52, r = t - whole;
    const vf64 power =
        tn_fma_f64(r, tn_polynomial_f64(r, tn_exp2_terms_f64, 7, 1), tn_splat_f64(1));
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

static TN_NOINLINE __attribute__((unused)) VEC FN(patch_power)(VEC result, MASK rare, VEC x,
                                                               REAL y) {
    return SELECT(rare, FN(pow)(x, NUM(y)), result);
}

/* x^-2 and x^-0.5. Method: the plain formulas, corrected by what each of their steps rounded away,
 * and `pow` where a correction would leave the range. Error: 1. */
TN_INLINE VEC FN(inverse_square)(VEC x) {
    const REAL far = BY_WIDTH(0x1p50f, 0x1p480);
    const VEC r = 1 / x, square = r * r, missed = FN(residual)(-r, x, NUM(1));
    const VEC result = square + FMA(square + square, missed, FN(residual)(r, r, -square));
    const MASK rare = (FN(abs)(x) < 1 / far) | (FN(abs)(x) > far);
    return TN_LIKELY(!tn_any((vi8)rare)) ? result : FN(patch_power)(result, rare, x, -2);
}

TN_INLINE VEC FN(inverse_root)(VEC x) {
#ifdef __AVX512F__
    /* Refining an estimate of 14 bits is quicker, and stays in range for every positive number. */
    enum { ZEROS_TO_INFINITY = 0x500, INFINITIES_TO_ZERO = 0x880000 };
    VEC r = AVX512(rsqrt14)(x);
    if (TN_WIDTH == 64) r = FMA(r * (REAL)0.5, FMA(-(x * r), r, NUM(1)), r);
    const VEC root = x * r, missed = FMA(-FN(residual)(x, r, -root), r, FMA(-root, r, NUM(1)));
    const VEC result = FMA(r, missed * FMA(missed, NUM(0.375), NUM(0.5)), r);
    return AVX512(fixupimm)(result, x, _mm512_set1_epi32(ZEROS_TO_INFINITY | INFINITIES_TO_ZERO),
                            0);
#else
    const REAL far = BY_WIDTH(0x1p100f, 0x1p960);
    const VEC root = FN(sqrt)(x), r = 1 / root, excess = FN(residual)(root, root, -x) * r;
    const VEC result = FMA(r, FMA(excess, r * (REAL)0.5, FN(residual)(-r, root, NUM(1))), r);
    const MASK rare = (FN(abs)(x) < 1 / far) | (FN(abs)(x) > far);
    return TN_LIKELY(!tn_any((vi8)rare)) ? result : FN(patch_power)(result, rare, x, -0.5);
#endif
}

/* Method: the plain formula, and libm where a square would leave the range. Error: 1.5. */
TN_INLINE VEC FN(hypot)(VEC x, VEC y) {
    const VEC sum = FMA(x, x, y * y), root = FN(sqrt)(sum);
    const MASK safe = (sum > NUM(BY_WIDTH(0x1p-100, 0x1p-960))) & (sum < NUM(INFINITY));
    if (TN_LIKELY(!tn_any((vi8)~safe))) return root;
    return FN(patch_pair)(root, ~safe & ((x != 0) | (y != 0)), BY_WIDTH(hypotf, hypot), x, y);
}

/* The e of C's frexp: 2^(e - 1) <= |x| < 2^e, or 0 if there is none. */
TN_INLINE VEC FN(exponent)(VEC x) {
    const VEC size = FN(abs)(x);
    const MASK is_tiny = size < NUM(BY_WIDTH(FLT_MIN, DBL_MIN));
    const BITS bits = (BITS)SELECT(is_tiny, size * (REAL)0x1p54, size);
    const VEC e = (VEC)(bits >> MANTISSA | (BITS)NUM(SHIFTER)) - (SHIFTER + BIAS - 1);
    return SELECT((size > 0) & (size < NUM(INFINITY)), SELECT(is_tiny, e - 54, e), NUM(0));
}

static __attribute__((unused)) REAL FN(far_scaled)(REAL x, REAL n) {
    return BY_WIDTH(ldexpf, ldexp)(x, (int)fmax(fmin(n, 4096), -4096));
}

/* x * 2^n for a whole n, rounded once. */
TN_INLINE VEC FN(times_exp2)(VEC x, VEC n) {
    const VEC result = x * FN(power_of_two)(n);
    const MASK rare = FN(abs)(n) >= NUM(BIAS);
    return TN_LIKELY(!tn_any((vi8)rare)) ? result
                                         : FN(patch_pair)(result, rare, FN(far_scaled), x, n);
}

/* Neighbouring magnitudes have neighbouring bit patterns. */
TN_INLINE VEC FN(nextafter)(VEC x, VEC y) {
    const VEC from = SELECT(x == 0, FN(copysign)(x, y), x);
    const BITS inwards = (BITS)((x > 0) & (y < x)) | (BITS)((x < 0) & (y > x));
    const VEC next = (VEC)((BITS)from + (inwards | 1));
    return SELECT((x < y) | (x > y), next, SELECT(x == y, y, x + y));
}

/* Method: |x| = 8^q m, with m in [1, 8). A guess at m^(-1/3), good to 2%, is refined by a series,
 * and the root that it gives by a step of Newton's method on an exact residual. Error: 1. */
TN_INLINE VEC FN(cbrt)(VEC x) {
    const VEC size = FN(abs)(x), least = NUM(BY_WIDTH(FLT_MIN, DBL_MIN));
    const BITS bits = (BITS)SELECT(size < least, size * (REAL)0x1p54, size);
    const VEC e = (VEC)(bits >> MANTISSA | (BITS)NUM(SHIFTER)) - (SHIFTER + BIAS);
    const VEC q = FMA(e - 1, NUM(1.0 / 3), NUM(SHIFTER)) - SHIFTER, left = FMA(q, NUM(-3), e);
    const VEC fraction = (VEC)((bits & ~(BITS)NUM(INFINITY)) | (BITS)NUM(1));
    const VEC m = fraction * FN(power_of_two)(left), t = left + fraction - 1; /* Nearly log2(m). */
    VEC r = FMA(FMA(NUM(0.0193), t, NUM(-0.222)), t, NUM(0.99));
#pragma GCC unroll 2
    for (int turn = 0; turn < BY_WIDTH(1, 2); turn++) {
        const VEC d = FMA(-m * r, r * r, NUM(1));
        r = FMA(r * d, FMA(FMA(NUM(14.0 / 81), d, NUM(2.0 / 9)), d, NUM(1.0 / 3)), r);
    }
    const VEC y = m * (r * r), square = y * y;
    const VEC excess = FMA(FN(residual)(y, y, -square), y, FN(residual)(square, y, -m));
    const VEC root = FMA(excess, r * r * (REAL)(-1.0 / 3), y) *
                     FN(power_of_two)(SELECT(size < least, q - 18, q));
    return SELECT(size < NUM(INFINITY), SELECT(size > 0, FN(copysign)(root, x), x), x);
}
