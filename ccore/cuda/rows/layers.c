/* The plans of the layers along rows, and of their gradients. */
#include <math.h>

#include "cuda/rows/rows.h"
#include "cuda/shared/plans.h"
#include "cuda/shared/teams.h"
#include "rows/layer_params.h"

_Static_assert(sizeof(tn_row_note) == sizeof *((tn_loss_notes *)0)->rows, "the notes agree");

static const tn_kernel rope = {.file = "rows/rope.cu", .entry = "tn_rope", .names = "DTYPE"};
static const tn_kernel dropout = {
    .file = "rows/dropout.cu", .entry = "tn_dropout", .names = "DTYPE"};
static const tn_kernel softmax = {
    .file = "rows/softmax_gradient.cu", .entry = "tn_softmax_gradient", .names = "DTYPE"};
static const tn_kernel groups = {.file = "rows/groups.cu", .entry = "tn_groups", .names = "DTYPE"};
static const tn_kernel losses = {
    .file = "rows/losses.cu", .entry = "tn_cross_entropy", .names = "DTYPE"};

/* Teams whose members loop over chunks of this length. */
static tn_teams plan_loops(tn_slabs shape, int64_t chunk) {
    enum { STEPS_EACH = 8, MOST_THREADS = 1024 };
    const int64_t length = shape.length;
    shape.length = chunk;
    tn_teams teams = tn_plan_teams(shape, (tn_team_limits){STEPS_EACH, MOST_THREADS, true});
    teams.length = length;
    tn_set_chunk(&teams, chunk);
    return teams;
}

static tn_teams plan_rows(int64_t rows, int64_t length) {
    return plan_loops((tn_slabs){rows, length, 1}, length);
}

tn_status tn_cuda_rotate(tn_tensor *dst, const tn_tensor *src, const tn_rotation *how) {
    tn_rope_params p = {.data = {dst->data, src->data, how->positions->data},
                        .frequencies = tn_data_or_null(how->frequencies),
                        .log_ratio = how->log_ratio,
                        .pairs = how->pairs,
                        .width = src->sizes[src->ndim - 1],
                        .interleaved = how->interleaved,
                        .backwards = how->backwards,
                        .integer_positions = how->positions->dtype == TN_INT64};
    tn_tensor rows;
    tn_tensor_borrow(&rows, src);
    rows.sizes[rows.ndim - 1] = 1;
    tn_tensor_refresh(&rows);
    tn_plan_walk(&p.rows, &rows, 3, (const tn_tensor *[]){dst, src, how->positions});
    return tn_launch_over(
        tn_ceil_div(rows.count, TN_ROPE_ROWS) * (p.width - p.pairs),
        (tn_launch){.kernel = &rope,
                    .variant = TN_VARIANT(src->dtype),
                    .params = &p,
                    .uses = TN_USES(dst->storage, src->storage, how->positions->storage,
                                    tn_storage_or_null(how->frequencies))});
}

tn_status tn_cuda_drop(tn_tensor *dst, const tn_tensor *src, const tn_dropping *how) {
    const tn_dropout_params p = {dst->data,   src->data,  src->count,    how->key,
                                 how->stream, how->scale, how->threshold};
    return tn_launch_over(tn_ceil_div(p.count, 4),
                          (tn_launch){.kernel = &dropout,
                                      .variant = TN_VARIANT(src->dtype),
                                      .params = &p,
                                      .uses = TN_USES(dst->storage, src->storage)});
}

tn_status tn_cuda_softmax_gradient(tn_tensor *dst, const tn_tensor *y, const tn_tensor *g, int axis,
                                   bool log) {
    const tn_slabs shape = tn_slabs_of(y, axis);
    const tn_softmax_gradient_params p = {plan_loops(shape, shape.length), dst->data, y->data,
                                          g->data, log};
    return tn_launch_teams(&p.teams,
                           (tn_launch){.kernel = &softmax,
                                       .variant = TN_VARIANT(y->dtype),
                                       .params = &p,
                                       .uses = TN_USES(dst->storage, y->storage, g->storage)});
}

tn_status tn_cuda_norm_gradient(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src,
                                const tn_tensor *g, const tn_grouping *how) {
    const int64_t rows = how->samples * how->groups, channels = how->groups * how->channels;
    tn_tensor *moments = NULL;
    if (sums) TN_TRY(tn_new_vector(&moments, src, sums->dtype, rows * TN_MOMENT_NUMBERS));
    tn_groups_params p = {.teams = plan_rows(rows, how->channels * how->run),
                          .dst = tn_data_or_null(dst),
                          .moments = tn_data_or_null(moments),
                          .src = src->data,
                          .g = tn_data_or_null(g),
                          .weight = tn_data_or_null(how->weight),
                          .bias = tn_data_or_null(how->bias),
                          .groups = how->groups,
                          .channels = how->channels,
                          .run = how->run,
                          .root_eps = sqrt(how->eps),
                          .centred = how->centred,
                          .stage = TN_NORM_ROWS};
    const tn_launch launch = {
        .kernel = &groups,
        .variant = TN_VARIANT(src->dtype),
        .params = &p,
        .uses = TN_USES(src->storage, tn_storage_or_null(dst), tn_storage_or_null(sums),
                        tn_storage_or_null(moments), tn_storage_or_null(g),
                        tn_storage_or_null(how->weight), tn_storage_or_null(how->bias))};
    tn_status status = tn_launch_teams(&p.teams, launch);
    if (sums && status == TN_OK) {
        p.stage = TN_NORM_SUMS;
        p.teams = how->run > 1 ? plan_rows(how->samples * channels, how->run)
                               : plan_loops((tn_slabs){1, how->samples, channels}, how->block);
        p.weight_sums = sums->data;
        p.bias_sums = sums->data + sums->count / 2 * tn_itemsize(sums->dtype);
        status = tn_launch_teams(&p.teams, launch);
    }
    tn_tensor_release(moments);
    return status;
}

tn_status tn_cuda_group_norm(tn_tensor *dst, const tn_tensor *src, const tn_grouping *how) {
    return tn_cuda_norm_gradient(dst, NULL, src, NULL, how);
}

static tn_status launch_loss(int stage, tn_tensor *dst, const tn_tensor *notes,
                             const tn_tensor *logits, const tn_tensor *g, const tn_labelling *how) {
    const int64_t rows = how->labels->count, classes = logits->sizes[logits->ndim - 1];
    const tn_loss_params p = {
        .teams = stage == TN_LOSS_TOTAL ? plan_rows(1, rows) : plan_rows(rows, classes),
        .dst = tn_data_or_null(dst),
        .logits = logits->data,
        .g = tn_data_or_null(g),
        .labels = (const int64_t *)how->labels->data,
        .share = (double *)notes->data,
        .notes = (tn_row_note *)(notes->data + offsetof(tn_loss_notes, rows)),
        .ignored = how->ignored,
        .g_step = g && g->ndim,
        .smoothing = how->smoothing,
        .classes = {logits->ndim - 1, classes, 1, tn_gpu_of(logits->storage)->fault},
        .averages = how->reduction == TN_MEAN_LOSS,
        .stage = stage};
    return tn_launch_teams(
        &p.teams, (tn_launch){.kernel = &losses,
                              .variant = TN_VARIANT(logits->dtype),
                              .params = &p,
                              .uses = TN_USES(logits->storage, notes->storage, how->labels->storage,
                                              tn_storage_or_null(dst), tn_storage_or_null(g))});
}

tn_status tn_cuda_cross_entropy(tn_tensor *loss, tn_tensor *notes, const tn_tensor *logits,
                                const tn_labelling *how) {
    const bool each = how->reduction == TN_EACH_LOSS;
    TN_TRY(launch_loss(TN_LOSS_ROWS, each ? loss : NULL, notes, logits, NULL, how));
    return each ? TN_OK : launch_loss(TN_LOSS_TOTAL, loss, notes, logits, NULL, how);
}

tn_status tn_cuda_cross_entropy_gradient(tn_tensor *dst, const tn_tensor *notes,
                                         const tn_tensor *logits, const tn_tensor *g,
                                         const tn_labelling *how) {
    return launch_loss(TN_LOSS_GRADIENT, dst, notes, logits, g, how);
}
