/* What the layers and optimisers of row_backend.h are told. */
#ifndef TN_CORE_LAYER_SETTINGS_H
#define TN_CORE_LAYER_SETTINGS_H

#include "core/tensor.h"

/* Pair i of a row turns by its position times frequency i. Later elements are copied. */
typedef struct {
    const tn_tensor *positions; /* int64 or float64. It broadcasts to src, with a last size of 1. */
    const tn_tensor *frequencies; /* float64, or NULL for exp(i * log_ratio). */
    double log_ratio;
    int64_t pairs;
    bool interleaved; /* Pair i is (2i, 2i + 1), and otherwise (i, pairs + i). */
    bool backwards;
} tn_rotation;

/* Element i becomes 0 if word i % 4 of Philox4x32-10 at the counter (i / 4, stream) is below the
 * threshold. The others are scaled. */
typedef struct {
    uint64_t key, stream;
    uint32_t threshold;
    double scale;
} tn_dropping;

/* A norm's input as (samples, groups, channels, run), normalised over the last two. */
typedef struct {
    int64_t samples, groups, channels, run;
    int64_t block; /* The samples whose gradients are summed together: 1, unless `run` is 1. */
    const tn_tensor *weight, *bias; /* NULL, or (groups, channels) in the compute dtype. */
    double eps;
    bool centred;
} tn_grouping;

typedef enum { TN_EACH_LOSS, TN_MEAN_LOSS, TN_SUMMED_LOSS } tn_loss_reduction;

typedef struct {
    const tn_tensor *labels; /* int64, one for each row. There may be none. */
    int64_t ignored;
    double smoothing;
    tn_loss_reduction reduction;
} tn_labelling;

/* What a loss leaves for its gradient. A row's softmax is exp(x - top) * factor. */
typedef struct {
    double share; /* Of each row in the result. */
    struct {
        double top, factor, loss;
    } rows[];
} tn_loss_notes;

/* With `adaptive`, Adam; otherwise SGD. */
typedef struct {
    bool adaptive, nesterov, decoupled, maximize;
    double lr, decay, momentum, dampening, second_momentum, eps;
} tn_optimizer;

typedef enum {
    TN_PARAMETER,
    TN_GRADIENT, /* In the parameter's dtype, or its compute dtype as the rest are. */
    TN_MASTER,   /* Of a low-precision parameter; where it does not round to that, it is stale. */
    TN_FIRST_MOMENT, /* These three are NULL if the optimiser has no use for them. */
    TN_SECOND_MOMENT,
    TN_PEAK_MOMENT,
    TN_ROLES
} tn_role;

/* The tensors are not empty, have one layout without gaps, and do not overlap. */
typedef struct {
    tn_tensor *tensors[TN_ROLES];
    double rate;   /* With Adam's correction of the first moment. */
    double factor; /* Adam's, for the root of the second; SGD's, for the gradient in the first. */
} tn_update;

/* Moments that have decayed below the normal range become 0: they would stay there for ever, and
 * slow every step. Only beside a tiny eps could that change a parameter. */
static inline bool tn_flushes_moments(const tn_optimizer *how) {
    return !how->adaptive || how->eps >= 1e-12;
}

#endif
