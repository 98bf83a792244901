/* Depthwise layers of float32 images whose channels lie last. They do too little with each element
 * to pay for staging it, so the images are read where they lie, and taps in the padding are
 * skipped.
 */
#include "core/parallel.h"
#include "cpu/conv/lanes.h"
#include "cpu/shared/scratch.h"

enum { SIZE = sizeof(float), BOX_BYTES = 64 << 10, LEAST_PIXELS = 16 };

typedef struct {
    const tn_convolution *c;
    tn_lane_run run; /* What all runs have in common. */
    tn_boxes boxes;
    tn_range whole; /* The columns of the result whose windows are not cut at the sides. */
    int64_t tap_bytes;
    bool finishes;
    tn_scratch scratch;
} job;

/* The taps of an output's window that meet the image, along an axis, and where the first does. */
static tn_range taps_inside(int64_t *place, const tn_convolution *c, int axis, int64_t output) {
    const int64_t start = output * c->window.stride[axis] - c->window.padding[axis];
    const int64_t step = c->window.dilation[axis];
    const tn_range taps = tn_inside(start, step, c->weight->sizes[3 + axis], c->x->sizes[2 + axis]);
    *place = taps.count ? start + taps.first * step : 0;
    return taps.count ? taps : (tn_range){0, 0};
}

static void run_row(const job *j, tn_lane_run run, int64_t image, int64_t row, tn_range cols) {
    const tn_convolution *c = j->c;
    int64_t top, left;
    const tn_range down = taps_inside(&top, c, 0, row);
    const char *x = c->x->data + image * tn_byte_stride(c->x, 0) + top * tn_byte_stride(c->x, 2);
    const int64_t end = cols.first + cols.count, whole_end = j->whole.first + j->whole.count;
    run.rows = down.count;
    for (int64_t col = cols.first; col < end; col += run.pixels) {
        const tn_range across = taps_inside(&left, c, 1, col);
        run.pixels = col >= j->whole.first && col < whole_end ? tn_min(whole_end, end) - col : 1;
        run.cols = across.count;
        run.x = x + left * tn_byte_stride(c->x, 3);
        run.weights = j->run.weights + down.first * run.weights_down + across.first * j->tap_bytes;
        TN_ISA_PICK(tn_lanes)->depthwise_run(&run);
        run.y += run.pixels * run.y_step;
        if (run.residual) run.residual += run.pixels * run.residual_step;
    }
}

static void run_boxes(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_convolution *c = j->c;
    tn_lane_run run = j->run;
    for (int64_t index = begin; index < end; index++) {
        const tn_box box = tn_box_at(&j->boxes, index);
        const tn_band y =
            j->finishes ? tn_band_of(c->y, box, 0)
                        : tn_band_for(tn_scratch_of(&j->scratch, slot), box, run.channels * SIZE);
        const tn_band added =
            j->finishes && c->residual ? tn_band_of(c->residual, box, 0) : (tn_band){0};
        run.y_step = y.strides[2], run.residual_step = added.strides[2];
        for (int64_t n = 0; n < box.at[0].count; n++)
            for (int64_t i = 0; i < box.at[1].count; i++) {
                run.y = y.data + n * y.strides[0] + i * y.strides[1];
                if (added.data)
                    run.residual = added.data + n * added.strides[0] + i * added.strides[1];
                run_row(j, run, box.at[0].first + n, box.at[1].first + i, box.at[2]);
            }
        if (!j->finishes)
            tn_finish_band(c->y, c->residual, c->activation, y, TN_FLOAT32, box,
                           (tn_range){0, run.channels});
    }
}

/* Only then is skipping the padding the same as multiplying by its zeros. */
static bool are_finite(const float *weights, int64_t count) {
    float zero = 0;
#pragma omp simd reduction(+ : zero)
    for (int64_t i = 0; i < count; i++) zero += weights[i] * 0;
    return zero == 0;
}

static tn_status convolve(const tn_convolution *c, const tn_filters *filters) {
    const tn_tensor *w = c->weight, *x = c->x;
    const tn_window *window = &c->window;
    const int64_t channels = w->sizes[0], span = (w->sizes[4] - 1) * window->dilation[1];
    job j = {.c = c,
             .whole = tn_inside(-window->padding[1], window->stride[1], c->y->sizes[3],
                                x->sizes[3] - span),
             .tap_bytes = TN_ISA_PICK(tn_lanes)->panel * SIZE,
             .finishes = tn_lanes_can_finish(c)};
    j.run = (tn_lane_run){.weights = filters->data,
                          .bias = filters->bias,
                          .x_step = tn_min(window->stride[1], x->sizes[3]) * tn_byte_stride(x, 3),
                          .down = tn_min(window->dilation[0], x->sizes[2]) * tn_byte_stride(x, 2),
                          .across = tn_min(window->dilation[1], x->sizes[3]) * tn_byte_stride(x, 3),
                          .weights_down = w->sizes[4] * j.tap_bytes,
                          .panel_bytes = filters->panel_bytes,
                          .channels = channels,
                          .relu = j.finishes && c->activation == TN_ACTIVATION_RELU};
    const double taps = (double)(w->sizes[3] * w->sizes[4]);
    const int threads = tn_threads_for((double)c->y->count * (taps + 4) / 40);
    const int64_t share = c->y->count / channels / (16 * threads);
    j.boxes = tn_cut_boxes(c->y, tn_max(tn_min(BOX_BYTES / SIZE / channels, share), LEAST_PIXELS));
    const int64_t sums = j.finishes ? 0 : tn_box_pixels(tn_box_at(&j.boxes, 0)) * channels;
    TN_TRY(tn_scratch_begin(&j.scratch, sums * SIZE, threads));
    tn_parallel_for(j.boxes.count, threads, run_boxes, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

tn_status tn_lanes_convolve_depthwise(bool *done, const tn_convolution *c) {
    const tn_tensor *w = c->weight;
    *done = false;
    if (w->sizes[1] != 1 || w->sizes[2] != 1 || !tn_is_band(c->x, TN_FLOAT32)) return TN_OK;
    /* A wide window on a small image is cut differently at nearly every pixel. */
    if (w->sizes[4] > 5 && c->x->sizes[3] < w->sizes[4] + 3) return TN_OK;
    tn_filters filters;
    TN_TRY(tn_take_filters(&filters, c, TN_BY_TAPS));
    const int64_t panels = tn_ceil_div(w->sizes[0], TN_ISA_PICK(tn_lanes)->panel);
    *done = are_finite((const float *)filters.data, panels * filters.panel_bytes / SIZE);
    const tn_status status = *done ? convolve(c, &filters) : TN_OK;
    tn_storage_release(filters.storage);
    return status;
}
