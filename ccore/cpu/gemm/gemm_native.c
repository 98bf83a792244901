/* The native methods, and the rules that choose among them. */
#include <string.h>
#include <unistd.h>

#include "cpu/gemm/gemm.h"
#include "cpu/map/loops.h"
#include "cpu/map/tile.h"
#include "cpu/shared/prefetcher.h"

enum {
    PACKED_DEPTH_BYTES = 2048, /* Six rows of a then take 12 KiB of the first-level cache. */
    STRIP_ROWS = 4 * TN_GEMM_ROWS,
    SCRATCH_ROWS = 1020, /* Bounds the sums of a tile that cannot be kept in c. */
    SLAB_BYTES = 16384,
};

/* Half of the second-level cache. It sets the width of tiles, and so never changes a result. */
static int64_t packed_bytes = 256 << 10;

__attribute__((constructor)) static void measure_cache(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0) packed_bytes = tn_min(tn_max(bytes / 2, 128 << 10), 1 << 20);
#endif
}

int64_t tn_gemm_packed_bytes(void) { return packed_bytes; }

static tn_block converted(char *scratch, tn_matrix x, tn_dtype to, int64_t rows, int64_t cols) {
    const int64_t size = tn_itemsize(to);
    const tn_block copy = {scratch, tn_padded_stride(cols * size), size};
    tn_gemm_stage(tn_gemm_kernels_for(to), copy, to, x, rows, cols);
    return copy;
}

/* Without padding, so that contiguous rows are cast as one. */
static tn_block converted_densely(char *scratch, tn_matrix x, tn_dtype to, int64_t rows,
                                  int64_t cols) {
    const tn_block copy = {scratch, cols * tn_itemsize(to), tn_itemsize(to)};
    tn_cpu_convert(copy, to, tn_block_of(x), x.dtype, rows, cols);
    return copy;
}

static tn_block converted_by_columns(char *scratch, tn_matrix x, tn_dtype to, int64_t rows,
                                     int64_t cols) {
    const tn_block copy = converted(scratch, tn_transposed(x), to, cols, rows);
    return (tn_block){copy.data, copy.col_stride, copy.row_stride};
}

static tn_dtype source_dtype(const tn_gemm *g) { return tn_source_dtype(g->b.dtype, g->compute); }

/* Whether the kernels that read b in place have a form for its dtype. */
static bool has_source(const tn_gemm *g) {
    return tn_is_complex(g->compute) == tn_is_complex(g->b.dtype) &&
           tn_gemm_kernels_for(g->compute)->dots[source_dtype(g)];
}

/* Packed */

void tn_gemm_pack(const tn_gemm_kernels *kernels, tn_block dst, tn_matrix b, tn_dtype compute,
                  int64_t depth, int64_t cols, char *slab) {
    if (tn_gemm_packs_directly(b, compute, depth, cols)) {
        kernels->pack(dst, tn_block_of(b), depth, cols);
        return;
    }
    const int64_t size = tn_itemsize(compute), lanes = kernels->lanes, width = kernels->panel_cols;
    if (tn_runs_down(b, depth, cols)) {
        for (int64_t j = 0; j < cols; j += lanes) {
            const int64_t count = tn_min(cols - j, lanes);
            const tn_block copy = {slab, size, depth * size};
            tn_block to = dst;
            to.data += j / width * dst.col_stride + j % width * size;
            tn_cpu_convert((tn_block){slab, copy.col_stride, size}, compute,
                           tn_block_of(tn_transposed(tn_matrix_at(b, 0, j))), b.dtype, count,
                           depth);
            kernels->pack(to, copy, depth, count);
        }
        return;
    }
    const tn_block copy = {slab, cols * size, size};
    for (int64_t p = 0; p < depth; p += 8) {
        const int64_t count = tn_min(depth - p, 8);
        tn_cpu_convert(copy, compute, tn_block_of(tn_matrix_at(b, p, 0)), b.dtype, count, cols);
        kernels->pack(tn_block_at(dst, p, 0), copy, count, cols);
    }
}

/* Where it can, it moves the numbers as one or two float64. */
static void pack_complex(tn_block dst, tn_matrix b, tn_dtype compute, int64_t depth, int64_t cols) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(TN_FLOAT64);
    const int64_t size = tn_itemsize(compute), words = size / 8,
                  width = kernels->panel_cols / words;
    if (b.dtype == compute && tn_has_rows(b, cols)) {
        kernels->pack(dst, (tn_block){b.data, b.row_stride, 8}, depth, cols * words);
        return;
    }
    if (words == 1 && tn_gemm_packs_directly(b, compute, depth, cols)) {
        kernels->pack(dst, tn_block_of(b), depth, cols);
        return;
    }
    for (int64_t j = 0; j < cols; j += width) {
        const int64_t count = tn_min(cols - j, width);
        const tn_block panel = {dst.data + j / width * dst.col_stride, dst.row_stride, size};
        if (count < width) memset(panel.data, 0, (size_t)(depth * panel.row_stride));
        tn_cpu_convert(panel, compute, tn_block_of(tn_matrix_at(b, 0, j)), b.dtype, depth, count);
    }
}

/* Bytes from one row of a panel to the next. */
static int64_t panel_stride(const tn_gemm_kernels *kernels, tn_dtype compute, int64_t cols) {
    const int64_t part = tn_itemsize(tn_real_dtype(compute));
    return tn_min(tn_round_up(cols * tn_itemsize(compute), 64), kernels->panel_cols * part);
}

/* Short rows that lie end to end stay so. */
static tn_block converted_strip(char *scratch, tn_matrix a, tn_dtype to, int64_t rows,
                                int64_t cols) {
    if (cols < 128 && tn_is_flat(a, rows, cols) && tn_has_rows(a, cols))
        return converted_densely(scratch, a, to, rows, cols);
    return converted(scratch, a, to, rows, cols);
}

/* A block of b is packed into the second-level cache, and strips of a pass over it. */
static void packed(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_gemm_kernels *kernels = plan->kernels;
    const tn_dtype compute = g->compute;
    const int64_t parts = tn_is_complex(compute) ? 2 : 1, part = tn_itemsize(compute) / parts;
    const int64_t stride = panel_stride(kernels, compute, g->n);
    const bool by_columns = tn_runs_down(g->a, g->m, g->k);
    const int64_t strip = (by_columns ? 2 * STRIP_ROWS : STRIP_ROWS) / parts;
    /* Up to AVX2, a tile reads its own rows faster by more than it costs to transpose them. */
    const bool keeps_columns =
        by_columns && (tn_isa_level == TN_ISA_AVX512 || !tn_reads_as(g->a.dtype, compute));
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t depth = tn_min(g->k - p, plan->depth);
        const tn_matrix b = tn_matrix_at(g->b, p, 0);
        tn_gemm_block block = {
            .cols = g->n,
            .depth = depth,
            .b = tn_block_of(b),
            .b_panel = kernels->panel_cols * part,
            .accumulate = p > 0,
        };
        if (plan->copy_b || g->n * parts % kernels->lanes) {
            block.b_panel = (block.depth + 1) * stride;
            block.b = (tn_block){space->b, stride, block.b_panel};
            if (parts == 2)
                pack_complex(block.b, b, compute, depth, g->n);
            else
                tn_gemm_pack(kernels, block.b, b, compute, depth, g->n, space->a);
        }
        for (int64_t i = 0; i < g->m; i += block.rows) {
            const tn_matrix a = tn_matrix_at(g->a, i, p);
            block.rows = g->m - i < strip + TN_GEMM_ROWS ? g->m - i : strip;
            block.a = !plan->copy_a ? tn_block_of(a)
                      : keeps_columns
                          ? converted_by_columns(space->a, a, compute, block.rows, depth)
                          : converted_strip(space->a, a, compute, block.rows, depth);
            const tn_block sums = tn_gemm_place_strip(&block, plan, g, space->sums, i);
            (parts == 2 ? kernels->complex_panels : kernels->panels)(&block);
            if (p + depth == g->k) tn_gemm_finish(g, sums, i, 0, block.rows, g->n);
        }
    }
}

static void plan_packed(tn_gemm_plan *plan, const tn_gemm *g) {
    const tn_gemm_kernels *kernels = plan->kernels;
    const tn_dtype compute = g->compute;
    const int64_t size = tn_itemsize(compute), parts = tn_is_complex(compute) ? 2 : 1;
    plan->method = packed;
    plan->halves_symmetric = parts == 1; /* Complex halves round differently. */
    /* Where a runs down, each step of the sum takes a cache line of its own. */
    const int64_t deepest =
        tn_runs_down(g->a, g->m, g->k) ? tn_min(192, PACKED_DEPTH_BYTES / size) : INT64_MAX;
    plan->depth = tn_gemm_even_depth(g->k, tn_min(PACKED_DEPTH_BYTES * parts / size, deepest));
    plan->row_step = TN_GEMM_ROWS / parts;
    plan->col_step = kernels->panel_cols / parts;
    const int64_t width = tn_min(packed_bytes / (plan->depth * size), 1024);
    plan->cols = tn_min(g->n, tn_max(width / plan->col_step, 1) * plan->col_step);
    plan->rows = plan->copy_c ? tn_min(g->m, SCRATCH_ROWS) : g->m;

    /* What fits the first-level cache is used where it lies. */
    const bool a_is_near = tn_abs(g->a.col_stride) * plan->depth <= 2 * SLAB_BYTES;
    plan->copy_a = !tn_reads_as(g->a.dtype, compute) || !(tn_has_rows(g->a, g->k) || a_is_near);
    plan->copy_b = !tn_reads_as(g->b.dtype, compute) || !tn_has_rows(g->b, g->n) ||
                   tn_abs(g->b.row_stride) * plan->depth > SLAB_BYTES;

    const int64_t strip = tn_min(g->m, 2 * STRIP_ROWS / parts + TN_GEMM_ROWS);
    if (plan->copy_a)
        plan->a_bytes = tn_max(strip * tn_padded_stride(plan->depth * size),
                               plan->depth * tn_padded_stride(strip * size));
    if (parts == 1 && !tn_gemm_packs_directly(g->b, compute, g->k, g->n))
        plan->a_bytes = tn_max(plan->a_bytes, tn_gemm_slab_bytes(plan->depth, plan->cols));
    plan->b_bytes = tn_ceil_div(plan->cols, plan->col_step) * (plan->depth + 1) *
                    panel_stride(kernels, compute, plan->cols);
}

/* Streamed: a has too few rows to pay for packing b, so a few rows of b at a time are read where
 * they lie. */

enum { STREAMED_ROW_BYTES = 2048, MOST_STREAMED_ROWS = 24 };

static void streamed(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_gemm_kernels *kernels = plan->kernels;
    const int64_t edge = g->n % kernels->panel_cols, whole = g->n - edge;
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t depth = tn_min(g->k - p, plan->depth);
        tn_gemm_block block = {
            .rows = g->m,
            .cols = whole,
            .depth = depth,
            .a = converted(space->a, tn_matrix_at(g->a, 0, p), g->compute, g->m, depth),
            .b = tn_block_of(tn_matrix_at(g->b, p, 0)),
            .c = space->sums.data,
            .c_stride = space->sums.row_stride,
            .accumulate = p > 0,
        };
        kernels->streamed[source_dtype(g)](&block);
        if (!edge) continue;
        const tn_block panel = {space->b, kernels->panel_cols * tn_itemsize(g->compute), 0};
        tn_gemm_pack(kernels, panel, tn_matrix_at(g->b, p, whole), g->compute, depth, edge,
                     space->b + depth * panel.row_stride);
        block.cols = edge;
        block.b = panel;
        block.c = tn_block_at(space->sums, 0, whole).data;
        kernels->panels(&block);
    }
    tn_gemm_finish(g, space->sums, 0, 0, g->m, g->n);
}

static void plan_streamed(tn_gemm_plan *plan, const tn_gemm *g) {
    const int64_t size = tn_itemsize(g->compute);
    plan->method = streamed;
    plan->copy_c = true; /* Rows of c that are far apart would evict one another. */
    plan->depth = TN_GEMM_STREAMED;
    plan->row_step = plan->rows = g->m;
    plan->col_step = plan->kernels->panel_cols;
    plan->cols = tn_min(g->n, STREAMED_ROW_BYTES / size);
    plan->a_bytes = g->m * tn_padded_stride(plan->depth * size);
    plan->b_bytes =
        plan->depth * plan->col_step * size + tn_gemm_slab_bytes(plan->depth, plan->col_step);
}

static bool streams(const tn_gemm *given, bool flipped) {
    const tn_gemm seen = flipped ? tn_gemm_flipped(given) : *given, *g = &seen;
    /* Unflipped, a few columns would leave most lanes empty, so less is enough for those. */
    const bool is_thin = flipped && g->m <= 14;
    const int64_t least_cols = is_thin && tn_isa_level < TN_ISA_AVX512 ? 96 : 256;
    return g->m >= 4 && g->m <= MOST_STREAMED_ROWS && g->n >= least_cols &&
           g->k > (is_thin ? TN_GEMM_SMALL : 127) &&
           tn_gemm_kernels_for(g->compute)->streamed[source_dtype(g)] && tn_has_rows(g->b, g->n);
}

/* Skinny: a has few rows, so b is read once and not packed. */

enum { MOST_DEEP_ROWS = 4 };

/* Asking for every line slows a pass over cached data. Dot products are slowed least, and ask once
 * the second-level caches are well outgrown. */
bool tn_gemm_asks_ahead(double streamed_bytes, bool dots) {
    return tn_prefetcher.fetching == TN_FETCH_ALL && tn_isa_level == TN_ISA_AVX512 &&
           streamed_bytes >= (dots ? 4 << 20 : TN_MEMORY_BYTES);
}

static tn_block rows_of_a(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space,
                          int64_t first, int64_t depth) {
    const tn_matrix a = tn_matrix_at(g->a, 0, first);
    return plan->copy_a ? converted(space->a, a, g->compute, g->m, depth) : tn_block_of(a);
}

static void skinny(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space,
                   bool dots) {
    const tn_dtype compute = g->compute, source = plan->copy_b ? compute : source_dtype(g);
    const tn_gemm_kernel kernel = (dots ? plan->kernels->dots : plan->kernels->axpys)[source];
    const int64_t width = plan->copy_b && dots ? 8 : g->n;
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        tn_gemm_block block = {.rows = g->m,
                               .depth = tn_min(g->k - p, plan->depth),
                               .c_stride = space->sums.row_stride,
                               .accumulate = p > 0,
                               .conjugates = g->conjugates,
                               .asks_ahead = tn_gemm_asks_ahead(plan->streamed_bytes, dots)};
        block.a = rows_of_a(plan, g, space, p, block.depth);
        for (int64_t j = 0; j < g->n; j += width) {
            const tn_matrix b = tn_matrix_at(g->b, p, j);
            block.cols = tn_min(g->n - j, width);
            block.b = !plan->copy_b ? tn_block_of(b)
                      : dots ? converted_by_columns(space->b, b, compute, block.depth, block.cols)
                             : converted(space->b, b, compute, block.depth, block.cols);
            block.c = tn_block_at(space->sums, 0, j).data;
            kernel(&block);
        }
    }
    tn_gemm_finish(g, space->sums, 0, 0, g->m, g->n);
}

static void by_dots(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    skinny(plan, g, space, true);
}

static void by_axpys(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    skinny(plan, g, space, false);
}

/* The sums of by_dots, but a tile's columns are finished before the next are begun. Memory serves
 * such unbroken streams faster. */
static void by_deep_dots(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_block a = rows_of_a(plan, g, space, 0, g->k);
    const int64_t size = tn_itemsize(g->compute), tiles = g->n / TN_GEMM_DOT_COLS;
    _Alignas(16) char sums[MOST_DEEP_ROWS][TN_GEMM_DOT_COLS * 16];
    tn_gemm_block block = {.rows = g->m,
                           .c = *sums,
                           .c_stride = sizeof *sums,
                           .conjugates = g->conjugates,
                           .asks_ahead = tn_gemm_asks_ahead(plan->streamed_bytes, true)};
    /* Each comes from its own quarter of b, unless the kernel will fetch the tile's neighbours. */
    const bool far = g->m == 1 || block.asks_ahead;
    for (int64_t tile = 0; tile <= tiles; tile++) {
        const bool whole = tile < tiles;
        const int64_t first = whole && far ? tile : tile * TN_GEMM_DOT_COLS,
                      apart = whole && far ? tiles : 1;
        block.cols = whole ? TN_GEMM_DOT_COLS : g->n - first;
        for (int64_t p = 0; block.cols && p < g->k; p += plan->depth) {
            block.depth = tn_min(g->k - p, plan->depth);
            block.a = tn_block_at(a, 0, p);
            block.b = tn_block_of(tn_matrix_at(g->b, p, first));
            block.b.col_stride *= apart;
            block.accumulate = p > 0;
            plan->kernels->dots[source_dtype(g)](&block);
        }
        for (int64_t i = 0; i < g->m; i++)
            for (int64_t j = 0; j < block.cols; j++)
                memcpy(tn_block_at(space->sums, i, first + j * apart).data, sums[i] + j * size,
                       (size_t)size);
    }
    tn_gemm_finish(g, space->sums, 0, 0, g->m, g->n);
}

static void plan_skinny(tn_gemm_plan *plan, const tn_gemm *g, bool dots) {
    const int64_t size = tn_itemsize(g->compute);
    plan->method = dots ? by_dots : by_axpys;
    plan->copy_a = !tn_reads_as(g->a.dtype, g->compute) || !tn_has_rows(g->a, g->k) || g->m > 4;
    plan->copy_b = !has_source(g) ||
                   !(dots ? tn_has_rows(tn_transposed(g->b), g->k) : tn_has_rows(g->b, g->n));
    plan->row_step = plan->rows = g->m;
    plan->streamed_bytes = plan->copy_b ? 0 : g->n * g->k * tn_itemsize(g->b.dtype);
    plan->col_step = dots ? 8 : 64 / tn_itemsize(g->b.dtype);
    if (dots) {
        plan->cols = tn_min(g->n, 2048);
        plan->depth = tn_gemm_even_depth(g->k, (plan->copy_b ? 2048
                                                : g->m > 4   ? 8192
                                                             : SLAB_BYTES) /
                                                   size);
        if (plan->copy_b) plan->b_bytes = 8 * tn_padded_stride(plan->depth * size);
    } else {
        /* Every pass writes the sums again, and in c another thread's would lie next to them. */
        plan->copy_c |= g->m > 1 && g->n * g->k >= 8192;
        plan->cols = tn_min(g->n, plan->copy_b ? 512 : SLAB_BYTES / size / (g->m > 2 ? 2 : 1));
        plan->depth = tn_min(g->k, plan->copy_b ? 8 : 1024);
        if (plan->copy_b) plan->b_bytes = 8 * tn_padded_stride(plan->cols * size);
    }
    const bool deep = dots && !plan->copy_b && g->k > plan->depth && g->m <= MOST_DEEP_ROWS &&
                      g->n >= 32 && g->m * g->k * size <= packed_bytes;
    if (deep) plan->method = by_deep_dots;
    if (plan->copy_a) plan->a_bytes = g->m * tn_padded_stride((deep ? g->k : plan->depth) * size);
}

static void by_short_dots(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_block a =
        plan->copy_a ? converted(space->a, g->a, g->compute, 1, g->k) : tn_block_of(g->a);
    plan->kernels->short_dots(
        &(tn_gemm_block){1, g->n, g->k, a, tn_block_of(g->b), .c = space->sums.data});
    tn_gemm_finish(g, space->sums, 0, 0, 1, g->n);
}

static void plan_short_dots(tn_gemm_plan *plan, const tn_gemm *g) {
    plan_skinny(plan, g, true);
    plan->method = by_short_dots;
    plan->col_step = 16;
}

/* The most rows for which dot products beat packing: adding up lanes costs less the deeper they
 * are. */
static int64_t most_dot_rows(int64_t k) { return k >= 256 ? 24 : k >= 64 ? 8 : k > 16 ? 3 : 0; }

enum { MOST_AXPY_ROWS = 4 };

/* Small */

static void small(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_block a = plan->copy_a ? converted_densely(space->a, g->a, g->compute, g->m, g->k)
                                    : tn_block_of(g->a);
    const tn_block b =
        plan->copy_b ? converted(space->b, g->b, g->compute, g->k, g->n) : tn_block_of(g->b);
    tn_gemm_small_kernel(g->compute)(&(tn_gemm_block){g->m, g->n, g->k, a, b, .c = space->sums.data,
                                                      .c_stride = space->sums.row_stride});
    tn_gemm_finish(g, space->sums, 0, 0, g->m, g->n);
}

static void plan_small(tn_gemm_plan *plan, const tn_gemm *g) {
    plan->method = small;
    plan->copy_a = !tn_reads_as(g->a.dtype, g->compute);
    plan->copy_b = !tn_reads_as(g->b.dtype, g->compute);
    if (!plan->copy_a && !plan->copy_b && !plan->copy_c && !tn_gemm_has_epilogue(g))
        plan->direct = tn_gemm_stack_kernel(g->compute);
    const int64_t row_bytes = g->k * tn_itemsize(g->compute);
    plan->rows = tn_min(g->m, plan->copy_a ? SLAB_BYTES / row_bytes / 4 * 4 : 1024);
    if (plan->copy_a) plan->a_bytes = tn_round_up(plan->rows * row_bytes, 64);
    plan->cols = tn_min(g->n, 256);
    if (plan->copy_b) plan->b_bytes = g->k * tn_padded_stride(plan->cols * tn_itemsize(g->compute));
    plan->row_step = 4;
    plan->col_step = TN_GEMM_SMALL;
}

/* Outer: for a depth of 1, each row of c is a multiple of b. */

static void outer(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_loop multiply = tn_cpu_loop(TN_OP_multiply, g->compute);
    const tn_block a = plan->copy_a ? converted_by_columns(space->a, g->a, g->compute, g->m, 1)
                                    : tn_block_of(g->a);
    const char *b = plan->copy_b ? converted(space->b, g->b, g->compute, 1, g->n).data : g->b.data;
    const bool bare = !plan->copy_c && !tn_gemm_has_epilogue(g);
    for (int64_t i = 0; i < g->m; i++) {
        const tn_block sums = tn_block_at(space->sums, plan->copy_c ? 0 : i, 0);
        const void *x = tn_block_at(a, i, 0).data;
        if (g->compute == TN_FLOAT32)
            plan->kernels->axpy(sums.data, *(const float *)x, b, g->n, false);
        else if (g->compute == TN_FLOAT64)
            plan->kernels->axpy(sums.data, *(const double *)x, b, g->n, false);
        else
            multiply(sums.data, (const void *[]){x, b}, g->n, 1);
        if (!bare) tn_gemm_finish(g, sums, i, 0, 1, g->n);
    }
}

static void plan_outer(tn_gemm_plan *plan, const tn_gemm *g) {
    const int64_t size = tn_itemsize(g->compute);
    plan->method = outer;
    plan->copy_a = !tn_reads_as(g->a.dtype, g->compute);
    plan->copy_b = !tn_reads_as(g->b.dtype, g->compute) || !tn_has_rows(g->b, g->n);
    plan->rows = tn_min(g->m, plan->copy_c ? 64 : 1024);
    plan->cols = tn_min(g->n, SLAB_BYTES / size);
    plan->row_step = 1;
    plan->col_step = 1024;
    if (plan->copy_a) plan->a_bytes = tn_padded_stride(plan->rows * size);
    if (plan->copy_b) plan->b_bytes = tn_padded_stride(plan->cols * size);
}

/* Choosing */

typedef enum { SMALL, OUTER, GAPPED_DOT, SHORT_DOTS, DOTS, AXPYS, STREAMED, PACKED } kind;

/* Whether the columns of a are contiguous, as in x^T y, and fill AVX-512's vectors better than the
 * short rows of b do. The sum must be deep enough to pay for transposing the result. */
static bool fills_lanes_flipped(const tn_gemm *g) {
    const int64_t lanes = tn_gemm_kernels_for(g->compute)->lanes;
    return tn_isa_level == TN_ISA_AVX512 && g->k >= 64 && g->n <= 3 * lanes &&
           g->a.dtype == g->compute && tn_has_rows(tn_transposed(g->a), g->m) &&
           tn_round_up(g->n, lanes) * g->m > tn_round_up(g->m, lanes) * g->n;
}

/* Whether a vector weighs each of many short rows, which can be read in place. */
static bool has_short_dots(const tn_gemm *g) {
    const int64_t many = g->m * g->n;
    const tn_matrix rows = g->m > 1 ? g->a : tn_transposed(g->b);
    return tn_min(g->m, g->n) == 1 && many >= 16 && many * g->k >= 512 && g->k > 1 &&
           g->k * tn_itemsize(g->compute) <= 192 && tn_kind_of(g->compute) == TN_KIND_FLOAT &&
           tn_reads_as(rows.dtype, g->compute) && tn_has_rows(rows, g->k);
}

static bool is_small(const tn_gemm *g) {
    if (g->k > TN_GEMM_SMALL) return false;
    if (g->m <= 64 && g->n <= TN_GEMM_SMALL) return true;
    if (tn_is_complex(g->compute))
        return g->n == 1 ? g->k <= 12 && tn_has_rows(g->a, g->k)
                         : g->n <= (g->k <= 8 ? TN_GEMM_SMALL : 4);
    return g->n <= TN_GEMM_SMALL && (g->n > 4 || tn_has_rows(g->a, g->k));
}

/* These two give a method for a skinny product, or else PACKED, for which `flipped` means nothing.
 */
static kind choose_complex(const tn_gemm *g, bool *flipped) {
    *flipped = g->n < g->m;
    const int64_t few = tn_min(g->m, g->n), many = tn_max(g->m, g->n);
    const tn_matrix streamed = *flipped ? tn_transposed(g->a) : g->b;
    const int64_t lanes = tn_gemm_kernels_for(g->compute)->lanes, vectors = 2 * g->k / lanes;
    /* Either method transposes what lies the other way, if its own rows would be too short. */
    if (tn_runs_down(streamed, g->k, many) ? vectors < 3 : 2 * many >= lanes)
        return few <= MOST_AXPY_ROWS ? AXPYS : PACKED;
    return few <= (vectors >= 32 && !*flipped ? 8 : vectors >= 16 ? 3 : 2) ? DOTS : PACKED;
}

static kind choose_real(const tn_gemm *g, bool *flipped) {
    /* The longer side streams. Of two vectors, the narrower is widened as it is read. */
    *flipped = g->n < g->m || (g->n == g->m && tn_itemsize(g->a.dtype) < tn_itemsize(g->b.dtype));
    const int64_t few = tn_min(g->m, g->n), many = tn_max(g->m, g->n);
    const tn_matrix streamed = *flipped ? tn_transposed(g->a) : g->b;
    if (!tn_runs_down(streamed, g->k, many) && many >= (few == 1 ? 3 : few < 4 ? 8 : 16)) {
        /* Without AVX-512, four rows are quicker streamed, unless b's rows share the cache's sets.
         */
        if (few == 4 && tn_isa_level < TN_ISA_AVX512 && streamed.row_stride % 1024 &&
            streams(g, *flipped))
            return STREAMED;
        if (few <= MOST_AXPY_ROWS) return AXPYS;
    } else if (few <= tn_min(most_dot_rows(g->k), *flipped ? 12 : INT64_MAX) &&
               (many <= (g->k >= 256 ? 4 : 2) || tn_runs_down(streamed, g->k, many))) {
        return DOTS;
    }
    if (many <= 7 && g->k >= 256) return DOTS; /* Even if both must be transposed for it. */
    return streams(g, *flipped) ? STREAMED : PACKED;
}

static kind choose(const tn_gemm *g, bool *flipped) {
    const bool real = !tn_is_complex(g->compute);
    *flipped = false;
    if (g->conjugates) return DOTS;
    const bool c_runs_down = tn_runs_down(g->c, g->m, g->n);
    if (g->k == 1 && (c_runs_down ? g->m : g->n) >= 256) return *flipped = c_runs_down, OUTER;
    if (has_short_dots(g)) return *flipped = g->m > 1, SHORT_DOTS;
    if (is_small(g)) return SMALL;
    if (tn_gemm_is_gapped_dot(g)) return GAPPED_DOT;
    const kind method = (real ? choose_real : choose_complex)(g, flipped);
    if (method == PACKED) *flipped = c_runs_down ? g->n > 1 : real && fills_lanes_flipped(g);
    return method;
}

void tn_gemm_plan_init(tn_gemm_plan *plan, const tn_gemm *gemm, const tn_blas *blas) {
    *plan = (tn_gemm_plan){.kernels = tn_gemm_kernels_for(gemm->compute), .blas = blas};
    if (tn_gemm_plan_narrow(plan, gemm)) return;
    kind method = PACKED;
    if (blas)
        plan->flipped = tn_runs_down(gemm->c, gemm->m, gemm->n);
    else
        method = choose(gemm, &plan->flipped);
    tn_gemm flipped;
    if (plan->flipped) flipped = tn_gemm_flipped(gemm), gemm = &flipped;
    plan->copy_c = !tn_writes_as(gemm->c.dtype, gemm->compute) || !tn_has_rows(gemm->c, gemm->n);
    if (blas)
        tn_gemm_plan_blas(plan, gemm);
    else
        switch (method) {
        case SMALL: plan_small(plan, gemm); break;
        case SHORT_DOTS: plan_short_dots(plan, gemm); break;
        case GAPPED_DOT: tn_gemm_plan_gapped_dot(plan); break;
        case OUTER: plan_outer(plan, gemm); break;
        case STREAMED: plan_streamed(plan, gemm); break;
        case PACKED: plan_packed(plan, gemm); break;
        default: plan_skinny(plan, gemm, method == DOTS);
        }
    if (plan->copy_c)
        plan->c_bytes = plan->rows * tn_padded_stride(plan->cols * tn_itemsize(gemm->compute));
}
