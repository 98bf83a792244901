// The functions that the op table's expressions call, as Math<T>::name, for each Value type.
// Errors are those of CUDA's library: within 2 ULP for float32 exp, log, sin, cos, tanh and erf.
#pragma once
#include "shared/types.cuh"

template <typename T> struct Ordered {
    static TN_DEVICE T select(bool condition, T x, T y) { return condition ? x : y; }
    static TN_DEVICE T maximum(T x, T y) { return x > y || x != x ? x : y; }
    static TN_DEVICE T minimum(T x, T y) { return x < y || x != x ? x : y; }
    static TN_DEVICE bool less(T x, T y) { return x < y; }
};

template <typename T> struct IntegerMath : Ordered<T> {
    using U = If<sizeof(T) == 8, uint64_t, uint32_t>; // Wraps, where signed overflow is undefined.
    static constexpr bool is_signed = T(-1) < T(0);
    static constexpr U bits = 8 * sizeof(T);

    static TN_DEVICE bool is_negative(T x) { return is_signed && (int64_t)x < 0; }
    static TN_DEVICE T add(T x, T y) { return (U)x + (U)y; }
    static TN_DEVICE T subtract(T x, T y) { return (U)x - (U)y; }
    static TN_DEVICE T multiply(T x, T y) { return (U)x * (U)y; }
    static TN_DEVICE T abs(T x) { return is_negative(x) ? subtract(0, x) : x; }
    static TN_DEVICE T sign(T x) { return is_negative(x) ? T(-1) : T(x != 0); }
    static TN_DEVICE T reciprocal(T x) { return abs(x) == 1 ? x : 0; }
    static TN_DEVICE T shift_left(T x, T y) { return (U)y < bits ? (U)x << y : 0; }
    static TN_DEVICE T shift_right(T x, T y) { return (U)y < bits ? x >> y : -(int)is_negative(x); }

    static TN_DEVICE T floor_divide(T x, T y) {
        if (y == 0) return 0;
        if (is_signed && y == T(-1)) return subtract(0, x);
        const T q = x / y;
        return q - (is_negative(x ^ y) && multiply(q, y) != x);
    }

    static TN_DEVICE T remainder(T x, T y) {
        return y == 0 ? 0 : subtract(x, multiply(floor_divide(x, y), y));
    }

    static TN_DEVICE T fmod(T x, T y) { return y == 0 || (is_signed && y == T(-1)) ? 0 : x % y; }

    static TN_DEVICE T gcd(T x, T y) {
        while (y != 0) {
            const T r = fmod(x, y);
            x = y, y = r;
        }
        return abs(x);
    }

    static TN_DEVICE T count_ones(T x) { return __popcll(uint64_t(x) & ~0ull >> (64 - bits)); }

    static TN_DEVICE T pow(T x, T y) {
        T result = 1;
        for (U left = y; left; left >>= 1, x = multiply(x, x))
            if (left & 1) result = multiply(result, x);
        return result;
    }
};

template <typename T> struct RealMath : Ordered<T> {
#define TN_UNARY(name) \
    static TN_DEVICE T name(T x) { return ::name(x); }
#define TN_BINARY(name) \
    static TN_DEVICE T name(T x, T y) { return ::name(x, y); }
    // clang-format off
    TN_UNARY(floor) TN_UNARY(ceil) TN_UNARY(trunc) TN_UNARY(sqrt) TN_UNARY(erf)
    TN_UNARY(exp2) TN_UNARY(cbrt)
    TN_UNARY(exp) TN_UNARY(expm1) TN_UNARY(log) TN_UNARY(log1p) TN_UNARY(log2) TN_UNARY(log10)
    TN_UNARY(sin) TN_UNARY(cos) TN_UNARY(tan) TN_UNARY(asin) TN_UNARY(acos) TN_UNARY(atan)
    TN_UNARY(sinh) TN_UNARY(cosh) TN_UNARY(tanh) TN_UNARY(asinh) TN_UNARY(acosh) TN_UNARY(atanh)
    TN_BINARY(pow) TN_BINARY(atan2) TN_BINARY(hypot) TN_BINARY(copysign) TN_BINARY(fmod)
    // clang-format on
#undef TN_UNARY
#undef TN_BINARY

                            static TN_DEVICE T abs(T x) {
        return ::fabs(x);
    }
    static TN_DEVICE T round(T x) { return ::rint(x); }
    static TN_DEVICE T sign(T x) { return abs(x) > 0 ? copysign(1, x) : abs(x); }
    static TN_DEVICE bool isinf(T x) { return abs(x) == TN_INFINITY; }
    static TN_DEVICE bool isfinite(T x) { return abs(x) < TN_INFINITY; }
    static TN_DEVICE bool signbit(T x) { return copysign(1, x) < 0; }

    static TN_DEVICE T inverse_square(T x) { return pow(x, -2); }
    static TN_DEVICE T inverse_root(T x) { return pow(x, -0.5); }

    static TN_DEVICE T times_exp2(T x, T n) {
        return ::ldexp(x, int(n > 4096 ? 4096 : n > -4096 ? n : -4096));
    }
    static TN_DEVICE T exponent(T x) {
        int e = 0;
        if (isfinite(x)) ::frexp(x, &e);
        return T(e);
    }

    // Whether C's remainder r has the wrong sign.
    static TN_DEVICE bool opposes(T r, T y) { return r != 0 && (r < 0) != (y < 0); }

    static TN_DEVICE T remainder(T x, T y) {
        const T r = ::fmod(x, y);
        return copysign(opposes(r, y) ? r + y : r, y);
    }

    static TN_DEVICE T floor_divide(T x, T y) {
        const T r = ::fmod(x, y), q = (x - r) / y - opposes(r, y), down = floor(q);
        return y == 0 || isinf(x) ? x / y : copysign(q - down > T(0.5) ? down + 1 : down, x / y);
    }

    static TN_DEVICE T logaddexp(T x, T y) {
        return Ordered<T>::maximum(x, y) + log1p(exp(x == y ? 0 : -abs(x - y)));
    }

    static TN_DEVICE T logaddexp2(T x, T y) {
        if (x == y) return x + 1;
        return Ordered<T>::maximum(x, y) + log1p(exp2(-abs(x - y))) * T(1.4426950408889634);
    }
    static TN_DEVICE T nextafter(T x, T y) { return ::nextafter(x, y); }

    // From exp(-|x|), which cannot overflow and keeps the negative tail.
    static TN_DEVICE T sigmoid(T x) {
        const T e = exp(-abs(x));
        return (x < 0 ? e : 1) / (1 + e);
    }

    // x times a gate that tends to 0 at minus infinity, where the product is -0.
    static TN_DEVICE T gated(T x, T gate) { return x == -TN_INFINITY ? T(-0.0) : x * gate; }
    static TN_DEVICE T silu(T x) {
        // Far down the gate is exp(x), and is applied in halves, lest it be subnormal.
        if (x < (sizeof(T) == 4 ? -80 : -700)) return gated(x, exp(x / 2)) * exp(x / 2);
        return gated(x, sigmoid(x));
    }
    static TN_DEVICE T gelu(T x) {
        return gated(x, sizeof(T) == 4 ? T(::normcdff(float(x))) : T(::normcdf(double(x))));
    }
    static TN_DEVICE T gelu_tanh(T x) {
        constexpr double slope = 1.5957691216057308; // 2 sqrt(2 / pi)
        return gated(x, sigmoid(x * (x * x * T(slope * 0.044715) + T(slope))));
    }
};

template <typename R> struct ComplexMath;

template <typename T> struct MathOf {
    using type = If<is_real<T>, RealMath<T>, IntegerMath<T>>;
};
template <typename R> struct MathOf<Complex<R>> {
    using type = ComplexMath<R>;
};
template <typename T> using Math = typename MathOf<T>::type;

#include "map/complex.cuh"
