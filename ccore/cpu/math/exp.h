/* exp, exp2, expm1, and the activations made of exp. */

/* Beyond this, exp is 0 or infinite even after a multiplication by its argument. */
static const REAL FN(exp_limit) = BY_WIDTH(170, 1400);

TN_INLINE VEC FN(clamp_for_exp)(VEC x) {
    return FN(at_most)(FN(at_least)(x, -FN(exp_limit)), FN(exp_limit));
}

/* exp(x + low) = 2^n * (1 + head + tail), with head exact and tail small. */
typedef struct {
    VEC n, head, tail;
} FN(exp_parts);

TN_INLINE FN(exp_parts) FN(exp_in_parts)(VEC x, VEC low) {
    const VEC n = FMA(x, TERM(log2e, 0), NUM(SHIFTER)) - SHIFTER;
    const VEC head = FMA(n, -TERM(ln2, 0), x), rest = FMA(n, -TERM(ln2, 1), low), r = head + rest;
    return (FN(exp_parts)){n, head, FMA(r * r, POLY(exp, r), rest)};
}

/* exp(x) * unit = value * 2^n, with value near `unit`, a power of two. The low bits of `biased` are
 * n + bias. It is quicker than the above, and less exact. */
typedef struct {
    VEC value, n;
    BITS biased;
} FN(scaled);

TN_INLINE FN(scaled) FN(exp_without_table)(VEC x, REAL unit, REAL bias) {
    const VEC shifted = FMA(x, TERM(log2e, 0), NUM(SHIFTER + bias)), n = shifted - (SHIFTER + bias);
    const VEC r = FMA(n, -TERM(ln2, 1), FMA(n, -TERM(ln2, 0), x));
    const VEC value = FMA(FMA(POLY_TIMES(exp, r, unit), r, NUM(unit)), r, NUM(unit));
    return (FN(scaled)){value, n, (BITS)shifted};
}

#ifdef __AVX512F__
/* n is in sixteenths. A table gives the power of its fraction, and scaling takes its floor. */
TN_INLINE FN(scaled) FN(exp_by_table)(VEC x) {
    const VEC index = FMA(x, TERM(log2e, 0), NUM(SHIFTER / 16)), n = index - SHIFTER / 16;
    const VEC r = FMA(n, -TERM(ln2, 1), FMA(n, -TERM(ln2, 0), x));
#if TN_WIDTH == 32
    const VEC power = _mm512_permutexvar_ps((__m512i)index, FN(load)(TERMS(exp_values)));
#else
    const VEC power = _mm512_permutex2var_pd(FN(load)(TERMS(exp_values)), (__m512i)index,
                                             FN(load)(TERMS(exp_values) + 8));
#endif
    const VEC value = FMA(power * r, FMA(POLY(exp_near, r), r, NUM(1)), power);
    return (FN(scaled)){value, n, (BITS)index};
}
#endif

/* For |x| up to tn_exp_limit, or NaN. */
TN_INLINE VEC FN(exp_bounded)(VEC x) {
#ifdef __AVX512F__
    const FN(scaled) e = FN(exp_by_table)(x);
    return FN(scale)(e.value, e.n);
#else
    const FN(scaled) e = FN(exp_without_table)(x, 1, 2 * BIAS);
    const FN(factors) f = FN(factors_of)(e.biased);
    return e.value * f.first * f.second;
#endif
}

/* Under the first, exp is 0. From the second on, the sigmoid is 1. */
static const REAL FN(exp_floor) = BY_WIDTH(-110, -750), FN(sigmoid_end) = 40;

/* For x between those, or NaN. There 2^(n + 64) is a normal number, so one product scales. */
TN_INLINE VEC FN(exp_by_one_factor)(VEC x) {
    const FN(scaled) e = FN(exp_without_table)(x, 0x1p-64f, BIAS + 64);
    return e.value * (VEC)(e.biased << MANTISSA);
}

/* Up to this size the result is a normal number, so n can be added to its exponent. */
static const REAL FN(exp_plain_limit) = BY_WIDTH(86, 707);

TN_INLINE VEC FN(exp_plain)(VEC x) {
    const FN(scaled) e = FN(exp_without_table)(x, 1, 0);
    return (VEC)((BITS)e.value + (e.biased << MANTISSA));
}

/* The quickest way from tn_exp_floor to tn_sigmoid_end. */
TN_INLINE VEC FN(exp_modest)(VEC x) {
#ifdef __AVX512F__
    return FN(exp_bounded)(x);
#else
    return FN(exp_by_one_factor)(x);
#endif
}

/* For x <= 0, or NaN. */
TN_INLINE VEC FN(exp_negative)(VEC x) { return FN(exp_modest)(FN(at_least)(x, FN(exp_floor))); }

/* Method: x = n log(2) + r, and a polynomial in r. Error: 1.5. */
TN_INLINE VEC FN(exp)(VEC x) { return FN(exp_bounded)(FN(clamp_for_exp)(x)); }

/* Method: 2^n * exp(r), with n the nearest whole number, so that those are exact. Error: 1.5. */
TN_INLINE VEC FN(exp2)(VEC x) {
    const VEC bounded = FN(clamp_for_exp)(x), n = bounded + SHIFTER - SHIFTER;
    const VEC r = (bounded - n) * (REAL)M_LN2;
    return FN(scale)(FMA(r * r, POLY(exp, r), r) + 1, n);
}

/* Method: 2^n * (1 - 2^-n + head + tail), where the sums that cancel are exact. Error: 2. */
TN_INLINE VEC FN(expm1)(VEC x) {
    const FN(exp_parts) e =
        FN(exp_in_parts)(FN(at_most)(FN(at_least)(x, -50), FN(exp_limit)), NUM(0));
    const VEC one = FN(power_of_two)(FN(at_least)(-e.n, -100));
    return FN(copysign)(FN(scale)(1 - one + e.head + e.tail, e.n), x);
}

/* Method: e / (1 + e) with e = exp(x), which stays exact in the negative tail. Error: 3, which
 * a table's rounding would pass where e is just above a power of two and the result just below. */
TN_INLINE VEC FN(sigmoid)(VEC x) {
    const VEC e =
        FN(exp_by_one_factor)(FN(at_most)(FN(at_least)(x, FN(exp_floor)), FN(sigmoid_end)));
    return e / (e + 1);
}

/* x * sigmoid(t), for t near x or beyond it. Scaling comes last, so that nothing underflows early.
 */
TN_INLINE VEC FN(times_sigmoid)(VEC x, VEC t) {
    x = FN(at_least)(x, -FN(exp_limit));
    t = FN(at_most)(FN(at_least)(t, -FN(exp_limit)), FN(sigmoid_end));
#ifdef __AVX512F__
    const FN(scaled) e = FN(exp_by_table)(t);
    return FN(scale)(x * (e.value / (FN(scale)(e.value, e.n) + 1)), e.n);
#else
    const FN(scaled) e = FN(exp_without_table)(t, 1, 2 * BIAS);
    const FN(factors) f = FN(factors_of)(e.biased);
    const VEC part = e.value * f.first;
    return x * (part / FMA(part, f.second, NUM(1))) * f.second;
#endif
}

/* Error: 4. -inf gives -0. */
TN_INLINE VEC FN(silu)(VEC x) { return FN(times_sigmoid)(x, x); }

/* Method: (1 + tanh(u)) / 2 is sigmoid(2u). Error: 4 for x >= 0; below that, 4 + 6|u|, which comes
 * of rounding u. -inf gives -0. */
TN_INLINE VEC FN(gelu_tanh)(VEC x) {
    const double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
    return FN(times_sigmoid)(x, x * FMA(x * x, NUM(slope * 0.044715), NUM(slope)));
}
