/* Mathematical functions of vectors, for the files of cpu/kernels: tn_exp_f32, tn_exp_f64, ... */
#ifndef TN_CPU_MATH_H
#define TN_CPU_MATH_H

#include <math.h>

#include "cpu/simd/simd.h"

static inline double tn_scalar_logaddexp(double x, double y) {
    return x == y ? x + M_LN2 : (x > y ? x : y) + log1p(exp(-fabs(x - y)));
}

#define TN_DIVISION(S, T, f)                                                \
    static inline T tn_scalar_remainder_##S(T x, T y) {                     \
        const T r = fmod##f(x, y);                                          \
        return r == 0 ? copysign##f(0, y) : (r < 0) != (y < 0) ? r + y : r; \
    }                                                                       \
    static inline T tn_scalar_floor_divide_##S(T x, T y) {                  \
        if (y == 0) return x / y;                                           \
        const T r = fmod##f(x, y);                                          \
        const T q = (x - r) / y - (r != 0 && (r < 0) != (y < 0));           \
        if (q == 0) return copysign##f(0, x / y);                           \
        return floor##f(q) + (q - floor##f(q) > (T)0.5);                    \
    }
TN_DIVISION(f32, float, f)
TN_DIVISION(f64, double, )

#define TN_LANEWISE(S, T, name, parameters, second, value) \
    static inline v##S tn_##name##_##S parameters {        \
        v##S r = a;                                        \
        for (int i = 0; i < TN_LANES(T); i++) {            \
            const double x = a[i], y = second[i];          \
            (void)y;                                       \
            r[i] = (T)(value);                             \
        }                                                  \
        return r;                                          \
    }
#define TN_UNARY_LIBM(name, value)                    \
    TN_LANEWISE(f32, float, name, (vf32 a), a, value) \
    TN_LANEWISE(f64, double, name, (vf64 a), a, value)
#define TN_BINARY_LIBM(name, value)                           \
    TN_LANEWISE(f32, float, name, (vf32 a, vf32 b), b, value) \
    TN_LANEWISE(f64, double, name, (vf64 a, vf64 b), b, value)

TN_UNARY_LIBM(exp, exp(x))
TN_UNARY_LIBM(expm1, expm1(x))
TN_UNARY_LIBM(log, log(x))
TN_UNARY_LIBM(log1p, log1p(x))
TN_UNARY_LIBM(log2, log2(x))
TN_UNARY_LIBM(log10, log10(x))
TN_UNARY_LIBM(sin, sin(x))
TN_UNARY_LIBM(cos, cos(x))
TN_UNARY_LIBM(tan, tan(x))
TN_UNARY_LIBM(asin, asin(x))
TN_UNARY_LIBM(acos, acos(x))
TN_UNARY_LIBM(atan, atan(x))
TN_UNARY_LIBM(sinh, sinh(x))
TN_UNARY_LIBM(cosh, cosh(x))
TN_UNARY_LIBM(tanh, tanh(x))
TN_UNARY_LIBM(asinh, asinh(x))
TN_UNARY_LIBM(acosh, acosh(x))
TN_UNARY_LIBM(atanh, atanh(x))
TN_UNARY_LIBM(erf, erf(x))
TN_UNARY_LIBM(gelu, 0.5 * x * erfc(-x * M_SQRT1_2))
TN_UNARY_LIBM(gelu_tanh, x / (1 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x))))
TN_UNARY_LIBM(sigmoid, 1 / (1 + exp(-x)))
TN_UNARY_LIBM(silu, x / (1 + exp(-x)))
TN_BINARY_LIBM(logaddexp, tn_scalar_logaddexp(x, y))
TN_BINARY_LIBM(atan2, atan2(x, y))
TN_BINARY_LIBM(hypot, hypot(x, y))
TN_BINARY_LIBM(pow, pow(x, y))
TN_LANEWISE(f32, float, remainder, (vf32 a, vf32 b), b, tn_scalar_remainder_f32(x, y))
TN_LANEWISE(f64, double, remainder, (vf64 a, vf64 b), b, tn_scalar_remainder_f64(x, y))
TN_LANEWISE(f32, float, floor_divide, (vf32 a, vf32 b), b, tn_scalar_floor_divide_f32(x, y))
TN_LANEWISE(f64, double, floor_divide, (vf64 a, vf64 b), b, tn_scalar_floor_divide_f64(x, y))

#endif
