/* Chooses a convolution's method, and makes one that is pointwise a plain GEMM. */
#include "cpu/conv/depthwise.h"
#include "cpu/conv/lanes.h"
#include "cpu/conv/patches.h"
#include "cpu/conv/planes.h"
#include "cpu/conv/row_pairs.h"
#include "cpu/conv/window.h"
#include "cpu/conv/winograd.h"
#include "cpu/gemm/gemm.h"

bool tn_steps_evenly(int64_t *step, const tn_tensor *w) {
    bool even = true;
    int64_t count = 1;
    *step = tn_itemsize(w->dtype);
    for (int d = 4; d >= 2; count *= w->sizes[d--]) {
        if (w->sizes[d] == 1) continue;
        if (count == 1) *step = tn_byte_stride(w, d);
        even &= tn_byte_stride(w, d) == count * *step;
    }
    return even;
}

void tn_copy_filters(tn_block dst, tn_dtype compute, const tn_tensor *w, char *first,
                     int64_t outputs, int64_t channels) {
    const int64_t taps = w->sizes[3] * w->sizes[4], size = dst.col_stride;
    tn_block src = {first, tn_byte_stride(w, 1), 0};
    if (tn_steps_evenly(&src.col_stride, w)) {
        tn_cpu_convert(dst, compute, src, w->dtype, outputs, channels * taps);
        return;
    }
    src.col_stride = tn_byte_stride(w, 2);
    for (int64_t tap = 0; tap < taps; tap++) {
        src.data = first + tap / w->sizes[4] * tn_byte_stride(w, 3) +
                   tap % w->sizes[4] * tn_byte_stride(w, 4);
        tn_cpu_convert((tn_block){dst.data + tap * size, dst.row_stride, taps * size}, compute, src,
                       w->dtype, outputs, channels);
    }
}

/* A batch of plain GEMMs, over images and groups, whose columns are pixels. With `flat` those are
 * whole images, else rows of them. */
static tn_status multiply_pixels(const tn_convolution *c, int64_t inputs, bool flat) {
    const tn_tensor *y = c->y, *w = c->weight;
    const tn_tensor *images[] = {c->x, y, c->residual};
    const int64_t height = y->sizes[2], width = y->sizes[3], outputs = w->sizes[1];
    const int along = height * width == 1 ? 0 : width == 1 ? 2 : 3;
    tn_gemm gemm = {.m = outputs,
                    .n = along == 3 && flat ? height * width : y->sizes[along],
                    .k = inputs,
                    .a = tn_matrix_of(w, 1, 2),
                    .b = tn_matrix_of(c->x, 1, along),
                    .c = tn_matrix_of(y, 1, along),
                    .scale = 1,
                    .activation = c->activation,
                    .compute = c->compute};
    if (c->bias) gemm.bias = tn_matrix_of(c->bias, 0, -1);
    if (c->residual) gemm.residual = tn_matrix_of(c->residual, 1, along);
    tn_batch batch = {3,
                      1,
                      {{along ? y->sizes[0] : 1, {0}},
                       {w->sizes[0], {tn_byte_stride(w, 0), [4] = outputs * gemm.bias.row_stride}},
                       {along == 3 && !flat ? height : 1, {0}}}};
    for (int i = 0; i < 3 && images[i]; i++) {
        batch.axes[0].strides[i + 1] = tn_byte_stride(images[i], 0);
        batch.axes[1].strides[i + 1] = tn_byte_stride(images[i], 1) * (i ? outputs : inputs);
        batch.axes[2].strides[i + 1] = tn_byte_stride(images[i], 2);
    }
    for (int d = 0; d < 3; d++) batch.count *= batch.axes[d].size;
    return tn_cpu_gemm(&gemm, &batch);
}

bool tn_is_pointwise(const tn_convolution *c) {
    const tn_tensor *images[] = {c->x, c->y, c->residual};
    for (int d = 0; d < 2; d++)
        if (c->weight->sizes[3 + d] != 1 || c->window.stride[d] != 1 || c->window.padding[d] ||
            c->x->sizes[2 + d] != c->y->sizes[2 + d])
            return false;
    for (int i = 0; i < 3 && images[i]; i++)
        if (c->y->sizes[3] > 1 &&
            !tn_is_flat(tn_matrix_of(images[i], 2, 3), c->y->sizes[2], c->y->sizes[3]))
            return false;
    return true;
}

/* Scattered weights, as a transposed convolution has, evict one another from the cache. Where they
 * serve many pixels it pays to gather them first. */
static bool gathers_weights(const tn_convolution *c) {
    return !c->weight->contiguous && c->weight->sizes[2] >= 16 && c->weight->count <= 1 << 22 &&
           c->y->count / c->y->sizes[1] >= 256;
}

static tn_status convolve_gathered(const tn_convolution *c) {
    const tn_tensor *w = c->weight;
    tn_tensor *copy;
    TN_TRY(tn_tensor_new(&copy, c->compute, w->ndim, w->sizes, NULL));
    for (int64_t group = 0; group < w->sizes[0]; group++)
        tn_copy_filters((tn_block){copy->data + group * tn_byte_stride(copy, 0),
                                   tn_byte_stride(copy, 1), tn_itemsize(c->compute)},
                        c->compute, w, w->data + group * tn_byte_stride(w, 0), w->sizes[1],
                        w->sizes[2]);
    tn_convolution gathered = *c;
    gathered.weight = copy;
    gathered.laid = NULL;
    const tn_status status = tn_cpu_convolve(&gathered);
    tn_tensor_release(copy);
    return status;
}

/* Whether channels fill the lanes better than pixels do, by enough to pay for laying out weights
 * and for transposing images that have their channels first. */
static bool lanes_pay(const tn_convolution *c) {
    const tn_tensor *w = c->weight, *y = c->y;
    if (c->compute != TN_FLOAT32 || tn_get_gemm_backend() == TN_GEMM_OPENBLAS ||
        w->sizes[2] * w->sizes[3] * w->sizes[4] > 1 << 24)
        return false;
    const int64_t image = y->sizes[2] * y->sizes[3], pixels = y->sizes[0] * image;
    const bool last = tn_channels_are_last(c->x) || tn_channels_are_last(y);
    if (pixels >= 32 && w->sizes[0] == 1 && tn_staging_dominates(c)) return true;
    if (y->sizes[1] < (last ? 4 : 16)) return false;
    if (c->laid) return true;
    /* Weights whose outputs lie together, as a transposed layer's, are nearly laid out already. */
    if (last || (w->sizes[1] >= 16 && w->strides[1] == 1)) return pixels >= 32;
    if (w->sizes[1] < 16) return false;
    /* Each tiny image would take a pass over the weights, with most lanes idle. */
    if (image <= 12 && y->sizes[0] >= 3 && !tn_is_pointwise(c)) return true;
    if (pixels < 128) return false;
    if (c->x->dtype == TN_BFLOAT16 && tn_filters_pair_up(w)) return true;
    const int64_t taps = w->sizes[3] * w->sizes[4];
    const bool is_deep =
        w->sizes[0] == 1 && taps > 1 && w->sizes[1] >= 64 &&
        (w->sizes[2] >= 128 || w->sizes[2] * taps >= (c->window.stride[1] > 1 ? 512 : 768));
    return image <= 64 || (is_deep && pixels >= 512);
}

tn_status tn_cpu_convolve(const tn_convolution *c) {
    const tn_tensor *w = c->weight;
    if (w->count == 0 || c->x->count == 0) return multiply_pixels(c, 0, false);
    if (tn_planes_pay(c)) return tn_planes_convolve(c);
    if (lanes_pay(c)) {
        bool done;
        TN_TRY(tn_lanes_convolve(&done, c));
        if (done) return TN_OK;
    }
    if (tn_is_pointwise(c)) return multiply_pixels(c, w->sizes[2], true);
    if (tn_depthwise_pays(c)) return tn_depthwise_convolve(c);
    if (gathers_weights(c)) return convolve_gathered(c);
    const int64_t depth = w->sizes[2] * w->sizes[3] * w->sizes[4];
    if (depth > INT64_C(1) << 36)
        return tn_fail(TN_ERR_NOMEM, "convolution: no memory for filters of %lld weights",
                       (long long)depth);

    const tn_gemm whole = {.m = w->sizes[1],
                           .n = c->y->sizes[2] * c->y->sizes[3],
                           .k = depth,
                           .a.dtype = w->dtype,
                           .b.dtype = c->x->dtype,
                           .compute = c->compute};
    const tn_blas *blas = w->sizes[2] > 1 || w->sizes[0] == 1 ? tn_blas_for(&whole) : NULL;
    bool done = false;
    if (!blas && tn_winograd_pays(c))
        TN_TRY(tn_winograd_convolve(&done, c));
    else if (!blas && tn_row_pairs_pay(c))
        TN_TRY(tn_row_pairs_convolve(&done, c));
    return done ? TN_OK : tn_patches_convolve(c, blas);
}
