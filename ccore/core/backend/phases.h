/* A transposed convolution, and a weight's gradient, as ordinary convolutions. For the first, along
 * each axis, the outputs phase, phase + stride,
 * ... are an ordinary convolution with some of the taps, reversed. */
#ifndef TN_CORE_PHASES_H
#define TN_CORE_PHASES_H

#include "core/backend/conv_backend.h"

typedef struct {
    tn_convolution convolution; /* It points to the views beside it. */
    tn_tensor x, y, weight, residual;
} tn_phase;

static inline int64_t tn_phases_along(const tn_convolution *whole, int axis) {
    return tn_min(whole->window.stride[axis], whole->y->sizes[2 + axis]);
}

static inline int64_t tn_phase_count(const tn_convolution *whole) {
    return tn_phases_along(whole, 0) * tn_phases_along(whole, 1);
}

void tn_take_phase(tn_phase *phase, const tn_convolution *whole, int64_t index);

/* The gradient of one group's weights is a convolution of x by the gradient of the result, where
 * images and channels change places, and so do stride and dilation. */
void tn_take_filter_gradient(tn_phase *part, const tn_convolution *whole, int64_t group);

#endif
