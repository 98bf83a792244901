/* The op table for one complex type, element by element. The including file defines R, the real
 * type, and LIBM(name), the C library's name of a function for it. This file has no include guard.
 */
#define C R _Complex
#define NAMED(name) TN_JOIN(name##_, R)
#define F(name) TN_JOIN(complex_##name##_, R)
#define K(number) ((C)(number))

static inline C F(make)(R re, R im) {
    C z;
    __real__ z = re;
    __imag__ z = im;
    return z;
}

static inline R F(real)(C x) { return __real__ x; }
static inline R F(imag)(C x) { return __imag__ x; }
static inline R F(abs)(C x) { return LIBM(hypot)(__real__ x, __imag__ x); }
static inline C F(conj)(C x) { return F(make)(__real__ x, -__imag__ x); }
static inline C F(round)(C x) { return F(make)(LIBM(rint)(__real__ x), LIBM(rint)(__imag__ x)); }
static inline C F(select)(bool condition, C x, C y) { return (const C[]){y, x}[condition]; }
static inline bool F(isinf)(C x) { return isinf(__real__ x) || isinf(__imag__ x); }
static inline bool F(isfinite)(C x) { return isfinite(__real__ x) && isfinite(__imag__ x); }

static inline bool F(less)(C x, C y) { return tn_complex_less(x, y); }
static inline C F(maximum)(C x, C y) { return x == x && (y != y || F(less)(x, y)) ? y : x; }
static inline C F(minimum)(C x, C y) { return x == x && (y != y || F(less)(y, x)) ? y : x; }

/* The schoolbook product, as in NumPy; C's own goes on to recover infinities, slowly. */
static inline C F(multiply)(C x, C y) {
    const R a = __real__ x, b = __imag__ x, c = __real__ y, d = __imag__ y;
    return F(make)(a * c - b * d, a * d + b * c);
}

/* Smith's method: dividing through by the larger part keeps the denominator from overflowing. */
static C F(divide)(C x, C y) {
    const R a = __real__ x, b = __imag__ x, c = __real__ y, d = __imag__ y;
    if (c == 0 && d == 0) return F(make)(a / LIBM(fabs)(c), b / LIBM(fabs)(c));
    if (LIBM(fabs)(c) >= LIBM(fabs)(d)) {
        const R ratio = d / c, scale = c + d * ratio;
        return F(make)((a + b * ratio) / scale, (b - a * ratio) / scale);
    }
    const R ratio = c / d, scale = c * ratio + d;
    return F(make)((a * ratio + b) / scale, (b * ratio - a) / scale);
}

static C F(sign)(C x) {
    const R re = __real__ x, im = __imag__ x, size = F(abs)(x);
    if (isinf(re) != isinf(im) && isinf(size))
        return isinf(re) ? F(make)(LIBM(copysign)(1, re), 0) : F(make)(0, LIBM(copysign)(1, im));
    return size == 0 ? 0 : F(make)(re / size, im / size);
}

/* Small whole powers are repeated products, which keeps Gaussian integers exact. */
static C F(pow)(C x, C y) {
    const R n = __real__ y;
    if (y == 0) return 1;
    if (x == 0) return n > 0 ? 0 : F(make)(NAN, NAN);
    if (__imag__ y != 0 || !(LIBM(fabs)(n) < 100) || n != LIBM(rint)(n)) return LIBM(cpow)(x, y);
    C power = x;
    const int count = (int)LIBM(fabs)(n);
    for (int bit = 30 - __builtin_clz((unsigned)count); bit >= 0; bit--) {
        power = F(multiply)(power, power);
        if (count >> bit & 1) power = F(multiply)(power, x);
    }
    return n < 0 ? F(divide)(1, power) : power;
}

static C F(expm1)(C x) {
    const R re = __real__ x, im = __imag__ x, half = LIBM(sin)(im / 2);
    if (!(LIBM(fabs)(re) < 1) || !isfinite(im)) return LIBM(cexp)(x) - 1;
    return F(make)(LIBM(expm1)(re) * LIBM(cos)(im) - 2 * half * half + 0, /* Never -0. */
                   LIBM(exp)(re) * LIBM(sin)(im));
}

/* At infinity the zero takes the sign of the imaginary part, as the Array API standard has it. */
static C F(tanh)(C x) {
    const R re = __real__ x, im = __imag__ x;
    if (!isinf(re) || !isfinite(im)) return LIBM(ctanh)(x);
    return F(make)(LIBM(copysign)(1, re), LIBM(copysign)(0, im));
}

static C F(log1p)(C x) {
    const R re = __real__ x, im = __imag__ x;
    if (!(F(abs)(x) < (R)0.5)) return LIBM(clog)(F(make)(re + 1, im));
    return F(make)(LIBM(log1p)(re * (re + 2) + im * im) / 2, LIBM(atan2)(im, re + 1));
}

static C F(log2)(C x) { return LIBM(clog)(x) * (R)M_LOG2E; }
static C F(log10)(C x) { return LIBM(clog)(x) * (R)M_LOG10E; }

#define FROM_LIBM(name) \
    static inline C F(name)(C x) { return LIBM(c##name)(x); }
FROM_LIBM(sqrt)
FROM_LIBM(exp)
FROM_LIBM(log)
FROM_LIBM(sin)
FROM_LIBM(cos)
FROM_LIBM(tan)
FROM_LIBM(asin)
FROM_LIBM(acos)
FROM_LIBM(atan)
FROM_LIBM(sinh)
FROM_LIBM(cosh)
FROM_LIBM(asinh)
FROM_LIBM(acosh)
FROM_LIBM(atanh)

#include "cpu/map/loop_forms.h"
