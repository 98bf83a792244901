// The parameters of the kernels that use tensor cores. A chunk is 8 elements, or 16 bytes.
#pragma once
#include "gemm/product_params.h"

enum {
    TN_GROUP_THREADS = 128,
    TN_GROUP_ROWS = 64,
    TN_PANEL_ROW_BYTES = 128,
    TN_CORE_PHASES = 4,
    TN_ATTENTION_STAGES = 2, // Tiles of keys and values in shared memory.
    TN_STAGE_PADDING = 8     // The most floats that follow a row of a convolution's staged results.
};

typedef struct {
    tn_attention_params attention;
    // Blocks go through this many repeats at a time, whose keys then stay in the cache.
    uint32_t together;
} tn_core_attention_params;

// An ordinary convolution, or the outputs of a transposed one that meet the same taps.
typedef struct {
    const char *weights;
    char *y;
    int64_t y_row, y_col;
    int32_t top, left; // The first window's corner.
    int32_t pixels;    // Of all images.
    int32_t chunks;    // In a filter.
    int32_t weight_down, weight_across;
    tn_divisor rows, cols, taps_across;
} tn_core_phase;

// The steps of x and of the weights count chunks, and those of y bytes.
typedef struct {
    const char *x, *bias;
    int64_t y_image, y_channel;
    int32_t height, width, filters; // The last: in one group.
    int32_t x_image, x_group, x_row, x_col, weight_filter, weight_group;
    int32_t stride[2], dilation[2];
    tn_divisor chunks_in_tap, phase_count, filter_tiles;
    tn_meeting meeting;
    tn_core_phase phases[TN_CORE_PHASES];
} tn_core_convolution_params;

// Copies (group, image, channel, row, column) so that each pixel's channels are whole chunks.
typedef struct {
    char *to;
    const char *from;
    int64_t by_group, by_image, by_channel, by_row, by_col;
    int32_t pixels, channels, blocks;
    int32_t across_bits; // The logarithm of the chunks of a pixel that one block takes.
    tn_divisor cols, rows, images, blocks_across;
} tn_repacking;

typedef struct {
    tn_repacking jobs[2];
} tn_repacking_params;
