/* Max and average pooling on the GPU, and their gradients. */
#include "cuda/conv/convolution.h"

static const tn_kernel pool_kernel = {"conv/pool.cu", "tn_pool", "DTYPE COMPUTE RESULT AVERAGE",
                                      NULL};
static const tn_kernel unpool_kernel = {"conv/unpool.cu", "tn_unpool", "DTYPE", NULL};

enum {
    WARP_WINDOW = 48, /* Cells that are worth a warp. */
    LONG_CHAIN = 1024 /* A thread with more to add does so in float64. */
};

static tn_pooling_params params_of(const tn_pooling *pooling, const tn_tensor *from,
                                   const tn_tensor *to) {
    const tn_pooling_options *options = &pooling->options;
    tn_pooling_params p = {
        .x = from->data,
        .y = to->data,
        .indices = pooling->indices ? (int64_t *)pooling->indices->data : NULL,
        .count = to->count,
        .channels = from->sizes[1],
        .image_step = tn_byte_stride(from, 0),
        .channel_step = tn_byte_stride(from, 1),
        .down = tn_slide_of(pooling->x, pooling->y, &options->window, 0, options->kernel[0]),
        .across = tn_slide_of(pooling->x, pooling->y, &options->window, 1, options->kernel[1]),
        .divisor = options->divisor,
        .count_padding = options->count_padding,
        .adaptive = pooling->adaptive,
        .channels_last = !to->contiguous,
    };
    p.down.step = tn_byte_stride(from, 2);
    p.across.step = tn_byte_stride(from, 3);
    return p;
}

tn_status tn_cuda_pooling_gradient(tn_tensor *dx, const tn_pooling *pooling) {
    const tn_pooling_params p = params_of(pooling, pooling->y, dx);
    return tn_launch_blocks(
        &unpool_kernel, TN_VARIANT(dx->dtype), tn_ceil_div(p.count, TN_PRODUCT_THREADS), &p,
        TN_USES(dx->storage, pooling->y->storage, tn_storage_or_null(pooling->indices)));
}

tn_status tn_cuda_pool(const tn_pooling *pooling) {
    const tn_tensor *x = pooling->x, *y = pooling->y, *indices = pooling->indices;
    const tn_pooling_options *options = &pooling->options;
    const int64_t cells = options->kernel[0] * options->kernel[1];
    /* Neighbouring threads do best with neighbouring windows, if those are close and many. */
    const bool sparse = (options->window.stride[1] > 4 && y->contiguous) ||
                        y->count < tn_gpu_of(y->storage)->multiprocessors * TN_PRODUCT_THREADS;
    tn_pooling_params p = params_of(pooling, x, y);
    p.lanes = cells >= WARP_WINDOW && sparse ? 32 : 1;
    const tn_dtype compute =
        pooling->average && cells / p.lanes > LONG_CHAIN ? TN_FLOAT64 : tn_compute_dtype(y->dtype);
    return tn_launch_blocks(&pool_kernel, TN_VARIANT(x->dtype, compute, y->dtype, pooling->average),
                            tn_ceil_div(p.count, TN_PRODUCT_THREADS / p.lanes), &p,
                            TN_USES(y->storage, x->storage, tn_storage_or_null(indices)));
}
