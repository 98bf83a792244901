/* Convolution on the GPU: on tensor cores, as a plain product, through patches and cuBLAS, in
 * tiles, or directly. */
#include "cuda/conv/convolution.h"

static const tn_kernel tiles_kernel = {"conv/convolve.cu", "tn_convolve",
                                       "COMPUTE A_DTYPE B_DTYPE ROWS", NULL};
static const tn_kernel filter_kernel = {"conv/filter.cu", "tn_filter",
                                        "COMPUTE A_DTYPE B_DTYPE TAPS STRIDE LAST", NULL};
static const tn_kernel correlate_kernel = {"conv/correlate.cu", "tn_correlate",
                                           "COMPUTE A_DTYPE B_DTYPE", NULL};
static const tn_kernel mend_kernel = {"conv/mend.cu", "tn_mend", "COMPUTE A_DTYPE B_DTYPE", NULL};
static const tn_kernel patches_kernel = {"conv/patches.cu", "tn_patches", "DTYPE", NULL};

enum {
    LEAST_PIXELS = 32,
    LEAST_TILED = 1024, /* Weights in a group, for their gradient to be summed in tiles. */
    MOST_UNROLLED_TAPS = 7,
    LEAST_TERMS = 96, /* That are worth a block of their own. */
    JOIN_TERMS = 4    /* That take as long as joining a part. */
};

static int64_t pixels_of(const tn_convolution_params *p) {
    return p->down.positions * p->across.positions;
}

/* Our kernels */

static tn_factor_dtypes dtypes_of(const tn_convolution_params *p) {
    return tn_factor_dtypes_for(p->product.compute, p->product.a.dtype, p->product.b.dtype);
}

/* For kernels that do not cut sums into parts, and whose threads each add `chain` terms. */
static tn_factor_dtypes dtypes_for_chain(const tn_convolution_params *p, int64_t chain) {
    tn_dtype compute = p->product.compute;
    if (chain > TN_CHAIN_RUN && tn_is_inexact(compute))
        compute = tn_dtype_promote(compute, TN_FLOAT64);
    return tn_factor_dtypes_for(compute, p->product.a.dtype, p->product.b.dtype);
}

static bool is_short(const tn_convolution_params *p) {
    return tn_slide_is_short(&p->down) && tn_slide_is_short(&p->across);
}

static tn_status filter(const tn_convolution_params *p) {
    const tn_factor_dtypes dtypes = dtypes_for_chain(p, p->product.k);
    const tn_matrices *y = &p->product.out.c;
    const int64_t items = p->images * p->groups * p->product.m * p->across.positions *
                          tn_ceil_div(p->down.positions, TN_FILTER_ROWS);
    const bool unrolled = p->down.taps == p->across.taps && p->down.taps > 1 &&
                          p->down.taps <= MOST_UNROLLED_TAPS && p->down.dilation == 1 &&
                          p->down.stride <= 2 && is_short(p) &&
                          tn_max(items, p->channels) < 1 << 30 && dtypes.a != TN_ANY_DTYPE &&
                          dtypes.compute == TN_FLOAT32;
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(
        &filter_kernel,
        TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, unrolled ? (int32_t)p->down.taps : 0,
                   unrolled ? (int32_t)p->down.stride : 0,
                   y->row && tn_abs(y->row) < tn_abs(y->col)),
        tn_ceil_div(items, TN_PRODUCT_THREADS), p, tn_product_uses(storages, &p->product));
}

static tn_status convolve_in_tiles(tn_convolution_params p) {
    const tn_gpu_product *product = &p.product;
    const tn_factor_dtypes dtypes = dtypes_of(&p);
    const int64_t size = tn_itemsize(product->compute);
    const int64_t across = tn_ceil_div(product->n, 4 * TN_TILE_SIDE) * p.groups;
    const bool tall = size == 4 && product->m % (8 * TN_TILE_SIDE) == 0 &&
                      across >= tn_multiprocessors_for(product);
    const int rows = product->m <= TN_TILE_SIDE       ? 1
                     : product->m <= 2 * TN_TILE_SIDE ? 2
                     : tall                           ? 8
                                                      : 4;
    const int64_t tiles = tn_ceil_div(product->m, rows * TN_TILE_SIDE) * across;
    const int64_t tile_bytes = rows * 4 * TN_PRODUCT_THREADS * size;
    const int64_t wanted = tn_min(2 * tn_multiprocessors_for(product) / tiles,
                                  tn_parts_that_pay(product->k, LEAST_TERMS, JOIN_TERMS));
    const int64_t parts = tn_parts_for(wanted, product->compute, product->k, tiles * tile_bytes);
    tn_storage *storages[TN_BATCH_OPERANDS + 1] = {NULL}, **scratch = storages + TN_BATCH_OPERANDS;
    tn_product_uses(storages, product);
    if (parts > 1)
        TN_TRY(tn_cuda_meeting(&p.meeting, scratch, storages[0], tiles, parts * tile_bytes));
    const tn_status status =
        tn_cuda_launch(&(tn_launch){.kernel = &tiles_kernel,
                                    .variant = TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, rows),
                                    .grid = {tn_min(tiles, INT32_MAX), parts},
                                    .block = {TN_PRODUCT_THREADS},
                                    .params = &p,
                                    .uses = {TN_BATCH_OPERANDS + 1, storages}});
    tn_storage_release(*scratch);
    return status;
}

/* As products */

/* Whether an image's pixels are evenly spaced. */
static bool is_flat(const tn_matrices *x, const tn_convolution_params *p) {
    return p->down.positions == 1 || p->across.positions == 1 ||
           x->steps[TN_BY_HEIGHT] == p->across.positions * x->col;
}

/* Flat images as matrices of channels by pixels, that step by group and then by image. */
static tn_matrices by_pixels(tn_matrices x, const tn_convolution_params *p, int64_t first) {
    if (p->across.positions == 1) x.col = x.steps[TN_BY_HEIGHT];
    x.steps[0] = x.steps[TN_BY_GROUP];
    x.steps[TN_BY_GROUP] = 0;
    tn_matrices_move(&x, first * x.col);
    return x;
}

/* The product that gives `count` pixels of each image, from the patches b. */
static tn_gpu_product product_of(const tn_convolution_params *p, tn_matrices b, int64_t first,
                                 int64_t count) {
    tn_gpu_product product = p->product;
    product.n = count;
    product.repeat = tn_repeat_of(p->groups, p->images);
    product.a.steps[0] = product.a.steps[TN_BY_GROUP];
    product.a.steps[TN_BY_GROUP] = 0;
    product.b = b;
    product.out.c = by_pixels(product.out.c, p, first);
    product.out.bias = by_pixels(product.out.bias, p, first);
    product.out.residual = by_pixels(product.out.residual, p, first);
    return product;
}

static bool visits_each_cell(const tn_slide *axis) {
    return axis->taps == 1 && axis->stride == 1 && !axis->padding &&
           axis->length == axis->positions;
}

static bool is_pointwise(const tn_convolution_params *p) {
    return visits_each_cell(&p->down) && visits_each_cell(&p->across) &&
           is_flat(&p->product.b, p) && is_flat(&p->product.out.c, p) &&
           is_flat(&p->product.out.residual, p) && (pixels_of(p) >= LEAST_PIXELS || p->images == 1);
}

/* Patches */

/* The patches pass through memory twice, which pays only when many filters use each. */
static bool patches_pay(const tn_convolution_params *p) {
    const tn_gpu_product *whole = &p->product;
    const int64_t size = tn_itemsize(whole->b.dtype);
    if (whole->k < 32 || whole->k > tn_panel_bytes(whole) / LEAST_PIXELS / size / p->groups ||
        pixels_of(p) < LEAST_PIXELS || !is_flat(&whole->out.residual, p))
        return false;
    const int64_t row = tn_round_up(pixels_of(p) * size, 16);
    const tn_matrices patches = {.row = row, .col = size, .dtype = whole->b.dtype};
    tn_gpu_product product = product_of(p, patches, 0, pixels_of(p));
    product.a.col = tn_itemsize(whole->a.dtype);
    product.a.row = whole->k * product.a.col;
    return whole->m >= (tn_library_is_narrow(&product) ? 32 : 128) && tn_library_suits(&product);
}

static tn_status multiply_chunk(const tn_patches_params *chunk) {
    const tn_convolution_params *p = &chunk->convolution;
    const int64_t items = p->images * p->groups * p->channels * chunk->pixels;
    TN_TRY(tn_launch_blocks(&patches_kernel, TN_VARIANT(chunk->patches.dtype),
                            tn_ceil_div(items, TN_PRODUCT_THREADS), chunk,
                            TN_USES(chunk->patches.storage, p->product.b.storage)));
    const tn_gpu_product product = product_of(p, chunk->patches, chunk->first, chunk->pixels);
    return tn_cuda_multiply(&product);
}

/* A chunk is some whole images, or some pixels of one. */
static tn_status multiply_chunks(const tn_convolution_params *p) {
    const tn_matrices *x = &p->product.b;
    const int64_t pixel_bytes = p->groups * p->product.k * tn_itemsize(x->dtype);
    const int64_t most = tn_panel_bytes(&p->product) / pixel_bytes / 16 * 16, pixels = pixels_of(p);
    const int64_t images = tn_min(tn_max(most / tn_round_up(pixels, 16), 1), p->images);
    const tn_repeat repeat = tn_repeat_of(p->groups, images);
    tn_patches_params chunk = {.convolution = *p};
    tn_gpu_product *part = &chunk.convolution.product;
    TN_TRY(tn_new_matrices(&chunk.patches, x->storage, x->dtype, part->k, tn_min(pixels, most),
                           &repeat));
    tn_status status = TN_OK;
    for (int64_t image = 0; image < p->images; image += images) {
        tn_matrices *const moved[] = {&part->b, &part->out.c, &part->out.residual};
        for (int i = 0; image && i < 3; i++)
            tn_matrices_move(moved[i], images * moved[i]->steps[TN_BY_IMAGE]);
        chunk.convolution.images = tn_min(p->images - image, images);
        for (chunk.first = 0; chunk.first < pixels && status == TN_OK; chunk.first += most) {
            chunk.pixels = tn_min(pixels - chunk.first, most);
            status = multiply_chunk(&chunk);
        }
    }
    tn_storage_release(chunk.patches.storage);
    return status;
}

/* Results that are not flat, as a phase of a transposed convolution, go by way of ones that are. */
static tn_status multiply_into_any(const tn_convolution_params *p) {
    const tn_matrices *c = &p->product.out.c;
    if (is_flat(c, p)) return multiply_chunks(p);
    tn_convolution_params flat = *p;
    tn_matrices *to = &flat.product.out.c;
    tn_repeat repeat = {p->images * p->groups, {1, p->images, p->groups, 1}, 3};
    TN_TRY(tn_new_matrices(to, c->storage, c->dtype, p->product.m, pixels_of(p), &repeat));
    to->steps[TN_BY_HEIGHT] = p->across.positions * to->col;
    repeat.count *= repeat.sizes[TN_BY_HEIGHT] = p->down.positions;
    tn_status status = multiply_chunks(&flat);
    if (status == TN_OK)
        status =
            tn_finish_sums(&(tn_epilogue){.c = *c}, to, p->product.m, p->across.positions, &repeat);
    tn_storage_release(to->storage);
    return status;
}

/* The weights as a matrix of taps for each channel, filter and group. */
static tn_matrices by_taps(tn_matrices weights, int64_t down, int64_t across) {
    weights.steps[0] = weights.col;
    weights.steps[1] = weights.row;
    weights.row = down;
    weights.col = across;
    return weights;
}

/* Each filter must be one run of weights, in the patches' order. If it is not, it is copied. */
static tn_status convolve_by_patches(tn_convolution_params p) {
    tn_matrices *a = &p.product.a;
    const int64_t size = tn_itemsize(a->dtype), line = p.across.taps * size;
    if ((p.across.taps == 1 || p.weight_across == size) &&
        (p.down.taps == 1 || p.weight_down == line) &&
        (p.channels == 1 || a->col == p.down.taps * line)) {
        a->col = size;
        return multiply_into_any(&p);
    }
    const tn_matrices from = by_taps(*a, p.weight_down, p.weight_across);
    const tn_repeat groups = {p.groups, {1, 1, p.groups, 1}, 3};
    const tn_repeat all = {
        p.channels * p.product.m * p.groups, {p.channels, p.product.m, p.groups, 1}, 3};
    TN_TRY(tn_new_matrices(a, from.storage, from.dtype, p.product.m, p.product.k, &groups));
    tn_epilogue copy = {.c = by_taps(*a, line, size)};
    copy.c.steps[0] = p.down.taps * line;
    tn_status status = tn_finish_sums(&copy, &from, p.down.taps, p.across.taps, &all);
    if (status == TN_OK) status = multiply_into_any(&p);
    tn_storage_release(a->storage);
    return status;
}

static tn_matrices images_of(const tn_tensor *t, int64_t channels) {
    if (!t) return (tn_matrices){0};
    tn_matrices x = tn_matrices_of(tn_matrix_of(t, 1, 3), t->storage);
    x.steps[TN_BY_HEIGHT] = tn_byte_stride(t, 2);
    x.steps[TN_BY_IMAGE] = tn_byte_stride(t, 0);
    x.steps[TN_BY_GROUP] = channels < t->sizes[1] ? channels * x.row : 0;
    return x;
}

static tn_convolution_params params_of(const tn_convolution *c) {
    const tn_tensor *x = c->x, *y = c->y, *weight = c->weight;
    const int64_t filters = weight->sizes[1], channels = weight->sizes[2];
    tn_convolution_params p = {
        .product = {.m = filters,
                    .n = y->count / y->sizes[1],
                    .k = channels * weight->sizes[3] * weight->sizes[4],
                    .a = tn_matrices_of(tn_matrix_of(weight, 1, 2), weight->storage),
                    .b = images_of(x, channels),
                    .out = {.c = images_of(y, filters),
                            .residual = images_of(c->residual, filters),
                            .scale = 1,
                            .activation = c->activation},
                    .compute = c->compute},
        .down = tn_slide_of(x, y, &c->window, 0, weight->sizes[3]),
        .across = tn_slide_of(x, y, &c->window, 1, weight->sizes[4]),
        .images = y->sizes[0],
        .groups = weight->sizes[0],
        .channels = channels,
        .weight_down = tn_byte_stride(weight, 3),
        .weight_across = tn_byte_stride(weight, 4),
    };
    p.product.a.steps[TN_BY_GROUP] = tn_byte_stride(weight, 0);
    if (c->bias) {
        p.product.out.bias = tn_matrices_of(tn_matrix_of(c->bias, 0, -1), c->bias->storage);
        p.product.out.bias.steps[TN_BY_GROUP] = filters * p.product.out.bias.row;
    }
    return p;
}

/* The kernel for tensor cores adds no residual. So its sums stay in float32 for one more pass. */
static tn_status convolve_on_cores(const tn_convolution *c, bool transposed) {
    if (!c->residual) return tn_convolve_on_cores(c, transposed);
    const tn_tensor *y = c->y;
    const bool last = tn_channels_are_last(y);
    tn_convolution plain = *c;
    plain.residual = NULL;
    plain.activation = TN_ACTIVATION_NONE;
    TN_TRY(tn_tensor_new_beside(&plain.y, y, TN_FLOAT32, 4, y->sizes,
                                last ? (const int[]){0, 2, 3, 1} : NULL));
    tn_epilogue out = {.c = images_of(y, y->sizes[1]),
                       .residual = images_of(c->residual, y->sizes[1]),
                       .scale = 1,
                       .activation = c->activation};
    tn_matrices sums = images_of(plain.y, y->sizes[1]);
    tn_matrices *const all[] = {&out.c, &out.residual, &sums};
    for (int i = 0; last && i < 3; i++) *all[i] = tn_matrices_transposed(*all[i]);
    const tn_repeat lines = tn_repeat_of(y->sizes[2], y->sizes[0]);
    tn_status status = tn_convolve_on_cores(&plain, transposed);
    if (status == TN_OK)
        status =
            tn_finish_sums(&out, &sums, y->sizes[last ? 3 : 1], y->sizes[last ? 1 : 3], &lines);
    tn_tensor_release(plain.y);
    return status;
}

tn_status tn_cuda_convolve(const tn_convolution *c) {
    const tn_convolution_params p = params_of(c);
    const bool pointwise = is_pointwise(&p);
    if (tn_cores_can_convolve(c) && (!pointwise || tn_channels_are_last(c->x)))
        return convolve_on_cores(c, false);
    if (pointwise) {
        const tn_gpu_product product =
            product_of(&p, by_pixels(p.product.b, &p, 0), 0, pixels_of(&p));
        return tn_cuda_multiply(&product);
    }
    if (patches_pay(&p)) return convolve_by_patches(p);
    return p.product.m < 4 || !p.product.k || !is_short(&p) ? filter(&p) : convolve_in_tiles(p);
}

static tn_status convolve_phases(const tn_convolution *whole) {
    if (tn_cores_can_convolve(whole)) return convolve_on_cores(whole, true);
    for (int64_t index = 0; index < tn_phase_count(whole); index++) {
        tn_phase phase;
        tn_take_phase(&phase, whole, index);
        TN_TRY(tn_cuda_convolve(&phase.convolution));
    }
    return TN_OK;
}

tn_status tn_cuda_convolve_transposed(const tn_convolution *whole) {
    TN_TRY(convolve_phases(whole));
    if (!tn_is_inexact(whole->weight->dtype) || !whole->weight->count) return TN_OK;
    const tn_convolution_params p = params_of(whole);
    const tn_factor_dtypes dtypes = dtypes_of(&p);
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(&mend_kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b),
                            p.groups * p.product.m, &p, tn_product_uses(storages, &p.product));
}

tn_status tn_cuda_filter_gradient(const tn_convolution *c) {
    const tn_tensor *weight = c->weight;
    tn_phase first;
    tn_take_filter_gradient(&first, c, 0);
    if (weight->sizes[0] == 1 && tn_cores_can_convolve(&first.convolution))
        return tn_convolve_on_cores(&first.convolution, false);
    tn_convolution_params p = params_of(&first.convolution);
    p.groups = weight->sizes[0];
    p.product.a.steps[TN_BY_GROUP] = weight->sizes[1] * tn_byte_stride(c->y, 1);
    p.product.b.steps[TN_BY_GROUP] = weight->sizes[2] * tn_byte_stride(c->x, 1);
    p.product.out.c.steps[TN_BY_GROUP] = tn_byte_stride(weight, 0);
    if (p.product.m * p.product.n >= LEAST_TILED && is_short(&p)) return convolve_in_tiles(p);
    const tn_factor_dtypes dtypes = dtypes_for_chain(&p, p.product.k / TN_PRODUCT_THREADS);
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(&correlate_kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b),
                            weight->count, &p, tn_product_uses(storages, &p.product));
}
