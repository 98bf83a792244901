#include "cpu/conv/patches.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/lanes.h"
#include "cpu/conv/window.h"
#include "cpu/gemm/gemm.h"
#include "cpu/shared/scratch.h"

enum {
    BLOCK_DEPTH_BYTES = 2560,
    SUMS_BYTES = 256 << 10,
    MOST_PIXELS = 1024,
    LONGEST_CHAIN = 1024, /* Products that are summed in a row; rounding grows with their count. */
    STRIP_ROWS = 2 * TN_GEMM_ROWS,
    HEADER_BYTES = 64,
};

/* Along one axis. Tap t reads plane t % planes, shifted by t / planes * shift elements; element i
 * of plane p is input (tile's start + i) * stride + p * dilation - padding. */
typedef struct {
    int64_t length, taps, stride, dilation, padding;
    int64_t planes, shift, halo;
    tn_cut cut; /* Of the output. */
} axis;

typedef struct {
    const tn_convolution *c;
    const tn_gemm_kernels *kernels;
    int64_t size, groups, inputs, taps;
    axis y, x;
    tn_cut outputs, channels;
    int64_t pitch; /* Elements from a row of a plane, or of the sums, to the next. */
    int64_t plane_bytes, staged_bytes, weights_bytes, sums_stride, sums_bytes;
    int64_t weight_step; /* Between taps, where the weights of an output are evenly spaced. */
    bool even_weights, copy_weights, sums_in_place, as_matrix;
    bool by_lines;     /* Whether each row of a tile is a product of its own, without the halo. */
    bool finishes;     /* Whether the kernel applies the epilogue. */
    tn_gemm_plan plan; /* If as_matrix. */
    tn_tap *table;     /* If not. */
    tn_scratch scratch;
} convolver;

typedef struct {
    int64_t image, group, output, outputs, top, rows, left, cols;
} tile;

/* Staging */

static tn_range staged_range(const axis *a, int64_t plane, int64_t start, int64_t count,
                             int64_t *source) {
    const int64_t origin = start * a->stride + plane * a->dilation - a->padding;
    const tn_range range = tn_inside(origin, a->stride, count + a->halo, a->length);
    *source = origin + range.first * a->stride;
    return range;
}

/* Writes only what lies inside the image; the rest is zero already. */
static void stage(const convolver *v, const tile *t, int64_t channel, int64_t count, char *staged) {
    const tn_tensor *x = v->c->x;
    const tn_dtype compute = v->c->compute;
    const int64_t size = v->size, planes = v->y.planes * v->x.planes;
    tn_matrix image = tn_matrix_of(x, 2, 3);
    for (int64_t p = 0; p < planes; p++) {
        int64_t row, col;
        const tn_range rows = staged_range(&v->y, p / v->x.planes, t->top, t->rows, &row);
        const tn_range cols = staged_range(&v->x, p % v->x.planes, t->left, t->cols, &col);
        if (rows.count == 0 || cols.count == 0) continue;
        tn_block to = {staged + p * v->plane_bytes, v->pitch * size, size};
        to = tn_block_at(to, rows.first, cols.first);
        tn_matrix from = tn_matrix_at(image, row, col);
        from.data += t->image * tn_byte_stride(x, 0) +
                     (t->group * v->inputs + channel) * tn_byte_stride(x, 1);
        from.row_stride *= rows.count > 1 ? v->y.stride : 0;
        from.col_stride = cols.count > 1 ? from.col_stride * v->x.stride : size;
        for (int64_t c = 0; c < count; c++) {
            if (c) to.data += planes * v->plane_bytes, from.data += tn_byte_stride(x, 1);
            tn_gemm_stage(v->kernels, to, compute, from, rows.count, cols.count);
        }
    }
}

/* The weights of `rows` outputs for `count` channels: in place, or copied to even spacing. */
static tn_matrix take_weights(const convolver *v, const tile *t, int64_t output, int64_t rows,
                              int64_t channel, int64_t count, char *copy) {
    const tn_tensor *w = v->c->weight;
    tn_matrix from = tn_matrix_at(tn_matrix_of(w, 1, 2), output, channel);
    from.data += t->group * tn_byte_stride(w, 0);
    if (v->even_weights) from.col_stride = v->weight_step;
    if (!v->copy_weights) return from;
    const int64_t size = v->size;
    const tn_matrix to = {copy, tn_cut_start(&v->channels, 1) * v->taps * size, size,
                          v->c->compute};
    tn_copy_filters(tn_block_of(to), to.dtype, w, from.data, rows, count);
    return to;
}

/* Tiles */

static tn_matrix tile_of(const convolver *v, const tn_tensor *images, const tile *t,
                         int64_t output) {
    if (!images) return (tn_matrix){0};
    tn_matrix m = tn_matrix_at(tn_matrix_of(images, 2, 3), t->top, t->left);
    m.data += t->image * tn_byte_stride(images, 0) +
              (t->group * v->outputs.length + output) * tn_byte_stride(images, 1);
    return m;
}

/* Drops the columns that the halo added, and applies the epilogue. */
static void finish(const convolver *v, const tile *t, int64_t output, int64_t count,
                   tn_block sums) {
    const tn_convolution *c = v->c;
    tn_gemm epilogue = {.c = tile_of(v, c->y, t, output),
                        .residual = tile_of(v, c->residual, t, output),
                        .scale = 1,
                        .activation = c->activation,
                        .compute = c->compute};
    if (c->bias)
        epilogue.bias =
            tn_matrix_at(tn_matrix_of(c->bias, 0, -1), t->group * v->outputs.length + output, 0);
    const int64_t y_step = tn_byte_stride(c->y, 1), bias_step = epilogue.bias.row_stride;
    const int64_t residual_step = c->residual ? tn_byte_stride(c->residual, 1) : 0;
    const int64_t pitch = v->by_lines ? epilogue.c.row_stride / v->size : v->pitch;
    if ((t->rows == 1 || pitch == t->cols) && tn_is_flat(epilogue.c, t->rows, t->cols) &&
        tn_is_flat(epilogue.residual, t->rows, t->cols)) {
        epilogue.c.row_stride = y_step;
        epilogue.residual.row_stride = residual_step;
        tn_gemm_finish(&epilogue, sums, 0, 0, count, t->rows * t->cols);
        return;
    }
    epilogue.bias.row_stride = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i) epilogue.c.data += y_step;
        if (i && c->bias) epilogue.bias.data += bias_step;
        if (i && c->residual) epilogue.residual.data += residual_step;
        const tn_block one = {sums.data + i * sums.row_stride, pitch * v->size, v->size};
        tn_gemm_finish(&epilogue, one, 0, 0, t->rows, t->cols);
    }
}

static tn_gemm matrix_product(const convolver *v, tn_matrix weights, int64_t outputs, char *staged,
                              int64_t pixels, tn_block sums) {
    const tn_dtype compute = v->c->compute;
    return (tn_gemm){.m = outputs,
                     .n = pixels,
                     .k = v->inputs * v->taps,
                     .a = weights,
                     .b = {staged, v->plane_bytes, v->size, compute},
                     .c = {sums.data, sums.row_stride, v->size, compute},
                     .scale = 1,
                     .compute = compute};
}

static tn_gemm_block tapped_block(const convolver *v, char *staged, int64_t pixels,
                                  int64_t channels) {
    return (tn_gemm_block){
        .cols = v->sums_in_place ? pixels : tn_round_up(pixels, v->kernels->lanes),
        .depth = channels * v->taps,
        .b = {staged, 0, 0},
        .b_panel = v->kernels->panel_cols * v->size,
        .c_stride = v->sums_stride,
    };
}

static void multiply_strip(const convolver *v, const tile *t, tn_gemm_block block) {
    const int64_t depth = block.depth;
    const bool accumulates = block.accumulate;
    if (v->by_lines) block.cols = t->cols;
    for (int64_t line = 0; line < (v->by_lines ? t->rows : 1); line++) {
        if (line) block.b.data += v->pitch * v->size, block.c += tn_byte_stride(v->c->y, 2);
        for (int64_t tap = 0; tap < depth; tap += LONGEST_CHAIN) {
            block.taps = v->table + tap;
            block.depth = tn_min(depth - tap, LONGEST_CHAIN);
            block.accumulate = accumulates || tap > 0;
            v->kernels->tapped(&block);
        }
    }
}

static void run_tile(const convolver *v, const tile *t, char *staged) {
    char *weights = staged + v->staged_bytes, *own_sums = weights + v->weights_bytes;
    const int64_t pixels = (t->rows - 1) * v->pitch + t->cols;
    tn_block sums = {own_sums, v->sums_stride, v->size};
    if (v->sums_in_place) sums.data = tile_of(v, v->c->y, t, t->output).data;
    if (v->as_matrix) {
        stage(v, t, 0, v->inputs, staged);
        const tn_matrix a = take_weights(v, t, t->output, t->outputs, 0, v->inputs, weights);
        const tn_gemm gemm = matrix_product(v, a, t->outputs, staged, pixels, sums);
        tn_gemm_serial(&v->plan, &gemm, own_sums + v->sums_bytes);
        finish(v, t, t->output, t->outputs, sums);
        return;
    }
    for (int64_t piece = 0; piece < v->channels.pieces; piece++) {
        const int64_t channel = tn_cut_start(&v->channels, piece);
        const int64_t count = tn_cut_start(&v->channels, piece + 1) - channel;
        stage(v, t, channel, count, staged);
        tn_gemm_block block = tapped_block(v, staged, pixels, count);
        block.accumulate = piece > 0;
        for (int64_t i = 0; i < t->outputs; i += block.rows) {
            block.rows = t->outputs - i < STRIP_ROWS + TN_GEMM_ROWS ? t->outputs - i : STRIP_ROWS;
            block.a =
                tn_block_of(take_weights(v, t, t->output + i, block.rows, channel, count, weights));
            const bool reuses = v->channels.pieces == 1 && !v->sums_in_place;
            const tn_block strip = tn_block_at(sums, reuses ? 0 : i, 0);
            block.c = strip.data;
            if (v->finishes) {
                const int64_t output = t->group * v->outputs.length + t->output + i;
                block.bias = v->c->bias->data + output * v->size;
                block.relu = v->c->activation == TN_ACTIVATION_RELU;
            }
            multiply_strip(v, t, block);
            if (piece + 1 == v->channels.pieces && !v->finishes)
                finish(v, t, t->output + i, block.rows, strip);
        }
    }
}

/* Whether the windows of these outputs meet no padding. */
static bool is_inside(const axis *a, int64_t start, int64_t count) {
    const int64_t first = start * a->stride - a->padding;
    return first >= 0 && first + (count - 1) * a->stride + (a->taps - 1) * a->dilation < a->length;
}

/* A thread's scratch starts with the place of the tile whose padding it holds. */
static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const convolver *v = context;
    int64_t *padded_for = (int64_t *)tn_scratch_of(&v->scratch, slot);
    char *staged = (char *)padded_for + HEADER_BYTES;
    for (int64_t item = begin; item < end; item++) {
        tile t;
        int64_t index = item;
        tn_cut_piece(&v->outputs, &index, &t.output, &t.outputs);
        t.group = index % v->groups;
        index /= v->groups;
        const int64_t place = index % (v->x.cut.pieces * v->y.cut.pieces);
        tn_cut_piece(&v->x.cut, &index, &t.left, &t.cols);
        tn_cut_piece(&v->y.cut, &index, &t.top, &t.rows);
        t.image = index;
        const bool same_sides = *padded_for >= 0 && (*padded_for - place) % v->x.cut.pieces == 0;
        if (*padded_for != place && !(same_sides && is_inside(&v->y, t.top, t.rows)))
            memset(staged, 0, (size_t)v->staged_bytes);
        *padded_for = place;
        run_tile(v, &t, staged);
    }
}

/* Planning */

static void separate_taps(axis *a) { a->planes = a->taps, a->shift = a->halo = 0; }

/* Taps share a plane where their distance is a multiple of the stride. */
static axis make_axis(const tn_convolution *c, int d) {
    axis a = {.length = c->x->sizes[2 + d],
              .taps = c->weight->sizes[3 + d],
              .stride = c->window.stride[d],
              .dilation = c->window.dilation[d],
              .padding = c->window.padding[d],
              .planes = 1};
    while (a.planes < a.taps && a.planes * a.dilation % a.stride) a.planes++;
    a.shift = a.planes * a.dilation / a.stride;
    a.halo = (a.taps - 1) / a.planes * a.shift;
    return a;
}

/* The columns of the halo are computed and thrown away; separate planes take longer to stage, and
 * crowd the cache, which a narrow halo never outweighs. In cycles for one row of one channel. */
static bool halo_costs_more(const convolver *v, int64_t width) {
    if (7 * v->x.halo <= width) return false;
    /* Such a tile is one row, whose halo is only read. */
    if (v->x.halo >= 2 * MOST_PIXELS && v->x.shift == 1) return false;
    const double lanes = (double)v->kernels->lanes;
    const double outputs = (double)tn_min(v->outputs.length, 128);
    const double wasted = (double)v->x.halo / lanes * outputs * (double)v->taps / 2;
    const double copies = (double)((v->x.taps - v->x.planes) * v->y.planes);
    return v->x.halo > 2 * width || wasted > copies * (6 + 3 * (double)width / lanes);
}

static void cut_tiles(convolver *v, int threads) {
    const tn_tensor *y = v->c->y;
    const int64_t height = y->sizes[2], width = y->sizes[3], size = v->size;
    const int64_t block = v->as_matrix ? v->inputs : tn_max(BLOCK_DEPTH_BYTES / size / v->taps, 1);
    v->channels = tn_cut_evenly(v->inputs, 1, block);
    if (v->as_matrix) separate_taps(&v->y);
    if (v->as_matrix || halo_costs_more(v, tn_min(width, MOST_PIXELS))) separate_taps(&v->x);

    const int64_t per_pixel = tn_cut_start(&v->channels, 1) * v->y.planes * v->x.planes * size;
    const int64_t most = MOST_PIXELS * (v->outputs.length < TN_GEMM_ROWS ? 4 : 1);
    const int64_t staged = v->as_matrix ? 1 << 20 : tn_min(tn_gemm_packed_bytes() / 2, 256 << 10);
    const int64_t pixels = tn_min(tn_max(staged / per_pixel, 256), most);
    v->x.cut = tn_cut_evenly(width, 16, pixels);
    v->pitch = tn_cut_start(&v->x.cut, 1) + v->x.halo;
    v->y.cut = tn_cut_evenly(height, 1, tn_max(pixels / v->pitch, 1));
    const int64_t tile_bytes = tn_cut_start(&v->y.cut, 1) * v->pitch * size;
    const int64_t outputs = v->as_matrix && v->copy_weights ? 96 : SUMS_BYTES / tile_bytes;
    v->outputs = tn_cut_evenly(v->outputs.length, TN_GEMM_ROWS, tn_max(outputs, 2 * STRIP_ROWS));

    /* Cutting the outputs stages the input again, and cutting rows reads the weights again. */
    tn_cut *finer = tile_bytes / size < 3 * tn_cut_start(&v->outputs, 1) || height == 1
                        ? &v->outputs
                        : &v->y.cut;
    const int64_t items =
        y->sizes[0] * v->groups * v->x.cut.pieces * v->y.cut.pieces * v->outputs.pieces;
    const int64_t others = items / finer->pieces;
    if (items < 16 * threads)
        finer->pieces = tn_min(tn_ceil_div(tn_round_up(items, threads), others), finer->units);

    const int64_t rows = tn_cut_start(&v->y.cut, 1);
    if ((rows + v->y.halo) * v->y.planes > 2 * rows * v->y.taps) separate_taps(&v->y);
    v->plane_bytes = tn_padded_stride(((rows + v->y.halo) * v->pitch + v->kernels->lanes) * size);
}

static void check_weights(convolver *v) {
    const tn_tensor *w = v->c->weight;
    v->even_weights = tn_steps_evenly(&v->weight_step, w);
    v->copy_weights = !tn_reads_as(w->dtype, v->c->compute) || (v->as_matrix && !v->even_weights);
}

static void fill_table(const convolver *v) {
    const tn_tensor *w = v->c->weight;
    const axis *y = &v->y, *x = &v->x;
    tn_tap *tap = v->table;
    for (int64_t i = 0; i < y->taps; i++)
        for (int64_t j = 0; j < x->taps; j++, tap++) {
            tap->a = v->copy_weights ? (tap - v->table) * v->size
                                     : i * tn_byte_stride(w, 3) + j * tn_byte_stride(w, 4);
            tap->b = (i % y->planes * x->planes + j % x->planes) * v->plane_bytes +
                     (i / y->planes * y->shift * v->pitch + j / x->planes * x->shift) * v->size;
        }
    const tn_tap step = {v->copy_weights ? v->taps * v->size : tn_byte_stride(w, 2),
                         y->planes * x->planes * v->plane_bytes};
    for (; tap < v->table + tn_cut_start(&v->channels, 1) * v->taps; tap++)
        *tap = (tn_tap){tap[-v->taps].a + step.a, tap[-v->taps].b + step.b};
}

static void place_sums(convolver *v) {
    const tn_convolution *c = v->c;
    const tn_matrix image = tn_matrix_of(c->y, 2, 3);
    const int64_t width = c->y->sizes[3];
    const bool can = tn_writes_as(image.dtype, c->compute) && image.col_stride == v->size;
    const bool whole = v->pitch == width && !v->x.halo && tn_is_flat(image, c->y->sizes[2], width);
    v->by_lines = can && !whole && !v->as_matrix && v->outputs.length > 1 &&
                  width % v->kernels->lanes == 0 && width >= 3 * v->kernels->panel_cols;
    v->sums_in_place = (can && whole) || v->by_lines;
    v->finishes = v->sums_in_place && !v->as_matrix && v->outputs.length > 1 &&
                  v->channels.pieces == 1 && v->taps <= LONGEST_CHAIN && !c->residual &&
                  c->activation <= TN_ACTIVATION_RELU && c->bias && c->bias->contiguous &&
                  c->bias->dtype == c->compute;
}

static tn_status run(convolver *v, const tn_blas *blas, int threads, double nanoseconds) {
    const tn_convolution *c = v->c;
    const int64_t size = v->size;
    check_weights(v);
    cut_tiles(v, threads);
    const int64_t channel_bytes = v->y.planes * v->x.planes * v->plane_bytes;
    const int64_t outputs = tn_cut_start(&v->outputs, 1), channels = tn_cut_start(&v->channels, 1);
    const int64_t pixels = tn_cut_start(&v->y.cut, 1) * v->pitch, depth = channels * v->taps;
    place_sums(v);
    v->sums_stride = v->sums_in_place ? tn_byte_stride(c->y, 1) : tn_padded_stride(pixels * size);
    v->sums_bytes = v->sums_in_place ? 0 : outputs * v->sums_stride;
    v->staged_bytes = channels * channel_bytes + 64;
    const int64_t copied = v->as_matrix ? outputs : STRIP_ROWS + TN_GEMM_ROWS;
    v->weights_bytes = v->copy_weights ? tn_round_up(copied * depth * size, 64) : 0;
    int64_t bytes = HEADER_BYTES + v->staged_bytes + v->weights_bytes + v->sums_bytes;
    if (v->as_matrix) {
        tn_matrix weights = {NULL, tn_byte_stride(c->weight, 1), v->weight_step, c->weight->dtype};
        if (v->copy_weights) weights = (tn_matrix){NULL, depth * size, size, c->compute};
        const tn_gemm largest = matrix_product(v, weights, outputs, NULL, pixels,
                                               (tn_block){NULL, v->sums_stride, size});
        tn_gemm_plan_init(&v->plan, &largest, blas);
        bytes += tn_gemm_scratch_bytes(&v->plan);
    }
    const int64_t items =
        c->y->sizes[0] * v->groups * v->x.cut.pieces * v->y.cut.pieces * v->outputs.pieces;
    threads = (int)tn_min(threads, items);

    tn_scratch table;
    TN_TRY(tn_scratch_begin(&table, v->as_matrix ? 0 : depth * (int64_t)sizeof(tn_tap), 1));
    v->table = (tn_tap *)tn_scratch_of(&table, 0);
    const tn_status status = tn_scratch_begin(&v->scratch, bytes, threads);
    if (status == TN_OK) {
        if (!v->as_matrix) fill_table(v);
        for (int slot = 0; slot < threads; slot++)
            *(int64_t *)tn_scratch_of(&v->scratch, slot) = -1;
        (nanoseconds > 1e5 * (double)items ? tn_parallel_each : tn_parallel_for)(items, threads,
                                                                                 run_tiles, v);
        tn_scratch_end(&v->scratch);
    }
    tn_scratch_end(&table);
    return status;
}

/* In cycles for one channel of one image. */
bool tn_staging_dominates(const tn_convolution *c) {
    const tn_tensor *x = c->x, *y = c->y;
    const axis down = make_axis(c, 0), across = make_axis(c, 1);
    const int64_t lanes = TN_ISA_PICK(tn_lanes)->lanes, outputs = y->sizes[1];
    if (outputs > 2 * lanes || down.taps * across.taps == 1) return false;
    const int64_t planes =
        down.planes * (across.halo > 2 * y->sizes[3] ? across.taps : across.planes);
    const double pixels = (double)(y->sizes[2] * y->sizes[3]),
                 taps = (double)(down.taps * across.taps);
    const double images = (double)y->sizes[0], channels = (double)x->sizes[1];
    const double staged = (double)planes * (80 + (across.stride > 3 ? 3 : 0.3) * pixels) +
                          0.6 * taps * pixels * (double)outputs / (double)lanes;
    const double laid = 20 + 0.6 * (double)(x->sizes[2] * x->sizes[3]) +
                        taps * (pixels + 16 / images) * (outputs > lanes ? 1.2 : 1) +
                        (16 * pixels + 4000 / images) / channels;
    return 1.2 * laid < staged;
}

tn_status tn_patches_convolve(const tn_convolution *c, const tn_blas *blas) {
    const tn_tensor *w = c->weight;
    convolver v;
    v.c = c;
    v.kernels = tn_gemm_kernels_for(c->compute);
    v.size = tn_itemsize(c->compute);
    v.groups = w->sizes[0];
    v.outputs.length = w->sizes[1];
    v.inputs = w->sizes[2];
    v.taps = w->sizes[3] * w->sizes[4];
    v.y = make_axis(c, 0);
    v.x = make_axis(c, 1);
    v.as_matrix = blas || tn_is_complex(c->compute) || !v.kernels->tapped;
    const double pixels = (double)(c->y->sizes[2] * c->y->sizes[3]);
    const double nanoseconds = (double)(c->y->sizes[0] * v.groups) *
                               (100 + tn_gemm_nanoseconds(c->compute, (double)w->sizes[1], pixels,
                                                          (double)(v.inputs * v.taps)));
    int threads = tn_threads_for(nanoseconds);
    if (blas) threads = tn_blas_enter(threads);
    const tn_status status = run(&v, blas, threads, nanoseconds);
    if (blas) tn_blas_leave(threads);
    return status;
}
