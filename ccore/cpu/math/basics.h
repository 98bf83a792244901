/* What the families share: polynomials, exact products, scaling, and the way out to libm. */

/* Horner's rule, times `unit`: a constant power of two, which costs nothing. A long polynomial runs
 * as two chains in x^2, which halves the latency. */
TN_INLINE VEC FN(polynomial)(VEC x, const REAL *terms, int count, REAL unit) {
    int k = count - 1;
    VEC sum = NUM(terms[k--] * unit);
    if (count > 8) {
        const VEC square = x * x;
        VEC lower = NUM(terms[k--] * unit);
#pragma GCC unroll 16
        for (; k > 2; k -= 2) {
            sum = FMA(sum, square, NUM(terms[k] * unit));
            lower = FMA(lower, square, NUM(terms[k - 1] * unit));
        }
        sum = FMA(sum, x, lower);
    }
#pragma GCC unroll 8
    for (; k >= 0; k--) sum = FMA(sum, x, NUM(terms[k] * unit));
    return sum;
}

/* a * b + c, where c nearly cancels the product, which is far from overflow. */
TN_INLINE VEC FN(residual)(VEC a, VEC b, VEC c) {
#if TN_HAS_FMA
    return FMA(a, b, c);
#else
    const VEC split = NUM(BY_WIDTH(0x1p12 + 1, 0x1p27 + 1));
    const VEC a1 = a * split - (a * split - a), a2 = a - a1;
    const VEC b1 = b * split - (b * split - b), b2 = b - b1;
    return a1 * b1 + c + a1 * b2 + a2 * b1 + a2 * b2;
#endif
}

/* These keep NaN. */
TN_INLINE VEC FN(at_most)(VEC x, REAL limit) { return FN(min)(NUM(limit), x); }
TN_INLINE VEC FN(at_least)(VEC x, REAL limit) { return FN(max)(NUM(limit), x); }

/* x, negated where the top bit of `sign` is set. */
TN_INLINE VEC FN(flip_sign)(VEC x, BITS sign) { return (VEC)((BITS)x ^ (sign & (BITS)NUM(-0.0))); }

/* Whether a < b in any lane. */
TN_INLINE bool FN(any_less)(VEC a, VEC b) {
#ifdef __AVX512F__
    return BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_LT_OQ) != 0;
#else
    return tn_any((vi8)(a < b));
#endif
}

/* 2^n, for a whole n that gives a normal number. */
TN_INLINE VEC FN(power_of_two)(VEC n) { return (VEC)((BITS)(n + (SHIFTER + BIAS)) << MANTISSA); }

/* 2^n as two normal factors, from the bits of SHIFTER + 2 * BIAS + n. */
typedef struct {
    VEC first, second;
} FN(factors);

TN_INLINE FN(factors) FN(factors_of)(BITS both) {
    const BITS first = both << (MANTISSA - 1) & (BITS)NUM(INFINITY);
    return (FN(factors)){(VEC)first, (VEC)((both << MANTISSA) - first)};
}

/* x * 2^n, for a whole n with |n| <= 2 * (BIAS - 1). It may overflow or underflow. */
TN_INLINE VEC FN(scale)(VEC x, VEC n) {
#ifdef __AVX512F__
    return AVX512(scalef)(x, n);
#else
    const FN(factors) f = FN(factors_of)((BITS)(n + (SHIFTER + 2 * BIAS)));
    return x * f.first * f.second;
#endif
}

/* `result`, with f(x) or f(x, y) in the lanes of `rare`. */
static TN_NOINLINE __attribute__((cold, unused)) VEC FN(patch)(VEC result, MASK rare,
                                                               double (*f)(double), VEC x) {
    for (int i = 0; i < TN_LANES(REAL); i++)
        if (rare[i]) result[i] = (REAL)f(x[i]);
    return result;
}

static TN_NOINLINE __attribute__((unused)) VEC FN(patch_pair)(VEC result, MASK rare,
                                                              REAL (*f)(REAL, REAL), VEC x, VEC y) {
    for (int i = 0; i < TN_LANES(REAL); i++)
        if (rare[i]) result[i] = f(x[i], y[i]);
    return result;
}

#if TN_WIDTH == 32 && defined(__AVX512F__)
/* table[index % 32] */
TN_INLINE vf32 tn_look_up_32(const float *table, vf32 index) {
    return _mm512_permutex2var_ps(tn_load_f32(table), (__m512i)index, tn_load_f32(table + 16));
}

/* One of 32 polynomials, centred on the multiples of a step: constant + offset * slope. */
typedef struct {
    vf32 constant, offset, slope;
} tn_piece;

/* At a, for the piece that holds `inside`, which is in [0, 31.5 * step). */
TN_INLINE tn_piece tn_find_piece(vf32 a, vf32 inside, float step, const float *table, int count) {
    const vf32 index = FMA(inside, NUM(1 / step), NUM(SHIFTER));
    const vf32 offset = FMA(index - SHIFTER, NUM(-step), a);
    vf32 slope = tn_look_up_32(table + count - 32, index);
#pragma GCC unroll 8
    for (int k = count - 64; k > 0; k -= 32)
        slope = FMA(slope, offset, tn_look_up_32(table + k, index));
    return (tn_piece){tn_look_up_32(table, index), offset, slope};
}
#define PIECE(name, a, inside) \
    tn_find_piece(a, inside, tn_##name##_step, TERMS(name##_pieces), COUNT(name##_pieces))
#endif
