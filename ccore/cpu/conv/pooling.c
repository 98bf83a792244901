/* Pooling, with the op table's loops. The rows of each window are combined first, into lines as
 * wide as the image; then the columns, for many lines at once. Long rows are cut into pieces. */
#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/window.h"
#include "cpu/gemm/gemm.h"
#include "cpu/map/cast.h"
#include "cpu/map/loops.h"
#include "cpu/shared/scratch.h"

enum { BLOCK_BYTES = 16384, PIECE_BYTES = 2 * BLOCK_BYTES, LEAST_OUTPUTS = 64 };

typedef struct {
    const tn_pooling *pooling;
    tn_dtype compute;
    int64_t size;
    tn_loop combine;
    int64_t rows;
    tn_cut pieces;       /* Of y's width. If there are several, a block is one line. */
    int64_t line, lines; /* Elements of a line with its padding, and lines in a block. */
    int64_t block_bytes;
    bool keeps_rows; /* Whether the lines are the rows of x, end to end, as for sequences. */
    _Alignas(8) char identity[8];
    tn_scratch scratch;
} pooler;

static void apply(tn_loop loop, void *out, const void *x, const void *y, int64_t n) {
    loop(out, (const void *[]){x, y}, n, 0);
}

/* Rows of y count through all its images. */
static tn_matrix image_of(const tn_pooling *pooling, int64_t row) {
    const tn_tensor *x = pooling->x;
    const int64_t image = row / pooling->y->sizes[2];
    tn_matrix matrix = tn_matrix_of(x, 2, 3);
    matrix.data +=
        image / x->sizes[1] * tn_byte_stride(x, 0) + image % x->sizes[1] * tn_byte_stride(x, 1);
    return matrix;
}

static void fill_identity(const pooler *p, char *to, int64_t count) {
    tn_cpu_move((tn_block){to, 0, p->size}, (tn_block){(char *)p->identity, 0, 0}, 1, count,
                p->size);
}

static void combine_rows(const pooler *p, tn_matrix image, int64_t i, tn_range cols, char *line,
                         char *spare) {
    const tn_pooling *pooling = p->pooling;
    const int64_t width = cols.count, dilation = pooling->options.window.dilation[0];
    const tn_range taps = tn_pooled_taps(pooling, 0, i, 0);
    const bool in_place = image.dtype == p->compute && tn_has_rows(image, width);
    const char *so_far = NULL;
    if (taps.count == 0) fill_identity(p, line, width);
    for (int64_t u = taps.first; u < taps.first + taps.count; u++) {
        const tn_matrix row =
            tn_matrix_at(image, tn_window_start(pooling, 0, i) + u * dilation, cols.first);
        char *cells = in_place && taps.count > 1 ? row.data : so_far ? spare : line;
        if (cells != row.data)
            tn_cpu_convert((tn_block){cells, 0, p->size}, p->compute, tn_block_of(row), row.dtype,
                           1, width);
        if (so_far) apply(p->combine, line, so_far, cells, width);
        so_far = so_far ? line : cells;
    }
}

/* Where windows are close together it is cheaper to compute them at every position, and keep some.
 * `spare` is scratch. */
static void combine_columns(const pooler *p, char *out, char *lines, int64_t count, int64_t width,
                            char *spare) {
    const tn_pooling_options *options = &p->pooling->options;
    const int64_t size = p->size, kernel = options->kernel[1];
    const int64_t stride = options->window.stride[1], step = options->window.dilation[1] * size;
    const tn_block compact = {out, width * size, size};
    tn_block windows = {lines, p->line * size, stride * size};
    if (kernel > 1 && p->line <= 8 * width) {
        const int64_t cells = count * p->line - (kernel - 1) * options->window.dilation[1];
        for (int64_t v = 1; v < kernel; v++)
            apply(p->combine, spare, v == 1 ? lines : spare, lines + v * step, cells);
        windows.data = spare;
        tn_cpu_move(compact, windows, count, width, size);
        return;
    }
    tn_cpu_move(compact, windows, count, width, size);
    for (int64_t v = 1; v < kernel; v++) {
        windows.data += step;
        tn_cpu_move((tn_block){spare, width * size, size}, windows, count, width, size);
        apply(p->combine, out, out, spare, count * width);
    }
}

static void divide(const pooler *p, char *sums, int64_t first, int64_t count, tn_range outputs,
                   char *divisors) {
    const tn_pooling *pooling = p->pooling;
    const int64_t width = outputs.count, height = pooling->y->sizes[2];
    int64_t previous = -1;
    for (int64_t r = 0, i = first % height; r < count; r++, i = i + 1 < height ? i + 1 : 0) {
        const int64_t rows = tn_cells_counted(pooling, 0, i);
        char *row = divisors + r * width * p->size;
        if (rows == previous) memcpy(row, row - width * p->size, (size_t)(width * p->size));
        for (int64_t j = 0; rows != previous && j < width; j++) {
            const double cells =
                (double)rows * (double)tn_cells_counted(pooling, 1, outputs.first + j);
            if (p->compute == TN_FLOAT32)
                ((float *)row)[j] = (float)cells;
            else
                ((double *)row)[j] = cells;
        }
        previous = rows;
    }
    apply(tn_cpu_loop(TN_OP_divide, p->compute), sums, sums, divisors, count * width);
}

/* As in PyTorch: the first cell that equals the maximum, or the last NaN. */
static void find_maxima(const pooler *p, int64_t row, tn_range outputs, const char *maxima,
                        char *cells, bool *flags) {
    const tn_pooling *pooling = p->pooling;
    const tn_window *window = &pooling->options.window;
    const int64_t width = outputs.count, i = row % pooling->y->sizes[2];
    const tn_matrix image = image_of(pooling, row);
    const tn_range taps = tn_pooled_taps(pooling, 0, i, 0);
    int64_t *indices =
        (int64_t *)pooling->indices->data + row * pooling->y->sizes[3] + outputs.first;
    for (int64_t j = 0; j < width; j++) indices[j] = -1;
    for (int64_t u = taps.first; u < taps.first + taps.count; u++)
        for (int64_t v = 0; v < pooling->options.kernel[1]; v++) {
            const int64_t y = tn_window_start(pooling, 0, i) + u * window->dilation[0];
            const int64_t x = tn_window_start(pooling, 1, outputs.first) + v * window->dilation[1],
                          step = window->stride[1];
            const tn_range js = tn_inside(x, step, width, pooling->x->sizes[3]);
            if (js.count == 0) continue;
            tn_block from = tn_block_of(tn_matrix_at(image, y, x + js.first * step));
            from.col_stride *= js.count > 1 ? step : 0;
            tn_cpu_convert((tn_block){cells, 0, p->size}, p->compute, from, image.dtype, 1,
                           js.count);
            for (int nan = 0; nan < 2; nan++) {
                apply(tn_cpu_loop(nan ? TN_OP_not_equal : TN_OP_equal, p->compute), flags, cells,
                      nan ? cells : maxima + js.first * p->size, js.count);
                for (int64_t j = js.first; j < js.first + js.count; j++)
                    if (flags[j - js.first] && (nan || indices[j] < 0))
                        indices[j] = y * pooling->x->sizes[3] + x + j * step;
            }
        }
}

static void pool_rows(const pooler *p, int64_t piece, int64_t begin, int64_t end, int slot) {
    const tn_pooling *pooling = p->pooling;
    const tn_tensor *y = pooling->y;
    tn_range outputs;
    tn_cut_piece(&p->pieces, &piece, &outputs.first, &outputs.count);
    const int64_t size = p->size, height = y->sizes[2], width = outputs.count;
    const int64_t origin = tn_window_start(pooling, 1, outputs.first);
    const tn_range cells = tn_inside(origin, 1, p->line, pooling->x->sizes[3]);
    const tn_range cols = {origin + cells.first, cells.count};
    char *lines = tn_scratch_of(&p->scratch, slot), *spare = lines + p->block_bytes;
    char *pooled = spare + p->block_bytes, *flags = pooled + p->block_bytes;
    char *inside = lines + cells.first * size;
    if (cells.count < p->line) fill_identity(p, lines, p->lines * p->line);
    tn_matrix image = image_of(pooling, begin);
    for (int64_t row = begin, i = begin % height; row < end; row += p->lines) {
        const int64_t count = tn_min(end - row, p->lines);
        if (p->keeps_rows) {
            const tn_tensor *x = pooling->x;
            const int64_t cell = tn_itemsize(x->dtype), length = x->sizes[3];
            tn_cpu_convert(
                (tn_block){inside, p->line * size, size}, p->compute,
                (tn_block){x->data + (row * length + cols.first) * cell, length * cell, cell},
                x->dtype, count, cols.count);
        }
        for (int64_t r = 0; !p->keeps_rows && r < count; r++, i++) {
            if (i == height) i = 0, image = image_of(pooling, row + r);
            combine_rows(p, image, i, cols, inside + r * p->line * size, spare);
        }
        char *to = y->data + (row * y->sizes[3] + outputs.first) * tn_itemsize(y->dtype);
        char *out = y->dtype == p->compute ? to : pooled;
        combine_columns(p, out, lines, count, width, spare);
        if (pooling->average) divide(p, out, row, count, outputs, spare);
        for (int64_t r = 0; pooling->indices && r < count; r++)
            find_maxima(p, row + r, outputs, out + r * width * size, spare, (bool *)flags);
        if (out != to) tn_cpu_cast(to, y->dtype, out, p->compute, count * width);
    }
}

static void pool_items(void *context, int64_t begin, int64_t end, int slot) {
    const pooler *p = context;
    for (int64_t piece = begin / p->rows; piece * p->rows < end; piece++)
        pool_rows(p, piece, tn_max(begin - piece * p->rows, 0),
                  tn_min(end - piece * p->rows, p->rows), slot);
}

/* A piece is several windows long, so that few cells are shared with its neighbours. */
static void cut_rows(pooler *p, int64_t span) {
    const int64_t width = p->pooling->y->sizes[3], stride = p->pooling->options.window.stride[1];
    const int64_t cells = tn_max(PIECE_BYTES / p->size, 8 * span);
    p->pieces = tn_cut_evenly(width, 1, tn_max(cells / stride, LEAST_OUTPUTS));
    p->lines = tn_min(p->rows, tn_max(BLOCK_BYTES / (p->line * p->size), 1));
    if (p->pieces.pieces > 1) p->line = (tn_cut_start(&p->pieces, 1) - 1) * stride + span;
}

tn_status tn_cpu_pool(const tn_pooling *pooling) {
    if (pooling->adaptive || !pooling->y->contiguous) return tn_pool_in_lanes(NULL, pooling);
    const tn_pooling_options *options = &pooling->options;
    const tn_window *window = &options->window;
    const int64_t width = pooling->y->sizes[3];
    const int64_t span = (options->kernel[1] - 1) * window->dilation[1] + 1;
    pooler p;
    p.pooling = pooling;
    p.rows = pooling->y->count / width;
    p.compute = tn_pooling_dtype(pooling, tn_max(options->kernel[0], options->kernel[1]));
    p.size = tn_itemsize(p.compute);
    p.keeps_rows = options->kernel[0] == 1 && window->stride[0] == 1 && pooling->x->contiguous;
    p.combine = tn_cpu_loop(pooling->average ? TN_OP_add : TN_OP_maximum, p.compute);
    if (tn_is_integer(p.compute))
        tn_cpu_cast(p.identity, p.compute, &(int64_t){tn_integer_min(p.compute)}, TN_INT64, 1);
    else
        tn_cpu_cast(p.identity, p.compute,
                    &(double){pooling->average || p.compute == TN_BOOL ? 0 : -INFINITY}, TN_FLOAT64,
                    1);
    p.line =
        tn_max(window->padding[1] + pooling->x->sizes[3], (width - 1) * window->stride[1] + span);
    if (p.line > INT64_C(1) << 44)
        return tn_fail(TN_ERR_NOMEM, "pooling: no memory for a row of %lld", (long long)p.line);
    cut_rows(&p, span);
    p.block_bytes = tn_round_up(p.lines * p.line * p.size, 64);
    const double taps = (double)options->kernel[0] + (double)options->kernel[1];
    const int64_t outputs = tn_cut_start(&p.pieces, 1), items = p.rows * p.pieces.pieces;
    const double each = taps * (4 + (double)(p.line * p.size) / 100) + (double)outputs;
    const int threads = (int)tn_min(tn_threads_for((double)items * each), items);
    TN_TRY(tn_scratch_begin(&p.scratch, 3 * p.block_bytes + outputs, threads));
    tn_parallel_for(items, threads, pool_items, &p);
    tn_scratch_end(&p.scratch);
    return TN_OK;
}
