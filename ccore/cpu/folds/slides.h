/* The products of a short kernel with each window of a signal: NumPy's `correlate`. */
#ifndef TN_CPU_SLIDES_H
#define TN_CPU_SLIDES_H

#include "core/tensor.h"
#include "cpu/shared/isa.h"

/* y[i] is the sum of x[i + j - before] * w[j], over those j that lie on x. All three are contiguous
 * vectors of float32, or of float64. w is no longer than x, and each window meets x. */
TN_PACKAGE_API void tn_cpu_slide(const tn_tensor *y, const tn_tensor *x, const tn_tensor *w,
                                 int64_t before);

/* For n windows of `taps` elements, the first of which starts at x. */
typedef void (*tn_slide_loop)(void *y, const void *x, const void *w, int64_t taps, int64_t n);

typedef struct {
    tn_slide_loop single, double_;
} tn_slide_kernels;
TN_ISA_DECLARE(tn_slide_kernels, tn_slides);

#endif
