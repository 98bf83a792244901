// The laws that take an uneven number of uniform and normal numbers. Every loop ends, whatever the
// parameters: invalid ones give NaN or 0.
#pragma once
#include "random/drawing.h"

// The numbers of one position. The CPU draws the first few of each kind ahead, in vectors.
typedef struct {
    const tn_drawing *how;
    uint64_t position;
    int uniforms, normals; // How many have been taken.
    int uniforms_ahead, normals_ahead;
    double uniform[2], normal;
} tn_supply;

TN_ON_EITHER double tn_next_uniform(tn_supply *s) {
    const int turn = s->uniforms++;
    if (turn < s->uniforms_ahead) return turn ? s->uniform[1] : s->uniform[0];
    const tn_words words = tn_wide_block(s->how, TN_LAW_UNIFORM, turn, s->position);
    return tn_unit(tn_word_64(words, s->position));
}

TN_ON_EITHER double tn_next_normal(tn_supply *s) {
    const int turn = s->normals++;
    if (turn < s->normals_ahead) return s->normal;
    return tn_normal_of(tn_wide_block(s->how, TN_LAW_NORMAL, turn, s->position), s->position);
}

// Marsaglia and Tsang (2000), who cube a normal number. A shape under 1 is raised by 1.
typedef struct {
    double shape, centre, spread;
} tn_gamma;

TN_ON_EITHER tn_gamma tn_plan_gamma(double shape) {
    const double centre = shape + (shape < 1) - 1.0 / 3;
    const tn_gamma plan = {shape, centre, 1 / sqrt(9 * centre)};
    return plan;
}

TN_ON_EITHER double tn_draw_gamma(tn_supply *s, const tn_gamma *g, bool as_log) {
    if (!(g->shape > 0 && g->spread > 0)) return as_log ? log(g->shape) : g->shape;
    // What takes a raised shape back down. Its bound keeps two such logarithms comparable.
    const double lowering = g->shape < 1 ? log(1 - tn_next_uniform(s)) / fmax(g->shape, 1e-300) : 0;
    for (;;) {
        const double x = tn_next_normal(s), u = tn_next_uniform(s), square = x * x;
        const double t = g->spread * x, cube = (1 + t) * (1 + t) * (1 + t);
        if (t <= -1) continue;
        if (u >= 1 - 0.0331 * square * square &&
            log(u) >= square / 2 + g->centre * (3 * log1p(t) - t * (3 + t * (3 + t))))
            continue;
        const double value = g->centre * cube;
        return as_log ? log(value) + lowering : g->shape < 1 ? value * exp(lowering) : value;
    }
}

// The logarithm of Poisson's probability of k. It is written in the distance from the mean, as
// Loader (2000) does, so that large terms do not cancel.
TN_ON_EITHER double tn_log_poisson(double k, double mean) {
    if (k < 16) {
        double factorial = 1;
        for (double i = 2; i <= k; i++) factorial *= i;
        return k * log(mean) - mean - log(factorial);
    }
    const double r = 1 / k, rr = r * r;
    const double stirling = r * (1.0 / 12 - rr * (1.0 / 360 - rr * (1.0 / 1260 - rr / 1680)));
    return k - mean - k * log1p((k - mean) / mean) - log(6.283185307179586 * k) / 2 - stirling;
}

// A Poisson or binomial count. Under a mean of 10, the probabilities are summed from 0. From there
// on it is Hormann's transformed rejection (1993), with his constants.
typedef struct {
    double mean, trials;     // There are no trials in Poisson's law.
    bool mirrored;           // Whether failures are counted, because they are the fewer.
    double none, rise, fall; // P(0), and P(k + 1) / P(k) = (rise - k * fall) / (k + 1).
    double a, b, centre, sure, height, mode;
    double peak; // tn_log_odds of a binomial mode, or 0 until that is needed.
} tn_counting;

TN_ON_EITHER tn_counting tn_plan_poisson(double mean) {
    tn_counting c = {0};
    c.mean = mean > 0 && mean < 0x1p63 ? mean : 0;
    if (c.mean < 10) {
        c.none = exp(-c.mean), c.rise = c.mean;
        return c;
    }
    c.b = 0.931 + 2.53 * sqrt(mean), c.a = -0.059 + 0.02483 * c.b, c.centre = mean + 0.43;
    c.sure = 0.9277 - 3.6224 / (c.b - 2), c.height = 1.1239 + 1.1328 / (c.b - 3.4);
    return c;
}

TN_ON_EITHER tn_counting tn_plan_binomial(double trials, double chance) {
    tn_counting c = {0};
    const bool valid = trials >= 1 && trials <= 0x1p63 && chance >= 0 && chance <= 1;
    const double p = !valid ? 0 : chance > 0.5 ? 1 - chance : chance;
    c.trials = valid ? floor(trials) : 0, c.mean = c.trials * p, c.mirrored = chance > 0.5;
    if (c.mean < 10) {
        c.none = exp(c.trials * log1p(-p)), c.fall = p / (1 - p), c.rise = c.trials * c.fall;
        return c;
    }
    const double deviation = sqrt(c.mean * (1 - p));
    c.b = 1.15 + 2.53 * deviation, c.a = -0.0873 + 0.0248 * c.b + 0.01 * p;
    c.centre = c.mean + 0.5, c.sure = 0.92 - 4.2 / c.b;
    c.height = (2.83 + 5.1 / c.b) * deviation, c.mode = floor(c.mean + p);
    return c;
}

TN_ON_EITHER double tn_count_by_search(tn_supply *s, const tn_counting *c) {
    for (;;) { // Rounding may leave a number beyond the whole sum.
        double u = tn_next_uniform(s), p = c->none;
        for (double k = 0; p > 0; k++) {
            if (u < p) return k;
            u -= p, p *= (c->rise - k * c->fall) / (k + 1);
        }
    }
}

// A binomial probability is in proportion to Poisson's of the successes times that of the failures.
TN_ON_EITHER double tn_log_odds(const tn_counting *c, double k) {
    const double successes = tn_log_poisson(k, c->mean);
    return c->trials ? successes + tn_log_poisson(c->trials - k, c->trials - c->mean) : successes;
}

TN_ON_EITHER double tn_count_by_rejection(tn_supply *s, tn_counting *c) {
    for (;;) {
        const double u = tn_next_uniform(s) - 0.5, v = tn_next_uniform(s), edge = 0.5 - fabs(u);
        const double k = floor((2 * c->a / edge + c->b) * u + c->centre);
        if (edge >= 0.07 && v <= c->sure) return k;
        if (k < 0 || (c->trials && k > c->trials)) continue;
        const double level = log(v * c->height / (c->a / (edge * edge) + c->b));
        if (c->trials && !c->peak) c->peak = tn_log_odds(c, c->mode);
        if (level <= tn_log_odds(c, k) - c->peak) return k;
    }
}

TN_ON_EITHER int64_t tn_draw_count(tn_supply *s, tn_counting *c) {
    const double k = c->mean < 10 ? tn_count_by_search(s, c) : tn_count_by_rejection(s, c);
    const double count = c->mirrored ? c->trials - k : k;
    return count < 0x1p63 ? (int64_t)count : 0x7FFFFFFFFFFFFFFF;
}
