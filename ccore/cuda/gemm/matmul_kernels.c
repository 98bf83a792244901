/* Products by our own kernels, which take any strides and dtypes and apply the whole epilogue. */
#include "cuda/gemm/products.h"

static const tn_kernel dots_kernel = {"gemm/dots.cu", "tn_dots",
                                      "COMPUTE A_DTYPE B_DTYPE ROWS ALONG ACROSS", NULL};
static const tn_kernel tiles_kernel = {"gemm/matmul.cu", "tn_matmul",
                                       "COMPUTE A_DTYPE B_DTYPE ROWS COLS", NULL};

enum {
    DOT_ROWS = 4,
    WORTH_PACKS = 4096,  /* Elements of b, below which one variant serves every layout. */
    BUSY_THREADS = 1024, /* On each multiprocessor, enough to hide the memory's delay. */
    MANY_PARTS = 64      /* More are added in double precision. */
};

/* Dots */

typedef struct {
    tn_factor_dtypes dtypes;
    int rows, along, across, lanes;
    bool adjacent;
    int64_t items;
} dots_plan;

static void choose_packs(dots_plan *plan, const tn_gpu_product *p) {
    if (plan->dtypes.a < 0 || p->m > DOT_ROWS || (double)p->k * (double)p->n < WORTH_PACKS) return;
    const int count = (int)tn_min(16 / tn_itemsize(p->b.dtype), 32 / tn_itemsize(p->compute));
    if (tn_has_packs(p->a, p->k, count) && tn_has_packs(tn_matrices_transposed(p->b), p->k, count))
        plan->along = count;
    else if (tn_has_packs(p->b, p->n, count))
        plan->across = count;
    if (p->m > 1) plan->rows = DOT_ROWS;
}

/* Threads that read neighbouring memory go together; then more share each sum, until the GPU is
 * busy. */
static dots_plan plan_dots(const tn_gpu_product *p, tn_factor_dtypes dtypes) {
    dots_plan plan = {dtypes, .rows = 1, .along = 1, .across = 1, .lanes = 1};
    choose_packs(&plan, p);
    const int64_t columns = p->n / plan.across, loads = p->k / plan.along;
    plan.items = tn_ceil_div(p->m, plan.rows) * columns * p->repeat.count;
    plan.adjacent = p->n == 1 || tn_abs(p->b.row) < tn_abs(p->b.col);
    const int64_t most = TN_PRODUCT_THREADS / (plan.adjacent ? 1 : tn_min(columns, 8));
    while (2 * plan.lanes <= most && 4 * plan.lanes <= loads &&
           ((plan.adjacent && plan.lanes < 32) ||
            plan.items < tn_multiprocessors_for(p) * BUSY_THREADS / plan.lanes))
        plan.lanes *= 2;
    return plan;
}

static tn_status launch_dots(const tn_gpu_product *p, tn_factor_dtypes dtypes, int64_t b_by_row) {
    const dots_plan plan = plan_dots(p, dtypes);
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(
        &dots_kernel,
        TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, plan.rows, plan.along, plan.across),
        tn_ceil_div(plan.items, TN_PRODUCT_THREADS / plan.lanes),
        &(tn_dots_params){*p, b_by_row, plan.lanes, plan.adjacent}, tn_product_uses(storages, p));
}

static tn_factor_dtypes dtypes_of(const tn_gpu_product *p) {
    return tn_factor_dtypes_for(p->compute, p->a.dtype, p->b.dtype);
}

static tn_status multiply_dots(const tn_gpu_product *p) { return launch_dots(p, dtypes_of(p), 0); }

static tn_status split_dots(const tn_gpu_product *p) {
    const dots_plan plan = plan_dots(p, dtypes_of(p));
    const int64_t chain = p->k / plan.lanes;
    const int64_t room = tn_multiprocessors_for(p) * BUSY_THREADS / plan.lanes / plan.items;
    return tn_multiply_in_parts(p, tn_min(room, chain / plan.along / 32), chain, multiply_dots);
}

/* Tiles */

typedef struct {
    int rows, cols; /* Of a thread. */
    int64_t count;
} tiles_plan;

static tiles_plan tiles_of(const tn_gpu_product *p, int rows, int cols) {
    return (tiles_plan){rows, cols,
                        tn_ceil_div(p->m, rows * TN_TILE_SIDE) *
                            tn_ceil_div(p->n, cols * TN_TILE_SIDE) * p->repeat.count};
}

static tiles_plan plan_tiles(const tn_gpu_product *p) {
    const tiles_plan large = tiles_of(p, 8, 8);
    if (tn_itemsize(p->compute) == 4 && dtypes_of(p).a != TN_ANY_DTYPE &&
        tn_min(p->m, p->n) > 4 * TN_TILE_SIDE && large.count >= tn_multiprocessors_for(p))
        return large;
    return tiles_of(p, p->m <= TN_TILE_SIDE ? 1 : 4, 4);
}

static tn_status multiply_tiles(const tn_gpu_product *p) {
    const tn_factor_dtypes dtypes = dtypes_of(p);
    const tiles_plan plan = plan_tiles(p);
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(&tiles_kernel,
                            TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, plan.rows, plan.cols),
                            plan.count, p, tn_product_uses(storages, p));
}

static tn_status split_tiles(const tn_gpu_product *p) {
    const int64_t room = 2 * tn_multiprocessors_for(p) / plan_tiles(p).count;
    return tn_multiply_in_parts(p, tn_min(room, p->k / 256), p->k, multiply_tiles);
}

tn_status tn_multiply_by_kernels(const tn_gpu_product *p) {
    const int64_t shorter = tn_min(p->m, p->n);
    const bool flip =
        shorter <= TN_TILE_SIDE ? p->n < p->m : tn_abs(p->out.c.row) < tn_abs(p->out.c.col);
    const tn_gpu_product turned = flip ? tn_product_transposed(p) : *p;
    return shorter <= DOT_ROWS || p->m * p->n <= 64 || tn_product_is_tiny(p) ? split_dots(&turned)
                                                                             : split_tiles(&turned);
}

/* Parts */

/* `runs` is the product with a run's terms, and the parts as the last axis of its results. */
static tn_status multiply_runs(const tn_gpu_product *p, tn_gpu_product runs,
                               tn_multiplier multiply) {
    const int axis = p->repeat.ndim;
    const int64_t whole = p->k / runs.k, done = whole * runs.k;
    tn_gpu_product rest = *p, total = *p;
    rest.k = p->k - done;
    rest.out = runs.out;
    rest.out.c.steps[axis] = 0;
    total.k = runs.repeat.sizes[axis];
    total.a = (tn_matrices){0};
    total.b = rest.out.c;
    total.b.row = runs.out.c.steps[axis];

    runs.repeat.sizes[axis] = whole;
    runs.repeat.count = p->repeat.count * whole;
    runs.a.steps[axis] = runs.k * p->a.col;
    runs.b.steps[axis] = runs.k * p->b.row;
    TN_TRY(multiply(&runs));
    if (rest.k) {
        rest.a.data += done * p->a.col;
        rest.b.data += done * p->b.row;
        rest.out.c.data += whole * total.b.row;
        TN_TRY(multiply(&rest));
    }
    if (total.k > MANY_PARTS && tn_is_inexact(p->compute))
        total.compute = tn_dtype_promote(p->compute, TN_FLOAT64);
    return launch_dots(&total, (tn_factor_dtypes){total.compute, TN_ONES, p->compute},
                       runs.out.c.row);
}

tn_status tn_multiply_in_parts(const tn_gpu_product *p, int64_t parts, int64_t chain,
                               tn_multiplier multiply) {
    const int64_t row = tn_round_up(p->n * tn_itemsize(p->compute), 16);
    parts = tn_parts_for(parts, p->compute, chain, row * p->m * p->repeat.count);
    if (parts < 2) return multiply(p);
    tn_gpu_product runs = *p;
    runs.k = p->k / parts / 16 * 16; /* Every run is aligned as the first is. */
    runs.repeat.sizes[runs.repeat.ndim++] = tn_ceil_div(p->k, runs.k);
    runs.out = (tn_epilogue){.scale = 1};
    TN_TRY(tn_new_matrices(&runs.out.c, p->out.c.storage, p->compute, p->m, p->n, &runs.repeat));
    const tn_status status = multiply_runs(p, runs, multiply);
    tn_storage_release(runs.out.c.storage);
    return status;
}
