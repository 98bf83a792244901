/* The CPU's operations that slide a window, and its positions along one axis of an image. */
#ifndef TN_CPU_WINDOW_H
#define TN_CPU_WINDOW_H

#include "core/backend/conv_backend.h"

tn_status tn_cpu_convolve(const tn_convolution *convolution);
tn_status tn_cpu_pool(const tn_pooling *pooling);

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

#endif
