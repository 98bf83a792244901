// An optimiser's step, for several parameters whose real numbers have one DTYPE.
#include "shared/types.cuh"

#include "rows/layer_params.h"

using Real = Value<DTYPE>;

TN_DEVICE bool same_bits(Stored<DTYPE> a, Stored<DTYPE> b) {
    if constexpr (DTYPE == TN_TF32) return __float_as_uint(a) == __float_as_uint(b);
    return a == b;
}

TN_DEVICE void update(const tn_update_params &p, const tn_update_entry &e, int64_t i) {
    const Real least = !p.flushes ? 0 : is_same<Real, float> ? 0x1p-126 : 0x1p-1022;
    const auto keep = [&](void *moments, Real x) {
        return ((Real *)moments)[i] = fabs(x) < least ? 0 : x;
    };
    const auto old = [&](const void *values) { return ((const Real *)values)[i]; };
    Stored<DTYPE> &parameter = ((Stored<DTYPE> *)e.parameter)[i];
    Real x = widen<DTYPE>(parameter);
    if (is_narrow<DTYPE> && same_bits(convert<DTYPE>(old(e.master)), parameter)) x = old(e.master);
    Real g =
        e.wide_gradient ? old(e.gradient) : widen<DTYPE>(((const Stored<DTYPE> *)e.gradient)[i]);
    g *= Real(e.conjugates && i & 1 ? -p.sign : p.sign);
    if (p.penalty != 0) g += (Real)p.penalty * x;
    if (e.second) {
        const Real m = keep(e.first, old(e.first) + (g - old(e.first)) * Real(1 - p.momentum));
        Real v = keep(e.second, old(e.second) * (Real)p.second_momentum +
                                    Real(1 - p.second_momentum) * g * g);
        if (e.peak) v = keep(e.peak, old(e.peak) > v ? old(e.peak) : v);
        g = m / (sqrt(v) * (Real)e.factor + (Real)p.eps);
    } else if (e.first) {
        const Real m = keep(e.first, old(e.first) * (Real)p.momentum + g * (Real)e.factor);
        g = p.nesterov ? g + m * (Real)p.momentum : m;
    }
    x = x * (Real)p.kept - g * (Real)e.rate;
    if (is_narrow<DTYPE>) ((Real *)e.master)[i] = x;
    parameter = convert<DTYPE>(x);
}

// Launch the last entry's `end_block` blocks of TN_UPDATE_THREADS.
extern "C" __global__ void tn_update(const tn_update_params p) {
    int k = 0;
    while (blockIdx.x >= p.entries[k].end_block) k++;
    const tn_update_entry e = p.entries[k];
    const int64_t block = blockIdx.x - (k ? p.entries[k - 1].end_block : 0);
#pragma unroll
    for (int turn = 0; turn < TN_UPDATE_EACH; turn++) {
        const int64_t i = (block * TN_UPDATE_EACH + turn) * TN_UPDATE_THREADS + threadIdx.x;
        if (i < e.count) update(p, e, i);
    }
}
