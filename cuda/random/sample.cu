// The laws of laws.h, and integers that each have their own span. Variant: LAW. A thread makes one
// result. Launch with any one-dimensional grid and block.
#include "shared/grid.cuh"

#include "random/laws.h"

extern "C" __global__ void tn_sample(const tn_draw_params p) {
    const tn_drawing how = p.how;
    for (int64_t i = thread_in_grid(); i < p.count; i += threads_in_grid()) {
        if (LAW == TN_LAW_INTEGER) {
            const uint64_t span = ((const uint64_t *)p.firsts)[i];
            ((uint64_t *)p.to)[i] = how.low + tn_integer_at(&how, how.position + i, span);
            continue;
        }
        const double first = p.firsts ? ((const double *)p.firsts)[i] : how.first;
        const double second = p.seconds ? ((const double *)p.seconds)[i] : how.second;
        tn_supply supply = {&how, how.position + i};
        if (LAW == TN_LAW_GAMMA || LAW == TN_LAW_LOG_GAMMA) {
            const tn_gamma plan = tn_plan_gamma(first);
            ((double *)p.to)[i] = tn_draw_gamma(&supply, &plan, LAW == TN_LAW_LOG_GAMMA) * second;
        } else {
            tn_counting plan =
                LAW == TN_LAW_POISSON ? tn_plan_poisson(first) : tn_plan_binomial(first, second);
            ((int64_t *)p.to)[i] = tn_draw_count(&supply, &plan);
        }
    }
}
