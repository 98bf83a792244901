// The parameters of the kernels of the layers and optimisers. Their members mean what those of
// ccore/core/backend/layer_settings.h do.
#pragma once
#include "index/index_params.h"
#include "shared/teams_params.h"

enum { TN_ROPE_DST, TN_ROPE_SRC, TN_ROPE_POSITIONS };
enum { TN_ROPE_ROWS = 4 }; // That one thread turns a pair of.

typedef struct {
    char *data[TN_WALK_OPERANDS];
    const double *frequencies;
    double log_ratio;
    int64_t pairs, width;
    int interleaved, backwards, integer_positions;
    tn_walk rows;
} tn_rope_params;

typedef struct {
    void *dst;
    const void *src;
    int64_t count;
    uint64_t key, stream;
    double scale;
    uint32_t threshold;
} tn_dropout_params;

typedef struct {
    tn_teams teams;
    void *dst;
    const void *y, *g;
    int log;
} tn_softmax_gradient_params;

// Without g the first stage is group norm itself. With it, that stage leaves each row's moments,
// from which the second adds up the gradients of the weight and the bias.
enum { TN_NORM_ROWS, TN_NORM_SUMS };
enum { TN_MOMENT_NUMBERS = 4 };

typedef struct {
    tn_teams teams;
    void *dst, *moments, *weight_sums, *bias_sums;
    const void *src, *g, *weight, *bias;
    int64_t groups, channels, run;
    double root_eps;
    int centred, stage;
} tn_groups_params;

enum { TN_LOSS_ROWS, TN_LOSS_TOTAL, TN_LOSS_GRADIENT };

typedef struct {
    double top, factor, loss;
} tn_row_note;

typedef struct {
    tn_teams teams;
    void *dst; // NULL where the rows' losses are not wanted.
    const void *logits, *g;
    const int64_t *labels;
    double *share;
    tn_row_note *notes;
    int64_t ignored, g_step;
    double smoothing;
    tn_indexed_axis classes;
    int averages, stage;
} tn_loss_params;

enum { TN_UPDATED_TOGETHER = 48, TN_UPDATE_THREADS = 256, TN_UPDATE_EACH = 4 };

typedef struct {
    void *parameter, *master, *first, *second, *peak;
    const void *gradient;
    int64_t count; // Of real numbers.
    double rate, factor;
    uint32_t end_block; // The first block of the next parameter.
    uint8_t conjugates, wide_gradient;
} tn_update_entry;

typedef struct {
    double sign, penalty, kept, momentum, second_momentum, eps;
    int nesterov, flushes;
    tn_update_entry entries[TN_UPDATED_TOGETHER];
} tn_update_params;
