/* The kernels of NumPy's `interp`, `histogram`, `repeat` and `triu`. Every tensor is row-major. */
#ifndef TN_CPU_SAMPLES_H
#define TN_CPU_SAMPLES_H

#include "core/tensor.h"

/* The values at x of the straight lines through some points, and beyond those the nearest point's.
 * All four hold float64. There is at least one knot, and they ascend. */
TN_PACKAGE_API void tn_cpu_interpolate(const tn_tensor *y, const tn_tensor *x,
                                       const tn_tensor *knots, const tn_tensor *values);

/* The int64 bin of each float64 of x, counted from 1, among bins that are nearly even: `scale` of
 * them to a unit. Bin i is from starts[i - 1] to under ends[i - 1]. What is below them all, and
 * NaN, is at 0, and what is above comes after the last. */
TN_PACKAGE_API void tn_cpu_find_bins(const tn_tensor *places, const tn_tensor *x,
                                     const tn_tensor *starts, const tn_tensor *ends, double scale);

/* Each of x's elements along an axis, as often as its int64 count says, or the only count. The
 * counts are not negative, and y's axis is as long as they make it. */
TN_PACKAGE_API void tn_cpu_repeat(const tn_tensor *y, const tn_tensor *x, int axis,
                                  const int64_t *counts, int64_t count_step);

/* Each matrix of x from diagonal k up, or if not `upper` from it down, and zeros elsewhere. There
 * is an element, and k is no further from 0 than their count. */
TN_PACKAGE_API void tn_cpu_triangle(const tn_tensor *y, const tn_tensor *x, int64_t k, bool upper);

#endif
