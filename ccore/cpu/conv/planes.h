/* Convolution where each channel has a filter of its own, with a pixel in each lane. It needs no
 * transposing for row-major images, and fills its vectors if they are wide enough. */
#ifndef TN_CPU_PLANES_H
#define TN_CPU_PLANES_H

#include "core/backend/conv_backend.h"
#include "cpu/map/move.h"

enum {
    TN_PLANE_ROWS = 8,  /* Outputs, one above another, that are summed together. */
    TN_LONGEST_POST = 4 /* With those, its weights and an input fit in 16 registers. */
};

/* Taps that meet inputs one above another, so that each input which is loaded serves them all. */
typedef struct {
    int64_t input, weight, count; /* The first two are of its top tap, in bytes. */
} tn_post;

/* Strides are in bytes. The input has room for whole vectors, and whole turns of rows. */
typedef struct {
    tn_block sums;
    int64_t rows, cols;
    const char *input;
    int64_t pitch;
    const char *weights, *bias;
    int64_t weight_step; /* From a tap of a post to the next. */
    const tn_post *posts;
    int64_t post_count;
    bool slides;        /* Whether the filter is 3 x 3, with strides of 1. */
    uintptr_t ahead[2]; /* Both are fetched from there on, as fast as sums are stored. */
} tn_plane_block;

typedef struct {
    int64_t vector_bytes;
    void (*single)(const tn_plane_block *), (*double_)(const tn_plane_block *);
} tn_plane_kernels;
TN_ISA_DECLARE(tn_plane_kernels, tn_planes);

/* Whether the method applies, and is the faster. */
bool tn_planes_pay(const tn_convolution *c);
tn_status tn_planes_convolve(const tn_convolution *c);

#endif
