/* NumPy's `bincount`, of row-major integers of any width. */
#ifndef TN_CPU_COUNTS_H
#define TN_CPU_COUNTS_H

#include "core/tensor.h"

enum { TN_MOST_COUNTS = 2048 };

/* How often each number from 0 on occurs, in one pass. Returns how many counts it takes to
 * reach the greatest, or 0 if some element is negative or greater than this way allowed for. Counts
 * after those are left in any state. */
TN_PACKAGE_API int64_t tn_cpu_count_small(int64_t counts[TN_MOST_COUNTS], const tn_tensor *x);

/* The same for any int64 vector of counts. No element is negative; a greater one is passed over. */
TN_PACKAGE_API tn_status tn_cpu_count(const tn_tensor *counts, const tn_tensor *x);

#endif
