/* The kernels of convolution with output channels in the lanes, in float32. Weights lie in panels
 * of a few vectors' outputs. Strides and offsets are in bytes. */
#ifndef TN_CPU_LANE_KERNELS_H
#define TN_CPU_LANE_KERNELS_H

#include "cpu/map/move.h"

enum { TN_LANE_PIXELS = 6, TN_LANE_VECTORS = 4 }; /* The most that a register tile has. */

/* How the lanes get their inputs. */
typedef enum {
    TN_LANES_SHARED,  /* All take the same. */
    TN_LANES_PAIRED,  /* Likewise, but each element is two bfloat16 numbers: see gemm_kernels.h. */
    TN_LANES_GROUPED, /* Each takes those of its group, which has `depth` inputs and outputs. */
    TN_LANES_DEPTHWISE, /* Likewise, for a depth of 1. */
    TN_LANE_FORMS
} tn_lane_form;

/* For each pixel, c = addend + the sum over the taps of `depth` inputs times their rows of a panel
 * + residual, and then relu if asked. A pixel's inputs for a tap lie together, from a + its corner
 * + the tap on. */
typedef struct {
    const char *a, *b;
    const int64_t *corners, *taps;
    int64_t tap_count, depth;
    const char *addend; /* Or NULL. */
    int64_t addend_stride;
    char *c;
    const char *residual; /* Or NULL. */
    const int64_t *places, *residual_places;
    bool relu;
    bool fetches_ends; /* Whether c and the residual are to be fetched at the start. */
    /* Each step fetches one address into the second-level cache, which may be any. */
    uintptr_t ahead, ahead_step;
} tn_lane_sums;

typedef void (*tn_lane_tile)(const tn_lane_sums *sums, int64_t first_pixel);

/* Depthwise: some evenly spaced pixels whose windows have the same taps within the image. For each,
 * y = the sum over those taps + bias + residual, and then relu if asked, in all its channels. */
typedef struct {
    const char *x, *weights;     /* At the first of those taps. */
    const char *bias, *residual; /* The latter may be NULL. */
    char *y;
    int64_t pixels, x_step, y_step, residual_step;
    int64_t rows, cols, down, across; /* The taps, and their distances in x. */
    int64_t weights_down, panel_bytes, channels;
    bool relu;
} tn_lane_run;

/* One tile of Winograd's results, of which (rows, cols) pixels are stored. */
typedef struct {
    tn_block y, residual; /* The latter's data may be NULL. */
    const char *bias;
    int64_t rows, cols, vectors;
    bool relu;
} tn_winograd_tile;

/* F(m x m, r x r) has (m + r - 1)^2 points, and as many cells under a tile. */
typedef struct {
    /* From r^2 taps. */
    void (*filters)(char *points, int64_t point_stride, const char *taps, int64_t tap_stride,
                    int64_t vectors);
    void (*inputs)(char *points, int64_t point_stride, const char *const *cells, int64_t vectors);
    /* Returns whether all the sums are finite. */
    bool (*outputs)(const tn_winograd_tile *tile, const char *points, int64_t point_stride);
} tn_winograd_transforms;

typedef struct {
    int64_t lanes, panel;
    /* By pixels - 1 and vectors - 1. Where one is NULL, the next that has more pixels serves. */
    tn_lane_tile tiles[TN_LANE_FORMS][TN_LANE_PIXELS][TN_LANE_VECTORS];
    void (*depthwise_run)(const tn_lane_run *run);
} tn_lane_kernels;
TN_ISA_DECLARE(tn_lane_kernels, tn_lanes);

typedef struct {
    tn_winograd_transforms two_by_two_taps, two, four;
} tn_lane_transforms;
TN_ISA_DECLARE(tn_lane_transforms, tn_transforms);

#endif
