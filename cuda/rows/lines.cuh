// Sums and extremes of a line of floats, for a variant with a DTYPE.
#pragma once
#include "shared/teams.cuh"

using Real = Value<DTYPE>;
constexpr bool is_float = is_same<Real, float>;
constexpr Real GREATEST = is_float ? 0x1.FFFFFEp127 : 0x1.FFFFFFFFFFFFFp1023;
constexpr Real LEAST_NORMAL = is_float ? 0x1p-126 : 0x1p-1022;

template <typename T> struct Moments {
    T sum, squares;
    friend TN_DEVICE Moments operator+(Moments a, Moments b) {
        return {a.sum + b.sum, a.squares + b.squares};
    }
};

template <typename T> TN_DEVICE T team_sum(const Team &team, T x) {
    return team.combine(x, T{}, [](T a, T b) { return a + b; });
}

// Passes over NaN, which reaches the whole line through a sum.
TN_DEVICE Real team_max(const Team &team, Real x) {
    return team.combine(x, -GREATEST, [](Real a, Real b) { return fmax(a, b); });
}

// A normal number that brings `size` as near to [1, 2) as it can.
TN_DEVICE float unit_for(float size) {
    return __int_as_float((254 - min(max(__float_as_int(size) >> 23, 1), 253)) << 23);
}
TN_DEVICE double unit_for(double size) {
    const int exponent = __double_as_longlong(size) >> 52;
    return __longlong_as_double((int64_t)(2046 - min(max(exponent, 1), 2045)) << 52);
}

// Visits the steps of a team's chunk that this member takes.
template <typename Visit> TN_DEVICE void each_step(const Team &team, Visit visit) {
#pragma unroll 2
    for (int64_t i = team.member; i < team.steps; i += team.size) visit(team.begin + i);
}

TN_DEVICE Real element(const void *data, int64_t i) {
    return widen<DTYPE>(((const Stored<DTYPE> *)data)[i]);
}

TN_DEVICE void set_element(void *data, int64_t i, Real x) {
    ((Stored<DTYPE> *)data)[i] = convert<DTYPE>(x);
}
