// Cross-entropy and its gradient, each of which reads the logits once. A wrong label gives NaN, and
// fails a later wait. Variant: DTYPE.
#include "index/indices.cuh"
#include "rows/lines.cuh"

#include "rows/layer_params.h"

using Params = tn_loss_params;

TN_DEVICE void score_rows(const Team &team, const Params &p) {
    const int64_t classes = p.teams.length, start = team.line * classes;
    const int64_t label = team.idle ? p.ignored : p.labels[team.line];
    const bool counts = label != p.ignored, wrong = counts && (label < 0 || label >= classes);
    Indexer indexer = {p.classes};
    if (wrong) indexer.reject(label);
    indexer.report();
    Real own_top = -GREATEST, exps = 0;
    double plain = 0;
    if (counts)
        each_step(team, [&](int64_t step) {
            const Real x = element(p.logits, start + step), smaller = exp(-fabs(x - own_top));
            exps = x > own_top ? exps * smaller + 1 : exps + smaller;
            own_top = fmax(own_top, x);
            if (p.smoothing > 0) plain += x;
        });
    const Real top = team_max(team, own_top);
    const Moments<double> sums = team_sum(team, Moments<double>{plain, exps * exp(own_top - top)});
    if (team.idle || team.member) return;
    tn_row_note note = {top, 1 / sums.squares, wrong ? TN_NAN : 0};
    if (counts && !wrong) {
        note.loss = log(sums.squares);
        if (p.smoothing < 1)
            note.loss += (1 - p.smoothing) * (note.top - element(p.logits, start + label));
        if (p.smoothing > 0) note.loss += p.smoothing * (note.top - sums.sum / classes);
    }
    p.notes[team.line] = note;
    if (p.dst) store<DTYPE>((Stored<DTYPE> *)p.dst + team.line, note.loss);
    if (team.line == 0) *p.share = 1;
}

// One team takes all the rows.
TN_DEVICE void add_up_rows(const Team &team, const Params &p) {
    Moments<double> sums = {};
    each_step(team, [&](int64_t row) {
        sums = sums + Moments<double>{p.notes[row].loss, double(p.labels[row] != p.ignored)};
    });
    sums = team_sum(team, sums);
    if (team.idle || team.member) return;
    *p.share = p.averages && sums.squares > 0 ? 1 / sums.squares : 1;
    store<DTYPE>(p.dst, sums.sum * *p.share);
}

TN_DEVICE void slope_rows(const Team &team, const Params &p) {
    if (team.idle) return;
    const int64_t start = team.line * p.teams.length, label = p.labels[team.line];
    const tn_row_note note = p.notes[team.line];
    const double g = ((const Real *)p.g)[team.line * p.g_step] * *p.share;
    const Real top = note.top, factor = g * note.factor, even = g * p.smoothing / p.teams.length;
    const Real chosen = g * (1 - p.smoothing);
    each_step(team, [&](int64_t step) {
        const Real slope = exp(element(p.logits, start + step) - top) * factor - even;
        set_element(p.dst, start + step,
                    label == p.ignored ? 0
                    : step == label    ? slope - chosen
                                       : slope);
    });
}

// Launch as p.teams.
extern "C" __global__ void __launch_bounds__(1024) tn_cross_entropy(const Params p) {
    const Team team(p.teams);
    if (p.stage == TN_LOSS_ROWS)
        score_rows(team, p);
    else if (p.stage == TN_LOSS_TOTAL)
        add_up_rows(team, p);
    else
        slope_rows(team, p);
}
