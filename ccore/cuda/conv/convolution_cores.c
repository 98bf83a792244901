/* The plan of convolution on tensor cores. Its kernel reads the channels of a pixel or a tap in
 * chunks, so an input or filters that lie otherwise are first repacked, both in one launch. */
#include "cuda/conv/convolution.h"
#include "cuda/gemm/cores.h"
#include "cuda/shared/plans.h"

static const tn_kernel repack_kernel = {"conv/repack.cu", "tn_repack", "", NULL};
static const tn_kernel kernel = {
    "conv/convolve_cores.cu", "tn_convolve_cores",
    TN_CORE_NAMES "GROUPS PIXELS STAGES BLOCKS SPLIT PHASED RESULT LAST RUN ACTIVATION", NULL};

enum {
    CHUNK = 8,
    LEAST_FILTERS = 8,
    MOST_GROUPS = 65535,
    LEAST_TERMS = 512, /* That are worth a block of their own. */
    JOIN_TERMS = 64,   /* That take as long as joining a part. */
    LIMIT = 1 << 30,   /* Of any count or offset in the kernel. */
};

/* x as the weights are: (groups, images, channels, rows, columns). */
static void borrow_by_groups(tn_tensor *view, const tn_convolution *c) {
    tn_tensor_borrow(view, c->x);
    view->sizes[1] = c->weight->sizes[2];
    tn_insert_axis(view, 0, c->weight->sizes[0], view->sizes[1] * view->strides[1]);
}

static int64_t chunks_of(const tn_tensor *t) { return tn_ceil_div(t->sizes[2], CHUNK); }

bool tn_cores_can_convolve(const tn_convolution *c) {
    const tn_tensor *x = c->x, *weight = c->weight, *y = c->y;
    const tn_dtype dtype = x->dtype;
    if (!tn_has_cores_for(tn_gpu_of(y->storage), dtype) || weight->dtype != dtype ||
        (y->dtype != dtype && y->dtype != TN_FLOAT32) || c->compute != TN_FLOAT32 ||
        (c->bias && (c->bias->dtype != dtype || !c->bias->contiguous)) || !x->count ||
        !weight->count || weight->sizes[0] > MOST_GROUPS || weight->sizes[1] < LEAST_FILTERS)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        const tn_slide slide = tn_slide_of(x, y, &c->window, axis, weight->sizes[3 + axis]);
        if (!tn_slide_is_short(&slide)) return false;
    }
    const int64_t most = tn_max(x->count, weight->count) / weight->sizes[2];
    return most < LIMIT / chunks_of(weight) && y->count / LEAST_FILTERS < LIMIT;
}

/* Repacking */

static bool is_in_chunks(const tn_tensor *t) {
    int64_t bits = (int64_t)(uintptr_t)t->data, reach = 0;
    for (int d = 0; d < t->ndim; d++) {
        if (d != 2) bits |= tn_byte_stride(t, d);
        reach += t->sizes[d] * tn_abs(tn_byte_stride(t, d)) / 16;
    }
    return t->strides[2] == 1 && t->sizes[2] % CHUNK == 0 && bits % 16 == 0 && reach < LIMIT;
}

/* Plans a copy if one is needed, and makes `t` a view of it. The caller releases `*copy`. */
static tn_status plan_repacking(tn_repacking *job, tn_tensor **copy, tn_tensor *t) {
    if (is_in_chunks(t)) return TN_OK;
    const int64_t *sizes = t->sizes, chunks = chunks_of(t);
    const int64_t pixels = sizes[0] * sizes[1] * sizes[3] * sizes[4];
    TN_TRY(tn_new_vector(copy, t, t->dtype, pixels * chunks * CHUNK));
    const int bits = chunks > 4 ? 3 : chunks > 2 ? 2 : chunks > 1;
    const int64_t across = tn_ceil_div(chunks, 1 << bits);
    *job = (tn_repacking){.to = (*copy)->data,
                          .from = t->data,
                          .by_group = tn_byte_stride(t, 0),
                          .by_image = tn_byte_stride(t, 1),
                          .by_channel = tn_byte_stride(t, 2),
                          .by_row = tn_byte_stride(t, 3),
                          .by_col = tn_byte_stride(t, 4),
                          .pixels = (int32_t)pixels,
                          .channels = (int32_t)sizes[2],
                          .blocks =
                              (int32_t)(tn_ceil_div(pixels, TN_PRODUCT_THREADS >> bits) * across),
                          .across_bits = bits,
                          .cols = tn_divisor_of(sizes[4]),
                          .rows = tn_divisor_of(sizes[3]),
                          .images = tn_divisor_of(sizes[1]),
                          .blocks_across = tn_divisor_of(across)};
    t->data = (*copy)->data;
    t->storage = (*copy)->storage;
    t->strides[2] = 1;
    t->strides[4] = chunks * CHUNK;
    t->strides[3] = t->strides[4] * sizes[4];
    t->strides[1] = t->strides[3] * sizes[3];
    t->strides[0] = t->strides[1] * sizes[1];
    return TN_OK;
}

/* Tiles */

typedef struct {
    int groups, pixels, stages, blocks;
} tiling;

static int filters_in(const tiling *t) { return t->groups * TN_GROUP_ROWS; }

static int shared_bytes_of(const tiling *t) {
    const int filters = filters_in(t), pixels = t->pixels;
    const int staged = filters * pixels + (int)tn_max(filters, pixels / 2) * TN_STAGE_PADDING;
    return (int)tn_max(t->stages * tn_tile_bytes(filters + pixels, 64), staged * sizeof(float));
}

static int64_t tiles_of(const tiling *t, int64_t filters, int64_t pixels) {
    return tn_ceil_div(filters, filters_in(t)) * tn_ceil_div(pixels, t->pixels);
}

/* Several blocks share a multiprocessor, so that one multiplies while another waits or writes. */
static tiling plan(const tn_gpu *gpu, int64_t filters, int64_t pixels, int64_t repeats) {
    const tiling square = {2, 128, 3, 2}, narrow = {1, 128, 3, 3}, small = {1, 64, 4, 3};
    tiling t = tn_round_up(filters, 128) - filters < 64 ? square : narrow;
    if (tiles_of(&t, filters, pixels) * repeats < gpu->multiprocessors / 2) t = small;
    t.blocks = tn_blocks_that_fit(gpu, shared_bytes_of(&t), t.blocks);
    return t;
}

/* How many neighbouring results one store may write, up to 4. */
static int run_of(const tn_tensor *y, int64_t filters, bool last) {
    const int64_t size = tn_itemsize(y->dtype), cols = y->sizes[3];
    const bool flat = y->sizes[2] == 1 || tn_byte_stride(y, 2) == cols * size;
    if (!last && tn_byte_stride(y, 3) != size) return 1;
    int64_t bits = (int64_t)(uintptr_t)y->data | tn_byte_stride(y, 0) | 4 * size;
    if (last)
        bits |= filters * size | tn_byte_stride(y, 2) | tn_byte_stride(y, 3);
    else
        bits |= tn_byte_stride(y, 1) |
                (flat ? y->sizes[2] * cols * size : cols * size | tn_byte_stride(y, 2));
    return (int)((bits & -bits) / size);
}

static int32_t chunk_stride(const tn_tensor *t, int axis) {
    return (int32_t)(tn_byte_stride(t, axis) / 16);
}

static tn_core_phase phase_of(const tn_convolution *c) {
    const tn_tensor *y = c->y, *weight = c->weight;
    return (tn_core_phase){.weights = weight->data,
                           .y = y->data,
                           .y_row = tn_byte_stride(y, 2),
                           .y_col = tn_byte_stride(y, 3),
                           .top = (int32_t)-c->window.padding[0],
                           .left = (int32_t)-c->window.padding[1],
                           .pixels = (int32_t)(y->count / y->sizes[1]),
                           .chunks =
                               (int32_t)(chunks_of(weight) * weight->sizes[3] * weight->sizes[4]),
                           .weight_down = chunk_stride(weight, 3),
                           .weight_across = chunk_stride(weight, 4),
                           .rows = tn_divisor_of(y->sizes[2]),
                           .cols = tn_divisor_of(y->sizes[3]),
                           .taps_across = tn_divisor_of(tn_max(weight->sizes[4], 1))};
}

/* Runs `count` phases from `first` on, or the one ordinary convolution. x is by groups. */
static tn_status launch(const tn_convolution *whole, bool transposed, int64_t first, int count) {
    const tn_tensor *x = whole->x, *weight = whole->weight, *y = whole->y;
    const tn_gpu *gpu = tn_gpu_of(y->storage);
    const int64_t groups = weight->sizes[0], filters = weight->sizes[1];
    const bool last = tn_channels_are_last(y);
    tn_core_convolution_params p = {.x = x->data,
                                    .bias = tn_data_or_null(whole->bias),
                                    .y_image = tn_byte_stride(y, 0),
                                    .y_channel = tn_byte_stride(y, 1),
                                    .height = (int32_t)x->sizes[3],
                                    .width = (int32_t)x->sizes[4],
                                    .filters = (int32_t)filters,
                                    .x_group = chunk_stride(x, 0),
                                    .x_image = chunk_stride(x, 1),
                                    .x_row = chunk_stride(x, 3),
                                    .x_col = chunk_stride(x, 4),
                                    .weight_group = chunk_stride(weight, 0),
                                    .weight_filter = chunk_stride(weight, 1),
                                    .chunks_in_tap = tn_divisor_of(chunks_of(weight)),
                                    .phase_count = tn_divisor_of(count)};
    int64_t pixels = 0, terms = 0, run = 4;
    for (int i = 0; i < count; i++) {
        tn_phase phase;
        if (transposed) tn_take_phase(&phase, whole, first + i);
        const tn_convolution *c = transposed ? &phase.convolution : whole;
        p.phases[i] = phase_of(c);
        for (int axis = 0; axis < 2; axis++) {
            p.stride[axis] = (int32_t)c->window.stride[axis];
            p.dilation[axis] = (int32_t)c->window.dilation[axis];
        }
        pixels = tn_max(pixels, p.phases[i].pixels);
        terms = tn_max(terms, tn_round_up(p.phases[i].chunks, CHUNK) * CHUNK);
        run = tn_min(run, run_of(c->y, filters, last));
    }

    const tiling t = plan(gpu, filters, pixels, count * groups);
    p.filter_tiles = tn_divisor_of(tn_ceil_div(filters, filters_in(&t)));
    const int64_t tiles = tiles_of(&t, filters, pixels) * count;
    const int64_t room = gpu->multiprocessors * t.blocks / (tiles * groups);
    const int64_t wanted = tn_min(room, tn_parts_that_pay(terms, LEAST_TERMS, JOIN_TERMS));
    const int64_t tile_bytes = filters_in(&t) * t.pixels * (int64_t)sizeof(float);
    const int64_t parts = tn_parts_for(wanted, TN_FLOAT32, terms, tiles * groups * tile_bytes);
    tn_storage *scratch = NULL;
    if (parts > 1)
        TN_TRY(
            tn_cuda_meeting(&p.meeting, &scratch, y->storage, tiles * groups, parts * tile_bytes));
    const tn_status status = tn_cuda_launch(
        &(tn_launch){.kernel = &kernel,
                     .variant = TN_VARIANT(TN_CORE_VALUES(gpu, x->dtype), t.groups, t.pixels,
                                           t.stages, t.blocks, parts > 1, count > 1, y->dtype, last,
                                           (int32_t)run, whole->activation),
                     .grid = {tiles, parts, groups},
                     .block = {t.groups * TN_GROUP_THREADS},
                     .shared_bytes = shared_bytes_of(&t),
                     .params = &p,
                     .uses = TN_USES(y->storage, x->storage, weight->storage,
                                     tn_storage_or_null(whole->bias), scratch)});
    tn_storage_release(scratch);
    return status;
}

tn_status tn_convolve_on_cores(const tn_convolution *given, bool transposed) {
    tn_tensor x, weight, *copies[2] = {NULL};
    tn_repacking_params p = {0};
    borrow_by_groups(&x, given);
    tn_tensor_borrow(&weight, given->weight);
    tn_status status = plan_repacking(&p.jobs[0], &copies[0], &x);
    if (status == TN_OK) status = plan_repacking(&p.jobs[1], &copies[1], &weight);
    if (status == TN_OK && (copies[0] || copies[1]))
        status = tn_launch_blocks(
            &repack_kernel, (tn_variant){0}, (int64_t)p.jobs[0].blocks + p.jobs[1].blocks, &p,
            TN_USES(x.storage, weight.storage, given->x->storage, given->weight->storage));

    tn_convolution c = *given;
    c.x = &x;
    c.weight = &weight;
    const int64_t phases = transposed ? tn_phase_count(&c) : 1;
    for (int64_t first = 0; first < phases && status == TN_OK; first += TN_CORE_PHASES)
        status = launch(&c, transposed, first, (int)tn_min(phases - first, TN_CORE_PHASES));
    tn_tensor_release(copies[0]);
    tn_tensor_release(copies[1]);
    return status;
}
