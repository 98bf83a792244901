/* Scatter-add, with the contract of core/backend/index_backend.h. */
#ifndef TN_CPU_INDEX_SUMS_H
#define TN_CPU_INDEX_SUMS_H

#include "core/backend/index_backend.h"

tn_status tn_cpu_scatter_add(tn_tensor *base, const tn_addends *addends);

#endif
