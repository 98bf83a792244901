// The rotary embedding. An angle is found and reduced in float64. Variant: DTYPE.
#include "index/walk.cuh"
#include "shared/grid.cuh"

#include "rows/layer_params.h"

using Real = Value<DTYPE>;

TN_DEVICE void turn(double angle, double &sine, double &cosine) { sincospi(angle, &sine, &cosine); }

TN_DEVICE void turn(double angle, float &sine, float &cosine) {
    const double whole = rint(angle);
    sincospif(angle - whole, &sine, &cosine);
    if ((int64_t)whole & 1) sine = -sine, cosine = -cosine;
}

// A thread takes one pair, or one of the later elements, of TN_ROPE_ROWS rows. Launch with any
// one-dimensional grid and block.
extern "C" __global__ void tn_rope(const tn_rope_params p) {
    const int64_t columns = p.width - p.pairs, bands = (p.rows.count - 1) / TN_ROPE_ROWS + 1;
    for (int64_t item = thread_in_grid(); item < bands * columns; item += threads_in_grid()) {
        const int64_t band = item / columns, i = item - band * columns;
        const int64_t first = p.interleaved ? 2 * i : i,
                      second = p.interleaved ? first + 1 : p.pairs + i;
        const bool turns = i < p.pairs;
        const double frequency = !turns          ? 0
                                 : p.frequencies ? p.frequencies[i]
                                                 : exp(i * p.log_ratio);
        const double half_turns = (p.backwards ? -frequency : frequency) / 3.14159265358979323846;
#pragma unroll 1
        for (int64_t row = band * TN_ROPE_ROWS; row < min((band + 1) * TN_ROPE_ROWS, p.rows.count);
             row++) {
            const Place place = place_of(p.rows, row);
            const auto address = [&](int operand) {
                return p.data[operand] + place.bytes[operand];
            };
            auto *y = (Stored<DTYPE> *)address(TN_ROPE_DST);
            const auto *x = (const Stored<DTYPE> *)address(TN_ROPE_SRC);
            if (!turns) {
                y[p.pairs + i] = x[p.pairs + i];
                continue;
            }
            const char *given = address(TN_ROPE_POSITIONS);
            const double position =
                p.integer_positions ? *(const int64_t *)given : *(const double *)given;
            Real sine, cosine;
            turn(position * half_turns, sine, cosine);
            const Real a = widen<DTYPE>(x[first]), b = widen<DTYPE>(x[second]);
            y[first] = convert<DTYPE>(a * cosine - b * sine);
            y[second] = convert<DTYPE>(b * cosine + a * sine);
        }
    }
}
