/* NumPy's `vecdot` of complex numbers, without a copy of the conjugates. */
#ifndef TN_CPU_CONJUGATE_DOTS_H
#define TN_CPU_CONJUGATE_DOTS_H

#include "core/tensor.h"

/* y has the sums of conj(a) * b along the last axis. All three are row-major, not empty, and of one
 * complex dtype, and a and b have one shape. */
TN_PACKAGE_API tn_status tn_cpu_conjugate_dots(const tn_tensor *y, const tn_tensor *a,
                                               const tn_tensor *b);

#endif
