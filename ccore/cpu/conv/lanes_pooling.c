/* Pooling of floats with a channel in each lane, and its gradient. An item is some channels of some
 * rows of one image. For a gradient it has all the rows, unless the windows tile the image. Images
 * that are not bands of the compute dtype pass through copies that are. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/band.h"
#include "cpu/conv/pooling_kernels.h"
#include "cpu/shared/scratch.h"

enum { X, Y, DX, OPERANDS, CHANNEL_STEP = 16, BAND_PIXELS = 1024, LONGEST_CHAIN = 1024 };

typedef struct {
    const tn_pooling *pooling;
    tn_tensor images[OPERANDS];
    bool is_gradient, accumulates; /* The second, if a gradient's windows do not tile the image. */
    tn_dtype compute;
    tn_cut channels, rows;
    tn_span *spans[2];
    int64_t copy_bytes[OPERANDS]; /* 0 for an operand that is used in place, or not at all. */
    tn_scratch scratch;
} job;

static tn_span span_of(const tn_pooling *pooling, int axis, int64_t position) {
    const tn_pooling_options *options = &pooling->options;
    const int64_t length = pooling->x->sizes[2 + axis], positions = pooling->y->sizes[2 + axis];
    if (pooling->adaptive) {
        const int64_t first = position * length / positions;
        const int64_t count = tn_ceil_div((position + 1) * length, positions) - first;
        return (tn_span){first, count, count};
    }
    const tn_range taps = tn_pooled_taps(pooling, axis, position, 0);
    const int64_t first =
        tn_window_start(pooling, axis, position) + taps.first * options->window.dilation[axis];
    return (tn_span){taps.count ? first : 0, taps.count, tn_cells_counted(pooling, axis, position)};
}

/* The row of x after a window's last. */
static int64_t row_after(const job *j, const tn_span *rows) {
    return rows->first + (rows->count - 1) * j->pooling->options.window.dilation[0] + 1;
}

/* The rows of x under a piece of y's. */
static tn_range rows_under(const job *j, tn_range rows) {
    if (j->accumulates) return (tn_range){0, j->images[X].sizes[2]};
    int64_t first = INT64_MAX, end = 0;
    for (const tn_span *s = j->spans[0] + rows.first; rows.count--; s++) {
        if (!s->count) continue;
        first = tn_min(first, s->first);
        end = tn_max(end, row_after(j, s));
    }
    return end ? (tn_range){first, end - first} : (tn_range){0, 1};
}

static void clear(tn_block plane, int64_t first, int64_t end, int64_t cols, int64_t pixel_bytes) {
    if (plane.col_stride == pixel_bytes) pixel_bytes *= cols, cols = 1;
    for (int64_t i = first; i < end; i++)
        for (int64_t k = 0; k < cols; k++)
            memset(tn_block_at(plane, i, k).data, 0, (size_t)pixel_bytes);
}

/* The rows of dx are cleared just before the first window that meets them, while that finds them in
 * the cache. */
static void spread_rows(const job *j, void (*spread)(const tn_pooled_plane *), tn_pooled_plane p) {
    const int64_t height = j->images[DX].sizes[2], width = j->images[DX].sizes[3];
    const int64_t pixel_bytes = p.channels * tn_itemsize(j->compute), rows = p.height;
    int64_t cleared = 0;
    p.height = 1;
    for (int64_t i = 0; i < rows; i++, p.rows++, p.y.data += p.y.row_stride) {
        const int64_t end = i + 1 == rows ? height : row_after(j, p.rows);
        clear(p.dx, cleared, end, width, pixel_bytes);
        cleared = tn_max(cleared, end);
        spread(&p);
    }
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_pooling *pooling = j->pooling;
    const tn_pooling_kernels *kernels = TN_ISA_PICK(tn_poolers);
    const tn_pooling_steps *steps = j->compute == TN_FLOAT32 ? &kernels->single : &kernels->double_;
    const int result = j->is_gradient ? DX : Y;
    for (int64_t item = begin; item < end; item++) {
        int64_t image = item;
        tn_range rows, channels;
        tn_cut_piece(&j->rows, &image, &rows.first, &rows.count);
        tn_cut_piece(&j->channels, &image, &channels.first, &channels.count);
        const int64_t pixel_bytes = channels.count * tn_itemsize(j->compute);
        const tn_range under = rows_under(j, rows);
        tn_box boxes[OPERANDS];
        tn_band bands[OPERANDS];
        tn_block planes[OPERANDS];
        char *copy = tn_scratch_of(&j->scratch, slot);
        for (int k = 0; k < OPERANDS; copy += j->copy_bytes[k++]) {
            const tn_tensor *t = &j->images[k];
            boxes[k] = (tn_box){{{image, 1}, k == Y ? rows : under, {0, t->sizes[3]}}};
            bands[k] = j->copy_bytes[k] ? tn_band_for(copy, boxes[k], pixel_bytes)
                                        : tn_band_of(t, boxes[k], channels.first);
            if (j->copy_bytes[k] && k != result)
                tn_stage_band(bands[k], j->compute, t, boxes[k], channels);
            planes[k] = (tn_block){bands[k].data, bands[k].strides[1], bands[k].strides[2]};
        }
        const int64_t *dilation = pooling->options.window.dilation;
        const tn_pooled_plane plane = {planes[X],
                                       planes[Y],
                                       planes[DX],
                                       j->spans[0] + rows.first,
                                       j->spans[1],
                                       rows.count,
                                       pooling->y->sizes[3],
                                       channels.count,
                                       under.first,
                                       {dilation[0], dilation[1]},
                                       !j->accumulates};
        if (j->accumulates)
            spread_rows(j, steps->spread[pooling->average], plane);
        else
            (j->is_gradient ? steps->spread : steps->pool)[pooling->average](&plane);
        if (j->copy_bytes[result])
            tn_finish_band(&j->images[result], NULL, TN_ACTIVATION_NONE, bands[result], j->compute,
                           boxes[result], channels);
    }
}

/* Where images follow one another as their channels do, they are all channels of one. */
static void join_images(job *j) {
    for (int k = 0; k < OPERANDS; k++)
        if (j->images[k].strides[0] != j->images[k].sizes[1] * j->images[k].strides[1]) return;
    for (int k = 0; k < OPERANDS; k++) {
        j->images[k].sizes[1] *= j->images[k].sizes[0];
        j->images[k].sizes[0] = 1;
    }
}

static tn_status run(job *j) {
    const tn_pooling *pooling = j->pooling;
    const tn_tensor *x = &j->images[X], *y = &j->images[Y];
    const double taps = (double)pooling->options.kernel[0] * (double)pooling->options.kernel[1];
    int threads = tn_threads_for(((double)y->count * taps + (double)x->count) / 12);
    bool is_copied[OPERANDS], any = false;
    for (int k = 0; k < OPERANDS; k++) {
        const bool is_used = j->is_gradient ? k != X || !pooling->average : k != DX;
        any |= is_copied[k] = is_used && !tn_is_band(&j->images[k], j->compute);
    }
    const int64_t height = y->sizes[2], channels = y->sizes[1];
    const int64_t row_pixels = tn_ceil_div(x->sizes[2], height) * x->sizes[3];
    const int64_t shares =
        j->accumulates || (j->is_gradient && height == 1)
            ? tn_column_shares(threads, y->sizes[0], channels * tn_itemsize(j->compute))
            : 1;
    j->rows =
        tn_cut_evenly(height, 1, j->accumulates ? height : tn_max(BAND_PIXELS / row_pixels, 1));
    const int64_t most = any ? CHANNEL_STEP * (BAND_PIXELS / (x->sizes[2] * x->sizes[3]))
                             : tn_ceil_div(channels, shares);
    j->channels = tn_cut_evenly(channels, CHANNEL_STEP, tn_max(most, CHANNEL_STEP));
    int64_t under = 0, nbytes = 0;
    for (int64_t piece = 0; piece < j->rows.pieces; piece++) {
        const int64_t first = tn_cut_start(&j->rows, piece);
        const tn_range rows = {first, tn_cut_start(&j->rows, piece + 1) - first};
        under = tn_max(under, rows_under(j, rows).count);
    }
    for (int k = 0; k < OPERANDS; nbytes += j->copy_bytes[k++]) {
        const int64_t pixels = (k == Y ? tn_cut_start(&j->rows, 1) : under) * j->images[k].sizes[3];
        const int64_t copy = pixels * tn_cut_start(&j->channels, 1) * tn_itemsize(j->compute);
        j->copy_bytes[k] = is_copied[k] ? tn_round_up(copy, 64) : 0;
    }
    const int64_t items = y->sizes[0] * j->channels.pieces * j->rows.pieces;
    threads = (int)tn_min(threads, items);
    TN_TRY(tn_scratch_begin(&j->scratch, nbytes, threads));
    tn_parallel_for(items, threads, run_items, j);
    tn_scratch_end(&j->scratch);
    return TN_OK;
}

/* About the most windows that meet one cell, whose gradient is a chain of as many terms. */
static double most_overlaps(const tn_pooling *pooling) {
    const tn_pooling_options *options = &pooling->options;
    double overlaps = 1;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t positions = pooling->y->sizes[2 + axis];
        const int64_t span = (options->kernel[axis] - 1) * options->window.dilation[axis] + 1;
        overlaps *=
            (double)(pooling->adaptive ? tn_ceil_div(positions, pooling->x->sizes[2 + axis])
                                       : tn_min(tn_min(positions, options->kernel[axis]),
                                                tn_ceil_div(span, options->window.stride[axis])));
    }
    return overlaps;
}

/* Whether each cell along an axis is in just one window. */
static bool tiles(const job *j, int axis) {
    int64_t next = 0;
    for (int64_t i = 0; i < j->pooling->y->sizes[2 + axis]; next += j->spans[axis][i++].count)
        if (j->spans[axis][i].first != next || !j->spans[axis][i].count) return false;
    return next == j->pooling->x->sizes[2 + axis] && j->pooling->options.window.dilation[axis] == 1;
}

tn_status tn_pool_in_lanes(tn_tensor *dx, const tn_pooling *pooling) {
    const tn_tensor *y = pooling->y;
    job j;
    j.pooling = pooling;
    j.is_gradient = dx;
    const int64_t *kernel = pooling->options.kernel;
    j.compute = tn_pooling_dtype(pooling, dx ? 1 : kernel[0] * kernel[1]);
    if (dx && most_overlaps(pooling) > LONGEST_CHAIN) j.compute = TN_FLOAT64;
    tn_tensor_borrow(&j.images[X], dx && pooling->average ? dx : pooling->x);
    tn_tensor_borrow(&j.images[Y], y);
    tn_tensor_borrow(&j.images[DX], dx ? dx : pooling->x);
    join_images(&j);
    tn_scratch table;
    TN_TRY(tn_scratch_begin(&table, (y->sizes[2] + y->sizes[3]) * (int64_t)sizeof(tn_span), 1));
    for (int axis = 0; axis < 2; axis++) {
        j.spans[axis] = (tn_span *)tn_scratch_of(&table, 0) + axis * y->sizes[2];
        for (int64_t i = 0; i < y->sizes[2 + axis]; i++)
            j.spans[axis][i] = span_of(pooling, axis, i);
    }
    j.accumulates = dx && !(tiles(&j, 0) && tiles(&j, 1));
    const tn_status status = run(&j);
    tn_scratch_end(&table);
    return status;
}
