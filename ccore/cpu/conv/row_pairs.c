/* An item is a piece of two rows of the result, in all its channels. The lines of the input under
 * it are staged, split by their place within the stride, and some are added or subtracted. Each
 * term of the sums then reads one of those lines from an offset.
 *
 * For inputs d and weights g down a column, a run of taps has these terms:
 *
 *   taps  SHARED                        SIGNED                        UPPER         LOWER
 *   3     (d1 + d2) (g0 + g1 + g2) / 2  (d2 - d1) (g0 - g1 + g2) / 2  (d0 - d2) g0  (d3 - d1) g2
 *   2     d1 (g0 + g1)                                                (d0 - d1) g0  (d2 - d1) g1
 *   1                                                                 d0 g0         d1 g0
 *
 * So each result is made only of the inputs in its own window, and small whole numbers stay exact.
 */
#include "cpu/conv/row_pairs.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/window.h"
#include "cpu/gemm/gemm.h"
#include "cpu/shared/scratch.h"

enum {
    SIZE = sizeof(float),
    MOST_TAPS = 16,   /* Along each axis. */
    MOST_DEPTH = 800, /* Weights of one output. */
    MOST_COLS = 256,
    LINES_BYTES = 96 << 10,
    LEAST_OUTPUTS = 32,     /* Fewer are more likely an image's filters than a network's layer. */
    MOST_WEIGHTS = 1 << 16, /* So many stay in the cache from one item to the next. */
    LEAST_PIXELS = 1024     /* They pay for transforming the weights. */
};

/* A term, for any channel and column of the filter: (d[first] + sign * d[second]) times the weights
 * of a run of taps, each by its factor. */
typedef struct {
    tn_pair_sum sum;
    int first, sign, second;
    float factors[3];
} recipe;

static const recipe recipes[3][4] = {{{TN_SUM_UPPER, 0, 0, 0, {1}}, {TN_SUM_LOWER, 1, 0, 0, {1}}},
                                     {{TN_SUM_SHARED, 1, 0, 0, {1, 1}},
                                      {TN_SUM_UPPER, 0, -1, 1, {1, 0}},
                                      {TN_SUM_LOWER, 2, -1, 1, {0, 1}}},
                                     {{TN_SUM_SHARED, 1, 1, 2, {0.5f, 0.5f, 0.5f}},
                                      {TN_SUM_SIGNED, 2, -1, 1, {0.5f, -0.5f, 0.5f}},
                                      {TN_SUM_UPPER, 0, -1, 2, {1, 0, 0}},
                                      {TN_SUM_LOWER, 3, -1, 1, {0, 0, 1}}}};

typedef struct {
    const recipe *recipe;
    int64_t top, taps; /* Of the run, whose taps are a stride apart. */
    int64_t line;      /* Where its inputs are. */
} point;

typedef struct {
    const tn_convolution *c;
    const tn_row_pair_kernels *kernels;
    point points[2 * MOST_TAPS];
    int64_t point_count;
    int64_t staged, lines;     /* The first lines are staged, and the rest made of those. */
    int64_t phases, halo;      /* Along a row. */
    int64_t pitch, line_bytes; /* A line has a row for each phase of each channel. */
    tn_cut cols, outputs;
    int64_t depth, strip_floats; /* Terms in all, and what a strip has of biases and weights. */
    atomic_bool spoilt;
    tn_scratch scratch;
} job;

/* Each thread makes its own tables, which is quicker than fetching another's. They follow this, and
 * its lines. */
typedef struct {
    _Alignas(64) tn_pair_strip strip; /* What all its strips have in common. */
} worker;

/* Four taps make two runs of two, whose terms are as few as those of three and one. */
static void list_points(job *j) {
    const int64_t height = j->c->weight->sizes[3], stride = j->c->window.stride[0];
    j->point_count = 0;
    j->lines = j->staged = height + stride;
    for (int64_t phase = 0; phase < stride; phase++)
        for (int64_t top = phase, taps; top < height; top += taps * stride) {
            const int64_t left = tn_ceil_div(height - top, stride);
            taps = left == 4 ? 2 : tn_min(left, 3);
            for (const recipe *r = recipes[taps - 1]; r <= recipes[taps - 1] + taps; r++)
                j->points[j->point_count++] =
                    (point){r, top, taps, r->sign ? j->lines++ : top + r->first * stride};
        }
}

bool tn_row_pairs_pay(const tn_convolution *c) {
    const tn_tensor *w = c->weight, *y = c->y;
    const int64_t lanes = TN_ISA_PICK(tn_row_pairs)->lanes, height = y->sizes[2],
                  width = y->sizes[3];
    for (int d = 0; d < 2; d++)
        if (c->window.dilation[d] != 1 || w->sizes[3 + d] > MOST_TAPS ||
            c->window.stride[d] > w->sizes[3 + d])
            return false;
    if (c->compute != TN_FLOAT32 || y->dtype != TN_FLOAT32 || y->strides[3] != 1 || height < 2 ||
        width < 2 * lanes || w->sizes[0] > 1 || w->sizes[1] < LEAST_OUTPUTS ||
        w->count > MOST_WEIGHTS || w->count / w->sizes[1] > MOST_DEPTH ||
        y->count / y->sizes[1] < LEAST_PIXELS)
        return false;
    job j;
    j.c = c;
    list_points(&j);
    const double paired = (double)(j.point_count * tn_ceil_div(height, 2));
    return paired * (double)tn_round_up(width, lanes) <
           0.85 * (double)(w->sizes[3] * height) * (double)width;
}

static void stage(const job *j, char *lines, int64_t image, int64_t row, tn_range cols) {
    const tn_convolution *c = j->c;
    const tn_gemm_kernels *gemm = tn_gemm_kernels_for(TN_FLOAT32);
    const int64_t channels = c->x->sizes[1], stride = c->window.stride[1];
    const int64_t top = row * c->window.stride[0] - c->window.padding[0];
    const tn_range rows = tn_inside(top, 1, j->staged, c->x->sizes[2]);
    memset(lines, 0, (size_t)(j->staged * j->line_bytes));
    for (int64_t phase = 0; rows.count && phase < j->phases; phase++) {
        const int64_t left = cols.first * stride + phase - c->window.padding[1];
        const tn_range inside = tn_inside(left, stride, cols.count + j->halo, c->x->sizes[3]);
        if (!inside.count) continue;
        tn_matrix from =
            tn_matrix_at(tn_matrix_of(c->x, 2, 3), top + rows.first, left + inside.first * stride);
        from.col_stride *= stride;
        for (int64_t channel = 0; channel < channels; channel++) {
            const tn_block to = {lines + (channel * j->phases + phase) * j->pitch, j->line_bytes,
                                 SIZE};
            tn_matrix plane = from;
            plane.data += image * tn_byte_stride(c->x, 0) + channel * tn_byte_stride(c->x, 1);
            tn_gemm_stage(gemm, tn_block_at(to, rows.first, inside.first), TN_FLOAT32, plane,
                          rows.count, inside.count);
        }
    }
}

static void combine_lines(const job *j, char *lines) {
    const int64_t step = j->c->window.stride[0] * j->line_bytes;
    for (const point *p = j->points; p < j->points + j->point_count; p++) {
        const recipe *r = p->recipe;
        const char *run = lines + p->top * j->line_bytes;
        if (r->sign)
            j->kernels->combine(lines + p->line * j->line_bytes, run + r->first * step,
                                run + r->second * step, (float)r->sign, j->line_bytes);
    }
}

/* A line of some images, with a row for each channel. */
static tn_matrix line_of(const tn_tensor *t, int64_t image, int64_t row, int64_t col) {
    if (!t) return (tn_matrix){0};
    tn_matrix line = tn_matrix_at(tn_matrix_of(t, 1, 3), 0, col);
    line.data += image * tn_byte_stride(t, 0) + row * tn_byte_stride(t, 2);
    return line;
}

static void run_item(job *j, worker *own, int64_t image, int64_t row, tn_range cols) {
    const tn_convolution *c = j->c;
    const int64_t rows = tn_min(c->y->sizes[2] - row, 2);
    char *lines = (char *)(own + 1);
    stage(j, lines, image, row, cols);
    combine_lines(j, lines);
    tn_pair_strip strip = own->strip;
    strip.cols = cols.count;
    strip.y = tn_block_of(line_of(c->y, image, row, cols.first));
    strip.y.col_stride = rows > 1 ? tn_byte_stride(c->y, 2) : 0;
    for (int64_t piece = 0, first = 0; piece < j->outputs.pieces; piece++, first += strip.outputs) {
        strip.outputs = tn_cut_start(&j->outputs, piece + 1) - first;
        if (!j->kernels->multiply(&strip)) j->spoilt = true;
        for (int64_t i = 0; (c->residual || (c->activation && !strip.relu)) && i < rows; i++) {
            const tn_gemm epilogue = {.c = line_of(c->y, image, row + i, cols.first),
                                      .residual = line_of(c->residual, image, row + i, cols.first),
                                      .scale = 1,
                                      .activation = c->activation,
                                      .compute = TN_FLOAT32};
            tn_gemm_finish(&epilogue, tn_block_of(tn_matrix_at(epilogue.c, first, 0)), first, 0,
                           strip.outputs, cols.count);
        }
        strip.y.data += strip.outputs * strip.y.row_stride;
        strip.weights += j->strip_floats;
    }
}

/* The terms of each sum come by point, then by channel, and then by column of the filter. */
static void list_terms(const job *j, int64_t *offsets, int64_t *depths) {
    const tn_tensor *w = j->c->weight;
    for (tn_pair_sum sum = 0; sum < TN_PAIR_SUMS; sum++)
        for (const point *p = j->points; p < j->points + j->point_count; p++) {
            if (p->recipe->sum != sum) continue;
            depths[sum] += w->sizes[2] * w->sizes[4];
            for (int64_t channel = 0; channel < w->sizes[2]; channel++)
                for (int64_t v = 0; v < w->sizes[4]; v++)
                    *offsets++ = p->line * j->line_bytes + v / j->phases * SIZE +
                                 (channel * j->phases + v % j->phases) * j->pitch;
        }
}

/* `plain` has a row of TN_PAIR_OUTPUTS for each weight of a filter. */
static void transform_strip(const job *j, float *to, const float *plain) {
    const tn_tensor *w = j->c->weight;
    const int64_t row = w->sizes[4] * TN_PAIR_OUTPUTS, step = j->c->window.stride[0] * row;
    for (tn_pair_sum sum = 0; sum < TN_PAIR_SUMS; sum++)
        for (const point *p = j->points; p < j->points + j->point_count; p++)
            for (int64_t channel = 0; p->recipe->sum == sum && channel < w->sizes[2];
                 channel++, to += row) {
                const float *g = plain + (channel * w->sizes[3] + p->top) * row;
                for (int64_t tap = 0; tap < p->taps; tap++, g += step) {
                    const float factor = p->recipe->factors[tap];
#pragma omp simd
                    for (int64_t i = 0; i < row; i++) to[i] += factor * g[i];
                }
            }
}

static void transform_filters(const job *j, float *to) {
    const tn_convolution *c = j->c;
    const tn_tensor *w = c->weight;
    float *plain = to + j->outputs.pieces * j->strip_floats;
    memset(to, 0, (size_t)((j->outputs.pieces + 1) * j->strip_floats * SIZE));
    for (int64_t piece = 0; piece < j->outputs.pieces; piece++, to += j->strip_floats) {
        const int64_t first = tn_cut_start(&j->outputs, piece);
        const int64_t count = tn_cut_start(&j->outputs, piece + 1) - first;
        if (c->bias)
            tn_cpu_convert((tn_block){(char *)to, 0, SIZE}, TN_FLOAT32,
                           tn_block_of(tn_matrix_at(tn_matrix_of(c->bias, -1, 0), 0, first)),
                           c->bias->dtype, 1, count);
        tn_copy_filters((tn_block){(char *)plain, SIZE, TN_PAIR_OUTPUTS * SIZE}, TN_FLOAT32, w,
                        w->data + first * tn_byte_stride(w, 1), count, w->sizes[2]);
        transform_strip(j, to + TN_PAIR_OUTPUTS, plain);
    }
}

static void start_worker(const job *j, worker *own) {
    char *lines = (char *)(own + 1);
    int64_t *offsets = (int64_t *)(lines + j->lines * j->line_bytes);
    float *weights = (float *)(offsets + j->depth);
    own->strip = (tn_pair_strip){.inputs = lines,
                                 .offsets = offsets,
                                 .weights = weights,
                                 .relu = j->c->activation == TN_ACTIVATION_RELU && !j->c->residual};
    list_terms(j, offsets, own->strip.depths);
    transform_filters(j, weights);
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    worker *own = (worker *)tn_scratch_of(&j->scratch, slot);
    const int64_t pairs = tn_ceil_div(j->c->y->sizes[2], 2);
    if (!own->strip.inputs) start_worker(j, own);
    for (int64_t item = begin; item < end && !j->spoilt; item++) {
        int64_t index = item;
        tn_range cols;
        tn_cut_piece(&j->cols, &index, &cols.first, &cols.count);
        run_item(j, own, index / pairs, index % pairs * 2, cols);
    }
}

tn_status tn_row_pairs_convolve(bool *done, const tn_convolution *c) {
    const tn_tensor *w = c->weight, *y = c->y;
    job j;
    j.c = c;
    j.kernels = TN_ISA_PICK(tn_row_pairs);
    list_points(&j);
    j.phases = c->window.stride[1];
    j.halo = (w->sizes[4] - 1) / j.phases;
    const int64_t lanes = j.kernels->lanes, rows = w->sizes[2] * j.phases;
    const int64_t fitting = tn_min(LINES_BYTES / (j.point_count * rows * SIZE), MOST_COLS);
    j.cols = tn_cut_evenly(y->sizes[3], 2 * lanes, tn_max(fitting, 6 * lanes));
    /* Staging writes whole vectors, from wherever the padding ends. */
    j.pitch = (tn_round_up(tn_cut_start(&j.cols, 1) + j.halo, lanes) + lanes) * SIZE;
    j.line_bytes = tn_padded_stride(rows * j.pitch);
    j.outputs = tn_cut_evenly(w->sizes[1], 2, TN_PAIR_OUTPUTS);
    j.depth = j.point_count * w->sizes[2] * w->sizes[4];
    j.strip_floats = (j.depth + 1) * TN_PAIR_OUTPUTS;
    atomic_init(&j.spoilt, false);

    const int64_t items = y->sizes[0] * tn_ceil_div(y->sizes[2], 2) * j.cols.pieces;
    const double nanoseconds = (double)y->count * (double)(j.depth + 8) / 160;
    const int threads = (int)tn_min(tn_threads_for(nanoseconds), items);
    const int64_t tables =
        j.depth * (int64_t)sizeof(int64_t) + (j.outputs.pieces + 1) * j.strip_floats * SIZE;
    TN_TRY(tn_scratch_begin(&j.scratch, (int64_t)sizeof(worker) + j.lines * j.line_bytes + tables,
                            threads));
    for (int slot = 0; slot < threads; slot++)
        ((worker *)tn_scratch_of(&j.scratch, slot))->strip.inputs = NULL;
    tn_parallel_for(items, threads, run_items, &j);
    tn_scratch_end(&j.scratch);
    *done = !j.spoilt;
    return TN_OK;
}
