/* Evenly spaced numbers. */
#ifndef TN_CPU_RANGE_H
#define TN_CPU_RANGE_H

#include "core/tensor.h"

/* Element i of a contiguous vector, of int64 or of float64, becomes i * step + first. */
TN_PACKAGE_API void tn_cpu_range_i64(const tn_tensor *y, int64_t first, int64_t step);
TN_PACKAGE_API void tn_cpu_range_f64(const tn_tensor *y, double first, double step);

#endif
