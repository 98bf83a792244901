/* Resampling of a height and a width. One kernel does both: it sums weighted rows. Along the width,
 * a position's channels are such a row; where they are few, several lines of the image are first
 * transposed into the lanes. The lines of all planes are numbered through, and a thread takes a
 * band of them through both passes while it is in the cache. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/move.h"
#include "cpu/shared/scratch.h"
#include "cpu/signal/signal_kernels.h"

enum {
    LINES = 32,             /* That are transposed together. */
    MANY_CHANNELS = 8,      /* From here on, none are. */
    PIECE_ELEMENTS = 128,   /* Of each such line, on the longer side. */
    LONG_PIXEL = 128,       /* Bytes that are worth a call to copy. */
    BAND_BYTES = 96 * 1024, /* Between the passes. */
    MOST_STAGED = 1 << 22,  /* Elements of x, beside those that one output needs. */
};

typedef struct {
    const tn_stretch *stretch;
    tn_taps taps;     /* Without spans or weights if each piece writes its own. */
    int64_t from, to; /* The axis's length in x and in y. */
    bool changes;
    tn_storage *memory;
} axis;

/* Tables of taps */

typedef struct {
    const tn_stretch *stretch;
    const tn_taps *taps;
    bool narrows;
    int64_t origin; /* The row of the matrix that the table starts with. */
} table_job;

/* A row is written in float64, and may then become float32 in the first half of its room. */
TN_INLINE void narrow_row(double *row, tn_span span) {
    for (int64_t k = 0; k < span.end - span.first; k++) ((float *)row)[k] = (float)row[k];
}

TN_INLINE void write_rows_of(const table_job *j, int filter, int64_t begin, int64_t end) {
    tn_stretch stretch = *j->stretch;
    stretch.filter = filter;
    const tn_taps taps = *j->taps;
    for (int64_t i = begin; i < end; i++) {
        double *row = (double *)taps.weights + i * taps.width;
        const tn_span span = taps.spans[i] = tn_write_taps(row, &stretch, j->origin + i);
        if (j->narrows) narrow_row(row, span);
    }
}

/* For one long signal the table is most of the work, so the usual filters get loops of their own.
 */
static void write_rows(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const table_job *j = context;
    switch (j->stretch->filter) {
    case TN_FILTER_NEAREST: write_rows_of(j, TN_FILTER_NEAREST, begin, end); break;
    case TN_FILTER_LINEAR: write_rows_of(j, TN_FILTER_LINEAR, begin, end); break;
    default: write_rows_of(j, j->stretch->filter, begin, end);
    }
}

static int64_t table_bytes(int64_t rows, int64_t width) {
    return rows * ((int64_t)sizeof(tn_span) + width * (int64_t)sizeof(double));
}

static tn_taps table_at(char *memory, int64_t rows, int64_t width) {
    return (tn_taps){(tn_span *)memory, memory + table_bytes(rows, 0), width};
}

static tn_status new_table(axis *a, int64_t rows, int64_t width) {
    TN_TRY(tn_storage_new(&a->memory, (size_t)table_bytes(rows, width), NULL));
    a->taps = table_at(a->memory->data, rows, width);
    return TN_OK;
}

/* Moves `rows` on to the rows that have this column. */
static void advance(tn_span *rows, const tn_span *spans, int64_t count, int64_t column) {
    while (rows->first < count && spans[rows->first].end <= column) rows->first++;
    while (rows->end < count && spans[rows->end].first <= column) rows->end++;
}

static tn_status transpose_table(axis *a) {
    const axis old = *a;
    int64_t width = 1;
    tn_span rows = {0, 0};
    for (int64_t column = 0; column < a->to; column++) {
        advance(&rows, old.taps.spans, a->from, column);
        width = tn_max(width, rows.end - rows.first);
    }
    TN_TRY(new_table(a, a->to, width));
    const double *weights = (const double *)old.taps.weights;
    rows = (tn_span){0, 0};
    for (int64_t column = 0; column < a->to; column++) {
        advance(&rows, old.taps.spans, a->from, column);
        a->taps.spans[column] = rows;
        double *transposed = (double *)a->taps.weights + column * width;
        for (int64_t i = rows.first; i < rows.end; i++)
            *transposed++ = weights[i * old.taps.width + column - old.taps.spans[i].first];
    }
    tn_storage_release(old.memory);
    return TN_OK;
}

/* The caller releases the axis's memory, if it has any, whatever the status. */
static tn_status plan_axis(axis *a, const tn_resampling *task, int which) {
    const tn_stretch *s = &task->axes[which];
    *a = (axis){.stretch = s,
                .taps.width = tn_most_taps(s),
                .from = task->x->sizes[1 + which],
                .to = task->y->sizes[1 + which],
                .changes = !tn_is_identity(s)};
    if (!a->changes) return TN_OK;
    /* A lone line uses each tap once, so a whole table would only outgrow the cache. */
    if (!task->transposed && tn_is_identity(&task->axes[0]) &&
        task->y->sizes[0] * task->y->sizes[1] == 1)
        return TN_OK;
    TN_TRY(new_table(a, s->outputs, a->taps.width));
    const int threads = tn_threads_for(4.0 * (double)s->outputs * (double)(a->taps.width + 1));
    const bool narrows = task->compute == TN_FLOAT32;
    tn_parallel_for(s->outputs, threads, write_rows,
                    &(table_job){s, &a->taps, narrows && !task->transposed, 0});
    if (task->transposed) TN_TRY(transpose_table(a));
    for (int64_t i = 0; narrows && task->transposed && i < a->to; i++)
        narrow_row((double *)a->taps.weights + i * a->taps.width, a->taps.spans[i]);
    return TN_OK;
}

static tn_span span_at(const axis *a, int64_t i) {
    return a->taps.spans ? a->taps.spans[i] : tn_span_of(a->stretch, i);
}

/* The positions of x that [begin, end) of y are made of, where both count on through planes. */
static tn_span sources(const axis *a, int64_t begin, int64_t end) {
    if (!a->changes) return (tn_span){begin, end};
    return (tn_span){begin / a->to * a->from + span_at(a, begin % a->to).first,
                     (end - 1) / a->to * a->from + span_at(a, (end - 1) % a->to).end};
}

static int64_t most_sources(const axis *a, int64_t total, int64_t step) {
    int64_t most = 0;
    for (int64_t begin = 0; begin < total; begin += step) {
        const tn_span span = sources(a, begin, tn_min(begin + step, total));
        most = tn_max(most, span.end - span.first);
    }
    return most;
}

/* The passes */

enum { PIECE_TAPS, PIECE_IN, PIECE_OUT, WIDENED, BETWEEN, UNROUNDED, BUFFERS };

typedef struct {
    const tn_resampling *task;
    const tn_signal_kernels *kernels;
    axis down, across;
    int64_t channels, size; /* `size` is that of an element as it is computed. */
    int64_t lines, band;    /* Of y: all of them, and those of one item. */
    int64_t piece, pieces;  /* The positions along y's width that are done together. */
    int64_t offsets[BUFFERS];
    tn_scratch scratch;
} job;

/* Whole lines, one after another. */
typedef struct {
    char *data;
    tn_dtype dtype;
} lines;

static lines lines_of(const tn_tensor *t, int64_t first) {
    return (lines){t->data + first * t->sizes[2] * t->sizes[3] * tn_itemsize(t->dtype), t->dtype};
}

static char *buffer(const job *j, int slot, int which) {
    return tn_scratch_of(&j->scratch, slot) + j->offsets[which];
}

/* One piece of each of `count` lines, along the width. */
static void stretch_piece(const job *j, lines dst, lines src, int64_t count, int64_t piece,
                          int slot) {
    const tn_dtype compute = j->task->compute;
    const int64_t begin = piece * j->piece, end = tn_min(begin + j->piece, j->across.to);
    tn_taps taps = j->across.taps;
    if (taps.spans) {
        taps.spans += begin;
        taps.weights += begin * taps.width * (int64_t)sizeof(double);
    } else {
        taps = table_at(buffer(j, slot, PIECE_TAPS), end - begin, taps.width);
        write_rows(&(table_job){j->across.stretch, &taps, compute == TN_FLOAT32, begin}, 0,
                   end - begin, slot);
    }
    const tn_span span = {taps.spans[0].first, taps.spans[end - begin - 1].end};
    const int64_t channels = j->channels, together = channels < MANY_CHANNELS ? LINES : 1;
    const int64_t from_size = tn_itemsize(src.dtype), to_size = tn_itemsize(dst.dtype);
    const int64_t from_line = j->across.from * channels * from_size;
    const int64_t to_line = j->across.to * channels * to_size;
    for (int64_t line = 0; line < count; line += together) {
        const int64_t n = tn_min(together, count - line);
        char *const from = src.data + line * from_line + span.first * channels * from_size;
        char *const to = dst.data + line * to_line + begin * channels * to_size;
        char *const in = n == 1 && src.dtype == compute ? from : buffer(j, slot, PIECE_IN);
        char *const out = n == 1 && dst.dtype == compute ? to : buffer(j, slot, PIECE_OUT);
        if (in != from && span.end > span.first)
            tn_cpu_convert((tn_block){in, j->size, n * j->size}, compute,
                           (tn_block){from, from_line, from_size}, src.dtype, n,
                           (span.end - span.first) * channels);
        j->kernels->combine(out, in, n * channels, &taps, 0, end - begin, span.first);
        if (out != to)
            tn_cpu_convert((tn_block){to, to_line, to_size}, dst.dtype,
                           (tn_block){out, j->size, n * j->size}, compute, n,
                           (end - begin) * channels);
    }
}

static void stretch_across(const job *j, lines dst, lines src, int64_t count, int slot) {
    for (int64_t piece = 0; piece < j->pieces; piece++)
        stretch_piece(j, dst, src, count, piece, slot);
}

/* Lines [begin, end) of y's height, which are `length` long, from their sources. */
static void stretch_down(const job *j, lines dst, lines src, int64_t length, int64_t begin,
                         int64_t end, int slot) {
    const tn_dtype compute = j->task->compute;
    const axis *a = &j->down;
    const tn_span span = sources(a, begin, end);
    char *const in = src.dtype == compute ? src.data : buffer(j, slot, WIDENED);
    char *const out = dst.dtype == compute ? dst.data : buffer(j, slot, UNROUNDED);
    if (in != src.data)
        tn_cpu_cast(in, compute, src.data, src.dtype, (span.end - span.first) * length);
    for (int64_t plane = begin / a->to, line = begin; line < end; line = ++plane * a->to)
        j->kernels->combine(out + (line - begin) * length * j->size, in, length, &a->taps,
                            line - plane * a->to, tn_min(end - plane * a->to, a->to),
                            span.first - plane * a->from);
    if (out != dst.data) tn_cpu_cast(dst.data, dst.dtype, out, compute, (end - begin) * length);
}

/* The width has its pass on the side where there are fewer lines. */
static bool is_across_first(const job *j) { return j->down.to > j->down.from; }

static void resample_items(void *context, int64_t first, int64_t last, int slot) {
    const job *j = context;
    const int64_t parts = j->down.changes ? 1 : j->pieces;
    const lines between = {buffer(j, slot, BETWEEN), j->task->compute};
    for (int64_t item = first; item < last; item++) {
        const int64_t begin = item / parts * j->band, end = tn_min(begin + j->band, j->lines);
        const tn_span span = sources(&j->down, begin, end);
        const lines x = lines_of(j->task->x, span.first), y = lines_of(j->task->y, begin);
        if (!j->down.changes) {
            stretch_piece(j, y, x, end - begin, item % parts, slot);
        } else if (!j->across.changes) {
            stretch_down(j, y, x, j->across.to * j->channels, begin, end, slot);
        } else if (is_across_first(j)) {
            stretch_across(j, between, x, span.end - span.first, slot);
            stretch_down(j, y, between, j->across.to * j->channels, begin, end, slot);
        } else {
            stretch_down(j, between, x, j->across.from * j->channels, begin, end, slot);
            stretch_across(j, y, between, end - begin, slot);
        }
    }
}

static int64_t pixel_bytes(const job *j) { return j->channels * tn_itemsize(j->task->x->dtype); }

/* Where each result is a copy of one pixel, it is cheapest to fetch just those: if most are passed
 * over, or if each is long. */
static bool picks(const job *j) {
    const tn_resampling *task = j->task;
    if (task->transposed || task->x->dtype != task->y->dtype || !j->across.taps.spans ||
        j->across.taps.width != 1 || (j->down.changes && j->down.taps.width != 1))
        return false;
    return pixel_bytes(j) >= LONG_PIXEL ||
           (j->channels == 1 && j->across.to >= LINES && j->across.to <= j->across.from &&
            j->down.to <= j->down.from);
}

TN_INLINE void pick_line(char *y, const char *x, const tn_span *spans, int64_t count, size_t size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) memcpy(y + i * size, x + spans[i].first * size, size);
}

static void pick_lines(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    for (int64_t line = begin; line < end; line++) {
        const char *x = lines_of(j->task->x, sources(&j->down, line, line + 1).first).data;
        char *y = lines_of(j->task->y, line).data;
        switch (pixel_bytes(j)) {
        case 1: pick_line(y, x, j->across.taps.spans, j->across.to, 1); break;
        case 2: pick_line(y, x, j->across.taps.spans, j->across.to, 2); break;
        case 4: pick_line(y, x, j->across.taps.spans, j->across.to, 4); break;
        case 8: pick_line(y, x, j->across.taps.spans, j->across.to, 8); break;
        default: pick_line(y, x, j->across.taps.spans, j->across.to, (size_t)pixel_bytes(j));
        }
    }
}

/* Likewise where each is made of two by two float32 elements. The sums are those of the passes. */
static bool samples(const job *j) {
    const tn_resampling *task = j->task;
    return !task->transposed && task->x->dtype == TN_FLOAT32 && task->y->dtype == TN_FLOAT32 &&
           task->compute == TN_FLOAT32 && j->channels == 1 && j->down.changes &&
           !is_across_first(j) && j->across.taps.spans && j->down.taps.width <= 2 &&
           j->across.taps.width <= 2 && j->across.from >= 7 * j->across.to;
}

TN_INLINE float sum_of_two(const float *weights, float first, float second, bool both) {
    return both ? weights[0] * first + weights[1] * second : weights[0] * first;
}

TN_INLINE void sample_line(float *restrict y, const float *top, const float *down, const axis *a,
                           bool two_rows) {
    const float *bottom = two_rows ? top + a->from : top, *weights = (const float *)a->taps.weights;
    for (int64_t i = 0; i < a->to; i++, weights += 2 * a->taps.width) {
        const int64_t left = a->taps.spans[i].first, right = a->taps.spans[i].end - 1;
        y[i] = sum_of_two(weights, sum_of_two(down, top[left], bottom[left], two_rows),
                          sum_of_two(down, top[right], bottom[right], two_rows), right > left);
    }
}

static void sample_lines(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_taps *taps = &j->down.taps;
    for (int64_t line = begin; line < end; line++) {
        const tn_span rows = sources(&j->down, line, line + 1);
        const float *x = (const float *)lines_of(j->task->x, rows.first).data;
        const float *down = (const float *)taps->weights + line % j->down.to * 2 * taps->width;
        float *y = (float *)lines_of(j->task->y, line).data;
        if (rows.end - rows.first == 2)
            sample_line(y, x, down, &j->across, true);
        else
            sample_line(y, x, down, &j->across, false);
    }
}

/* The outputs whose sources may be staged together, if each source is this many elements. */
static int64_t most_staged(const axis *a, int64_t length) {
    const double sources = (double)(MOST_STAGED / length + a->taps.width);
    return tn_max((int64_t)(sources * fmin(1, (double)a->to / (double)a->from)), 1);
}

/* The lines of y in a band, for lines of this many elements between the passes. */
static int64_t choose_band(const job *j, int64_t length, int threads) {
    const bool transposes = j->across.changes && j->channels < MANY_CHANNELS;
    if (!j->down.changes) return transposes ? LINES : 1;
    int64_t between = BAND_BYTES / (length * j->size);
    between = transposes ? tn_max(between / LINES, 1) * LINES : tn_max(between, 1);
    if (is_across_first(j)) { /* Neighbouring bands both do the lines that their filters share. */
        const int64_t shared = j->across.changes ? j->down.taps.width : 0;
        between = tn_max(between - shared, tn_max(4 * shared, 1));
        between = (int64_t)((double)between * (double)j->down.to / (double)j->down.from);
    } else if (j->task->x->dtype != j->task->compute) {
        between = tn_min(between, most_staged(&j->down, length));
    }
    return tn_min(between, tn_ceil_div(j->lines, threads));
}

static tn_status run(job *j) {
    const tn_resampling *task = j->task;
    const tn_parallel_body direct = picks(j) ? pick_lines : samples(j) ? sample_lines : NULL;
    if (direct) {
        const int threads = (int)tn_min(
            j->lines, tn_threads_for((double)task->y->count / (j->channels > 1 ? 16 : 1)));
        tn_parallel_for(j->lines, threads, direct, j);
        return TN_OK;
    }
    const double touched = (double)task->x->count + (double)task->y->count;
    int threads = tn_threads_for(touched * (j->lines < 4 ? 3 : 0.25));
    const int64_t length = (is_across_first(j) ? j->across.to : j->across.from) * j->channels;
    int64_t elements[BUFFERS] = {0};
    j->band = choose_band(j, length, threads);
    if (j->across.changes) {
        const int64_t together = j->channels < MANY_CHANNELS ? tn_min(LINES, j->lines) : 1;
        const double shrinkage = fmin(1, (double)j->across.to / (double)j->across.from);
        const int64_t most = together * j->channels, room = PIECE_ELEMENTS * LINES / most;
        j->piece = tn_round_up((int64_t)((double)room * shrinkage) + 1, 16);
        j->piece = tn_min(j->piece, most_staged(&j->across, most));
        j->pieces = tn_ceil_div(j->across.to, j->piece);
        if (together > 1 || task->x->dtype != task->compute)
            elements[PIECE_IN] = most_sources(&j->across, j->across.to, j->piece) * most;
        if (!j->across.taps.spans)
            elements[PIECE_TAPS] =
                table_bytes(tn_min(j->piece, j->across.to), j->across.taps.width) / j->size;
        elements[PIECE_OUT] = tn_min(j->piece, j->across.to) * most;
    }
    if (j->down.changes) {
        const int64_t read = most_sources(&j->down, j->lines, j->band);
        if (j->across.changes) elements[BETWEEN] = (is_across_first(j) ? read : j->band) * length;
        if (task->x->dtype != task->compute) elements[WIDENED] = read * length;
        if (task->y->dtype != task->compute) elements[UNROUNDED] = j->band * length;
    }
    int64_t nbytes = 0;
    for (int k = 0; k < BUFFERS; k++) {
        j->offsets[k] = nbytes;
        nbytes += tn_round_up(elements[k] * j->size, 64);
    }
    const int64_t items = tn_ceil_div(j->lines, j->band) * (j->down.changes ? 1 : j->pieces);
    threads = (int)tn_min(threads, items);
    TN_TRY(tn_scratch_begin(&j->scratch, nbytes, threads));
    tn_parallel_for(items, threads, resample_items, j);
    tn_scratch_end(&j->scratch);
    return TN_OK;
}

tn_status tn_cpu_resample(const tn_resampling *task) {
    const tn_tensor *x = task->x, *y = task->y;
    if (tn_is_identity(&task->axes[0]) && tn_is_identity(&task->axes[1])) {
        tn_cpu_cast(y->data, y->dtype, x->data, x->dtype, y->count);
        return TN_OK;
    }
    job j;
    j.task = task;
    j.kernels = tn_signal_kernels_of(task->compute);
    j.channels = y->sizes[3];
    j.size = tn_itemsize(task->compute);
    j.lines = y->sizes[0] * y->sizes[1];
    j.across.memory = NULL;
    tn_status status = plan_axis(&j.down, task, 0);
    if (status == TN_OK) status = plan_axis(&j.across, task, 1);
    if (status == TN_OK) status = run(&j);
    if (j.down.memory) tn_storage_release(j.down.memory);
    if (j.across.memory) tn_storage_release(j.across.memory);
    return status;
}
