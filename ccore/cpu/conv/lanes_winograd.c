/* Winograd's method with channels in the lanes. Tiles are numbered through all the images. An item
 * is a block of them by a panel of the outputs: a thread transforms the block's inputs once for all
 * its panels, and each point is then one product with a tile in each row.
 *
 * Tiles of 2 x 2 keep small whole numbers exact. Tiles of 4 x 4 take 36 multiplications for 16
 * results rather than 64, with a larger error, and so are only for packs.
 *
 * Filters of 2 x 2, which the phases of a transposed layer often are, take 9 rather than 16. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/lanes.h"
#include "cpu/shared/scratch.h"

enum {
    SIZE = sizeof(float),
    MOST_CELLS = 36,
    MOST_CHANNELS = 2048,
    CACHED_WEIGHTS = 640 << 10, /* So many bytes stay in the cache from one block to the next. */
    FEW_TILES = 18,             /* A block, beside such weights. */
    LEAST_TILES = 30,           /* That pay for bringing others in again, */
    DISTANT_TILES = 48,         /* or for doing so from main memory. */
    DISTANT_WEIGHTS = 8 << 20,
    MOST_TILES = 96,
    BLOCK_BYTES = 300 << 10,
};

typedef struct {
    const tn_convolution *c;
    const tn_winograd_transforms *transforms;
    int64_t side, cells, points, lanes, panel, panels;
    int64_t down, across; /* Tiles in an image. */
    tn_cut blocks;
    bool in_place, is_cached;
    int64_t pixel_bytes, input_stride, sum_stride; /* The strides are from one point to the next. */
    int64_t corners[MOST_TILES + TN_LANE_PIXELS], places[MOST_TILES + TN_LANE_PIXELS];
    tn_filters filters;
    atomic_bool spoilt;
    tn_scratch scratch;
} job;

/* What a thread keeps from one item to the next, and after it its inputs, sums and band. */
typedef struct {
    _Alignas(64) int64_t block;
    tn_fetcher fetcher;
} worker;

static const _Alignas(64) float zeros[MOST_CHANNELS];

/* The results of the tiles from this one on that lie side by side. It may reach beyond y. */
static tn_box run_at(const job *j, int64_t tile, int64_t end) {
    const int64_t row = tile / j->across, col = tile % j->across, side = j->side;
    return (tn_box){{{row / j->down, 1},
                     {row % j->down * side, side},
                     {col * side, tn_min(j->across - col, end - tile) * side}}};
}

static void transform_run(const job *j, tn_box run, char *to, char *staged) {
    const tn_tensor *x = j->c->x;
    const int64_t cells = j->cells, channels = x->sizes[1];
    tn_box under = tn_box_under(j->c, run);
    tn_band band = tn_band_for(staged, under, j->pixel_bytes);
    int64_t top = 0, left = 0, height = cells, width = under.at[2].count;
    if (j->in_place) {
        top = under.at[1].first, left = under.at[2].first;
        height = x->sizes[2], width = x->sizes[3];
        under.at[1].first = under.at[2].first = 0;
        band = tn_band_of(x, under, 0);
    } else {
        tn_stage_band(band, TN_FLOAT32, x, under, (tn_range){0, channels});
    }
    const int64_t vectors = tn_ceil_div(channels, j->lanes), end = left + run.at[2].count;
    for (; left < end; left += j->side, to += j->corners[1]) {
        const char *pixels[MOST_CELLS], **pixel = pixels;
        for (int64_t row = top; row < top + cells; row++)
            for (int64_t col = left; col < left + cells; col++)
                *pixel++ = (uint64_t)row < (uint64_t)height && (uint64_t)col < (uint64_t)width
                               ? band.data + row * band.strides[1] + col * band.strides[2]
                               : (const char *)zeros;
        j->transforms->inputs(to, j->input_stride, pixels, vectors);
    }
}

static tn_block plane_of(tn_band band) {
    return (tn_block){band.data, band.strides[1], band.strides[2]};
}

static void finish_run(job *j, tn_box run, tn_range outputs, const char *sums, char *staged) {
    const tn_convolution *c = j->c;
    for (int d = 1; d < 3; d++)
        run.at[d].count = tn_min(run.at[d].count, c->y->sizes[1 + d] - run.at[d].first);
    const bool finishes = tn_lanes_can_finish(c) && outputs.count % j->lanes == 0;
    const tn_band band =
        finishes ? tn_band_of(c->y, run, outputs.first) : tn_band_for(staged, run, j->panel * SIZE);
    const tn_block residual = finishes && c->residual
                                  ? plane_of(tn_band_of(c->residual, run, outputs.first))
                                  : (tn_block){0};
    tn_winograd_tile tile = {.bias = j->filters.bias + outputs.first * SIZE,
                             .rows = run.at[1].count,
                             .vectors = tn_ceil_div(outputs.count, j->lanes),
                             .relu = finishes && c->activation == TN_ACTIVATION_RELU};
    for (int64_t col = 0; col < run.at[2].count; col += j->side, sums += j->places[1]) {
        tile.y = tn_block_at(plane_of(band), 0, col);
        if (residual.data) tile.residual = tn_block_at(residual, 0, col);
        tile.cols = run.at[2].count - col;
        if (!j->transforms->outputs(&tile, sums, j->sum_stride)) j->spoilt = true;
    }
    if (!finishes) tn_finish_band(c->y, c->residual, c->activation, band, TN_FLOAT32, run, outputs);
}

/* The whole rows that hold a block's tiles, as far as they are in one image, and those under. */
static tn_stretch stretch_of(const job *j, const tn_tensor *t, int64_t block, bool under) {
    if (block == j->blocks.pieces) return (tn_stretch){0};
    const int64_t first = tn_cut_start(&j->blocks, block);
    const int64_t rows = (tn_cut_start(&j->blocks, block + 1) - 1) / j->across - first / j->across;
    tn_box box = run_at(j, first - first % j->across, INT64_MAX);
    box.at[1].count += rows * j->side;
    return tn_stretch_of(t, under ? tn_box_under(j->c, box) : box);
}

static void run_item(job *j, worker *w, int64_t block, int64_t panel) {
    const tn_convolution *c = j->c;
    const int64_t first = tn_cut_start(&j->blocks, block),
                  end = tn_cut_start(&j->blocks, block + 1);
    char *inputs = (char *)(w + 1), *sums = inputs + j->points * j->input_stride;
    char *staged = sums + j->points * j->sum_stride;
    tn_box run;
    if (w->block != block) {
        w->block = block;
        for (int64_t tile = first; tile < end; tile += run.at[2].count / j->side)
            transform_run(j, run = run_at(j, tile, end), inputs + j->corners[tile - first], staged);
        w->fetcher = (tn_fetcher){.sweeps = j->panels * j->points};
        if (j->is_cached) {
            w->fetcher.stretches[1] = stretch_of(j, c->residual, block, false);
            w->fetcher.stretches[2] = stretch_of(j, c->y, block, false);
            w->fetcher.stretches[3] = stretch_of(j, c->x, block + 1, true);
        }
    }
    const tn_range outputs = {panel * j->panel,
                              tn_min(j->panel, c->y->sizes[1] - panel * j->panel)};
    const int64_t depth = c->x->sizes[1], point_bytes = depth * j->panel * SIZE;
    tn_lane_sums product = {.b = j->filters.data + panel * j->filters.panel_bytes,
                            .corners = j->corners,
                            .taps = (const int64_t[]){0},
                            .tap_count = 1,
                            .depth = depth,
                            .places = j->places};
    for (int64_t point = 0; point < j->points; point++, product.b += point_bytes) {
        const bool wraps = point + 1 == j->points && panel + 1 == j->panels;
        w->fetcher.stretches[0] =
            (tn_stretch){(uintptr_t)(wraps ? j->filters.data : product.b + point_bytes),
                         j->is_cached && block ? 0 : point_bytes};
        product.a = inputs + point * j->input_stride;
        product.c = sums + point * j->sum_stride;
        tn_sweep_lanes(TN_LANES_SHARED, &product, end - first, outputs.count, &w->fetcher);
    }
    for (int64_t tile = first; tile < end; tile += run.at[2].count / j->side)
        finish_run(j, run = run_at(j, tile, end), outputs, sums + j->places[tile - first], staged);
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    for (int64_t item = begin; item < end && !j->spoilt; item++)
        run_item(j, (worker *)tn_scratch_of(&j->scratch, slot), item / j->panels, item % j->panels);
}

/* TN_BY_TAPS where the direct method is the faster. Each weight costs its multiplications, but no
 * less than reading it from memory; and unless it is packed, laying it out too. */
static tn_filter_form form_for(const tn_convolution *c) {
    const tn_tensor *w = c->weight, *y = c->y;
    tn_filter_form form = tn_packed_tiles(w);
    for (int d = 0; d < 2; d++)
        if (c->window.stride[d] != 1 || c->window.dilation[d] != 1) return TN_BY_TAPS;
    if (!c->laid && w->sizes[3] == 2 && w->sizes[4] == 2 && tn_min(w->sizes[1], w->sizes[2]) >= 32)
        form = TN_BY_TILES_OF_2;
    if (!form || w->sizes[0] > 1 || w->sizes[2] > MOST_CHANNELS) return TN_BY_TAPS;
    if (!c->laid) form = TN_BY_TILES_OF_2;
    const int64_t side = tn_tile_side(form), cells = tn_tile_cells(w, form), points = cells * cells;
    const int64_t tiles =
        y->sizes[0] * tn_ceil_div(y->sizes[2], side) * tn_ceil_div(y->sizes[3], side);
    const int64_t reading = w->count > 1 << 20 ? 32 : 12, laying = c->laid            ? 0
                                                                   : w->sizes[3] == 2 ? 96
                                                                                      : 24;
    const int64_t direct =
        w->sizes[3] * w->sizes[4] * (tn_max(y->count / y->sizes[1], reading) + laying);
    return points * (tn_max(tiles + tiles / 4, reading) + laying) < direct ? form : TN_BY_TAPS;
}

static void cut_blocks(job *j, int64_t tiles, int threads) {
    const int64_t tile_bytes = j->points * (j->pixel_bytes + j->panel * SIZE);
    const int64_t weights = j->panels * j->filters.panel_bytes;
    const int64_t least = weights > DISTANT_WEIGHTS ? DISTANT_TILES : LEAST_TILES;
    j->is_cached = weights <= CACHED_WEIGHTS;
    const int64_t most =
        j->is_cached ? FEW_TILES : tn_min(tn_max(BLOCK_BYTES / tile_bytes, least), MOST_TILES);
    j->blocks = tn_cut_evenly(tiles, tiles > 8 * most ? TN_LANE_PIXELS : 1,
                              tn_min(most + TN_LANE_PIXELS - 1, MOST_TILES));
    if (j->blocks.pieces * j->panels % threads)
        j->blocks.pieces = tn_min(tn_round_up(j->blocks.pieces, threads), j->blocks.units);
}

tn_status tn_lanes_convolve_by_tiles(bool *done, const tn_convolution *c) {
    const tn_filter_form form = form_for(c);
    if (form == TN_BY_TAPS) return TN_OK;
    const int64_t channels = c->x->sizes[1], outputs = c->y->sizes[1];
    job j;
    j.c = c;
    j.side = tn_tile_side(form);
    j.cells = tn_tile_cells(c->weight, form);
    j.points = j.cells * j.cells;
    j.transforms = tn_tile_transforms(c->weight, form);
    j.lanes = TN_ISA_PICK(tn_lanes)->lanes;
    j.panel = TN_ISA_PICK(tn_lanes)->panel;
    j.panels = tn_ceil_div(outputs, j.panel);
    j.down = tn_ceil_div(c->y->sizes[2], j.side);
    j.across = tn_ceil_div(c->y->sizes[3], j.side);
    j.in_place = tn_is_band(c->x, TN_FLOAT32) && channels % j.lanes == 0;
    j.pixel_bytes = tn_round_up(channels, j.lanes) * SIZE;
    atomic_init(&j.spoilt, false);
    TN_TRY(tn_take_filters(&j.filters, c, form));

    const int64_t tiles = c->y->sizes[0] * j.down * j.across, width = j.panel * SIZE;
    int threads = tn_threads_for(tn_gemm_nanoseconds(TN_FLOAT32, (double)outputs, (double)tiles,
                                                     (double)(j.points * channels)));
    cut_blocks(&j, tiles, threads);
    threads = (int)tn_min(threads, j.blocks.pieces * j.panels);
    /* A register tile may sum a few rows past a block's end, so there is room for them. */
    const int64_t most = tn_cut_start(&j.blocks, 1), rows = most + 3;
    const int64_t row = j.pixel_bytes % 1024 ? j.pixel_bytes : tn_padded_stride(j.pixel_bytes);
    for (int64_t i = 0; i < MOST_TILES + TN_LANE_PIXELS; i++)
        j.corners[i] = i * row, j.places[i] = i * width;
    j.input_stride = tn_padded_stride(rows * row);
    j.sum_stride = tn_padded_stride(rows * width);
    const int64_t band = j.cells * (tn_min(most, j.across) * j.side + 2);
    const int64_t nbytes = (int64_t)sizeof(worker) + j.points * (j.input_stride + j.sum_stride) +
                           band * tn_max(j.pixel_bytes, width);
    const tn_status status = tn_scratch_begin(&j.scratch, nbytes, threads);
    if (status == TN_OK) {
        for (int slot = 0; slot < threads; slot++)
            ((worker *)tn_scratch_of(&j.scratch, slot))->block = -1;
        tn_parallel_for(j.blocks.pieces * j.panels, threads, run_items, &j);
        tn_scratch_end(&j.scratch);
        *done = !j.spoilt;
    }
    tn_storage_release(j.filters.storage);
    return status;
}
