/* Attention on the GPU. Its memory beyond the result does not grow with the lengths. */
#include "cuda/products.h"

static const tn_kernel attend_kernel = {"attend.cu", "tn_attend",
                                        "COMPUTE A_DTYPE B_DTYPE ROWS COLS", NULL};
static const tn_kernel decode_kernel = {"decode.cu", "tn_decode", "COMPUTE A_DTYPE B_DTYPE", NULL};

enum {
    FEW_QUERIES = 8,
    LEAST_RUN = 256 /* Keys that are worth a block of their own. */
};

static tn_dtype compute_of(const tn_attention_params *p) { return tn_compute_dtype(p->out.dtype); }

static tn_factor_dtypes dtypes_of(const tn_attention_params *p) {
    if (p->k.dtype == p->v.dtype)
        return tn_factor_dtypes_for(compute_of(p), p->q.dtype, p->k.dtype);
    return (tn_factor_dtypes){compute_of(p), TN_ANY_DTYPE, TN_ANY_DTYPE};
}

static tn_status launch(const tn_kernel *kernel, tn_variant variant, int64_t blocks,
                        const tn_attention_params *p) {
    return tn_launch_blocks(
        kernel, variant, blocks, p,
        TN_USES(p->out.storage, p->q.storage, p->k.storage, p->v.storage, p->mask.storage));
}

static int64_t decode_blocks(const tn_attention_params *p) {
    return tn_ceil_div(p->out_width, TN_DECODE_COLS) * p->queries * p->parts * p->repeat.count;
}

static tn_status decode(const tn_attention_params *p) {
    const tn_factor_dtypes dtypes = dtypes_of(p);
    return launch(&decode_kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b), decode_blocks(p),
                  p);
}

/* Each query has its own runs to merge, so the queries become an axis of the batch. */
static tn_status merge(const tn_attention_params *p, const tn_attention_params *runs) {
    const int axis = p->repeat.ndim;
    tn_attention_params merged = {.queries = 1,
                                  .keys = runs->parts,
                                  .out_width = p->out_width,
                                  .repeat = p->repeat,
                                  .v = runs->out,
                                  .out = p->out,
                                  .parts = 1,
                                  .merging = true};
    merged.repeat.sizes[merged.repeat.ndim++] = p->queries;
    merged.repeat.count *= p->queries;
    merged.out.steps[axis] = p->out.row;
    merged.v.steps[axis] = runs->parts * merged.v.row;
    merged.mask = tn_matrices_transposed(merged.v);
    merged.mask.data += p->out_width * merged.v.col;
    merged.q.dtype = merged.k.dtype = merged.v.dtype;
    return decode(&merged);
}

static tn_status attend_few(const tn_attention_params *p) {
    const int64_t room = 4 * tn_gpu_of(p->out.storage)->multiprocessors / decode_blocks(p);
    tn_attention_params runs = *p;
    runs.parts = tn_min(room, p->keys / LEAST_RUN);
    if (runs.parts < 2) return decode(p);
    TN_TRY(tn_new_matrices(&runs.out, p->out.storage, compute_of(p), p->queries * runs.parts,
                           p->out_width + 2, &p->repeat));
    tn_status status = decode(&runs);
    if (status == TN_OK) status = merge(p, &runs);
    tn_storage_release(runs.out.storage);
    return status;
}

static tn_status attend(const void *problem) {
    const tn_attention_params *p = problem;
    if (p->queries <= FEW_QUERIES) return attend_few(p);
    const tn_factor_dtypes dtypes = dtypes_of(p);
    const bool wide =
        dtypes.compute == TN_FLOAT32 && dtypes.a != TN_ANY_DTYPE && p->out_width > 4 * TN_TILE_SIDE;
    const int rows = 4, cols = wide ? 8 : 4;
    const int64_t tiles = tn_ceil_div(p->queries, rows * TN_TILE_SIDE) *
                          tn_ceil_div(p->out_width, cols * TN_TILE_SIDE) * p->repeat.count;
    return launch(&attend_kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, rows, cols), tiles,
                  p);
}

tn_status tn_cuda_attention(const tn_attention_problem *problem, const tn_batch *batch) {
    tn_attention_params p = {.queries = problem->queries,
                             .keys = problem->keys,
                             .width = problem->width,
                             .out_width = problem->out_width,
                             .q = tn_matrices_of(problem->q, problem->storages[0]),
                             .k = tn_matrices_of(problem->k, problem->storages[1]),
                             .v = tn_matrices_of(problem->v, problem->storages[2]),
                             .out = tn_matrices_of(problem->out, problem->storages[3]),
                             .mask = tn_matrices_of(problem->mask, problem->storages[4]),
                             .scale = problem->scale,
                             .causal = problem->causal,
                             .parts = 1};
    tn_matrices *const operands[] = {&p.q, &p.k, &p.v, &p.out, &p.mask};
    return tn_run_batch(batch, &p.repeat, operands, attend, &p);
}
