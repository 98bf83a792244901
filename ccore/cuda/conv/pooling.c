/* Max and average pooling on the GPU. */
#include "cuda/conv/convolution.h"

static const tn_kernel pool_kernel = {"conv/pool.cu", "tn_pool", "DTYPE COMPUTE RESULT AVERAGE",
                                      NULL};

enum {
    WARP_WINDOW = 48, /* Cells that are worth a warp. */
    LONG_CHAIN = 1024 /* A thread with more to add does so in float64. */
};

tn_status tn_cuda_pool(const tn_pooling *pooling) {
    const tn_tensor *x = pooling->x, *y = pooling->y, *indices = pooling->indices;
    const tn_pooling_options *options = &pooling->options;
    const int64_t cells = options->kernel[0] * options->kernel[1];
    /* Neighbouring threads do best with neighbouring windows, if those are close and many. */
    const bool sparse = options->window.stride[1] > 4 ||
                        y->count < tn_gpu_of(y->storage)->multiprocessors * TN_PRODUCT_THREADS;
    const tn_pooling_params p = {
        .x = x->data,
        .y = y->data,
        .indices = indices ? (int64_t *)indices->data : NULL,
        .count = y->count,
        .channels = x->sizes[1],
        .image_step = tn_byte_stride(x, 0),
        .channel_step = tn_byte_stride(x, 1),
        .down = tn_slide_of(x, y, &options->window, 0, options->kernel[0]),
        .across = tn_slide_of(x, y, &options->window, 1, options->kernel[1]),
        .divisor = options->divisor,
        .count_padding = options->count_padding,
        .lanes = cells >= WARP_WINDOW && sparse ? 32 : 1,
    };
    const tn_dtype compute =
        pooling->average && cells / p.lanes > LONG_CHAIN ? TN_FLOAT64 : tn_compute_dtype(y->dtype);
    return tn_launch_blocks(&pool_kernel, TN_VARIANT(x->dtype, compute, y->dtype, pooling->average),
                            tn_ceil_div(p.count, TN_PRODUCT_THREADS / p.lanes), &p,
                            TN_USES(y->storage, x->storage, tn_storage_or_null(indices)));
}
