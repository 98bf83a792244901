/* A product with blocks of any type. Each thread widens a panel of the weight that fits its cache,
 * and gives that to the float GEMM. Only shapes decide where the sums are cut. */
#include "core/parallel.h"
#include "cpu/gemm/gemm.h"
#include "cpu/quant/dequantize.h"
#include "cpu/shared/scratch.h"

enum { MOST_ROWS = 512, MOST_DEPTH = 1024, BACKWARD_DEPTH = 256, PANEL_COLS = 64 };

typedef struct {
    const tn_block_product *product;
    tn_gemm largest; /* One panel's bare product, without the addresses. */
    tn_gemm_plan plan;
    tn_cut down, across;
    int64_t panel_bytes, sums_bytes;
    tn_scratch scratch;
} tiling;

/* Fills `part.b` with the elements of the product's b from (first, col) on. */
static void widen_panel(const tn_block_product *product, const tn_gemm *part, int64_t first,
                        int64_t col) {
    const tn_block_type *type = product->type;
    const bool backward = product->backward;
    const tn_matrix from = backward ? product->gemm.b : tn_transposed(product->gemm.b);
    const int64_t step = backward ? part->b.row_stride : part->b.col_stride;
    const char *blocks = from.data + (backward ? first : col) * from.row_stride +
                         (backward ? col : first) / type->elements * type->bytes;
    for (int64_t i = 0; i < (backward ? part->k : part->n); i++)
        tn_widen_blocks(part->b.data + i * step, part->compute, type, blocks + i * from.row_stride,
                        (backward ? part->n : part->k) / type->elements);
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const tiling *t = context;
    const tn_gemm *gemm = &t->product->gemm;
    char *panel = tn_scratch_of(&t->scratch, slot), *sums = panel + t->panel_bytes;
    for (int64_t index = begin; index < end; index++) {
        tn_gemm part = t->largest;
        int64_t rest = index, row, col;
        tn_cut_piece(&t->down, &rest, &row, &part.m);
        tn_cut_piece(&t->across, &rest, &col, &part.n);
        const tn_block total = {sums, part.c.row_stride, part.c.col_stride};
        part.b.data = panel;
        for (int64_t first = 0; first < gemm->k; first += part.k) {
            part.k = tn_min(t->largest.k, gemm->k - first);
            part.a = tn_matrix_at(gemm->a, row, first);
            part.c.data = first ? sums + t->sums_bytes : sums;
            widen_panel(t->product, &part, first, col);
            tn_gemm_serial(&t->plan, &part, sums + 2 * t->sums_bytes);
            if (first)
                t->plan.kernels->add(total, total, tn_block_of(part.c), part.m, part.n, false);
        }
        tn_gemm_finish(gemm, total, row, col, part.m, part.n);
    }
}

tn_status tn_cpu_widened_product(const tn_block_product *product) {
    const tn_gemm *gemm = &product->gemm;
    const tn_dtype compute = gemm->compute;
    const bool backward = product->backward;
    const int64_t size = tn_itemsize(compute), elements = product->type->elements;
    const int64_t step = backward ? tn_max(PANEL_COLS, elements) : PANEL_COLS;
    const int64_t rows = tn_min(gemm->m, MOST_ROWS), cols = tn_min(gemm->n, step);
    const int64_t depth = tn_min(gemm->k, backward ? BACKWARD_DEPTH : MOST_DEPTH);
    const int64_t stride = tn_padded_stride((backward ? cols : depth) * size);
    const tn_matrix panel = {NULL, stride, size, compute};
    tiling t;
    t.product = product;
    t.largest = (tn_gemm){.m = rows,
                          .n = cols,
                          .k = depth,
                          .a = gemm->a,
                          .b = backward ? panel : tn_transposed(panel),
                          .c = {NULL, tn_padded_stride(cols * size), size, compute},
                          .scale = 1,
                          .compute = compute};
    tn_gemm_plan_init(&t.plan, &t.largest, NULL);
    t.panel_bytes = stride * (backward ? depth : cols);
    t.sums_bytes = rows * t.largest.c.row_stride;

    const double n = (double)gemm->n, k = (double)gemm->k;
    int threads = tn_threads_for(tn_gemm_nanoseconds(compute, (double)gemm->m, n, k) + 0.2 * n * k);
    t.across = tn_cut_evenly(gemm->n, step, step);
    t.down = tn_cut_evenly(gemm->m, 64, MOST_ROWS);
    if (threads >
        1) /* Each piece of the rows widens the panel again, so they are cut if need be. */
        t.down.pieces =
            tn_max(t.down.pieces, tn_min(t.down.units, tn_ceil_div(3 * threads, t.across.pieces)));
    const int64_t tiles = t.down.pieces * t.across.pieces;
    threads = (int)tn_min(threads, tiles);
    TN_TRY(tn_scratch_begin(
        &t.scratch, t.panel_bytes + 2 * t.sums_bytes + tn_gemm_scratch_bytes(&t.plan), threads));
    tn_parallel_for(tiles, threads, run_tiles, &t);
    tn_scratch_end(&t.scratch);
    return TN_OK;
}
