/* The direct method. An item is a box of the result by a strip of its channels, which lies within
 * a panel. The input under the box is read in place, or staged once for all the strips that use the
 * same channels. The sum is cut into passes, whose weights serve every pixel of the box while those
 * of the next pass are fetched. */
#include "cpu/conv/lanes.h"

#include "core/parallel.h"
#include "cpu/shared/scratch.h"

enum {
    SIZE = sizeof(float),
    PASS_BYTES = 64 << 10,
    CACHED_WEIGHTS = 320 << 10, /* So many bytes stay in the cache from one box to the next. */
    SMALL_BOX = 160 << 10,      /* The bytes of a box's inputs and results, beside such weights. */
    LARGE_BOX = 200 << 10,      /* Those of its inputs, beside others. */
    MOST_PIXELS = 512,
    /* Beside weights that must be brought in again: pixels that pay for that, and so many that
     * more would only leave the threads fewer items to share. */
    LEAST_PIXELS = 50,
    ENOUGH_PIXELS = 100,
};

typedef struct {
    tn_convolution c;
    tn_tensor lines[3]; /* Views of x, y and the residual, if those are taken as one row. */
    tn_lane_form form;
    tn_dtype dtype; /* Of the band. */
    int64_t lanes, panel, strip, strips;
    int64_t channels;       /* Of the band. */
    bool in_place, streams; /* The latter: whether each box is fetched during the one before. */
    tn_boxes boxes;
    int64_t table_size, band_bytes;
    int64_t *taps, tap_count, depth;
    tn_cut by_taps, by_depth; /* The passes. One of these is whole, or the first is cut in ones. */
    tn_band strides;          /* Of every box's band. */
    tn_filters filters;
    atomic_bool spoilt;
    tn_scratch scratch;
} job;

/* What a thread keeps from one item to the next, and after it its tables, sums and band. */
typedef struct {
    _Alignas(64) int64_t index;
    int64_t channel;
    tn_box box;
    tn_fetcher fetcher;
} worker;

enum { CORNERS, PLACES, RESIDUAL_PLACES, SUM_PLACES, TABLES };

tn_stretch tn_stretch_of(const tn_tensor *t, tn_box box) {
    if (!t || !tn_is_band(t, t->dtype)) return (tn_stretch){0};
    for (int d = 1; d < 3; d++) {
        const tn_range inside = tn_inside(box.at[d].first, 1, box.at[d].count, t->sizes[1 + d]);
        if (!inside.count) return (tn_stretch){0};
        box.at[d] = (tn_range){box.at[d].first + inside.first, inside.count};
    }
    const tn_band band = tn_band_of(t, box, 0);
    const int64_t pixel = t->sizes[1] * tn_itemsize(t->dtype);
    int64_t nbytes = pixel;
    for (int d = 0; d < 3; d++) nbytes += (box.at[d].count - 1) * band.strides[d];
    return (tn_stretch){(uintptr_t)band.data,
                        nbytes <= 2 * tn_box_pixels(box) * pixel ? nbytes : 0};
}

void tn_sweep_lanes(tn_lane_form form, tn_lane_sums *sums, int64_t pixels, int64_t outputs,
                    tn_fetcher *fetcher) {
    const tn_lane_kernels *kernels = TN_ISA_PICK(tn_lanes);
    const int vectors = (int)(outputs - 1) / (int)kernels->lanes;
    const tn_lane_tile(*tiles)[TN_LANE_VECTORS] = kernels->tiles[form];
    int most = TN_LANE_PIXELS;
    while (!tiles[most - 1][0]) most--;
    const int count = ((int)pixels + most - 1) / most;
    const int64_t steps = sums->tap_count * sums->depth;

    tn_stretch *stretch = fetcher->stretches, *const last = stretch + TN_STRETCHES - 1;
    int64_t later = 0;
    for (int i = 1; i < TN_STRETCHES; i++) later += tn_max(stretch[i].left, 0);
    const int64_t due = stretch->left + later / tn_max(fetcher->sweeps--, 1);
    const int64_t step =
        tn_min(tn_ceil_div(due, count * steps), kernels->panel * SIZE > 64 ? 64 : 32);

    /* Tiles of one pixel fewer take the place of a last one that would be nearly empty. */
    const int fewer = tiles[most - 2][0] ? count * most - (int)pixels : 0;
    for (int i = 0, first = 0; i < count; i++) {
        int rows = (int)tn_min(most - (i >= count - fewer), pixels - first);
        while (!tiles[rows - 1][0]) rows++;
        while (stretch < last && stretch->left <= 0) stretch++;
        sums->ahead = stretch->left > 0 ? stretch->at : (uintptr_t)sums;
        sums->ahead_step = stretch->left > 0 ? (uintptr_t)step : 0;
        stretch->at += sums->ahead_step * (uintptr_t)steps;
        stretch->left -= (int64_t)sums->ahead_step * steps;
        tiles[rows - 1][vectors](sums, first);
        first += rows;
    }
}

static int64_t *table_of(const job *j, worker *w, int table) {
    return (int64_t *)(w + 1) + table * j->table_size;
}

static void list(const job *j, worker *w, int table, tn_band band) {
    tn_list_pixels(table_of(j, w, table), 1, band.strides, w->box);
    tn_pad_table(table_of(j, w, table), tn_box_pixels(w->box));
}

static void enter_box(const job *j, worker *w, int64_t index) {
    const tn_convolution *c = &j->c;
    const tn_box before = w->box, box = w->box = tn_box_at(&j->boxes, index);
    bool same_shape = w->index >= 0;
    for (int d = 0; d < 3; d++) same_shape &= before.at[d].count == box.at[d].count;
    w->index = index, w->channel = -1;
    if (!same_shape) {
        list(j, w, CORNERS, tn_band_of_corners(j->strides, &c->window));
        list(j, w, PLACES, tn_band_of(c->y, box, 0));
        list(j, w, SUM_PLACES, tn_band_for(NULL, box, j->panel * SIZE));
        if (c->residual) list(j, w, RESIDUAL_PLACES, tn_band_of(c->residual, box, 0));
    }
    w->fetcher = (tn_fetcher){.sweeps = j->strips * j->by_taps.pieces * j->by_depth.pieces};
    if (!j->streams || index + 1 == j->boxes.count) return;
    const tn_box next = tn_box_at(&j->boxes, index + 1);
    w->fetcher.stretches[1] = tn_stretch_of(c->x, tn_box_under(c, next));
    w->fetcher.stretches[2] = tn_stretch_of(c->residual, next);
    w->fetcher.stretches[3] = tn_stretch_of(c->y, next);
}

/* The band of the channels from this one on, under the worker's box. */
static const char *take_band(job *j, worker *w, int64_t channel, char *staged) {
    const tn_convolution *c = &j->c;
    const tn_box under = tn_box_under(c, w->box);
    if (j->in_place) return tn_band_of(c->x, under, channel).data;
    if (w->channel == channel) return staged;
    w->channel = channel;
    tn_band band = j->strides;
    band.data = staged;
    tn_stage_band(band, j->dtype, c->x, under,
                  (tn_range){channel, tn_min(j->channels, c->x->sizes[1] - channel)});
    const int64_t halves =
        ((under.at[0].count - 1) * band.strides[0] + under.at[1].count * band.strides[1]) / 2;
    if (j->form == TN_LANES_PAIRED &&
        tn_gemm_kernels_for(TN_FLOAT32)->has_tiny((tn_block){staged, 0, 2}, 1, halves))
        j->spoilt = true;
    return staged;
}

static void run_strip(job *j, worker *w, int64_t strip) {
    const tn_convolution *c = &j->c;
    const int64_t width = j->panel * SIZE, pixels = tn_box_pixels(w->box), first = strip * j->strip;
    const tn_range outputs = {first, tn_min(j->strip, c->y->sizes[1] - first)};
    char *own = (char *)table_of(j, w, TABLES);
    const int64_t channel =
        j->form >= TN_LANES_GROUPED ? first : first / c->weight->sizes[1] * c->weight->sizes[2];
    const char *band = take_band(j, w, channel, own + j->table_size * width);
    const char *panel = j->filters.data + first / j->panel * j->filters.panel_bytes;
    const bool finishes = tn_lanes_can_finish(c) && outputs.count % j->lanes == 0;
    tn_lane_sums sums = {.corners = table_of(j, w, CORNERS),
                         .addend = j->filters.bias + first * SIZE,
                         .c = own,
                         .places = table_of(j, w, SUM_PLACES)};
    for (int64_t left = j->by_taps.pieces * j->by_depth.pieces, pass = 0; left--; pass++) {
        int64_t index = pass, tap, input;
        tn_cut_piece(&j->by_depth, &index, &input, &sums.depth);
        tn_cut_piece(&j->by_taps, &index, &tap, &sums.tap_count);
        const char *rows = panel + (tap * j->depth + input) * width;
        const int64_t nbytes = sums.tap_count * sums.depth * width;
        sums.a = band + input * SIZE;
        sums.taps = j->taps + tap;
        sums.b = rows + first % j->panel * SIZE;
        if (!left && finishes) {
            sums.c = tn_band_of(c->y, w->box, first).data;
            sums.places = table_of(j, w, PLACES);
            sums.residual = c->residual ? tn_band_of(c->residual, w->box, first).data : NULL;
            sums.residual_places = table_of(j, w, RESIDUAL_PLACES);
            sums.relu = c->activation == TN_ACTIVATION_RELU;
            sums.fetches_ends = !j->streams;
        }
        const bool wraps = !left && strip + 1 == j->strips;
        w->fetcher.stretches[0] = (tn_stretch){(uintptr_t)(wraps ? j->filters.data : rows + nbytes),
                                               j->streams ? 0 : nbytes};
        tn_sweep_lanes(j->form, &sums, pixels, outputs.count, &w->fetcher);
        sums.addend = own, sums.addend_stride = width;
    }
    if (!finishes)
        tn_finish_band(c->y, c->residual, c->activation, tn_band_for(own, w->box, width),
                       TN_FLOAT32, w->box, outputs);
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    worker *w = (worker *)tn_scratch_of(&j->scratch, slot);
    for (int64_t item = begin; item < end && !j->spoilt; item++) {
        if (w->index != item / j->strips) enter_box(j, w, item / j->strips);
        run_strip(j, w, item % j->strips);
    }
}

/* Planning */

/* Whether the groups fill whole vectors, or vectors hold whole groups. */
static bool choose_form(job *j) {
    const tn_tensor *w = j->c.weight;
    const int64_t groups = w->sizes[0], outputs = w->sizes[1], inputs = w->sizes[2];
    j->form = TN_LANES_SHARED;
    j->strip = j->panel;
    j->channels = inputs;
    if (groups > 1 && outputs % j->lanes) {
        j->form = inputs == 1 ? TN_LANES_DEPTHWISE : TN_LANES_GROUPED;
        j->channels = tn_min(j->panel, groups * inputs);
        return inputs == outputs && j->lanes % outputs == 0 && groups * outputs % j->lanes == 0;
    }
    while (groups > 1 && outputs % j->strip) j->strip /= 2;
    return true;
}

/* A window of one cell needs no rows. So they are joined where they are evenly spaced, and then so
 * are the images. */
static void join_rows(job *j) {
    tn_convolution *c = &j->c;
    const tn_tensor *images[] = {c->x, c->y, c->residual};
    if (!tn_is_pointwise(c)) return;
    bool whole = true;
    for (int i = 0; i < 3 && images[i]; i++) {
        tn_tensor *t = &j->lines[i];
        tn_tensor_borrow(t, images[i]);
        t->strides[3] = t->strides[t->sizes[3] > 1 ? 3 : t->sizes[2] > 1 ? 2 : 0];
        t->sizes[3] *= t->sizes[2];
        t->sizes[2] = 1;
        whole &= t->strides[0] == t->sizes[3] * t->strides[3];
    }
    for (int i = 0; whole && i < 3 && images[i]; i++) {
        j->lines[i].sizes[3] *= j->lines[i].sizes[0];
        j->lines[i].sizes[0] = 1;
    }
    c->x = &j->lines[0], c->y = &j->lines[1];
    if (c->residual) c->residual = &j->lines[2];
}

static bool meets_padding(const tn_convolution *c) {
    const tn_box under =
        tn_box_under(c, (tn_box){{{0, 1}, {0, c->y->sizes[2]}, {0, c->y->sizes[3]}}});
    for (int d = 1; d < 3; d++)
        if (under.at[d].first < 0 || under.at[d].first + under.at[d].count > c->x->sizes[1 + d])
            return true;
    return false;
}

static void cut_boxes(job *j, int threads) {
    const tn_convolution *c = &j->c;
    const tn_tensor *w = c->weight;
    const int64_t outputs = c->y->sizes[1], pixels = c->y->count / outputs;
    int64_t read = j->channels * SIZE; /* For each result's pixel. */
    for (int d = 0; d < 2; d++)
        read *= tn_min(c->window.stride[d], j->in_place ? w->sizes[3 + d] : MOST_PIXELS);
    j->streams = w->sizes[0] == 1 && w->count * SIZE <= CACHED_WEIGHTS;
    int64_t most = j->streams ? tn_max(SMALL_BOX / (read + outputs * SIZE * (c->residual ? 2 : 1)),
                                       4 * TN_LANE_PIXELS)
                              : tn_max(LARGE_BOX / read, LEAST_PIXELS);
    const int64_t wanted = j->streams ? threads : tn_ceil_div(threads, j->strips);
    most = tn_min(tn_min(most, j->streams ? MOST_PIXELS : ENOUGH_PIXELS),
                  tn_ceil_div(pixels, wanted) + TN_LANE_PIXELS - 1);
    j->boxes = tn_cut_boxes(c->y, most);
}

/* Where the taps of a row lie end to end, they are one deeper tap. */
static void list_taps(job *j) {
    const tn_convolution *c = &j->c;
    const tn_tensor *w = c->weight;
    const int64_t down = c->window.dilation[0] * j->strides.strides[1];
    const int64_t across = c->window.dilation[1] * j->strides.strides[2];
    j->depth = w->sizes[2] * tn_itemsize(j->dtype) / SIZE;
    const bool joined = j->form < TN_LANES_GROUPED && across == j->depth * SIZE;
    const int64_t cols = joined ? 1 : w->sizes[4], most = PASS_BYTES / (j->panel * SIZE);
    j->depth *= w->sizes[4] / cols;
    j->tap_count = w->sizes[3] * cols;
    tn_list_pixels(j->taps, 1, (int64_t[]){0, down, across},
                   (tn_box){{{0, 1}, {0, w->sizes[3]}, {0, cols}}});
    j->by_taps = tn_cut_evenly(j->tap_count, 1, tn_max(most / j->depth, 1));
    j->by_depth = tn_cut_evenly(j->depth, 16, most);
}

static tn_status run(bool *done, job *j) {
    const tn_convolution *c = &j->c;
    const tn_tensor *w = c->weight;
    const int64_t taps = w->sizes[3] * w->sizes[4];
    j->dtype = j->form == TN_LANES_PAIRED ? TN_BFLOAT16 : TN_FLOAT32;
    j->in_place = j->form != TN_LANES_PAIRED && tn_is_band(c->x, j->dtype) && !meets_padding(c);
    cut_boxes(j, 1); /* The threads must have no say in the method. */
    if (!j->in_place && !tn_band_pays(c, tn_box_at(&j->boxes, 0))) return TN_OK;
    TN_TRY(tn_take_filters(&j->filters, c, j->form == TN_LANES_PAIRED ? TN_BY_PAIRS : TN_BY_TAPS));
    const double terms = (double)(taps * w->sizes[2]);
    int threads = tn_threads_for((double)c->y->count * (terms + 16) / 80);
    cut_boxes(j, threads);
    const tn_box largest = tn_box_at(&j->boxes, 0), under = tn_box_under(c, largest);
    j->strides = j->in_place ? tn_band_of(c->x, under, 0)
                             : tn_band_for(NULL, under, j->channels * tn_itemsize(j->dtype));
    j->band_bytes = j->in_place ? 0 : under.at[0].count * j->strides.strides[0];
    j->table_size = tn_round_up(tn_box_pixels(largest) + TN_LANE_PIXELS, 8);
    const int64_t items = j->boxes.count * j->strips;
    const int64_t nbytes = (int64_t)sizeof(worker) + j->band_bytes +
                           j->table_size * (TABLES * (int64_t)sizeof(int64_t) + j->panel * SIZE);
    threads = (int)tn_min(threads, items);

    const tn_status status =
        tn_scratch_begin(&j->scratch, nbytes + taps * (int64_t)sizeof(int64_t), threads);
    if (status == TN_OK) {
        j->taps = (int64_t *)(tn_scratch_of(&j->scratch, 1)) - taps;
        list_taps(j);
        for (int slot = 0; slot < threads; slot++)
            *(worker *)tn_scratch_of(&j->scratch, slot) = (worker){.index = -1};
        atomic_init(&j->spoilt, !j->filters.data);
        tn_parallel_for(items, threads, run_items, j);
        tn_scratch_end(&j->scratch);
        *done = !j->spoilt;
    }
    tn_storage_release(j->filters.storage);
    return status;
}

tn_status tn_lanes_convolve(bool *done, const tn_convolution *c) {
    job j;
    j.c = *c;
    j.lanes = TN_ISA_PICK(tn_lanes)->lanes;
    j.panel = TN_ISA_PICK(tn_lanes)->panel;
    TN_TRY(tn_lanes_convolve_depthwise(done, c));
    if (*done || !choose_form(&j)) return TN_OK;
    j.strips = tn_ceil_div(c->y->sizes[1], j.strip);
    join_rows(&j);
    if (j.form == TN_LANES_SHARED && c->x->dtype == TN_BFLOAT16 && tn_filters_pair_up(c->weight)) {
        j.form = TN_LANES_PAIRED;
        TN_TRY(run(done, &j));
        j.form = TN_LANES_SHARED;
    }
    if (!*done) TN_TRY(tn_lanes_convolve_by_tiles(done, c));
    return *done ? TN_OK : run(done, &j);
}
