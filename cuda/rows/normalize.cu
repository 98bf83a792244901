// Softmax and the norms. A team keeps its chunk in registers, so a line of one chunk is read once
// and a longer one twice. dst may be src.
//
// Variant: DTYPE; HELD, the elements that a thread keeps; WIDTH, how many of them one access moves
// (over 1 only if lines are contiguous, aligned and a multiple of it); NORM, which chooses between
// the norms, of which layer norm is CENTRED, and softmax, which may give its LOG; the
// WEIGHT_DTYPE, which is also the bias's.
#include "rows/lines.cuh"

#include "rows/normalize_params.h"

using Params = tn_normalize_params;

// A thread's share of a chunk: every team.size-th pack.
struct Share {
    const Team &team;
    Real x[HELD];

    TN_DEVICE int step(int i) const { return (i / WIDTH * team.size + team.member) * WIDTH; }
    TN_DEVICE bool has(int i) const { return step(i) < (int)team.steps; }

    TN_DEVICE void read(const Stored<DTYPE> *chunk, int64_t inner, Real padding) {
#pragma unroll
        for (int i = 0; i < HELD; i += WIDTH) {
            Pack<Stored<DTYPE>, WIDTH> pack = {};
            if (has(i)) pack = *(const decltype(pack) *)(chunk + step(i) * inner);
#pragma unroll
            for (int k = 0; k < WIDTH; k++) x[i + k] = has(i) ? widen<DTYPE>(pack.at[k]) : padding;
        }
    }

    TN_DEVICE void write(Stored<DTYPE> *chunk, int64_t inner, int i) const {
        Pack<Stored<DTYPE>, WIDTH> pack;
#pragma unroll
        for (int k = 0; k < WIDTH; k++) pack.at[k] = convert<DTYPE>(x[i + k]);
        *(decltype(pack) *)(chunk + step(i) * inner) = pack;
    }
};

// Each method is the summary of some steps. `of` summarizes a chunk and leaves it as `shift` does,
// after which `finish` turns the pack at i into results.

// The top is finite, so that a stretch of -inf adds 0 rather than NaN.
struct Softmax {
    Real top, sum;

    static TN_DEVICE Real padding() { return -TN_INFINITY; }

    TN_DEVICE void shift(Share &s) const {
#pragma unroll
        for (Real &x : s.x) x = LOG ? x - top : exp(x - top);
    }

    static TN_DEVICE Softmax of(Share &s, const Params &) {
        Softmax m = {-GREATEST, 0};
#pragma unroll
        for (Real x : s.x) m.top = fmax(m.top, x);
        m.top = team_max(s.team, m.top);
        m.shift(s);
#pragma unroll
        for (Real x : s.x) m.sum += LOG ? exp(x) : x;
        m.sum = team_sum(s.team, m.sum);
        return m;
    }

    static TN_DEVICE Softmax merge(const Team &team, const Softmax *parts, const Params &) {
        Real top = -GREATEST;
        for (int64_t i = team.member; i < team.steps; i += team.size) top = fmax(top, parts[i].top);
        top = team_max(team, top);
        double sum = 0;
        for (int64_t i = team.member; i < team.steps; i += team.size)
            sum += parts[i].sum * exp(parts[i].top - top);
        return {top, (Real)team_sum(team, sum)};
    }

    TN_DEVICE Real factor(const Params &) const { return LOG ? log(sum) : 1 / sum; }

    TN_DEVICE void finish(Share &s, int i, Real factor, const Params &) const {
#pragma unroll
        for (int k = i; k < i + WIDTH; k++) s.x[k] = LOG ? s.x[k] - factor : s.x[k] * factor;
    }
};

// Elements are multiplied by `unit`, a power of two, so that no square overflows or vanishes. Their
// deviations are taken from a rounded mean, which the deviations' own mean, `drift`, corrects.
struct Norm {
    Real unit, mean, drift, variance;

    static TN_DEVICE Real padding() { return 0; }

    template <typename T> TN_DEVICE void set_spread(Moments<T> total, T count) {
        const T offset = CENTRED ? total.sum / count : 0;
        const T spread = total.squares / count - offset * offset;
        drift = offset;
        variance = spread < 0 ? 0 : spread;
    }

    TN_DEVICE void shift(Share &s) const {
#pragma unroll
        for (int i = 0; i < HELD; i++) s.x[i] = s.has(i) ? s.x[i] * unit - mean : 0;
    }

    static TN_DEVICE Norm of(Share &s, const Params &p) {
        const Real count = (int)s.team.steps;
        Real size = p.root_eps, sum = 0;
#pragma unroll
        for (Real x : s.x) size = fmax(size, fabs(x));
        Norm m = {unit_for(team_max(s.team, size))};
        if (CENTRED) {
#pragma unroll
            for (Real x : s.x) sum += x * m.unit;
            m.mean = team_sum(s.team, sum) / count;
        }
        m.shift(s);
        Moments<Real> own = {};
#pragma unroll
        for (Real x : s.x) own = own + Moments<Real>{CENTRED ? x : 0, x * x};
        m.set_spread(team_sum(s.team, own), count);
        return m;
    }

    static TN_DEVICE Norm merge(const Team &team, const Norm *parts, const Params &p) {
        const auto count_of = [&](int64_t i) {
            return (double)min(p.teams.chunk, p.teams.length - i * p.teams.chunk);
        };
        Real least = GREATEST;
        for (int64_t i = team.member; i < team.steps; i += team.size)
            least = fmin(least, parts[i].unit);
        Norm m = {-team_max(team, -least)};
        double sum = 0;
        for (int64_t i = team.member; i < team.steps; i += team.size)
            sum += count_of(i) * parts[i].mean * ((double)m.unit / parts[i].unit);
        m.mean = team_sum(team, sum) / p.teams.length;
        Moments<double> own = {};
        for (int64_t i = team.member; i < team.steps; i += team.size) {
            const Norm part = parts[i];
            const double scale = (double)m.unit / part.unit;
            const double offset = (part.mean * scale - m.mean) + part.drift * scale;
            own.sum += count_of(i) * offset;
            own.squares += count_of(i) * (part.variance * scale * scale + offset * offset);
        }
        m.set_spread(team_sum(team, own), (double)p.teams.length);
        return m;
    }

    // An eps that vanishes beside a huge constant line must still keep it from 0 / 0.
    TN_DEVICE Real factor(const Params &p) const {
        const Real root = (Real)p.root_eps * unit, total = variance + root * root;
        return 1 / sqrt(total < LEAST_NORMAL && p.root_eps > 0 ? LEAST_NORMAL : total);
    }

    TN_DEVICE void finish(Share &s, int i, Real factor, const Params &p) const {
        using Weight = Stored<WEIGHT_DTYPE>;
        using Weights = Pack<Weight, WIDTH>;
        const int64_t step = s.team.begin + s.step(i);
        Real *x = s.x + i;
#pragma unroll
        for (int k = 0; k < WIDTH; k++) x[k] = (x[k] - drift) * factor;
        if (p.weight) {
            const Weights weight = *(const Weights *)((const Weight *)p.weight + step);
#pragma unroll
            for (int k = 0; k < WIDTH; k++) x[k] *= widen<WEIGHT_DTYPE>(weight.at[k]);
        }
        if (CENTRED && p.bias) {
            const Weights bias = *(const Weights *)((const Weight *)p.bias + step);
#pragma unroll
            for (int k = 0; k < WIDTH; k++) x[k] += widen<WEIGHT_DTYPE>(bias.at[k]);
        }
    }
};

using Method = If<NORM, Norm, Softmax>;
static_assert(sizeof(Method) <= TN_SUMMARY_NUMBERS * sizeof(Real));

// Launch as p.teams, whose members take HELD steps each.
extern "C" __global__ void __launch_bounds__(1024) tn_normalize(const Params p) {
    const Team team(p.teams);
    const int64_t inner = WIDTH > 1 || NORM ? 1 : p.teams.inner;
    const int64_t first = team.start(p.teams.length, inner) + team.begin * inner;
    Method *const summaries = (Method *)p.summaries + team.line * p.teams.chunks;
    Share share = {team};
    share.read((const Stored<DTYPE> *)p.src + first, inner, Method::padding());

    Method summary;
    if (p.stage == TN_NORMALIZE_APPLY) {
        if (team.idle) return;
        summary = summaries[0];
        summary.shift(share);
    } else {
        summary = Method::of(share, p);
    }
    if (p.stage == TN_NORMALIZE_SUMMARIZE) {
        if (!team.idle && team.member == 0) summaries[team.part] = summary;
        return;
    }
    const Real factor = summary.factor(p);
#pragma unroll
    for (int i = 0; i < HELD; i += WIDTH) {
        if (!share.has(i)) break;
        summary.finish(share, i, factor, p);
        share.write((Stored<DTYPE> *)p.dst + first, inner, i);
    }
}

// Launch as p.merging.
extern "C" __global__ void __launch_bounds__(1024) tn_merge_summaries(const Params p) {
    const Team team(p.merging);
    Method *const summaries = (Method *)p.summaries + team.line * p.teams.chunks;
    const Method whole = Method::merge(team, summaries, p);
    if (!team.idle && team.member == 0) summaries[0] = whole;
}
