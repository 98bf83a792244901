/* Trigonometric functions and their inverses. */

/* Larger angles go to libm. */
static const REAL FN(angle_limit) = BY_WIDTH(0x1p17f, 0x1p20);

/* a = quadrant * pi/2 + r + low, with |r| about pi/4 at most. Only the quadrant's low bits count.
 */
typedef struct {
    BITS quadrant;
    VEC r, low;
} FN(angle);

TN_INLINE FN(angle) FN(reduce_angle)(VEC a) {
    const VEC shifted = FMA(a, NUM(M_2_PI), NUM(SHIFTER)), n = SHIFTER - shifted;
#if TN_HAS_FMA
    const VEC exact = FMA(n, TERM(half_pi, 0), a), near = FMA(n, TERM(half_pi, 1), exact);
    const VEC r = FMA(n, TERM(half_pi, 2), near);
    const VEC step = n * TERM(half_pi, 1), sum = exact + step;
    const VEC rest = FMA(n, TERM(half_pi, 2), FMA(n, TERM(half_pi, 1), -step));
    const VEC low = sum - r + (exact - sum + step + rest);
#elif TN_WIDTH == 32
    const double *parts = tn_half_pi_short_terms_f64, rest = parts[1] + parts[2];
    const vf64 first = tn_widen_low(a) + tn_widen_low(n) * parts[0] + tn_widen_low(n) * rest;
    const vf64 second = tn_widen_high(a) + tn_widen_high(n) * parts[0] + tn_widen_high(n) * rest;
    const VEC r = tn_narrow_pair(first, second);
    const VEC low = tn_narrow_pair(first - tn_widen_low(r), second - tn_widen_high(r));
#else
    const VEC exact = a + n * TERM(half_pi_short, 0), step = n * TERM(half_pi_short, 1);
    const VEC near = exact + step, rest = exact - near + step + n * TERM(half_pi_short, 2);
    const VEC r = near + rest + n * TERM(half_pi_short, 3);
    const VEC low = near - r + rest + n * TERM(half_pi_short, 3);
#endif
    return (FN(angle)){(BITS)shifted, r, low};
}

TN_INLINE VEC FN(by_parity)(BITS k, VEC even, VEC odd) {
#ifdef __AVX512F__
    const __m512i one = (__m512i)((BITS){0} + 1);
    return AVX512(mask_blend)(
        BY_WIDTH(_mm512_test_epi32_mask, _mm512_test_epi64_mask)((__m512i)k, one), even, odd);
#elif defined(__AVX2__)
    return BY_WIDTH(_mm256_blendv_ps, _mm256_blendv_pd)(even, odd, (VEC)(k << (TN_WIDTH - 1)));
#else
    return SELECT(-(k & 1), odd, even);
#endif
}

/* Term k of sine in even quadrants, and of cosine in odd ones. AVX2 shuffles faster than it blends.
 */
TN_INLINE VEC FN(wave_term)(BITS quadrant, int k) {
#if TN_WIDTH == 32 && TN_VBYTES == 32
    const REAL s = TERMS(sin)[k], c = TERMS(cos)[k];
    return _mm256_permutevar_ps((VEC){s, c, s, c, s, c, s, c}, (__m256i)quadrant);
#else
    return FN(by_parity)(quadrant, TERM(sin, k), TERM(cos, k));
#endif
}

/* sin(quadrant * pi/2 + r). Each lane runs one polynomial. */
TN_INLINE VEC FN(sin_reduced)(BITS quadrant, VEC r) {
    const VEC z = r * r, base = FN(by_parity)(quadrant, r, NUM(1));
    VEC sum = FN(wave_term)(quadrant, COUNT(sin) - 1);
#pragma GCC unroll 8
    for (int k = COUNT(sin) - 2; k >= 0; k--) sum = FMA(sum, z, FN(wave_term)(quadrant, k));
    return FMA(base * z, sum, base);
}

TN_INLINE VEC FN(unless_huge)(VEC result, double (*f)(double), VEC x) {
    if (TN_LIKELY(!FN(any_less)(NUM(FN(angle_limit)), FN(abs)(x)))) return result;
    return FN(patch)(result, FN(abs)(x) > FN(angle_limit), f, x);
}

/* These two are for angles up to the limit. */
TN_INLINE VEC FN(sin_plain)(VEC x) {
    const FN(angle) t = FN(reduce_angle)(FN(abs)(x));
    return FN(flip_sign)(FN(sin_reduced)(t.quadrant, t.r), t.quadrant << (TN_WIDTH - 2) ^ (BITS)x);
}

TN_INLINE VEC FN(cos_plain)(VEC x) {
    const FN(angle) t = FN(reduce_angle)(x);
    const BITS next = t.quadrant + 1;
    return FN(flip_sign)(FN(sin_reduced)(next, t.r), next << (TN_WIDTH - 2));
}

/* Error of sin, cos and tan: 2. */
TN_INLINE VEC FN(sin)(VEC x) { return FN(unless_huge)(FN(sin_plain)(x), sin, x); }
TN_INLINE VEC FN(cos)(VEC x) { return FN(unless_huge)(FN(cos_plain)(x), cos, x); }

/* Method: a polynomial, and in odd quadrants its reciprocal, refined by one Newton step. */
TN_INLINE VEC FN(tan)(VEC x) {
    const FN(angle) t = FN(reduce_angle)(FN(abs)(x));
    const VEC z = t.r * t.r, tail = FMA(t.r * z, POLY(tan, z), FMA(t.low, z, t.low));
    const VEC even = t.r + tail, rough = -1 / even;
    const VEC miss = FMA(rough, t.r - even + tail, FN(residual)(rough, even, NUM(1)));
    const VEC result = FN(by_parity)(t.quadrant, even, FMA(rough, miss, rough));
    return FN(unless_huge)(FN(flip_sign)(result, (BITS)x), tan, x);
}

/* asin(s) = s + tail, where s is |x| up to 1/2, and from there on sqrt((1 - |x|) / 2). */
typedef struct {
    MASK far;
    VEC s, tail;
} FN(arc);

TN_INLINE FN(arc) FN(reduce_arc)(VEC x) {
    const VEC a = FN(abs)(x), z = FN(min)(a * a, FMA(a, NUM(-0.5), NUM(0.5)));
    const MASK far = a > NUM(0.5);
    const VEC s = SELECT(far, FN(sqrt)(z), a);
    return (FN(arc)){far, s, s * z * POLY(asin, z)};
}

/* eighths * pi/4 + factor * (head + tail) */
TN_INLINE VEC FN(turned)(VEC eighths, VEC factor, VEC head, VEC tail) {
    return FMA(factor, head, eighths * TERM(quarter_pi, 0)) +
           FMA(factor, tail, eighths * TERM(quarter_pi, 1));
}

/* Error of asin, acos, atan and atan2: 2. */
TN_INLINE VEC FN(asin)(VEC x) {
    const FN(arc) t = FN(reduce_arc)(x);
    const VEC far = FN(turned)(NUM(2), NUM(-2), t.s, t.tail);
    return FN(flip_sign)(SELECT(t.far, far, t.s + t.tail), (BITS)x);
}

TN_INLINE VEC FN(acos)(VEC x) {
    const FN(arc) t = FN(reduce_arc)(x);
    const VEC eighths = SELECT(t.far, SELECT(x < 0, NUM(4), NUM(0)), NUM(2));
    return FN(turned)(eighths, FN(flip_sign)(SELECT(t.far, NUM(2), NUM(-1)), (BITS)x), t.s, t.tail);
}

/* The angle of (b, a), both positive, measured from the nearest of 0, pi/4 and pi/2, so that the
 * ratio is 1/2 at most. `mirror` is -1 where b stands for -b, else 1. */
TN_INLINE VEC FN(angle_of)(VEC a, VEC b, VEC mirror) {
    const MASK steep = a > b + b, flat = b >= a + a;
    const VEC above = SELECT(flat, a, SELECT(steep, -b, a - b));
    const VEC below = SELECT(flat, b, SELECT(steep, a, a + b));
    const VEC eighths = SELECT(flat, NUM(-2), SELECT(steep, NUM(0), NUM(-1)));
    const VEC q = above / below, z = q * q;
    return FN(turned)(FMA(eighths, mirror, NUM(2)), mirror, q, q * z * POLY(atan, z));
}

TN_INLINE VEC FN(atan)(VEC x) {
    return FN(flip_sign)(FN(angle_of)(FN(abs)(x), NUM(1), NUM(1)), (BITS)x);
}

TN_INLINE VEC FN(atan2)(VEC y, VEC x) {
    const VEC a = FN(abs)(y), b = FN(abs)(x), sum = a + b, limit = NUM(BY_WIDTH(0x1p126, 0x1p1022));
    const VEC size = FN(angle_of)(a, SELECT(sum == 0, NUM(1), b), FN(copysign)(NUM(1), x));
    const VEC result = FN(flip_sign)(size, (BITS)y);
    if (TN_LIKELY(!FN(any_less)(limit, sum))) return result;
    return FN(patch_pair)(result, sum > limit, BY_WIDTH(atan2f, atan2), y, x);
}
