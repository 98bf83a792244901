/* The kernels of NumPy's `interp` and `repeat`. Every tensor is row-major. */
#ifndef TN_CPU_SAMPLES_H
#define TN_CPU_SAMPLES_H

#include "core/tensor.h"

/* The values at x of the straight lines through some points, and beyond those the nearest point's.
 * All four hold float64. There is at least one knot, and they ascend. */
TN_PACKAGE_API void tn_cpu_interpolate(const tn_tensor *y, const tn_tensor *x,
                                       const tn_tensor *knots, const tn_tensor *values);

/* Each of x's elements along an axis, as often as its int64 count says, or the only count. The
 * counts are not negative, and y's axis is as long as they make it. */
TN_PACKAGE_API void tn_cpu_repeat(const tn_tensor *y, const tn_tensor *x, int axis,
                                  const int64_t *counts, int64_t count_step);

#endif
