/* Attention on the GPU. Its memory beyond the result does not grow with the lengths. */
#include "cuda/attention/attention.h"

#include <math.h>
#include <stdlib.h>

static const tn_kernel attend_kernel = {"attention/attend.cu", "tn_attend",
                                        "COMPUTE A_DTYPE B_DTYPE ROWS COLS", NULL};
static const tn_kernel decode_kernel = {"attention/decode.cu", "tn_decode",
                                        "COMPUTE A_DTYPE B_DTYPE", NULL};

enum {
    FEW_QUERIES = 8,
    LEAST_RUN = 256 /* Keys that are worth a block of their own. */
};

static tn_factor_dtypes dtypes_of(const tn_attention_params *p) {
    if (p->k.dtype == p->v.dtype) return tn_factor_dtypes_for(p->compute, p->q.dtype, p->k.dtype);
    return (tn_factor_dtypes){p->compute, TN_ANY_DTYPE, TN_ANY_DTYPE};
}

static tn_status launch(const tn_kernel *kernel, tn_variant variant, int64_t blocks,
                        const tn_attention_params *p) {
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_launch_blocks(kernel, variant, blocks, p, tn_attention_uses(storages, p));
}

static int64_t decode_blocks(const tn_attention_params *p) {
    return tn_ceil_div(p->out_width, TN_DECODE_COLS) * p->queries * p->parts * p->repeat.count;
}

static tn_status decode(const tn_attention_params *p, const void *plan) {
    (void)plan;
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
                                  .run = runs->parts,
                                  .compute = p->compute,
                                  .merging = true};
    merged.repeat.sizes[merged.repeat.ndim++] = p->queries;
    merged.repeat.count *= p->queries;
    merged.out.steps[axis] = p->out.row;
    merged.v.steps[axis] = runs->parts * merged.v.row;
    merged.mask = tn_matrices_transposed(merged.v);
    merged.mask.data += p->out_width * merged.v.col;
    merged.q.dtype = merged.k.dtype = merged.v.dtype;
    return decode(&merged, NULL);
}

tn_status tn_attend_in_runs(const tn_attention_params *p, int64_t parts, int64_t step,
                            tn_attender attend, const void *plan) {
    if (parts < 2) return attend(p, plan);
    tn_attention_params runs = *p;
    runs.run = tn_round_up(tn_ceil_div(p->keys, parts), step);
    runs.parts = tn_ceil_div(p->keys, runs.run);
    TN_TRY(tn_new_matrices(&runs.out, p->out.storage, p->compute, p->queries * runs.parts,
                           p->out_width + 2, &p->repeat));
    tn_status status = attend(&runs, plan);
    if (status == TN_OK) status = merge(p, &runs);
    tn_storage_release(runs.out.storage);
    return status;
}

static tn_status attend(const void *problem) {
    const tn_attention_params *p = problem;
    const int multiprocessors = tn_gpu_of(p->out.storage)->multiprocessors;
    if (tn_cores_can_attend(p)) return tn_attend_on_cores(p);
    if (p->queries <= FEW_QUERIES) {
        const int64_t room = 4 * multiprocessors / decode_blocks(p);
        return tn_attend_in_runs(p, tn_min(room, p->keys / LEAST_RUN), 1, decode, NULL);
    }
    const tn_factor_dtypes dtypes = dtypes_of(p);
    const bool wide =
        dtypes.compute == TN_FLOAT32 && dtypes.a != TN_ANY_DTYPE && p->out_width > 4 * TN_TILE_SIDE;
    const int cols = wide ? 8 : 4;
    const int64_t across = tn_ceil_div(p->out_width, cols * TN_TILE_SIDE) * p->repeat.count;
    int rows = 4; /* Fewer, if the GPU would be idle. */
    while (rows > 1 && tn_ceil_div(p->queries, rows * TN_TILE_SIDE) * across < multiprocessors)
        rows /= 2;
    const int64_t tiles = tn_ceil_div(p->queries, rows * TN_TILE_SIDE) * across;
    return launch(&attend_kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, rows, cols), tiles,
                  p);
}

tn_attention_params tn_attention_params_of(const tn_attention_problem *problem) {
    /* The scale comes after the product, which with such a one may be out of float32's range. */
    const bool extreme =
        isnormal(problem->scale) && abs(ilogb(problem->scale)) > TN_MOST_SCALE_EXPONENT;
    return (tn_attention_params){.queries = problem->queries,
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
                                 .compute = extreme ? TN_FLOAT64 : problem->compute,
                                 .parts = 1,
                                 .run = problem->keys};
}

tn_status tn_cuda_attention(const tn_attention_problem *problem, const tn_batch *batch) {
    tn_attention_params p = tn_attention_params_of(problem);
    tn_matrices *const operands[] = {&p.q, &p.k, &p.v, &p.out, &p.mask};
    return tn_run_batch(batch, &p.repeat, operands, attend, &p);
}
