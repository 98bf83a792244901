// Random float32 or float64 numbers, uniform in [0, 1) or NORMAL, from Philox4x32-10 (Salmon et
// al., 2011). The i-th 16 bytes of the result come from the counter (i, p.stream) alone. Launch
// with any one-dimensional grid and block.
#include "shared/grid.cuh"
#include "shared/philox.cuh"

#include "map/random_params.h"

using Real = Value<DTYPE>;
constexpr int WIDTH = 16 / sizeof(Real);

// Box and Muller's pair. The radius comes from a number in (0, 1] with all its bits near 0, so the
// tails reach 6.7 deviations in float32, whose sine and cosine are within 2^-21.
TN_DEVICE void draw_pair(float *out, uint32_t a, uint32_t b) {
    const float radius = sqrtf(-2 * logf((a + 0.5f) * 0x1p-32f));
    const float angle = (int)b * (3.14159265f * 0x1p-31f);
    out[0] = NORMAL ? radius * __cosf(angle) : (a >> 8) * 0x1p-24f;
    out[1] = NORMAL ? radius * __sinf(angle) : (b >> 8) * 0x1p-24f;
}

TN_DEVICE void draw(float (&out)[4], uint4 x) {
    draw_pair(out, x.x, x.y), draw_pair(out + 2, x.z, x.w);
}

TN_DEVICE void draw(double (&out)[2], uint4 x) {
    const uint64_t a = (uint64_t)x.y << 32 | x.x, b = (uint64_t)x.w << 32 | x.z;
    out[0] = (a >> 11) * 0x1p-53, out[1] = (b >> 11) * 0x1p-53;
    if (!NORMAL) return;
    const double radius = sqrt(-2 * log((a + 0.5) * 0x1p-64));
    sincospi(2 * out[1], &out[1], &out[0]);
    out[0] *= radius, out[1] *= radius;
}

extern "C" __global__ void tn_random(const tn_random_params p) {
    for (int64_t i = thread_in_grid(); i * WIDTH < p.count; i += threads_in_grid()) {
        Pack<Real, WIDTH> pack;
        draw(pack.at, philox(i, p.stream, p.key));
        if ((i + 1) * WIDTH <= p.count) {
            ((decltype(pack) *)p.to)[i] = pack;
            continue;
        }
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            if (i * WIDTH + j < p.count) ((Real *)p.to)[i * WIDTH + j] = pack.at[j];
    }
}
