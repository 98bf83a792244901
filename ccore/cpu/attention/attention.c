/* Attention without the matrix of scores: keys come a block at a time, and the softmax keeps a
 * running maximum and total.
 *
 * A panel of queries is computed transposed, one query in each lane. The softmax then runs down
 * columns, and keys and values are the GEMM kernel's left operand, which needs no packing. A few
 * queries would leave most lanes idle, so each of those has a row, and together they read the keys
 * and values once, where they lie.
 *
 * Many keys are cut into spans, whose softmaxes start afresh and are merged in order. Only shapes
 * decide the cuts, so threads that have too few queries to share can share the spans. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/attention/scores.h"
#include "cpu/map/cast.h"
#include "cpu/shared/scratch.h"

enum { SPAN_KEYS = 1024, MOST_HEAD_BYTES = 4 << 20, MOST_SPANS = 32 };

/* The regions of a thread's scratch. The first three make a part: what some keys give a panel. */
enum { GREATEST, TOTAL, OUT, NEXT_PART, QUERIES, SCORES, MASK, SPARE, COPIES, REGIONS };

typedef struct {
    const tn_attention_problem *problem;
    const tn_batch *batch;
    const tn_gemm_kernels *gemm;
    const tn_attention_kernels *softmax;
    bool in_rows; /* Whether the queries are, which then make one panel. */
    bool stages;  /* Whether those need copies of the keys or the values. */
    int64_t size, panel, panels;
    int64_t tile, span, spans; /* Of keys. */
    double streamed_bytes;     /* Of all heads' keys and values, where they are read in place. */
    int64_t offsets[REGIONS + 1];
    int64_t copy_bytes[2]; /* Of a head's compact keys and values, or 0 where none are made. */
    char *parts, *copies;  /* Where threads share them: for each span, and for each head. */
    tn_scratch scratch;
} attender;

/* A panel's queries, and its thread's scratch. */
typedef struct {
    tn_attention_problem problem;
    int64_t first, count;
    char *scratch;
} panel;

static char *region(const attender *a, const panel *q, int which) {
    return q->scratch + a->offsets[which];
}

static int64_t part_bytes(const attender *a) { return a->offsets[NEXT_PART]; }

static int64_t row_bytes(const attender *a, int64_t count) {
    return tn_round_up(count * a->size, 64);
}

/* Queries in lanes share the first state. Each row has its own, a cache line after the last. */
static tn_softmax_state state_in(const attender *a, char *part, int64_t row) {
    part += 64 * row;
    return (tn_softmax_state){part + a->offsets[GREATEST], part + a->offsets[TOTAL]};
}

static int64_t lanes_of(const attender *a, const panel *q) {
    return tn_round_up(q->count, a->gemm->lanes);
}

/* A part's results have a column or a row for each query. */
typedef struct {
    tn_block block;
    int64_t rows, cols;
} results;

static results results_in(const attender *a, const panel *q, char *part) {
    const int64_t cols = lanes_of(a, q), width = a->problem->out_width;
    char *data = part + a->offsets[OUT];
    return a->in_rows ? (results){{data, row_bytes(a, width), a->size}, q->count, width}
                      : (results){{data, cols * a->size, a->size}, width, cols};
}

static inline void start_softmax(const attender *a, tn_softmax_state state, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        if (a->size == 4)
            ((float *)state.greatest)[j] = -INFINITY, ((float *)state.total)[j] = 0;
        else
            ((double *)state.greatest)[j] = -INFINITY, ((double *)state.total)[j] = 0;
}

/* Looks at every `step`th column. */
static bool has_nan(tn_block x, int64_t size, int64_t rows, int64_t cols, int64_t step) {
    bool found = false;
    for (int64_t j = 0; j < cols; j += step)
        for (int64_t i = 0; i < rows; i++) {
            const void *at = tn_block_at(x, i, j).data;
            found |= size == 4 ? isnan(*(const float *)at) : isnan(*(const double *)at);
        }
    return found;
}

/* Keys from `start` to `end`, for queries in lanes. */
static void attend_in_lanes(const attender *a, const panel *q, int64_t start, int64_t end,
                            char *part) {
    const tn_attention_problem *p = &q->problem;
    const int64_t size = a->size, cols = lanes_of(a, q), stride = cols * size;
    const tn_block queries = {region(a, q, QUERIES), stride, size};
    const tn_block scores = {region(a, q, SCORES), stride, size};
    const tn_block out = results_in(a, q, part).block;
    const tn_softmax_state state = state_in(a, part, 0);
    char *spare = region(a, q, SPARE);
    start_softmax(a, state, cols);
    if (end <= start) memset(out.data, 0, (size_t)(p->out_width * stride));
    for (int64_t key = start; key < end; key += TN_TILE_KEYS) {
        const int64_t rows = tn_min(end - key, TN_TILE_KEYS);
        const int64_t diagonal = tn_tile_diagonal(p, key, q->first);
        const tn_block k =
            tn_compact_rows(p->compute, tn_matrix_at(p->k, key, 0), rows, p->width, spare);
        tn_score_tile(p, scores, k, queries, key, rows, q->first, q->count, region(a, q, MASK));
        a->softmax->columns(scores, rows, cols, diagonal, state, out.data,
                            key > start ? p->out_width : 0);
        const tn_block v =
            tn_compact_rows(p->compute, tn_matrix_at(p->v, key, 0), rows, p->out_width, spare);
        tn_sum_seen_keys(a->gemm, out, tn_turned(v), scores, p->out_width, cols, rows, diagonal,
                         key > start);
    }
}

/* Some rows of keys or values, where the products of a few rows can read them. */
static tn_matrix readable_rows(const attender *a, const panel *q, tn_matrix x, int64_t key,
                               int64_t rows, int64_t width) {
    const tn_dtype compute = q->problem.compute;
    x = tn_matrix_at(x, key, 0);
    if (!a->stages || tn_is_read_in_place(compute, x, q->problem.keys, width)) return x;
    const tn_matrix copy = {region(a, q, SPARE), row_bytes(a, width), a->size, compute};
    tn_gemm_stage(a->gemm, tn_block_of(copy), compute, x, rows, width);
    return copy;
}

/* Likewise for queries in rows. */
static void attend_in_rows(const attender *a, const panel *q, int64_t start, int64_t end,
                           char *part) {
    const tn_attention_problem *p = &q->problem;
    const tn_block queries = {region(a, q, QUERIES), row_bytes(a, p->width), a->size};
    const tn_block scores = {region(a, q, SCORES), row_bytes(a, a->tile), a->size};
    const tn_block out = results_in(a, q, part).block;
    for (int64_t i = 0; i < q->count; i++) start_softmax(a, state_in(a, part, i), 1);
    if (end <= start) memset(out.data, 0, (size_t)(q->count * out.row_stride));
    for (int64_t key = start; key < end; key += a->tile) {
        const int64_t count = tn_min(end - key, a->tile);
        const tn_matrix k = readable_rows(a, q, p->k, key, count, p->width);
        tn_few_rows_product(p->compute, scores, queries, tn_transposed(k), q->count, count,
                            p->width, false, a->streamed_bytes);
        tn_rescale(scores, p->compute, tn_score_scale(p), q->count, count);
        if (p->mask.data)
            tn_mask_scores(p->compute, scores, tn_matrix_at(p->mask, q->first, key), q->count,
                           count, region(a, q, MASK));
        for (int64_t i = 0; i < q->count; i++) {
            const int64_t seen =
                tn_min(tn_max(tn_visible_keys(p, q->first + i + 1) - key, 0), count);
            char *row = tn_block_at(scores, i, 0).data;
            if (seen)
                a->softmax->row(row, seen, state_in(a, part, i), tn_block_at(out, i, 0).data,
                                key > start ? p->out_width : 0);
            if (seen < count) memset(row + seen * a->size, 0, (size_t)((count - seen) * a->size));
        }
        const tn_matrix v = readable_rows(a, q, p->v, key, count, p->out_width);
        tn_few_rows_product(p->compute, out, scores, v, q->count, p->out_width, count, key > start,
                            a->streamed_bytes);
    }
}

/* Panels */

static void load_queries(const attender *a, const panel *q) {
    const tn_attention_problem *p = &q->problem;
    const tn_matrix given = tn_matrix_at(p->q, q->first, 0);
    if (a->in_rows) {
        const tn_block queries = {region(a, q, QUERIES), row_bytes(a, p->width), a->size};
        tn_cpu_convert(queries, p->compute, tn_block_of(given), p->q.dtype, q->count, p->width);
        tn_rescale(queries, p->compute, tn_query_scale(p), q->count, p->width);
    } else {
        const int64_t cols = lanes_of(a, q);
        const tn_block queries = {region(a, q, QUERIES), cols * a->size, a->size};
        tn_rows_to_lanes(p->compute, queries, given, q->count, p->width, region(a, q, SPARE));
        tn_rescale(queries, p->compute, tn_query_scale(p), p->width, cols);
    }
}

static int64_t keys_of(const panel *q) { return tn_visible_keys(&q->problem, q->first + q->count); }

static void attend_span(const attender *a, const panel *q, int64_t span, char *part) {
    const int64_t start = span * a->span, end = tn_min(start + a->span, keys_of(q));
    (a->in_rows ? attend_in_rows : attend_in_lanes)(a, q, start, end, part);
}

/* Writes a panel's results. `parts` has those of its spans, or is NULL. */
static void attend_panel(const attender *a, const panel *q, char *parts) {
    const tn_attention_problem *p = &q->problem;
    char *whole = parts ? parts : region(a, q, GREATEST);
    const results out = results_in(a, q, whole);
    const int64_t states = a->in_rows ? q->count : 1, rows_each = a->in_rows ? 1 : out.rows;
    if (!parts) load_queries(a, q), attend_span(a, q, 0, whole);
    for (int64_t span = 1; span * a->span < keys_of(q); span++) {
        char *part = parts ? parts + span * part_bytes(a) : region(a, q, NEXT_PART);
        if (!parts) attend_span(a, q, span, part);
        const tn_block more = results_in(a, q, part).block;
        for (int64_t i = 0; i < states; i++)
            a->softmax->merge(state_in(a, whole, i), tn_block_at(out.block, i, 0),
                              state_in(a, part, i), tn_block_at(more, i, 0).data, rows_each,
                              out.cols, a->in_rows);
    }
    /* A later value that is not finite, times its weight of 0, spoils the queries before it,
     * back to the first of a register tile. */
    const tn_block columns = a->in_rows ? tn_turned(out.block) : out.block;
    if (p->causal && q->count > 1 &&
        has_nan(columns, a->size, p->out_width, q->count, a->gemm->panel_cols)) {
        for (int64_t i = 0; i < q->count; i++)
            attend_panel(a, &(panel){*p, q->first + i, 1, q->scratch}, NULL);
        return;
    }
    if (p->statistics) {
        const tn_softmax_state state = state_in(a, whole, 0);
        const size_t nbytes = (size_t)(q->count * a->size);
        memcpy(p->statistics + q->first * a->size, state.greatest, nbytes);
        memcpy(p->statistics + (p->queries + q->first) * a->size, state.total, nbytes);
    }
    for (int64_t i = 0; i < states; i++)
        a->softmax->normalize(tn_block_at(out.block, i, 0), rows_each, out.cols,
                              state_in(a, whole, i).total, a->in_rows);
    tn_cpu_convert(tn_block_of(tn_matrix_at(p->out, q->first, 0)), p->out.dtype, tn_turned(columns),
                   p->compute, q->count, p->out_width);
}

/* Keys and values that are narrow or far apart are copied for each head. A line before a copy says
 * what it was made from. */

static int64_t copy_bytes(const attender *a, tn_matrix x, int64_t width) {
    const int64_t row = row_bytes(a, width), keys = a->problem->keys;
    const bool compact = tn_reads_as(x.dtype, a->problem->compute) && tn_abs(x.row_stride) <= row;
    return compact || a->panels < 2 || !keys || keys > MOST_HEAD_BYTES / row ? 0 : 64 + keys * row;
}

static int64_t head_bytes(const attender *a) { return a->copy_bytes[0] + a->copy_bytes[1]; }

/* Points a problem at a head's copies. It first makes so many of their rows, unless it has. */
static void use_copies(const attender *a, tn_attention_problem *p, char *copies, int64_t first,
                       int64_t rows) {
    for (int k = 0; k < 2; copies += a->copy_bytes[k++]) {
        if (!a->copy_bytes[k]) continue;
        tn_matrix *x = k ? &p->v : &p->k;
        const int64_t width = k ? p->out_width : p->width;
        const tn_matrix copy = {copies + 64, row_bytes(a, width), a->size, p->compute};
        char **source = (char **)copies;
        if (rows && (a->copies || *source != x->data))
            tn_gemm_stage(a->gemm, tn_block_of(tn_matrix_at(copy, first, 0)), p->compute,
                          tn_matrix_at(*x, first, 0), rows, width);
        if (!a->copies) *source = x->data;
        *x = copy;
    }
}

static void copy_heads(void *context, int64_t begin, int64_t end, int slot) {
    const attender *a = context;
    const int64_t keys = a->problem->keys;
    (void)slot;
    for (int64_t head = begin / keys; head * keys < end; head++) {
        tn_attention_problem p = tn_attention_item(a->problem, a->batch, head);
        const int64_t first = tn_max(begin - head * keys, 0);
        use_copies(a, &p, a->copies + head * head_bytes(a), first,
                   tn_min(end - head * keys, keys) - first);
    }
}

/* Sharing the work. Late queries come first: under a causal mask they take longest. */

static panel panel_of(const attender *a, int64_t item, int slot) {
    const int64_t head = item / a->panels, first = (a->panels - 1 - item % a->panels) * a->panel;
    return (panel){tn_attention_item(a->problem, a->batch, head), first,
                   tn_min(a->problem->queries - first, a->panel), tn_scratch_of(&a->scratch, slot)};
}

static void find_copies(const attender *a, panel *q, int64_t item) {
    if (a->copies)
        use_copies(a, &q->problem, a->copies + item / a->panels * head_bytes(a), 0, 0);
    else
        use_copies(a, &q->problem, region(a, q, COPIES), 0, a->problem->keys);
}

static void attend_spans(void *context, int64_t begin, int64_t end, int slot) {
    const attender *a = context;
    for (int64_t index = begin; index < end; index++) {
        const int64_t item = index / a->spans, span = index % a->spans;
        panel q = panel_of(a, item, slot);
        find_copies(a, &q, item);
        if (index == begin || !span) load_queries(a, &q);
        attend_span(a, &q, span, a->parts + index * part_bytes(a));
    }
}

static void attend_items(void *context, int64_t begin, int64_t end, int slot) {
    const attender *a = context;
    for (int64_t item = begin; item < end; item++) {
        panel q = panel_of(a, item, slot);
        if (!a->parts) find_copies(a, &q, item);
        attend_panel(a, &q, a->parts ? a->parts + item * a->spans * part_bytes(a) : NULL);
    }
}

/* Of `count` numbers for each query of a panel. */
static int64_t panel_bytes(const attender *a, int64_t count) {
    return a->panel * (a->in_rows ? row_bytes(a, count) : count * a->size);
}

static void lay_out_scratch(attender *a, bool shares_copies) {
    const tn_attention_problem *p = a->problem;
    const int64_t state = panel_bytes(a, 1), out = panel_bytes(a, p->out_width);
    const int64_t staged = a->tile * row_bytes(a, tn_max(p->width, p->out_width));
    a->copy_bytes[0] = copy_bytes(a, p->k, p->width);
    a->copy_bytes[1] = copy_bytes(a, p->v, p->out_width);
    const int64_t bytes[REGIONS] = {
        [GREATEST] = state,
        [TOTAL] = state,
        [OUT] = out,
        [NEXT_PART] = a->spans > 1 ? 2 * state + out : 0,
        [QUERIES] = panel_bytes(a, p->width),
        [SCORES] = panel_bytes(a, a->tile),
        [MASK] = p->mask.data ? panel_bytes(a, a->tile) : 0,
        [SPARE] = !a->in_rows ? tn_max(tn_gemm_slab_bytes(p->width, a->panel), staged)
                  : a->stages ? staged
                              : 0,
        [COPIES] = shares_copies ? 0 : head_bytes(a)};
    a->offsets[0] = 0;
    for (int i = 0; i < REGIONS; i++) a->offsets[i + 1] = a->offsets[i] + tn_round_up(bytes[i], 64);
}

static tn_status attend_all(attender *a, double nanoseconds) {
    const tn_attention_problem *p = a->problem;
    const int64_t heads = a->batch->count, items = heads * a->panels;
    int threads = tn_threads_for(nanoseconds);
    const bool shares_spans = a->spans > 1 && items < 4 * threads && items % threads;
    const int64_t count = shares_spans ? items * a->spans : items;
    threads = (int)tn_min(threads, count);
    const bool shares_copies = heads < threads;
    lay_out_scratch(a, shares_copies);
    const int64_t parts_bytes = shares_spans ? count * part_bytes(a) : 0;
    const int64_t copies_bytes = shares_copies ? heads * head_bytes(a) : 0;
    tn_storage *shared = NULL;
    if (parts_bytes + copies_bytes)
        TN_TRY(tn_storage_new(&shared, (size_t)(parts_bytes + copies_bytes), NULL));
    a->parts = parts_bytes ? shared->data : NULL;
    a->copies = copies_bytes ? shared->data + parts_bytes : NULL;
    const tn_status status = tn_scratch_begin(&a->scratch, a->offsets[REGIONS], threads);
    if (status == TN_OK) {
        if (a->copies) tn_parallel_for(heads * p->keys, threads, copy_heads, a);
        for (int slot = 0; !a->copies && slot < threads; slot++) {
            char *copies = tn_scratch_of(&a->scratch, slot) + a->offsets[COPIES];
            for (int k = 0; k < 2; copies += a->copy_bytes[k++])
                if (a->copy_bytes[k]) *(char **)copies = NULL;
        }
        /* A thread keeps to its own heads, unless they are few and their panels uneven. */
        const bool uneven = p->causal && heads < 4 * threads && nanoseconds > 1e4 * (double)count;
        (uneven ? tn_parallel_each : tn_parallel_for)(count, threads,
                                                      a->parts ? attend_spans : attend_items, a);
        if (a->parts)
            tn_parallel_for(items, (int)tn_min(tn_threads_for((double)parts_bytes / 16), threads),
                            attend_items, a);
        tn_scratch_end(&a->scratch);
    }
    if (shared) tn_storage_release(shared);
    return status;
}

/* Without a width, every score is the product of two zeros. */
static tn_status attend_widthless(const tn_attention_problem *problem, const tn_batch *batch) {
    static const double zero;
    tn_attention_problem zeros = *problem;
    tn_batch still = *batch;
    zeros.width = 1;
    zeros.q = zeros.k = (tn_matrix){(char *)&zero, 0, 0, problem->compute};
    for (int d = 0; d < still.ndim; d++) still.axes[d].strides[0] = still.axes[d].strides[1] = 0;
    return tn_cpu_attention(&zeros, &still);
}

static tn_status attend_in_float64(const tn_attention_problem *problem, const tn_batch *batch) {
    tn_attention_problem wide = *problem;
    wide.compute = TN_FLOAT64;
    return tn_cpu_attention(&wide, batch);
}

/* A row's own steps weigh most where the keys are few. Lanes must first widen narrow ones. */
static int64_t most_in_rows(const tn_attention_problem *p, int64_t lanes) {
    if (p->keys < 4096 / p->width) return tn_max(3 * lanes / 8, 1);
    return tn_reads_as(p->k.dtype, p->compute) ? 3 * lanes / 4 : lanes;
}

tn_status tn_cpu_attention(const tn_attention_problem *p, const tn_batch *batch) {
    if (p->compute == TN_FLOAT32 && p->scale &&
        (fabs(p->scale) > FLT_MAX || fabs(p->scale) < FLT_MIN))
        return attend_in_float64(p, batch);
    if (p->width == 0) return attend_widthless(p, batch);
    if (p->width > INT64_C(1) << 36)
        return tn_fail(TN_ERR_NOMEM, "attention: no memory for a width of %lld",
                       (long long)p->width);
    attender a;
    a.problem = p;
    a.batch = batch;
    a.gemm = tn_gemm_kernels_for(p->compute);
    a.softmax = tn_attention_kernels_for(p->compute);
    a.size = tn_itemsize(p->compute);
    a.in_rows = !p->statistics && p->queries <= most_in_rows(p, a.gemm->lanes);
    a.stages = !tn_is_read_in_place(p->compute, p->k, p->keys, p->width) ||
               !tn_is_read_in_place(p->compute, p->v, p->keys, p->out_width);
    a.panel = a.in_rows ? p->queries : TN_TILE_QUERIES;
    a.panels = tn_ceil_div(p->queries, a.panel);
    a.tile = a.in_rows && !a.stages ? SPAN_KEYS : TN_TILE_KEYS;
    a.span = tn_round_up(tn_max(tn_ceil_div(p->keys, MOST_SPANS), SPAN_KEYS), a.tile);
    a.spans = tn_ceil_div(p->keys, a.span);
    a.tile = tn_max(tn_min(a.tile, p->keys), 1);
    a.streamed_bytes = a.stages ? 0
                                : (double)batch->count * (double)p->keys *
                                      (double)(p->width + p->out_width) *
                                      (double)tn_itemsize(p->k.dtype);
    const double rows = (double)(a.in_rows ? 3 + p->queries : tn_max(p->queries, 16));
    const double each = 200 + tn_gemm_nanoseconds(p->compute, rows, (double)p->keys,
                                                  (double)(p->width + p->out_width + 24));
    return attend_all(&a, (double)batch->count * each);
}
