// Turning indices into offsets, and reporting those that are out of range.
#pragma once
#include "shared/types.cuh"

#include "index/index_params.h"

struct Indexer {
    const tn_indexed_axis &axis;
    bool failed = false;
    int64_t bad_index = 0;

    TN_DEVICE int64_t offset_of(int64_t index) {
        if (index >= -axis.size && index < axis.size)
            return (index < 0 ? index + axis.size : index) * axis.stride;
        reject(index);
        return TN_BAD_OFFSET;
    }

    TN_DEVICE void reject(int64_t index) {
        if (!failed) failed = true, bad_index = index;
    }

    // A fault that the host has not yet seen is kept. Of this launch's bad indices, any one is
    // told. The whole warp must call it.
    TN_DEVICE void report() const {
        const unsigned failures = __ballot_sync(TN_WHOLE_WARP, failed);
        if (threadIdx.x % 32 + 1 != __ffs(failures) || axis.fault->happened) return;
        axis.fault->index = bad_index;
        axis.fault->axis = axis.number;
        axis.fault->size = axis.size;
        __threadfence_system();
        axis.fault->happened = 1;
    }
};
