// The gradient of softmax, or of its logarithm. A team takes a whole line. Variant: DTYPE.
#include "rows/lines.cuh"

#include "rows/layer_params.h"

// Launch as p.teams.
extern "C" __global__ void __launch_bounds__(1024)
    tn_softmax_gradient(const tn_softmax_gradient_params p) {
    const Team team(p.teams);
    const int64_t inner = p.teams.inner, start = team.start(p.teams.length, inner);
    Real sum = 0;
    each_step(team, [&](int64_t step) {
        const int64_t i = start + step * inner;
        sum += p.log ? element(p.g, i) : element(p.g, i) * element(p.y, i);
    });
    sum = team_sum(team, sum);
    each_step(team, [&](int64_t step) {
        const int64_t i = start + step * inner;
        const Real y = element(p.y, i), g = element(p.g, i);
        set_element(p.dst, i, p.log ? g - exp(y) * sum : y * (g - sum));
    });
}
