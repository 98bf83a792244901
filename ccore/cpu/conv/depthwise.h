/* Convolution where each channel has a filter of its own, with a channel in each lane. */
#ifndef TN_CPU_DEPTHWISE_H
#define TN_CPU_DEPTHWISE_H

#include "core/backend/conv_backend.h"
#include "cpu/map/move.h"

enum { TN_DEPTHWISE_OUTPUTS = 8 }; /* At a time; they hide one another's latency. */

/* Strides and offsets are in bytes. */
typedef struct {
    char *sums;      /* A vector for each output, row-major; it has room for a turn more. */
    tn_block corner; /* The first pixel under each output's window. */
    int64_t rows, cols;
    const char *weights; /* A vector for each tap. */
    int64_t weight_stride;
    const int64_t *offsets; /* From the corner to each tap's pixel. */
    int64_t taps;
} tn_depthwise_block;

typedef struct {
    int64_t vector_bytes;
    void (*single)(const tn_depthwise_block *), (*double_)(const tn_depthwise_block *);
} tn_depthwise_kernels;
TN_ISA_DECLARE(tn_depthwise_kernels, tn_depthwise);

/* Whether the method applies, and is the faster. */
bool tn_depthwise_pays(const tn_convolution *c);
tn_status tn_depthwise_convolve(const tn_convolution *c);

#endif
