/* The CPU's operations that slide a window, and its positions along one axis of an image. */
#ifndef TN_CPU_WINDOW_H
#define TN_CPU_WINDOW_H

#include "core/backend/conv_backend.h"

tn_status tn_cpu_convolve(const tn_convolution *convolution);
tn_status tn_cpu_filter_gradient(const tn_convolution *convolution);
tn_status tn_cpu_lay_out_filters(tn_tensor **out, const tn_tensor *weight);
tn_status tn_cpu_pool(const tn_pooling *pooling);
/* The gradient of pooling, or for a NULL dx the pooling itself, without indices, into floats. */
tn_status tn_pool_in_lanes(tn_tensor *dx, const tn_pooling *pooling);

/* Whether the window is one cell that visits each pixel, and pixels are evenly spaced. */
bool tn_is_pointwise(const tn_convolution *c);
/* Whether the weights of an output are evenly spaced, and if so by how many bytes. */
bool tn_steps_evenly(int64_t *step, const tn_tensor *weight);

typedef struct {
    int64_t first, count;
} tn_range;

/* Those i in [0, count) for which start + i * step lies in [0, length). */
static inline tn_range tn_inside(int64_t start, int64_t step, int64_t count, int64_t length) {
    if (step == 1) {
        const int64_t first = tn_max(-start, 0);
        return (tn_range){first, tn_max(tn_min(length - start, count) - first, 0)};
    }
    const int64_t first = start < 0 ? tn_ceil_div(-start, step) : 0;
    const int64_t end = start < length ? tn_ceil_div(length - start, step) : 0;
    return (tn_range){first, tn_max(tn_min(end, count) - first, 0)};
}

static inline int64_t tn_window_start(const tn_pooling *pooling, int axis, int64_t position) {
    return position * pooling->options.window.stride[axis] - pooling->options.window.padding[axis];
}

/* The taps along an axis that fall in the image, when it has `margin` more on each side. */
static inline tn_range tn_pooled_taps(const tn_pooling *pooling, int axis, int64_t position,
                                      int64_t margin) {
    return tn_inside(tn_window_start(pooling, axis, position) + margin,
                     pooling->options.window.dilation[axis], pooling->options.kernel[axis],
                     pooling->x->sizes[2 + axis] + 2 * margin);
}

/* An average's divisor is the product of this over both axes. */
static inline int64_t tn_cells_counted(const tn_pooling *pooling, int axis, int64_t position) {
    const tn_pooling_options *options = &pooling->options;
    if (options->divisor) return axis ? options->divisor : 1;
    const int64_t margin = options->count_padding ? options->window.padding[axis] : 0;
    return tn_pooled_taps(pooling, axis, position, margin).count;
}

/* The dtype to pool in. An average that adds up a long chain of terms does so in float64. */
static inline tn_dtype tn_pooling_dtype(const tn_pooling *pooling, int64_t chain) {
    return pooling->average && chain > 256 ? TN_FLOAT64 : tn_compute_dtype(pooling->y->dtype);
}

#endif
