/* Small parts of launch plans. */
#ifndef TN_CUDA_PLANS_H
#define TN_CUDA_PLANS_H

#include "core/iter.h"
#include "cuda/runtime/launch.h"

static inline void *tn_data_or_null(const tn_tensor *t) { return t ? t->data : NULL; }

/* Uninitialised scratch memory on like's GPU. */
static inline tn_status tn_new_vector(tn_tensor **out, const tn_tensor *like, tn_dtype dtype,
                                      int64_t count) {
    return tn_tensor_new_beside(out, like, dtype, 1, &count, NULL);
}

/* Queues a kernel that strides over its grid, with a thread for each item up to a limit. */
static inline tn_status tn_launch_over(int64_t items, tn_launch launch) {
    enum { WARP = 32, THREADS = 256, MOST_BLOCKS = 1 << 16 };
    launch.block[0] = (int)tn_min(tn_round_up(items, WARP), THREADS);
    launch.grid[0] = tn_min(tn_ceil_div(items, THREADS), MOST_BLOCKS);
    return tn_cuda_launch(&launch);
}

/* Over the shape of `like`, to which the operands broadcast. */
static inline void tn_plan_walk(tn_walk *walk, const tn_tensor *like, int count,
                                const tn_tensor *const *operands) {
    tn_iter iter;
    tn_iter_init(&iter, like->ndim, like->sizes, TN_ALL_AXES, count, operands);
    tn_iter_merge(&iter, 1);
    walk->count = like->count;
    walk->ndim = iter.ndim;
    for (int d = 0; d < iter.ndim; d++) {
        walk->axes[d].size = iter.sizes[d];
        tn_copy_sizes(walk->axes[d].strides, iter.strides[d], count);
    }
}

#endif
