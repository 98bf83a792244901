/* Checking indices, and turning them into offsets. */
#ifndef TN_CPU_OFFSETS_H
#define TN_CPU_OFFSETS_H

#include "core/tensor.h"

/* The entry of tn_index_backend. */
tn_status tn_cpu_index_offsets(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride);

/* Whether an axis of this size has all these indices, which are row-major int64. */
bool tn_cpu_indices_fit(const tn_tensor *indices, int64_t size);

#endif
