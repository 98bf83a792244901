/* Products whose b was laid out in panels beforehand.
 *
 * A block of a's rows stays in the second-level cache. One panel of b at a time meets all those
 * rows, while the next panel is fetched from memory, so a model's weights are never waited for. */
#include "core/parallel.h"
#include "cpu/gemm/gemm.h"
#include "cpu/map/cast.h"
#include "cpu/shared/scratch.h"

enum {
    DEPTH_BYTES = 3072,
    MOST_PANELS = 16,      /* Whose sums are kept in scratch at once. */
    MOST_NARROW_ROWS = 18, /* For more, a narrow panel is widened once and not by every tile. */
};

typedef struct {
    const tn_gemm *gemm;
    const tn_batch *batch;
    const tn_gemm_kernels *kernels;
    tn_cut down;
    int64_t panels, depth, size;
    bool copy_a, widen_b;
    bool fused; /* Whether the kernel can finish the whole panels, straight into c. */
    tn_panel_kernel kernel;
    int64_t a_bytes, b_bytes, sums_bytes; /* The last: for one panel. */
    tn_scratch scratch;
} prepacked_plan;

int64_t tn_cpu_panel_cols(tn_dtype dtype) {
    return tn_gemm_kernels_for(tn_compute_dtype(dtype))->panel_cols;
}

static void add_addend(tn_panel_block *block, tn_matrix x, int64_t col) {
    if (x.data) block->addends[block->addend_count++] = tn_block_of(tn_matrix_at(x, 0, col));
}

/* Under this, a GELU is within 1e-22 of 0 and soon subnormal in float32. Trained layers do go
 * there, and a few subnormal operands make the next product ten times slower. */
static double tail_of(const tn_gemm *g) {
    if (g->compute != TN_FLOAT32) return 0;
    return g->activation == TN_ACTIVATION_GELU        ? -10
           : g->activation == TN_ACTIVATION_GELU_TANH ? -8.5
                                                      : 0;
}

/* The panels in [first, last), for all rows of `g`. */
static void run_panels(const prepacked_plan *plan, const tn_gemm *g, int64_t first, int64_t last,
                       char *scratch) {
    const int64_t width = plan->kernels->panel_cols, size = plan->size;
    char *const widened = scratch + plan->a_bytes, *const all_sums = widened + plan->b_bytes;
    const double parameter = tn_activation_parameter(g->activation);
    const float single = (float)parameter;
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t depth = tn_min(g->k - p, plan->depth);
        const bool ends = p + depth == g->k;
        tn_block a = tn_block_of(tn_matrix_at(g->a, 0, p));
        if (plan->copy_a) {
            a = (tn_block){scratch, tn_padded_stride(depth * size), size};
            tn_gemm_stage(plan->kernels, a, g->compute, tn_matrix_at(g->a, 0, p), g->m, depth);
        }
        for (int64_t panel = first; panel < last; panel++) {
            const int64_t col = panel * width, cols = tn_min(g->n - col, width);
            const bool fused = plan->fused && cols == width;
            const int64_t slot = plan->fused || depth == g->k ? 0 : panel - first;
            const tn_block sums =
                fused ? tn_block_of(tn_matrix_at(g->c, 0, col))
                      : (tn_block){all_sums + slot * plan->sums_bytes, width * size, size};
            /* The thread is likely to go on with the panel after its last. */
            const bool turns = panel + 1 == last && !ends;
            const int64_t next = turns ? first : (panel + 1) % plan->panels;
            const int64_t start = turns ? p + depth : panel + 1 == last ? 0 : p;
            tn_panel_block block = {
                .rows = g->m,
                .depth = depth,
                .a = a.data,
                .a_stride = a.row_stride,
                .b = g->b.data + panel * g->b_panel + p * g->b.row_stride,
                .c = sums.data,
                .c_stride = sums.row_stride,
                .ahead = g->b.data + next * g->b_panel + start * g->b.row_stride,
                .ahead_bytes = tn_min(g->k - start, plan->depth) * g->b.row_stride,
                .parameter = size == 4 ? (const void *)&single : &parameter,
                .tail = tail_of(g),
            };
            if (plan->widen_b) {
                tn_cpu_cast(widened, g->compute, block.b, g->b.dtype, depth * width);
                block.b = widened;
            }
            if (p) block.addends[block.addend_count++] = sums;
            if (ends && fused) {
                add_addend(&block, g->bias, col);
                add_addend(&block, g->residual, col);
                if (g->activation)
                    block.activation = tn_cpu_loop(tn_activation_op(g->activation), g->compute);
            }
            plan->kernel(&block);
            if (ends && !fused) tn_gemm_finish(g, sums, 0, col, g->m, cols);
        }
    }
}

/* An item is a panel of one block of rows. */
static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const prepacked_plan *plan = context;
    while (begin < end) {
        const int64_t first = begin % plan->panels;
        const int64_t count = tn_min(tn_min(end - begin, plan->panels - first), MOST_PANELS);
        int64_t index = begin / plan->panels, row, rows;
        tn_cut_piece(&plan->down, &index, &row, &rows);
        const tn_gemm item = tn_gemm_item(plan->gemm, plan->batch, index);
        const tn_gemm part = tn_gemm_part(&item, row, 0, rows, item.n);
        run_panels(plan, &part, first, first + count, tn_scratch_of(&plan->scratch, slot));
        begin += count;
    }
}

/* For sums in another dtype than the panels were laid out for, each is a plain matrix. */
static tn_status multiply_each_panel(const tn_gemm *g, const tn_batch *batch) {
    const int64_t width = g->b.row_stride / g->b.col_stride;
    for (int64_t col = 0; col < g->n; col += width) {
        tn_gemm part = tn_gemm_part(g, 0, col, g->m, tn_min(g->n - col, width));
        part.b.data = g->b.data + col / width * g->b_panel;
        part.b_panel = 0;
        TN_TRY(tn_cpu_gemm(&part, batch));
    }
    return TN_OK;
}

static bool is_ready(tn_matrix x, tn_dtype compute) {
    return !x.data || (tn_reads_as(x.dtype, compute) && x.col_stride == tn_itemsize(compute));
}

tn_status tn_cpu_gemm_prepacked(const tn_gemm *g, const tn_batch *batch) {
    if (g->compute != tn_compute_dtype(g->b.dtype)) return multiply_each_panel(g, batch);
    prepacked_plan plan;
    const tn_gemm_kernels *kernels = plan.kernels = tn_gemm_kernels_for(g->compute);
    const int64_t size = plan.size = tn_itemsize(g->compute), row = kernels->panel_cols * size;
    plan.gemm = g;
    plan.batch = batch;
    plan.panels = tn_ceil_div(g->n, kernels->panel_cols);
    plan.depth = tn_gemm_even_depth(g->k, DEPTH_BYTES / size);
    plan.copy_a = !is_ready(g->a, g->compute);
    plan.fused = is_ready(g->c, g->compute) && tn_writes_as(g->c.dtype, g->compute) &&
                 is_ready(g->bias, g->compute) && is_ready(g->residual, g->compute);

    /* Few rows wait for memory. */
    const double nanoseconds =
        (double)batch->count *
        tn_gemm_nanoseconds(g->compute, (double)tn_max(g->m, 4), (double)g->n, (double)g->k);
    int threads = tn_threads_for(nanoseconds);
    const int64_t fitting = tn_gemm_packed_bytes() * 3 / 4 / (plan.depth * size);
    plan.down = tn_cut_evenly(g->m, TN_GEMM_ROWS, tn_min(tn_max(fitting, 48), 384));
    if (plan.down.pieces > 1) plan.down.pieces = tn_round_up(plan.down.pieces, tn_min(threads, 4));
    while (batch->count * plan.down.pieces * plan.panels < 4 * threads && threads > 1 &&
           plan.down.units >= 8 * plan.down.pieces)
        plan.down.pieces *= 2;
    const int64_t rows = tn_cut_start(&plan.down, 1);
    const int64_t items = batch->count * plan.down.pieces * plan.panels;
    threads = (int)tn_min(threads, items);

    const bool narrow = !tn_reads_as(g->b.dtype, g->compute);
    plan.widen_b = narrow && rows > MOST_NARROW_ROWS;
    const bool many = tn_ceil_div(rows, TN_GEMM_ROWS) * 32 >= g->b.row_stride;
    plan.kernel = narrow && !plan.widen_b ? kernels->prepacked_few[g->b.dtype]
                  : many                  ? kernels->prepacked
                                          : kernels->prepacked_few[g->compute];
    plan.a_bytes = plan.copy_a ? rows * tn_padded_stride(plan.depth * size) : 0;
    plan.b_bytes = plan.widen_b ? tn_round_up(plan.depth * row, 64) : 0;
    plan.sums_bytes = plan.fused && g->n % kernels->panel_cols == 0 ? 0 : rows * row;
    const int64_t slots = plan.fused || plan.depth == g->k ? 1 : MOST_PANELS;
    TN_TRY(tn_scratch_begin(&plan.scratch, plan.a_bytes + plan.b_bytes + slots * plan.sums_bytes,
                            threads));
    tn_parallel_for(items, threads, run_items, &plan);
    tn_scratch_end(&plan.scratch);
    return TN_OK;
}
