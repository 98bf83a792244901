/* Scatter-add, with the contract of core/backend/index_backend.h. */
#ifndef TN_CPU_INDEX_SUMS_H
#define TN_CPU_INDEX_SUMS_H

#include "core/backend/index_backend.h"
#include "cpu/shared/isa.h"

/* Runs of n neighbours in the destination. Among the values, a run's elements are `stride` apart,
 * and runs `step` apart. */
typedef struct {
    int64_t n, stride, step;
    bool far; /* Whether the destination is too large to stay in the cache. */
} tn_runs;

/* For each k, adds run order[k] of the values, or without an order run k, at base + offsets[k]. */
typedef void (*tn_adder)(void *base, const int64_t *offsets, const int64_t *order, int64_t count,
                         const void *values, const tn_runs *runs);

typedef struct {
    tn_adder by_dtype[TN_DTYPE_COUNT_]; /* None for low precision. */
} tn_adder_kernels;

TN_ISA_DECLARE(tn_adder_kernels, tn_adders);

tn_status tn_cpu_scatter_add(tn_tensor *base, const tn_addends *addends);

#endif
