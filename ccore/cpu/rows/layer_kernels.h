/* The kernels behind the layers and optimisers, for float32 or float64. Sizes count elements. */
#ifndef TN_CPU_ROWS_LAYER_KERNELS_H
#define TN_CPU_ROWS_LAYER_KERNELS_H

#include "core/backend/layer_settings.h"
#include "cpu/shared/isa.h"

enum {
    TN_GRADIENT_COLUMNS = 256,
    TN_NORM_BATCH = 1024, /* Short rows of a norm go through each pass together, up to this size. */
    TN_DRAWN_TOGETHER = 128,
    TN_WIDEST_VECTOR = 16,
};

/* Rows of one group of a norm, which start `pitch` elements apart. Each has `channels` runs. */
typedef struct {
    void *dst;
    const void *src, *g;
    const void *weight, *bias;     /* These four have an element for each channel. */
    void *weight_sums, *bias_sums; /* Added to, unless they are NULL. */
    void *spare;                   /* Room for a row, and for TN_NORM_BATCH elements. */
    int64_t rows, pitch;
    const tn_grouping *how;
} tn_norm_rows;

/* Pixels that are `stride` apart, with neighbouring channels. g may be NULL. `terms` are four
 * arrays, `pitch` apart and padded to whole vectors: each channel's shift, factor, offset and
 * weight. */
typedef struct {
    const void *src, *g, *terms;
    int64_t rows, channels, stride, pitch;
} tn_pixels;

/* Runs of one parameter's tensors. A low-precision parameter's master stands in for it. */
typedef struct {
    void *values, *first, *second, *peak;
    const void *gradient;
    int64_t count;
    double rate, factor;
    bool conjugates;
} tn_update_run;

typedef struct {
    /* Writes 2 * pairs cosines and then as many signed sines, such that a row turns into
     * x * cosines + partners * sines. The table has TN_WIDEST_VECTOR elements to spare after each.
     */
    void (*angles)(void *table, double position, const double *frequencies, const tn_rotation *how);
    void (*rotate)(void *dst, const void *src, const void *table, int64_t width,
                   const tn_rotation *how);
    /* The elements from `first` on, which is a multiple of TN_DRAWN_TOGETHER. */
    void (*drop)(void *dst, const void *src, int64_t first, int64_t count, const tn_dropping *how);
    void (*softmax_rows)(void *dst, const void *y, const void *g, int64_t rows, int64_t n,
                         bool log);
    /* Down TN_GRADIENT_COLUMNS at most. */
    void (*softmax_columns)(void *dst, const void *y, const void *g, int64_t rows, int64_t cols,
                            int64_t stride, bool log);
    void (*group_norm)(const tn_norm_rows *rows);
    void (*norm_gradient)(const tn_norm_rows *rows);
    /* With d = x - shift: adds d, d * d, g and g * d to four arrays like the terms. */
    void (*channel_sums)(double *sums, const tn_pixels *pixels);
    /* d * factor + offset + g * weight */
    void (*channel_terms)(void *dst, const tn_pixels *pixels);
    void (*update)(const tn_update_run *run, const tn_optimizer *how);
} tn_typed_layer_kernels;

typedef struct {
    tn_typed_layer_kernels f32, f64;
    /* exp(i * log_ratio), for `count` rounded up to TN_WIDEST_VECTOR. */
    void (*powers)(double *dst, int64_t count, double log_ratio);
} tn_layer_kernels;

TN_ISA_DECLARE(tn_layer_kernels, tn_layers);

static inline const tn_typed_layer_kernels *tn_layer_kernels_for(tn_dtype dtype) {
    const tn_layer_kernels *kernels = TN_ISA_PICK(tn_layers);
    return tn_real_dtype(dtype) == TN_FLOAT64 ? &kernels->f64 : &kernels->f32;
}

static inline int64_t tn_sines_at(const tn_rotation *how) {
    return tn_round_up(2 * how->pairs, TN_WIDEST_VECTOR) + TN_WIDEST_VECTOR;
}

#endif
