/* Resampling on the GPU. Its short-time transforms are cuFFT's. */
#include "core/backend/signal_backend.h"
#include "cuda/runtime/launch.h"

#include "signal/resample_params.h"

static const tn_kernel taps_kernel = {"signal/resample.cu", "tn_resample_taps",
                                      "DTYPE COMPUTE RESULT", NULL};
static const tn_kernel sum_kernel = {"signal/resample.cu", "tn_resample", "DTYPE COMPUTE RESULT",
                                     NULL};

enum {
    THREADS = 256,
    LONG_CHAIN = 256 /* With more taps for one result along an axis, sums are in float64. */
};

static int64_t blocks_for(int64_t count) { return tn_min(tn_ceil_div(count, THREADS), INT32_MAX); }

static tn_status resample(const tn_resampling *r) {
    const tn_tensor *x = r->x, *y = r->y;
    tn_resample_params p = {.x = x->data,
                            .y = y->data,
                            .count = y->count,
                            .channels = y->sizes[3],
                            .transposed = r->transposed};
    if (y->count <= INT32_MAX) {
        p.by_height = tn_divisor_of(y->sizes[1]);
        p.by_width = tn_divisor_of(y->sizes[2]);
        p.by_channels = tn_divisor_of(y->sizes[3]);
    }
    int64_t spans[2], words = 0, longest = 0;
    tn_dtype compute = r->compute;
    for (int i = 0; i < 2; i++) {
        const tn_stretch *s = &r->axes[i];
        p.axes[i] = (tn_resampled_axis){.stretch = *s,
                                        .from = x->sizes[1 + i],
                                        .to = y->sizes[1 + i],
                                        .width = tn_most_taps(s)};
        spans[i] = s->outputs + (r->transposed ? s->inputs : 0);
        words += 2 * spans[i] + s->outputs * p.axes[i].width;
        longest = tn_max(longest, tn_max(s->outputs, p.axes[i].to));
        if (s->outputs * p.axes[i].width > LONG_CHAIN * p.axes[i].to) compute = TN_FLOAT64;
    }
    tn_tensor *tables;
    TN_TRY(tn_tensor_new_beside(&tables, x, TN_INT64, 1, &words, NULL));
    char *next = tables->data;
    for (int i = 0; i < 2; i++) {
        tn_resampled_axis *axis = &p.axes[i];
        axis->rows = (tn_span *)next;
        axis->columns = axis->rows + axis->stretch.outputs;
        axis->weights = (char *)(axis->rows + spans[i]);
        next = axis->weights + axis->stretch.outputs * axis->width * (int64_t)sizeof(double);
    }
    tn_launch launch = {.kernel = &taps_kernel,
                        .variant = TN_VARIANT(compute, compute, compute),
                        .grid = {blocks_for(longest), 2},
                        .block = {THREADS},
                        .params = &p,
                        .uses = TN_USES(y->storage, x->storage, tables->storage)};
    tn_status status = tn_cuda_launch(&launch);
    launch.kernel = &sum_kernel;
    launch.variant = TN_VARIANT(x->dtype, compute, y->dtype);
    launch.grid[0] = blocks_for(y->count), launch.grid[1] = 1;
    if (status == TN_OK) status = tn_cuda_launch(&launch);
    tn_tensor_release(tables);
    return status;
}

const struct tn_signal_backend tn_cuda_signals = {resample, NULL};
