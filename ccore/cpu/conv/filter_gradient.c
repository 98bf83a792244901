/* The gradient of a convolution's weight: for each tap, a product of the input under it with the
 * result's gradient, summed over the pixels. Both are staged a box at a time, with channels last.
 *
 * An item is a cell of the weight, some inputs by a panel of outputs, over one part of the boxes.
 * The shapes alone decide the parts, and those are added in order. */
#include <string.h>

#include "core/backend/phases.h"
#include "core/parallel.h"
#include "cpu/conv/band.h"
#include "cpu/conv/depthwise.h"
#include "cpu/shared/scratch.h"

enum {
    BOX_PIXELS = 128, /* Their gradients stay in the first-level cache. */
    CELL_ROWS = 640,  /* Of inputs times taps. */
    MOST_PARTS = 64,
    PARTS_BYTES = 4 << 20,
    ENOUGH_ITEMS = 64,
};

typedef struct {
    const tn_convolution *c;
    const tn_gemm_kernels *kernels;
    bool depthwise;            /* A cell is then one vector of groups. */
    int64_t size, taps, width; /* The last: of a row of sums or of gradients, in bytes. */
    tn_cut inputs, outputs, parts;
    tn_boxes boxes;
    int64_t cells, cell_bytes, table_bytes, gradient_bytes;
    char *sums; /* By cell, part, tap and input. */
    tn_scratch scratch;
} job;

typedef struct {
    int64_t group;
    tn_range inputs, outputs; /* Within the group. */
} cell;

static cell cell_at(const job *j, int64_t index) {
    cell c;
    tn_cut_piece(&j->outputs, &index, &c.outputs.first, &c.outputs.count);
    tn_cut_piece(&j->inputs, &index, &c.inputs.first, &c.inputs.count);
    c.group = index;
    return c;
}

static void sum_taps(const job *j, cell at, tn_band x, char *g, tn_box box, tn_tap *table,
                     char *sums, bool accumulate) {
    const tn_window *window = &j->c->window;
    const int64_t pixels = tn_box_pixels(box), height = j->c->weight->sizes[3];
    tn_list_pixels(&table->a, 2, tn_band_of_corners(x, window).strides, box);
    for (int64_t i = 0; i < pixels; i++) table[i].b = i * j->width;
    /* The taps of a row lie end to end, unless they are dilated. */
    const int64_t width = j->c->weight->sizes[4], joined = window->dilation[1] == 1 ? width : 1;
    tn_gemm_block block = {.rows = joined * at.inputs.count,
                           .cols = tn_round_up(at.outputs.count, j->kernels->lanes),
                           .depth = pixels,
                           .a.row_stride = j->size,
                           .b.data = g,
                           .c = sums,
                           .c_stride = j->width,
                           .accumulate = accumulate,
                           .taps = table};
    for (int64_t u = 0; u < height; u++)
        for (int64_t v = 0; v < width; v += joined, block.c += block.rows * j->width) {
            block.a.data = x.data + u * window->dilation[0] * x.strides[1] +
                           v * window->dilation[1] * x.strides[2];
            j->kernels->tapped(&block);
        }
}

/* The depthwise kernel, with taps for its results and pixels for its taps. */
static void sum_own_taps(const job *j, tn_band x, char *g, tn_box box, int64_t *table, char *sums,
                         bool accumulate) {
    const tn_window *window = &j->c->window;
    const tn_depthwise_kernels *kernels = TN_ISA_PICK(tn_depthwise);
    tn_list_pixels(table, 1, tn_band_of_corners(x, window).strides, box);
    const tn_depthwise_block block = {
        .sums = x.data + box.at[0].count * x.strides[0],
        .corner = {x.data, window->dilation[0] * x.strides[1], window->dilation[1] * x.strides[2]},
        .rows = j->c->weight->sizes[3],
        .cols = j->c->weight->sizes[4],
        .weights = g,
        .weight_stride = j->width,
        .offsets = table,
        .taps = tn_box_pixels(box)};
    (j->size == 4 ? kernels->single : kernels->double_)(&block);
    const tn_block total = {sums, 0, j->size};
    j->kernels->add(total, (tn_block){block.sums, 0, j->size}, accumulate ? total : (tn_block){0},
                    1, j->taps * j->kernels->lanes, false);
}

static void sum_parts(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_convolution *c = j->c;
    char *table = tn_scratch_of(&j->scratch, slot), *g = table + j->table_bytes;
    for (int64_t item = begin; item < end; item++) {
        const int64_t part = item / j->cells, first = tn_cut_start(&j->parts, part);
        const cell at = cell_at(j, item % j->cells);
        char *sums = j->sums + (item % j->cells * j->parts.pieces + part) * j->cell_bytes;
        tn_range inputs = at.inputs, outputs = at.outputs;
        inputs.first += at.group * c->weight->sizes[2];
        outputs.first += at.group * c->weight->sizes[1];
        if (outputs.count % j->kernels->lanes) memset(g, 0, (size_t)j->gradient_bytes);
        for (int64_t index = first; index < tn_cut_start(&j->parts, part + 1); index++) {
            const tn_box box = tn_box_at(&j->boxes, index), under = tn_box_under(c, box);
            const tn_band x = tn_band_for(g + j->gradient_bytes, under,
                                          j->depthwise ? j->width : inputs.count * j->size);
            tn_stage_band(x, c->compute, c->x, under, j->depthwise ? outputs : inputs);
            tn_stage_band(tn_band_for(g, box, j->width), c->compute, c->y, box, outputs);
            if (j->depthwise)
                sum_own_taps(j, x, g, box, (int64_t *)table, sums, index > first);
            else
                sum_taps(j, at, x, g, box, (tn_tap *)table, sums, index > first);
        }
    }
}

static void join_parts(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_tensor *w = j->c->weight;
    const int64_t size = j->size, width = j->width;
    char *ordered = tn_scratch_of(&j->scratch, slot);
    for (int64_t index = begin; index < end; index++) {
        const cell at = cell_at(j, index);
        const int64_t inputs = at.inputs.count, rows = inputs * j->taps;
        const int64_t cols = tn_round_up(at.outputs.count, j->kernels->lanes);
        const tn_block total = {j->sums + index * j->parts.pieces * j->cell_bytes, width, size};
        for (int64_t part = 1; part < j->parts.pieces; part++)
            j->kernels->add(total, total,
                            (tn_block){total.data + part * j->cell_bytes, width, size}, rows, cols,
                            false);
        for (int64_t tap = 0; tap < j->taps; tap++)
            tn_cpu_move((tn_block){ordered + tap * width, j->taps * width, size},
                        tn_block_at(total, tap * inputs, 0), inputs, cols, size);
        const int64_t filter = w->sizes[2] * j->taps * size;
        char *to = w->data + (at.group * w->sizes[1] + at.outputs.first) * filter +
                   at.inputs.first * j->taps * size;
        tn_cpu_move((tn_block){to, filter, size}, (tn_block){ordered, size, width},
                    at.outputs.count, rows, size);
    }
}

static tn_status convolve_swapped(const tn_convolution *c) {
    for (int64_t group = 0; group < c->weight->sizes[0]; group++) {
        tn_phase part;
        tn_take_filter_gradient(&part, c, group);
        TN_TRY(tn_cpu_convolve(&part.convolution));
    }
    return TN_OK;
}

static void cut_cells(job *j) {
    const tn_tensor *w = j->c->weight;
    const int64_t lanes = j->kernels->lanes, panel = j->depthwise ? lanes : j->kernels->panel_cols;
    j->inputs = tn_cut_evenly(w->sizes[2], 16, tn_min(tn_max(CELL_ROWS / j->taps, 16), 192));
    j->outputs = tn_cut_evenly(w->sizes[j->depthwise ? 0 : 1], lanes, panel);
    j->width = tn_round_up(tn_cut_start(&j->outputs, 1), lanes) * j->size;
    j->cells = (j->depthwise ? 1 : w->sizes[0]) * j->inputs.pieces * j->outputs.pieces;
    j->cell_bytes = tn_round_up(j->taps * tn_cut_start(&j->inputs, 1) * j->width, 64);
    int64_t parts = 1;
    while (parts < MOST_PARTS && parts * j->cells < ENOUGH_ITEMS && 4 * parts <= j->boxes.count &&
           2 * parts * j->cells * j->cell_bytes <= PARTS_BYTES)
        parts *= 2;
    j->parts = (tn_cut){j->boxes.count, 1, j->boxes.count, parts};
}

tn_status tn_cpu_filter_gradient(const tn_convolution *c) {
    const tn_tensor *w = c->weight;
    job j;
    j.c = c;
    j.boxes = tn_cut_boxes(c->y, BOX_PIXELS);
    const tn_box largest = tn_box_at(&j.boxes, 0);
    if (tn_is_complex(c->compute) || !tn_band_pays(c, largest)) return convolve_swapped(c);
    j.kernels = tn_gemm_kernels_for(c->compute);
    j.depthwise = w->sizes[0] > 1 && w->sizes[1] == 1 && w->sizes[2] == 1;
    j.size = tn_itemsize(c->compute);
    j.taps = w->sizes[3] * w->sizes[4];
    cut_cells(&j);
    const int64_t pixels = tn_box_pixels(largest), items = j.cells * j.parts.pieces;
    const int64_t pixel_bytes = j.depthwise ? j.width : tn_cut_start(&j.inputs, 1) * j.size;
    j.table_bytes = tn_round_up(pixels * (int64_t)sizeof(tn_tap), 64);
    j.gradient_bytes = tn_round_up(pixels * j.width, 64);
    const int64_t nbytes = j.table_bytes + j.gradient_bytes +
                           tn_box_pixels(tn_box_under(c, largest)) * pixel_bytes +
                           (j.taps + TN_DEPTHWISE_OUTPUTS) * j.width;
    const double terms = (double)(j.taps * w->sizes[2] + 16) * (double)c->y->count;
    const int threads = (int)tn_min(tn_threads_for(terms * (double)j.size / 320), items);

    tn_storage *sums;
    TN_TRY(tn_storage_new(&sums, (size_t)(items * j.cell_bytes), NULL));
    j.sums = sums->data;
    const tn_status status = tn_scratch_begin(&j.scratch, tn_max(nbytes, j.cell_bytes), threads);
    if (status == TN_OK) {
        tn_parallel_for(items, threads, sum_parts, &j);
        const int joiners = tn_threads_for((double)(items * j.cell_bytes) / 10);
        tn_parallel_for(j.cells, (int)tn_min(joiners, threads), join_parts, &j);
        tn_scratch_end(&j.scratch);
    }
    tn_storage_release(sums);
    return status;
}
