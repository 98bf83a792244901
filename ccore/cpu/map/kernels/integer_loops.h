/* The op table for one integer type. The including file defines BITS and SIGNED (0 or 1), which
 * this file undefines. It has no include guard. */
#if SIGNED
#define S TN_JOIN(i, BITS)
#define T TN_JOIN(TN_JOIN(int, BITS), _t)
#else
#define S TN_JOIN(u, BITS)
#define T TN_JOIN(TN_JOIN(uint, BITS), _t)
#endif
#define M TN_JOIN(vi, BITS)
#define U TN_JOIN(vu, BITS)
#define NAMED(name) TN_JOIN(name##_, S)

/* Unsigned arithmetic wraps, where signed overflow is undefined. */
TN_INLINE V F(add)(V x, V y) { return (V)((U)x + (U)y); }
TN_INLINE V F(subtract)(V x, V y) { return (V)((U)x - (U)y); }
TN_INLINE V F(multiply)(V x, V y) { return (V)((U)x * (U)y); }

TN_INLINE M F(is_negative)(V x) { return SIGNED ? (M)((M)x < 0) : (M){0}; }
TN_INLINE V F(abs)(V x) { return F(select)(F(is_negative)(x), F(subtract)(K(0), x), x); }
TN_INLINE V F(sign)(V x) { return (V)(F(is_negative)(x) | ((M)(x != 0) & 1)); }
TN_INLINE V F(reciprocal)(V x) { return x & (V)(F(abs)(x) == 1); }

/* By one count, under BITS. Bytes move in pairs, and then lose what came from their neighbours. */
TN_INLINE V F(shifted_by)(bool left, V x, int count) {
#if BITS == 8
    if (left) return (V)((U)((vu16)x << count) & (uint8_t)(0xFF << count));
    const uint8_t sign = SIGNED ? 0x80 >> count : 0;
    return (V)((((U)((vu16)x >> count) & (uint8_t)(0xFF >> count)) ^ sign) - sign);
#else
    return left ? (V)((U)x << count) : x >> count;
#endif
}

/* By each lane's count, modulo BITS. Without an instruction for it, by each of its bits in turn. */
TN_INLINE V F(shifted)(bool left, V x, V y) {
    if (BITS >= LEAST_SHIFTED_BITS)
        return left ? (V)((U)x << ((U)y & (BITS - 1))) : x >> (y & (BITS - 1));
#pragma GCC unroll 6
    for (int count = 1; count < BITS; count *= 2)
        x = F(select)((M)((y & (T)count) == 0), x, F(shifted_by)(left, x, count));
    return x;
}

TN_INLINE V F(shift_left)(V x, V y) { return F(shifted)(true, x, y) & (V)((U)y < BITS); }
TN_INLINE V F(shift_right)(V x, V y) {
    return F(select)((M)((U)y < BITS), F(shifted)(false, x, y), (V)F(is_negative)(x));
}

TN_INLINE bool F(shift_by_one)(bool left, T *out, const T *x, T count, int64_t n) {
    if ((uint64_t)count >= BITS) return false;
    for (; n >= TN_LANES(T); n -= TN_LANES(T), x += TN_LANES(T), out += TN_LANES(T))
        F(store)(out, F(shifted_by)(left, F(load)(x), (int)count));
    if (n) F(store_first)(out, F(shifted_by)(left, F(load_first)(x, n), (int)count), n);
    return true;
}

static TN_NOINLINE __attribute__((unused)) V F(divide_by_lanes)(V x, V y) {
    /* C cannot divide by 0, nor the lowest value by -1. */
    const M by_zero = (M)(y == 0), by_minus_one = F(is_negative)(y) & (M)(~y == 0);
    T a[TN_LANES(T)], b[TN_LANES(T)];
    F(store)(a, x);
    F(store)(b, F(select)(by_zero | by_minus_one, K(1), y));
    /* Vector units divide floats only. A float with spare bits gives the exact integer part. */
#pragma omp simd
    for (int i = 0; i < TN_LANES(T); i++)
        a[i] = BITS <= 16 ? (T)((float)a[i] / (float)b[i]) : (T)(a[i] / b[i]);
    const V truncated = F(select)(by_minus_one, F(subtract)(K(0), x), F(load)(a));
    const M rounded_up = F(is_negative)(x ^ y) & (M)(F(multiply)(truncated, y) != x);
    return F(add)(truncated, (V)rounded_up) & (V)~by_zero;
}

TN_INLINE V F(floor_divide)(V x, V y) {
#if BITS == 32
    const uint64_t low = UINT32_MAX, bias = SIGNED ? 1u << 31 : 0;
    const vu64 a = (vu64)((U)x ^ (uint32_t)bias), b = (vu64)((U)y ^ (uint32_t)bias);
    const vu64 even = divide_small((a & low) - bias, (b & low) - bias);
    const vu64 odd = divide_small((a >> 32) - bias, (b >> 32) - bias);
    return (V)((even & low) | odd << 32) & (V)(y != 0);
#elif BITS == 64
    const uint64_t bias = SIGNED ? 1ull << 49 : 0;
    if (!tn_any((vi8)((((U)x + bias) | ((U)y + bias)) >> 50 != 0)))
        return (V)divide_small((U)x, (U)y) & (V)(y != 0);
    return F(divide_by_lanes)(x, y);
#else
    return F(divide_by_lanes)(x, y);
#endif
}

TN_INLINE V F(remainder)(V x, V y) {
    return F(subtract)(x, F(multiply)(F(floor_divide)(x, y), y)) & (V)(y != 0);
}

/* The floor for a negative x is the complement of that for its complement. Most 64-bit numbers fit
 * in half the bits, and `half` is then the divisor for those. */
TN_INLINE V F(divided_by)(bool remainder, V x, T y, const divisor *d, const divisor *half) {
    const U sign = (U)F(is_negative)(x), size = (U)x ^ sign;
#if BITS == 64
    if (!tn_any((vi8)((size | (uint64_t)y) >> 32 != 0))) {
        const U q = quotient_of_halves(size, half);
        if (!remainder) return (V)(q ^ sign);
        return (V)(((size - tn_wide_product(q, (uint32_t)y)) ^ sign) + (sign & (uint64_t)y));
    }
#endif
    (void)half;
    const V q = (V)(TN_JOIN(quotient_, BITS)(size, d) ^ sign);
    return remainder ? F(subtract)(x, F(multiply)(q, K(y))) : q;
}

/* Quotients or remainders by one positive number, if there are enough to pay for preparing it. */
TN_INLINE bool F(divide_by_one)(bool remainder, T *out, const T *x, T y, int64_t n) {
    if (y < 1 || n < 32) return false;
    const divisor d = prepare_divisor((uint64_t)y, BITS), half = prepare_divisor((uint64_t)y, 32);
    for (; n >= TN_LANES(T); n -= TN_LANES(T), x += TN_LANES(T), out += TN_LANES(T))
        F(store)(out, F(divided_by)(remainder, F(load)(x), y, &d, &half));
    if (n) F(store_first)(out, F(divided_by)(remainder, F(load_first)(x, n), y, &d, &half), n);
    return true;
}

/* The operations that have a quicker way where y is one number. */
TN_INLINE bool F(try_by_one)(tn_op op, T *out, const T *x, const T *y, int64_t n) {
    if (op == TN_OP_floor_divide || op == TN_OP_remainder)
        return F(divide_by_one)(op == TN_OP_remainder, out, x, *y, n);
    return (op == TN_OP_bitwise_left_shift || op == TN_OP_bitwise_right_shift) &&
           F(shift_by_one)(op == TN_OP_bitwise_left_shift, out, x, *y, n);
}

/* The remainder with the sign of x. */
TN_INLINE V F(fmod)(V x, V y) {
    const V r = F(remainder)(x, y);
    return F(subtract)(r, y & (V)(F(is_negative)(x ^ y) & (M)(r != 0)));
}

/* Euclid's method. The lanes that have finished wait at y = 0. */
static TN_NOINLINE V F(gcd)(V x, V y) {
    while (tn_any((vi8)(y != 0))) {
        const V r = F(remainder)(x, y);
        x = F(select)((M)(y != 0), y, x), y = r;
    }
    return F(abs)(x);
}

/* Sums of neighbouring bits, then of pairs, of nibbles and of bytes. */
TN_INLINE V F(count_ones)(V x) {
    const U all = ~(U){0};
    U n = (U)x - ((U)x >> 1 & all / 3);
    n = (n & all / 5) + (n >> 2 & all / 5);
    n = (n + (n >> 4)) & all / 17;
#pragma GCC unroll 3
    for (int shift = 8; shift < BITS; shift *= 2) n += n >> shift;
    return (V)(n & 127);
}

static TN_NOINLINE V F(pow)(V x, V y) {
    V result = K(1);
    for (U bits = (U)y; tn_any((vi8)(bits != 0)); bits >>= 1, x = F(multiply)(x, x))
        result = F(multiply)(result, F(select)((M)((bits & 1) != 0), x, K(1)));
    return result;
}

#include "cpu/map/loop_forms.h"

#undef NAMED
#undef U
#undef M
#undef T
#undef S
#undef SIGNED
#undef BITS
