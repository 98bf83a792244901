// Scatter-add without atomics. Equal offsets are neighbours, and the thread that has the first of
// them adds them all, in order. A bad offset adds nothing.
//
// Variant: the DTYPE of the destination.
#include "index/walk.cuh"
#include "shared/grid.cuh"

// The end of the equal offsets that start at `first`, found in doubling and then halving steps.
TN_DEVICE int64_t end_of_run(const int64_t *offsets, int64_t first, int64_t count) {
    const int64_t offset = offsets[first];
    int64_t last = first, step = 1;
    for (; last + step < count && offsets[last + step] == offset; step *= 2) last += step;
    for (step /= 2; step; step /= 2)
        if (last + step < count && offsets[last + step] == offset) last += step;
    return last + 1;
}

// Launch with any one-dimensional grid and block.
extern "C" __global__ void tn_scatter_add(const tn_sums_params p) {
    using Sum = Value<DTYPE>;
    for (int64_t i = thread_in_grid(); i < p.count * p.walk.count; i += threads_in_grid()) {
        const int64_t first = i / p.walk.count, offset = p.offsets[first];
        if (offset < TN_LEAST_OFFSET || (first && p.offsets[first - 1] == offset)) continue;
        const Place place = place_of(p.walk, i - first * p.walk.count);
        Stored<DTYPE> *to = (Stored<DTYPE> *)(p.base + place.bytes[TN_WALK_BASE]) + offset;
        const auto *from =
            (const If<is_narrow<DTYPE>, float, Stored<DTYPE>> *)(p.values +
                                                                 place.bytes[TN_WALK_PLAIN]);
        const int64_t end = end_of_run(p.offsets, first, p.count);
        Sum sum = widen<DTYPE>(*to);
#pragma unroll 4
        for (int64_t k = first; k < end; k++)
            sum = sum + Sum(from[(p.order ? p.order[k] : k) * p.step]);
        *to = convert<DTYPE>(sum);
    }
}
