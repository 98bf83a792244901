// Group norm, and the gradients of all three norms. A team takes a whole row. Variant: DTYPE.
#include "rows/lines.cuh"

#include "rows/layer_params.h"

using Params = tn_groups_params;

// As in normalize.cu, `unit` keeps the squares in range, and `drift` corrects the rounded mean.
struct Row {
    Real unit, mean, drift, scale;

    TN_DEVICE Real normalized(Real x) const { return (x * unit - mean - drift) * scale; }
};
static_assert(sizeof(Row) == TN_MOMENT_NUMBERS * sizeof(Real));

TN_DEVICE Row measure(const Team &team, const Params &p, Real &inverse_deviation) {
    const int64_t start = team.line * p.teams.length;
    const Real count = p.teams.length, share = 1 / count, root_eps = p.root_eps;
    Real size = root_eps, mean = 0;
    each_step(team, [&](int64_t step) {
        const Real x = element(p.src, start + step);
        size = fmax(size, fabs(x)), mean += x * share;
    });
    Row row = {unit_for(team_max(team, size))};
    if (p.centred) row.mean = team_sum(team, mean * row.unit);
    Moments<Real> sums = {};
    each_step(team, [&](int64_t step) {
        const Real x = element(p.src, start + step) * row.unit - row.mean;
        sums = sums + Moments<Real>{x, x * x};
    });
    sums = team_sum(team, sums);
    if (p.centred) row.drift = sums.sum / count;
    const Real spread = sums.squares / count - row.drift * row.drift;
    const Real deviation = sqrt(spread < 0 ? 0 : spread);
    // Where eps has set the unit, the squares of a row that is not level may have underflowed.
    const bool level = deviation == 0 && root_eps * row.unit < 1;
    row.scale = level && root_eps > 0 ? 0 : 1 / hypot(deviation, root_eps * row.unit);
    inverse_deviation = 1 / hypot(deviation / row.unit, root_eps);
    return row;
}

TN_DEVICE void take_rows(const Team &team, const Params &p) {
    const int64_t start = team.line * p.teams.length, channel = team.line % p.groups * p.channels;
    const auto of_channel = [&](const void *values, int64_t step, Real otherwise) {
        return values ? ((const Real *)values)[channel + (p.run == 1 ? step : step / p.run)]
                      : otherwise;
    };
    Real inverse_deviation;
    const Row row = measure(team, p, inverse_deviation);
    if (p.moments && !team.idle && team.member == 0) ((Row *)p.moments)[team.line] = row;
    if (!p.dst) return;
    Moments<Real> sums = {}; // Of h = g * weight, and of h times the normalised input.
    if (p.g) {
        each_step(team, [&](int64_t step) {
            const Real h = element(p.g, start + step) * of_channel(p.weight, step, 1);
            sums = sums + Moments<Real>{h, h * row.normalized(element(p.src, start + step))};
        });
        sums = team_sum(team, sums);
    }
    const Real offset = p.centred ? sums.sum / p.teams.length : 0,
               slope = sums.squares / p.teams.length;
    each_step(team, [&](int64_t step) {
        const Real z = row.normalized(element(p.src, start + step)),
                   w = of_channel(p.weight, step, 1);
        set_element(p.dst, start + step,
                    p.g ? (element(p.g, start + step) * w - offset - z * slope) * inverse_deviation
                        : z * w + of_channel(p.bias, step, -0.0));
    });
}

// A line is one channel: of a block of samples, or with runs, of one sample.
TN_DEVICE void add_up_channels(const Team &team, const Params &p) {
    const int64_t inner = p.teams.inner, start = team.start(p.teams.length, inner);
    const int64_t first_row = team.line / p.channels, row_step = p.run == 1 ? p.groups : 0;
    Moments<Real> sums = {};
    each_step(team, [&](int64_t step) {
        const Row row = ((const Row *)p.moments)[first_row + step * row_step];
        const Real g = element(p.g, start + step * inner);
        sums = sums + Moments<Real>{g, g * row.normalized(element(p.src, start + step * inner))};
    });
    sums = team_sum(team, sums);
    if (team.idle || team.member) return;
    ((Real *)p.weight_sums)[team.part * p.teams.lines + team.line] = sums.squares;
    ((Real *)p.bias_sums)[team.part * p.teams.lines + team.line] = sums.sum;
}

// Launch as p.teams.
extern "C" __global__ void __launch_bounds__(1024) tn_groups(const Params p) {
    const Team team(p.teams);
    if (p.stage == TN_NORM_ROWS)
        take_rows(team, p);
    else
        add_up_channels(team, p);
}
