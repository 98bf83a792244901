/* The plan of attention on tensor cores. */
#include "cuda/attention/attention.h"
#include "cuda/gemm/cores.h"

static const tn_kernel kernel = {
    "attention/attend_cores.cu", "tn_attend_cores",
    TN_CORE_NAMES "WIDTH OUT_WIDTH GROUPS KEYS BLOCKS MASK ONE_ROW PAIRED", NULL};

enum {
    MOST_WIDTH = 256,
    WORTH_A_COPY = 16,       /* Queries, for which operands that are not in chunks are copied. */
    LEAST_RUN = 256,         /* Keys that are worth a block of their own. */
    CACHED_BYTES = 16 << 20, /* Of keys and values, which the blocks at work share. */
};

static bool is_in_chunks(const tn_matrices *x, int64_t cols) { return tn_has_packs(*x, cols, 8); }

bool tn_cores_can_attend(const tn_attention_params *p) {
    const int32_t dtype = p->out.dtype;
    const bool as_they_lie = is_in_chunks(&p->q, p->width) && is_in_chunks(&p->k, p->width) &&
                             is_in_chunks(&p->v, p->out_width);
    return tn_has_cores_for(tn_gpu_of(p->out.storage), dtype) && p->q.dtype == dtype &&
           p->k.dtype == dtype && p->v.dtype == dtype && p->keys && p->width && p->width % 8 == 0 &&
           tn_max(p->width, p->out_width) <= MOST_WIDTH && is_in_chunks(&p->out, p->out_width) &&
           (as_they_lie || p->queries >= WORTH_A_COPY) && p->compute == TN_FLOAT32 &&
           (float)p->scale > 0 && tn_max(p->keys, p->queries * p->repeat.count) < 1 << 30;
}

typedef struct {
    int groups, keys, blocks;
} tiling;

static int shared_bytes_of(const tn_attention_params *p, tiling t) {
    const int queries = t.groups * TN_GROUP_ROWS;
    const int stage = tn_tile_bytes(t.keys, p->width) + tn_tile_bytes(t.keys, p->out_width);
    const int results = queries * (2 * (int)tn_round_up(p->out_width, 64) + 16);
    return (int)tn_max(tn_tile_bytes(queries, p->width) + TN_ATTENTION_STAGES * stage, results);
}

static int64_t blocks_of(const tn_attention_params *p, tiling t) {
    return tn_ceil_div(p->queries, t.groups * TN_GROUP_ROWS) * p->repeat.count * p->parts;
}

/* A thread has 255 registers for its scores, weights, sums and mask, or 128 among 512 threads. */
static tiling plan(const tn_attention_params *p) {
    const tn_gpu *gpu = tn_gpu_of(p->out.storage);
    const int64_t width = tn_max(p->width, p->out_width);
    const bool many = p->queries > TN_GROUP_ROWS;
    tiling t = {many ? 2 : 1, many && width > 64 && width <= 128 && !p->mask.data ? 128 : 64, 1};
    while (shared_bytes_of(p, t) > gpu->cores.shared_bytes) {
        if (t.keys > 32)
            t.keys /= 2;
        else
            t.groups--;
    }
    const bool light = width <= 64 && (!p->mask.data || (!p->mask.row && p->mask.dtype == TN_BOOL));
    t.blocks = tn_blocks_that_fit(gpu, shared_bytes_of(p, t), (light ? 4 : 2) / t.groups);
    return t;
}

static tn_status launch(const tn_attention_params *p, const void *planned) {
    const tn_gpu *gpu = tn_gpu_of(p->out.storage);
    const tiling t = *(const tiling *)planned;
    const tn_matrices *mask = &p->mask;
    const int64_t sharing = p->k.steps[0] ? 1 : p->repeat.sizes[0];
    const int64_t cached = CACHED_BYTES / (2 * p->keys * (p->width + p->out_width));
    const tn_core_attention_params params = {
        *p, (uint32_t)tn_min(tn_max(p->causal ? cached * sharing : 1, 1), p->repeat.count)};
    tn_storage *storages[TN_BATCH_OPERANDS];
    return tn_cuda_launch(&(tn_launch){
        .kernel = &kernel,
        .variant =
            TN_VARIANT(TN_CORE_VALUES(gpu, p->q.dtype), (int32_t)p->width, (int32_t)p->out_width,
                       t.groups, t.keys, t.blocks, mask->data ? mask->dtype : TN_ONES,
                       mask->data && !mask->row, mask->data && tn_has_packs(*mask, p->keys, 2)),
        .grid = {blocks_of(p, t)},
        .block = {t.groups * TN_GROUP_THREADS},
        .shared_bytes = shared_bytes_of(p, t),
        .params = &params,
        .uses = tn_attention_uses(storages, p)});
}

/* Replaces x by a copy in chunks. The caller releases `*copy`, even after a failure. */
static tn_status copy_into_chunks(tn_storage **copy, tn_matrices *x, int64_t rows, int64_t cols,
                                  tn_repeat repeat) {
    if (is_in_chunks(x, cols)) return TN_OK;
    return tn_stage_matrices(copy, x, x->dtype, rows, cols, repeat);
}

tn_status tn_attend_on_cores(const tn_attention_params *given) {
    tn_attention_params p = *given;
    tn_storage *copies[3] = {NULL};
    tn_status status = copy_into_chunks(&copies[0], &p.q, p.queries, p.width, p.repeat);
    if (status == TN_OK) status = copy_into_chunks(&copies[1], &p.k, p.keys, p.width, p.repeat);
    if (status == TN_OK) status = copy_into_chunks(&copies[2], &p.v, p.keys, p.out_width, p.repeat);
    if (status == TN_OK) {
        const tiling t = plan(&p);
        const int64_t room =
            tn_gpu_of(p.out.storage)->multiprocessors * t.blocks / blocks_of(&p, t);
        const int64_t least = tn_max(LEAST_RUN, 8 * tn_min(p.queries, 128));
        status = tn_attend_in_runs(&p, tn_min(room, p.keys / least), t.keys, launch, &t);
    }
    for (int i = 0; i < 3; i++) tn_storage_release(copies[i]);
    return status;
}
