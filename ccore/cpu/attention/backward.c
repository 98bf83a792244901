/* Attention's gradients. Each tile of weights is computed again from the forward pass's statistics,
 * with a query in each lane, and goes into three products while it is in the cache.
 *
 * The gradient of a query is summed over the tiles of keys in order, and that of a key or a value
 * over the tiles of queries in order. One thread does all three for a head. Where there are too few
 * heads, threads take the queries' sums and the keys' apart, which gives the same bits. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/attention/scores.h"
#include "cpu/shared/scratch.h"

/* The regions of a thread's scratch. Those that end in LANES have a column for each query. */
enum {
    GREATEST,
    TOTAL,
    MEAN,
    Q_LANES,
    G_LANES,
    SUM_LANES,
    Q_ROWS,
    G_ROWS,
    K_ROWS,
    V_ROWS,
    WEIGHTS,
    SLOPES,
    MASK,
    SLAB,
    KEY_SUMS,
    VALUE_SUMS,
    REGIONS
};

enum { RUN_KEYS = 4 * TN_TILE_KEYS }; /* For one thread, where threads share a head. */

typedef struct {
    const tn_attention_problem *problem;
    const tn_batch *batch;
    const tn_attention_gradients *gradients;
    int64_t tiles, runs; /* Of queries and of keys, where threads share a head; otherwise 0. */
    int64_t offsets[REGIONS + 1];
    tn_scratch scratch;
} backward_plan;

/* One thread's work: the gradients that are present in `of`, from the keys in [begin, end). */
typedef struct {
    tn_attention_problem p;
    tn_matrix of[TN_BATCH_OPERANDS];
    int64_t begin, end, size;
    const tn_gemm_kernels *gemm;
    const tn_attention_kernels *softmax;
    char *at[REGIONS];
} task;

static int64_t row_bytes(const task *t, int64_t width) { return tn_round_up(width * t->size, 64); }

static tn_block rows_in(const task *t, int region, int64_t width) {
    return (tn_block){t->at[region], row_bytes(t, width), t->size};
}

/* Rows of whole vectors, for the right side of a product. */
static tn_block padded_rows(const task *t, int region, tn_matrix x, int64_t count, int64_t width) {
    tn_block to = rows_in(t, region, width);
    to.col_stride *= t->gemm->panel_cols;
    tn_gemm_pack(t->gemm, to, x, t->p.compute, count, width, t->at[SLAB]);
    return rows_in(t, region, width);
}

static tn_softmax_state load_statistics(const task *t, int64_t first, int64_t count, int64_t cols) {
    for (int i = 0; i < 2; i++) {
        char *to = t->at[GREATEST + i];
        memset(to, 0, (size_t)(cols * t->size));
        memcpy(to, t->p.statistics + (i * t->p.queries + first) * t->size,
               (size_t)(count * t->size));
    }
    return (tn_softmax_state){t->at[GREATEST], t->at[TOTAL]};
}

static void store_lanes(const task *t, tn_matrix to, tn_block lanes, int64_t count, int64_t width) {
    tn_cpu_move(tn_block_of(to), tn_turned(lanes), count, width, t->size);
}

/* A hidden key may hold anything, and its slope of 0 must not turn that into NaN. One that is seen
 * has already put its NaN in the slopes. */
static tn_block finite_keys(const task *t, tn_block k, int64_t rows) {
    const tn_block copy = rows_in(t, K_ROWS, t->p.width);
    if (!t->p.mask.data && !t->p.causal) return k;
    if (k.col_stride != t->size) tn_cpu_move(copy, k, rows, t->p.width, t->size), k = copy;
    t->softmax->keep_finite(copy, k, rows, t->p.width);
    return copy;
}

/* Adds what one tile of queries gives. */
static void pass_back(const task *t, int64_t first) {
    const tn_attention_problem *p = &t->p;
    const tn_dtype compute = p->compute;
    const int64_t count = tn_min(p->queries - first, TN_TILE_QUERIES), width = p->width;
    const int64_t cols = tn_round_up(count, t->gemm->lanes), out_width = p->out_width;
    const int64_t end = tn_min(tn_visible_keys(p, first + count), t->end);
    const tn_matrix q = tn_matrix_at(p->q, first, 0), g = tn_matrix_at(t->of[TN_OF_OUT], first, 0);
    const tn_matrix of_q = tn_matrix_at(t->of[TN_OF_Q], first, 0);
    const tn_matrix of_scores = tn_matrix_at(t->of[TN_OF_SCORES], first, 0);
    const bool of_k = t->of[TN_OF_K].data, of_v = t->of[TN_OF_V].data;
    const bool needs_slopes = of_q.data || of_k || of_scores.data;
    for (int64_t i = 0; i < count && of_scores.data; i++)
        memset(tn_matrix_at(of_scores, i, end).data, 0, (size_t)((p->keys - end) * t->size));
    if (end <= t->begin) {
        for (int64_t i = 0; i < count && of_q.data; i++)
            memset(tn_matrix_at(of_q, i, 0).data, 0, (size_t)(width * t->size));
        return;
    }

    const tn_block q_lanes = rows_in(t, Q_LANES, cols), g_lanes = rows_in(t, G_LANES, cols);
    const tn_block sums = rows_in(t, SUM_LANES, cols), weights = rows_in(t, WEIGHTS, cols);
    const tn_block slopes = rows_in(t, SLOPES, cols);
    const tn_softmax_state state = load_statistics(t, first, count, cols);
    tn_rows_to_lanes(compute, q_lanes, q, count, width, t->at[SLAB]);
    tn_rescale(q_lanes, compute, tn_query_scale(p), width, cols);
    if (needs_slopes) {
        tn_rows_to_lanes(compute, g_lanes, g, count, out_width, t->at[SLAB]);
        tn_rows_to_lanes(compute, sums, tn_matrix_at(p->out, first, 0), count, out_width,
                         t->at[SLAB]);
        t->softmax->column_dots(t->at[MEAN], g_lanes, sums.data, out_width, cols);
    }
    const tn_block q_rows = of_k ? padded_rows(t, Q_ROWS, q, count, width) : (tn_block){0};
    const tn_block g_rows = of_v ? padded_rows(t, G_ROWS, g, count, out_width) : (tn_block){0};

    for (int64_t key = t->begin; key < end; key += TN_TILE_KEYS) {
        const int64_t rows = tn_min(end - key, TN_TILE_KEYS);
        const int64_t diagonal = tn_tile_diagonal(p, key, first);
        const tn_block k =
            tn_compact_rows(compute, tn_matrix_at(p->k, key, 0), rows, width, t->at[K_ROWS]);
        if (needs_slopes) {
            const tn_block v = tn_compact_rows(compute, tn_matrix_at(p->v, key, 0), rows, out_width,
                                               t->at[V_ROWS]);
            tn_seen_scores(t->gemm, slopes, v, g_lanes, rows, cols, out_width, diagonal);
        }
        tn_score_tile(p, weights, k, q_lanes, key, rows, first, count, t->at[MASK]);
        t->softmax->backward(weights, needs_slopes ? slopes.data : NULL, rows, cols, diagonal,
                             state, t->at[MEAN]);
        if (of_q.data)
            tn_sum_seen_keys(t->gemm, sums, tn_turned(finite_keys(t, k, rows)), slopes, width, cols,
                             rows, diagonal, key > 0);
        if (of_k)
            tn_sum_seeing_queries(
                t->gemm, tn_block_at(rows_in(t, KEY_SUMS, width), key - t->begin, 0), slopes,
                q_rows, rows, tn_round_up(width, t->gemm->lanes), count, diagonal);
        if (of_v)
            tn_sum_seeing_queries(
                t->gemm, tn_block_at(rows_in(t, VALUE_SUMS, out_width), key - t->begin, 0), weights,
                g_rows, rows, tn_round_up(out_width, t->gemm->lanes), count, diagonal);
        if (of_scores.data) store_lanes(t, tn_matrix_at(of_scores, 0, key), slopes, count, rows);
    }
    if (!of_q.data) return;
    tn_rescale(sums, compute, p->scale, width, cols);
    store_lanes(t, of_q, sums, count, width);
}

/* Does the queries in [first, last). */
static void run_task(const task *t, int64_t first, int64_t last) {
    const int64_t keys = t->end - t->begin, widths[2] = {t->p.width, t->p.out_width};
    for (int i = 0; i < 2; i++)
        if (t->of[TN_OF_K + i].data)
            memset(t->at[KEY_SUMS + i], 0, (size_t)(keys * row_bytes(t, widths[i])));
    for (; first < last; first += TN_TILE_QUERIES) pass_back(t, first);
    for (int i = 0; i < 2; i++) {
        if (!t->of[TN_OF_K + i].data) continue;
        const tn_block sums = rows_in(t, KEY_SUMS + i, widths[i]);
        tn_rescale(sums, t->p.compute, i ? 1 : t->p.scale, keys, widths[i]);
        tn_cpu_move(tn_block_of(tn_matrix_at(t->of[TN_OF_K + i], t->begin, 0)), sums, keys,
                    widths[i], t->size);
    }
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const backward_plan *plan = context;
    const tn_dtype compute = plan->problem->compute;
    const int64_t parts = tn_max(plan->tiles + plan->runs, 1);
    task t = {.size = tn_itemsize(compute),
              .gemm = tn_gemm_kernels_for(compute),
              .softmax = tn_attention_kernels_for(compute)};
    for (int i = 0; i < REGIONS; i++)
        t.at[i] = tn_scratch_of(&plan->scratch, slot) + plan->offsets[i];
    for (int64_t item = begin; item < end; item++) {
        int64_t offsets[TN_BATCH_OPERANDS], part = item % parts, first = 0;
        t.p = tn_attention_item(plan->problem, plan->batch, item / parts);
        tn_batch_offsets(offsets, &plan->gradients->batch, item / parts);
        for (int i = 0; i < TN_BATCH_OPERANDS; i++) {
            t.of[i] = plan->gradients->of[i];
            if (t.of[i].data) t.of[i].data += offsets[i];
        }
        int64_t last = t.p.queries;
        t.begin = 0, t.end = t.p.keys;
        /* Under a causal mask, early keys and late queries take longest. */
        if (part < plan->runs) {
            t.of[TN_OF_Q].data = t.of[TN_OF_SCORES].data = NULL;
            t.begin = part * RUN_KEYS, t.end = tn_min(t.begin + RUN_KEYS, t.end);
        } else if (plan->tiles) {
            t.of[TN_OF_K].data = t.of[TN_OF_V].data = NULL;
            first = (parts - 1 - part) * TN_TILE_QUERIES, last = first + 1;
        }
        run_task(&t, first, last);
    }
}

static void lay_out_scratch(backward_plan *plan) {
    const tn_attention_problem *p = plan->problem;
    const tn_matrix *of = plan->gradients->of;
    const int64_t size = tn_itemsize(p->compute), lanes = TN_TILE_QUERIES * size;
    const int64_t row = tn_round_up(p->width * size, 64),
                  out_row = tn_round_up(p->out_width * size, 64);
    const int64_t widest = tn_max(p->width, p->out_width), tile = tn_min(p->keys, TN_TILE_KEYS);
    const int64_t keys = plan->runs ? tn_min(p->keys, RUN_KEYS) : p->keys;
    const int64_t bytes[REGIONS] = {[GREATEST] = lanes,
                                    [TOTAL] = lanes,
                                    [MEAN] = lanes,
                                    [Q_LANES] = p->width * lanes,
                                    [G_LANES] = p->out_width * lanes,
                                    [SUM_LANES] = widest * lanes,
                                    [Q_ROWS] = TN_TILE_QUERIES * row,
                                    [G_ROWS] = TN_TILE_QUERIES * out_row,
                                    [K_ROWS] = tile * row,
                                    [V_ROWS] = tile * out_row,
                                    [WEIGHTS] = tile * lanes,
                                    [SLOPES] = tile * lanes,
                                    [MASK] = p->mask.data ? tile * lanes : 0,
                                    [SLAB] = tn_gemm_slab_bytes(widest, TN_TILE_QUERIES),
                                    [KEY_SUMS] = of[TN_OF_K].data ? keys * row : 0,
                                    [VALUE_SUMS] = of[TN_OF_V].data ? keys * out_row : 0};
    plan->offsets[0] = 0;
    for (int i = 0; i < REGIONS; i++) plan->offsets[i + 1] = plan->offsets[i] + bytes[i];
}

tn_status tn_cpu_attention_backward(const tn_attention_problem *p, const tn_batch *batch,
                                    const tn_attention_gradients *gradients) {
    const tn_matrix *of = gradients->of;
    const bool by_queries = of[TN_OF_Q].data || of[TN_OF_SCORES].data;
    const bool by_keys = of[TN_OF_K].data || of[TN_OF_V].data;
    if (!by_queries && !by_keys) return TN_OK;
    const double nanoseconds =
        (double)batch->count *
        (400 + tn_gemm_nanoseconds(p->compute, (double)tn_max(p->queries, 16), (double)p->keys,
                                   (double)(3 * p->width + 2 * p->out_width + 24)));
    int threads = tn_threads_for(nanoseconds);
    backward_plan plan;
    plan.problem = p, plan.batch = batch, plan.gradients = gradients;
    plan.tiles = plan.runs = 0;
    /* Sharing a head costs seven products for each tile, in place of five. */
    const int64_t rounds = tn_ceil_div(batch->count, threads);
    if (5 * rounds * threads > (by_queries && by_keys ? 7 : 5) * batch->count) {
        plan.tiles = by_queries ? tn_ceil_div(p->queries, TN_TILE_QUERIES) : 0;
        plan.runs = by_keys ? tn_ceil_div(p->keys, RUN_KEYS) : 0;
    }
    const int64_t items = batch->count * tn_max(plan.tiles + plan.runs, 1);
    threads = (int)tn_min(threads, items);
    lay_out_scratch(&plan);
    TN_TRY(tn_scratch_begin(&plan.scratch, plan.offsets[REGIONS], threads));
    (nanoseconds > 1e4 * (double)items ? tn_parallel_each : tn_parallel_for)(items, threads,
                                                                             run_items, &plan);
    tn_scratch_end(&plan.scratch);
    return TN_OK;
}
