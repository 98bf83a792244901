/* Partial sorting. Other devices sort fully. */
#ifndef TN_CPU_SORT_PARTITION_H
#define TN_CPU_SORT_PARTITION_H

#include "core/tensor.h"

/* Writes each row's elements, or with `indices` their int64 places, in three groups: those less
 * than the one that a sort would put at `kth`, those equal to it, and the greater. Each group keeps
 * its order. Both tensors are row-major and real, and not empty. */
TN_PACKAGE_API tn_status tn_cpu_partition(const tn_tensor *dst, const tn_tensor *src, int64_t kth,
                                          bool indices);

#endif
