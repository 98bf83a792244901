/* Logarithms. */

/* x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Where the logarithm of x is not
 * finite, n or f carries that value. */
typedef struct {
    VEC n, f;
} FN(log_parts);

#ifdef __AVX512F__
/* The sign control that makes a negative number NaN, and the mantissa of -0 positive. */
#define MANTISSA_OF(x, interval) \
    AVX512(getmant)(x, interval, _MM_MANT_SIGN_nan | _MM_MANT_SIGN_zero)

TN_INLINE FN(log_parts) FN(log_in_parts)(VEC x) {
    const VEC m = MANTISSA_OF(x, _MM_MANT_NORM_1_2), n = AVX512(getexp)(x);
    const MASK high = m > NUM(M_SQRT2);
    return (FN(log_parts)){SELECT(high, n + 1, n), SELECT(high, m * NUM(0.5), m) - 1};
}
#else
TN_INLINE FN(log_parts) FN(log_of_normal)(VEC x) {
    const BITS least = (BITS)NUM(M_SQRT1_2), shifted = (BITS)x - least;
#if TN_WIDTH == 32
    const VEC n = __builtin_convertvector((MASK)shifted >> MANTISSA, VEC);
#else
    const VEC n =
        (VEC)((shifted + (BITS)NUM(1)) >> MANTISSA | (BITS)NUM(SHIFTER)) - (SHIFTER + BIAS);
#endif
    return (FN(log_parts)){n, (VEC)((shifted & ~(BITS)NUM(-INFINITY)) + least) - 1};
}

TN_INLINE FN(log_parts) FN(log_in_parts)(VEC x) {
    const MASK normal = x >= NUM(BY_WIDTH(FLT_MIN, DBL_MIN)), finite = x < NUM(INFINITY);
    if (TN_LIKELY(!tn_any((vi8) ~(normal & finite)))) return FN(log_of_normal)(x);
    FN(log_parts) p = FN(log_of_normal)(SELECT(normal, x, x * NUM(0x1p60)));
    p.n = SELECT(finite, SELECT(normal, p.n, p.n - 60), x);
    p.n = SELECT(x == 0, NUM(-INFINITY), SELECT(x < 0, NUM(NAN), p.n));
    return p;
}
#endif

/* log(1 + f) - f, from log(1 + f) = 2 atanh(s), s = f / (2 + f). */
TN_INLINE VEC FN(log_tail)(VEC f) {
    const VEC s = f / (f + 2), z = s * s;
    return s * FMA(z, POLY(log, z), -f);
}

/* n log(2) + log(1 + f) + low */
TN_INLINE VEC FN(log_from_parts)(FN(log_parts) p, VEC low) {
    return FMA(p.n, TERM(ln2, 0), p.f + (FN(log_tail)(p.f) + FMA(p.n, TERM(ln2, 1), low)));
}

/* With one rounding, float32's log(2) is near enough in one part. */
TN_INLINE VEC FN(log_of_parts)(FN(log_parts) p) {
    if (TN_WIDTH == 32 && TN_HAS_FMA) return FMA(p.n, NUM(M_LN2), p.f + FN(log_tail)(p.f));
    return FN(log_from_parts)(p, NUM(-0.0));
}

/* Error: 1.5. */
TN_INLINE VEC FN(log)(VEC x) {
#if TN_WIDTH == 32 && defined(__AVX512F__)
    /* A table's reciprocal takes the mantissa to within 1/48 of 1. */
    const VEC m = MANTISSA_OF(x, _MM_MANT_NORM_p75_1p5), index = m + SHIFTER / 32;
    const VEC n = AVX512(getexp)(x) - AVX512(getexp)(m);
    const VEC r = FMA(m, tn_look_up_32(TERMS(log_inverses), index), NUM(-1));
    return FMA(n, NUM(M_LN2), tn_look_up_32(TERMS(log_values), index)) +
           FMA(r * r, POLY(log_near, r), r);
#else
    return FN(log_of_parts)(FN(log_in_parts)(x));
#endif
}
#undef MANTISSA_OF

/* log(1 + head + tail) + doublings * log(2). What the sum rounds away comes back to first order. */
TN_INLINE VEC FN(log1p_of_sum)(VEC head, VEC tail, VEC doublings) {
    const VEC u = head + tail + 1, lost = (head - (u - 1) + tail) / u;
    FN(log_parts) p = FN(log_in_parts)(u);
    p.n += doublings;
    return FN(log_from_parts)(p, SELECT(lost == lost, lost, NUM(0)));
}

/* Error: 1.5. */
TN_INLINE VEC FN(log1p)(VEC x) {
    return FN(copysign)(FN(log1p_of_sum)(x, NUM(-0.0), NUM(-0.0)), x);
}

/* log(1 + f) times a constant in two parts. */
TN_INLINE VEC FN(log_times)(VEC f, const REAL *factor) {
    return FMA(f, NUM(factor[0]), FMA(FN(log_tail)(f), NUM(factor[0]), f * factor[1]));
}

/* Error: 2. Exact for powers of 2. */
TN_INLINE VEC FN(log2)(VEC x) {
    const FN(log_parts) p = FN(log_in_parts)(x);
    return p.n + FN(log_times)(p.f, TERMS(log2e));
}

/* Error: 2. Exact for powers of 10. */
TN_INLINE VEC FN(log10)(VEC x) {
    const FN(log_parts) p = FN(log_in_parts)(x);
    return FMA(p.n, TERM(lg2, 0), FMA(p.n, TERM(lg2, 1), FN(log_times)(p.f, TERMS(log10e))));
}

/* Method: max + log1p(exp(-|x - y|)). Error: 2, in the last place of 1 if the result is smaller. */
TN_INLINE VEC FN(logaddexp)(VEC x, VEC y) {
    const VEC gap = SELECT(x == y, NUM(0), -FN(abs)(x - y)); /* Equal infinities too. */
    return FN(max)(x, y) + FN(log1p)(FN(exp_negative)(gap));
}

/* Likewise. The product is rounded before the sum, so that equal operands gain exactly 1. */
TN_INLINE VEC FN(logaddexp2)(VEC x, VEC y) {
    const VEC gap = SELECT(x == y, NUM(0), -FN(abs)(x - y));
    return FN(max)(x, y) + FN(log1p)(FN(exp2)(gap)) * NUM(1.4426950408889634);
}
