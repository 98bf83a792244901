/* The packed method for two bfloat16 operands, on CPUs that multiply pairs of them at twice the
 * rate of float32. Products are exact and sums are float32, as everywhere. */
#include <string.h>

#include "cpu/gemm/gemm.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { MOST_DEPTH = 1024, STRIP_ROWS = 8 * TN_GEMM_ROWS, MOST_ROWS = 1020, SLAB_ROWS = 32 };

static bool pays;

/* Intel's CPUs have the instruction too, but no faster than two multiplications of float32. */
__attribute__((constructor)) static void check_cpu(void) {
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    pays = __builtin_cpu_is("amd") && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & 32;
#endif
}

static void pack(const tn_gemm_kernels *kernels, tn_block dst, tn_matrix b, int64_t depth,
                 int64_t cols, char *slab) {
    if (tn_has_rows(b, cols)) {
        kernels->pack_pairs(dst, tn_block_of(b), depth, cols);
        return;
    }
    /* Down a contiguous column, a pair is already one 32-bit word. */
    const int64_t ready = b.row_stride == 2 && b.col_stride != 4 ? depth / 2 : 0;
    if (ready) kernels->pack(dst, (tn_block){b.data, 4, b.col_stride}, ready, cols);
    for (int64_t p = 2 * ready; p < depth; p += SLAB_ROWS) {
        const tn_block copy = {slab, 2 * cols, 2};
        const int64_t count = tn_min(depth - p, SLAB_ROWS);
        tn_cpu_move(copy, tn_block_of(tn_matrix_at(b, p, 0)), count, cols, 2);
        kernels->pack_pairs(tn_block_at(dst, p / 2, 0), copy, count, cols);
    }
}

/* Contiguous rows of a, with a zero to complete the last pair. */
static tn_block take_rows(tn_matrix a, int64_t rows, int64_t depth, char *scratch) {
    if (a.col_stride == 2 && depth % 2 == 0) return (tn_block){a.data, a.row_stride, 4};
    const tn_block copy = {scratch, tn_padded_stride(2 * depth + 2), 2};
    tn_cpu_move(copy, tn_block_of(a), rows, depth, 2);
    for (int64_t i = 0; i < rows; i++) memset(tn_block_at(copy, i, depth).data, 0, 2);
    return (tn_block){copy.data, copy.row_stride, 4};
}

static void paired(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_gemm_kernels *kernels = plan->kernels;
    const int64_t width = kernels->panel_cols, stride = 4 * width;
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t depth = tn_min(g->k - p, plan->depth), pairs = tn_ceil_div(depth, 2);
        tn_gemm_block block = {.cols = g->n,
                               .depth = pairs,
                               .b = {space->b, stride, (pairs + 1) * stride},
                               .b_panel = (pairs + 1) * stride,
                               .accumulate = p > 0};
        pack(kernels, block.b, tn_matrix_at(g->b, p, 0), depth, g->n, space->a);
        for (int64_t j = 0; j < g->n; j += width)
            if (kernels->has_tiny(tn_block_at(block.b, 0, j / width), pairs,
                                  2 * tn_min(g->n - j, width)))
                *plan->spoilt = true;
        for (int64_t i = 0; i < g->m; i += STRIP_ROWS) {
            if (*plan->spoilt) return;
            const tn_block sums = tn_gemm_place_strip(&block, plan, g, space->sums, i);
            block.rows = tn_min(g->m - i, STRIP_ROWS);
            block.a = take_rows(tn_matrix_at(g->a, i, p), block.rows, depth, space->a);
            kernels->paired(&block);
            if (kernels->has_tiny(block.a, block.rows, depth)) *plan->spoilt = true;
            if (p + depth == g->k) tn_gemm_finish(g, sums, i, 0, block.rows, g->n);
        }
    }
}

/* In x^T y with a narrow y, it is y and the result that are best transposed, and not x. That
 * holds for a wider y if the rows of x share the cache's sets. */
static bool flips(const tn_gemm *g) {
    const int64_t most = g->a.col_stride % 2048 ? 16 : 64;
    return g->n >= 8 && g->n <= most && g->m > g->n && g->k >= 4 * g->n &&
           tn_runs_down(g->a, g->m, g->k) && tn_has_rows(tn_transposed(g->a), g->m);
}

bool tn_gemm_plan_paired(tn_gemm_plan *plan, const tn_gemm *given, atomic_bool *spoilt) {
    const bool flipped = flips(given);
    const tn_gemm seen = flipped ? tn_gemm_flipped(given) : *given, *g = &seen;
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(g->compute);
    /* Fewer columns are left to dot products if they are deep, and to `small` if shallow. */
    const int64_t least_cols = g->k < 16 ? 17 : g->k == 16 ? 16 : g->k < 128 ? 4 : 13;
    if (!pays || !kernels->paired || g->a.dtype != TN_BFLOAT16 || g->b.dtype != TN_BFLOAT16 ||
        g->compute != TN_FLOAT32 || g->m < 8 || g->k < 4 || g->n < least_cols)
        return false;
    const int64_t depth = tn_gemm_even_depth(g->k, MOST_DEPTH), width = kernels->panel_cols;
    const int64_t panels = tn_min(tn_max(tn_gemm_packed_bytes() / (2 * depth * width), 1), 16);
    *plan = (tn_gemm_plan){
        .method = paired,
        .kernels = kernels,
        .flipped = flipped,
        .copy_c = g->c.dtype != TN_FLOAT32 || !tn_has_rows(g->c, g->n),
        .halves_symmetric = true,
        .rows = tn_min(g->m, MOST_ROWS),
        .cols = tn_min(g->n, panels * width),
        .depth = depth,
        .row_step = TN_GEMM_ROWS,
        .col_step = width,
        .spoilt = spoilt,
    };
    plan->a_bytes =
        tn_max(STRIP_ROWS * tn_padded_stride(2 * depth + 2), SLAB_ROWS * 2 * plan->cols);
    plan->b_bytes = tn_round_up(plan->cols, width) * (depth / 2 + 2) * 4;
    if (plan->copy_c) plan->c_bytes = plan->rows * tn_padded_stride(4 * plan->cols);
    return true;
}
