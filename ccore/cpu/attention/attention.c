/* Attention without the matrix of scores: keys come a block at a time, and the softmax keeps a
 * running maximum and total.
 *
 * A panel of queries is computed transposed, one query in each lane. The softmax then runs down
 * columns, and keys and values are the GEMM kernel's left operand, which needs no packing. A few
 * queries would leave most lanes idle, so they go one by one through matrix-vector products. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/attention/scores.h"
#include "cpu/map/cast.h"
#include "cpu/shared/scratch.h"

enum { ROW_KEYS = 1024, MOST_SINGLE_QUERIES = 3, MOST_HEAD_BYTES = 4 << 20 };

/* The regions of a thread's scratch. */
enum { GREATEST, TOTAL, QUERIES, SCORES, MASK, OUT, OTHER_OUT, SPARE, KEYS, VALUES, REGIONS };

typedef struct {
    const tn_attention_problem *problem;
    const tn_batch *batch;
    const tn_gemm_kernels *gemm;
    const tn_attention_kernels *softmax;
    int64_t size, panel, panels; /* A panel of 1 is a single query. */
    int64_t offsets[REGIONS + 1];
    tn_gemm_plan score_plan, value_plan;
    tn_scratch scratch;
} attender;

static tn_softmax_state start_softmax(const attender *a, char *const *at, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        if (a->size == 4)
            ((float *)at[GREATEST])[j] = -INFINITY;
        else
            ((double *)at[GREATEST])[j] = -INFINITY;
    memset(at[TOTAL], 0, (size_t)(count * a->size));
    return (tn_softmax_state){at[GREATEST], at[TOTAL]};
}

/* Looks at every `step`th column. */
static bool has_nan(tn_block x, int64_t rows, int64_t cols, int64_t step) {
    bool found = false;
    for (int64_t j = 0; j < cols; j += step)
        for (int64_t i = 0; i < rows; i++) {
            const void *at = tn_block_at(x, i, j).data;
            found |= x.col_stride == 4 ? isnan(*(const float *)at) : isnan(*(const double *)at);
        }
    return found;
}

static void attend_panel(const attender *a, const tn_attention_problem *p, int64_t first,
                         int64_t count, char *const *at) {
    const int64_t size = a->size, cols = tn_round_up(count, a->gemm->lanes), stride = cols * size;
    const tn_block queries = {at[QUERIES], stride, size}, scores = {at[SCORES], stride, size};
    const tn_block out = {at[OUT], stride, size};
    const tn_softmax_state state = start_softmax(a, at, cols);
    tn_rows_to_lanes(p->compute, queries, tn_matrix_at(p->q, first, 0), count, p->width, at[SPARE]);
    tn_rescale(queries, p->compute, tn_query_scale(p), p->width, cols);

    const int64_t keys = tn_visible_keys(p, first + count);
    if (keys == 0) memset(out.data, 0, (size_t)(p->out_width * stride));
    for (int64_t key = 0; key < keys; key += TN_TILE_KEYS) {
        const int64_t rows = tn_min(keys - key, TN_TILE_KEYS);
        const int64_t diagonal = tn_tile_diagonal(p, key, first);
        const tn_block k =
            tn_compact_rows(p->compute, tn_matrix_at(p->k, key, 0), rows, p->width, at[SPARE]);
        tn_score_tile(p, scores, k, queries, key, rows, first, count, at[MASK]);
        a->softmax->columns(scores, rows, cols, diagonal, state, out.data, key ? p->out_width : 0);
        const tn_block v =
            tn_compact_rows(p->compute, tn_matrix_at(p->v, key, 0), rows, p->out_width, at[SPARE]);
        tn_sum_seen_keys(a->gemm, out, tn_turned(v), scores, p->out_width, cols, rows, diagonal,
                         key > 0);
    }
    /* A later value that is not finite, times its weight of 0, spoils the queries before it,
     * back to the first of a register tile. */
    if (p->causal && count > 1 && has_nan(out, p->out_width, count, a->gemm->panel_cols)) {
        for (int64_t i = 0; i < count; i++) attend_panel(a, p, first + i, 1, at);
        return;
    }
    if (p->statistics) {
        memcpy(p->statistics + first * size, state.greatest, (size_t)(count * size));
        memcpy(p->statistics + (p->queries + first) * size, state.total, (size_t)(count * size));
    }
    a->softmax->normalize(out, p->out_width, cols, state.total, false);
    tn_cpu_convert(tn_block_of(tn_matrix_at(p->out, first, 0)), p->out.dtype,
                   (tn_block){out.data, size, stride}, p->compute, count, p->out_width);
}

static tn_gemm scoring(const tn_attention_problem *p, char *query, int64_t key, int64_t count,
                       char *scores) {
    return (tn_gemm){.m = 1,
                     .n = count,
                     .k = p->width,
                     .a = {query, 0, tn_itemsize(p->compute), p->compute},
                     .b = tn_transposed(tn_matrix_at(p->k, key, 0)),
                     .c = {scores, 0, tn_itemsize(p->compute), p->compute},
                     .scale = tn_score_scale(p),
                     .compute = p->compute};
}

/* out = weights v + before. */
static tn_gemm weighing(const tn_attention_problem *p, int64_t key, int64_t count, char *weights,
                        char *out, char *before) {
    const int64_t size = tn_itemsize(p->compute);
    return (tn_gemm){.m = 1,
                     .n = p->out_width,
                     .k = count,
                     .a = {weights, 0, size, p->compute},
                     .b = tn_matrix_at(p->v, key, 0),
                     .c = {out, 0, size, p->compute},
                     .residual = {before, 0, size, p->compute},
                     .scale = 1,
                     .compute = p->compute};
}

static void attend_single(const attender *a, const tn_attention_problem *p, int64_t query,
                          char *const *at) {
    const int64_t size = a->size, keys = tn_visible_keys(p, query + 1);
    const tn_softmax_state state = start_softmax(a, at, 1);
    char *out = at[OUT], *other = at[OTHER_OUT];
    memset(out, 0, (size_t)(other - out));
    const tn_block scaled = {at[QUERIES], 0, size};
    tn_cpu_convert(scaled, p->compute, tn_block_of(tn_matrix_at(p->q, query, 0)), p->q.dtype, 1,
                   p->width);
    tn_rescale(scaled, p->compute, tn_query_scale(p), 1, p->width);
    for (int64_t key = 0; key < keys; key += ROW_KEYS) {
        const int64_t count = tn_min(keys - key, ROW_KEYS);
        tn_gemm gemm = scoring(p, scaled.data, key, count, at[SCORES]);
        tn_gemm_serial(&a->score_plan, &gemm, at[SPARE]);
        if (p->mask.data)
            tn_mask_scores(p->compute, (tn_block){at[SCORES], 0, size},
                           tn_matrix_at(p->mask, query, key), 1, count, at[MASK]);
        a->softmax->row(at[SCORES], count, state, out, key ? p->out_width : 0);
        gemm = weighing(p, key, count, at[SCORES], other, key ? out : NULL);
        tn_gemm_serial(&a->value_plan, &gemm, at[SPARE]);
        other = out;
        out = gemm.c.data;
    }
    const tn_block result = {out, 0, size};
    a->softmax->normalize(result, 1, p->out_width, state.total, true);
    tn_cpu_convert(tn_block_of(tn_matrix_at(p->out, query, 0)), p->out.dtype, result, p->compute, 1,
                   p->out_width);
}

/* Replaces a head's keys or values by the thread's compact copy, which is made if it has none. */
static void use_copy(const attender *a, tn_matrix *x, int64_t width, int region, char *const *at) {
    if (a->offsets[region + 1] == a->offsets[region]) return;
    const tn_dtype compute = a->problem->compute;
    const tn_block copy = {at[region] + 64, tn_round_up(width * a->size, 64), a->size};
    char **source = (char **)at[region];
    if (*source != x->data) tn_gemm_stage(a->gemm, copy, compute, *x, a->problem->keys, width);
    *source = x->data;
    *x = (tn_matrix){copy.data, copy.row_stride, copy.col_stride, compute};
}

/* The room for such a copy, after a line that says whose it is; 0 if it would not pay. */
static int64_t copy_bytes(const attender *a, tn_matrix x, int64_t width) {
    const int64_t row = tn_round_up(width * a->size, 64), keys = a->problem->keys;
    const bool compact = tn_reads_as(x.dtype, a->problem->compute) && tn_abs(x.row_stride) <= row;
    return compact || a->panels < 2 || !keys || keys > MOST_HEAD_BYTES / row ? 0 : 64 + keys * row;
}

/* Late queries come first: under a causal mask they take longest. */
static void attend_items(void *context, int64_t begin, int64_t end, int slot) {
    const attender *a = context;
    char *at[REGIONS];
    for (int i = 0; i < REGIONS; i++) at[i] = tn_scratch_of(&a->scratch, slot) + a->offsets[i];
    for (int64_t item = begin; item < end; item++) {
        tn_attention_problem p = tn_attention_item(a->problem, a->batch, item / a->panels);
        use_copy(a, &p.k, p.width, KEYS, at);
        use_copy(a, &p.v, p.out_width, VALUES, at);
        const int64_t first = (a->panels - 1 - item % a->panels) * a->panel;
        if (a->panel == 1)
            attend_single(a, &p, first, at);
        else
            attend_panel(a, &p, first, tn_min(p.queries - first, a->panel), at);
    }
}

static void lay_out_scratch(attender *a) {
    const tn_attention_problem *p = a->problem;
    const int64_t size = a->size, row = a->panel * size;
    const int64_t keys = tn_max(tn_min(p->keys, a->panel == 1 ? ROW_KEYS : TN_TILE_KEYS), 1);
    int64_t bytes[REGIONS] = {[GREATEST] = row,
                              [TOTAL] = row,
                              [QUERIES] = p->width * row,
                              [SCORES] = keys * row,
                              [MASK] = p->mask.data ? keys * row : 0,
                              [OUT] = p->out_width * row};
    if (a->panel == 1) {
        const tn_gemm scores = scoring(p, NULL, 0, keys, NULL);
        const tn_gemm values = weighing(p, 0, keys, NULL, NULL, NULL);
        tn_gemm_plan_init(&a->score_plan, &scores, NULL);
        tn_gemm_plan_init(&a->value_plan, &values, NULL);
        bytes[OTHER_OUT] = bytes[OUT];
        bytes[SPARE] =
            tn_max(tn_gemm_scratch_bytes(&a->score_plan), tn_gemm_scratch_bytes(&a->value_plan));
    } else {
        bytes[KEYS] = copy_bytes(a, p->k, p->width);
        bytes[VALUES] = copy_bytes(a, p->v, p->out_width);
        bytes[SPARE] = tn_max(tn_gemm_slab_bytes(p->width, a->panel),
                              keys * tn_round_up(tn_max(p->width, p->out_width) * size, 64));
    }
    a->offsets[0] = 0;
    for (int i = 0; i < REGIONS; i++) a->offsets[i + 1] = a->offsets[i] + tn_round_up(bytes[i], 64);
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
    const bool few = p->queries <= tn_min(MOST_SINGLE_QUERIES, a.gemm->lanes / 2);
    a.panel = few && !p->statistics ? 1 : TN_TILE_QUERIES;
    a.panels = tn_ceil_div(p->queries, a.panel);
    lay_out_scratch(&a);

    const int64_t items = batch->count * a.panels;
    const double rows = a.panel == 1 ? 4.0 * (double)p->queries : (double)tn_max(p->queries, 16);
    const double nanoseconds =
        (double)batch->count * (200 + tn_gemm_nanoseconds(p->compute, rows, (double)p->keys,
                                                          (double)(p->width + p->out_width + 24)));
    const int threads = (int)tn_min(tn_threads_for(nanoseconds), items);
    TN_TRY(tn_scratch_begin(&a.scratch, a.offsets[REGIONS], threads));
    for (int slot = 0; slot < threads; slot++)
        for (int region = KEYS; region <= VALUES; region++)
            if (a.offsets[region + 1] > a.offsets[region])
                *(char **)(tn_scratch_of(&a.scratch, slot) + a.offsets[region]) = NULL;
    /* A thread keeps to its own heads, unless they are few and their panels uneven. */
    const bool uneven =
        p->causal && batch->count < 4 * threads && nanoseconds > 1e4 * (double)items;
    (uneven ? tn_parallel_each : tn_parallel_for)(items, threads, attend_items, &a);
    tn_scratch_end(&a.scratch);
    return TN_OK;
}
