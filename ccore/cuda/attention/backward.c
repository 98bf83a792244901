/* The plan of attention's gradients. The first launch finds the statistics for the second, so the
 * forward pass saves none, and may take any route. */
#include "cuda/attention/attention.h"

static const tn_kernel kernel = {"attention/backward.cu", "tn_attend_backward",
                                 "COMPUTE A_DTYPE B_DTYPE ROWS BY_KEYS", NULL};

enum { OPERANDS = 2 * TN_BATCH_OPERANDS, TILE_COLS = 4 * TN_TILE_SIDE };

static tn_status launch(tn_attention_backward_params *b, bool by_keys, int64_t cols, tn_uses uses) {
    const tn_attention_params *p = &b->attention;
    const int32_t dtype = p->q.dtype;
    const bool alike = p->k.dtype == dtype && p->v.dtype == dtype && p->out.dtype == dtype;
    const tn_factor_dtypes dtypes =
        alike ? tn_factor_dtypes_for(p->compute, dtype, dtype)
              : (tn_factor_dtypes){p->compute, TN_ANY_DTYPE, TN_ANY_DTYPE};
    const int rows = p->compute == TN_FLOAT32 ? 4 : 2; /* What the registers hold. */
    b->across = tn_ceil_div(tn_max(cols, 1), TILE_COLS);
    const int64_t down = tn_ceil_div(by_keys ? p->keys : p->queries, rows * TN_TILE_SIDE);
    return tn_launch_blocks(&kernel, TN_VARIANT(dtypes.compute, dtypes.a, dtypes.b, rows, by_keys),
                            down * b->across * p->repeat.count, b, uses);
}

static tn_status launch_both(tn_attention_backward_params *b, tn_uses uses) {
    const tn_attention_params *p = &b->attention;
    TN_TRY(launch(b, false, b->of_q.data ? p->width : 0, uses));
    if (!b->of_k.data && !b->of_v.data && !b->of_scores.data) return TN_OK;
    return launch(b, true, tn_max(b->of_k.data ? p->width : 0, b->of_v.data ? p->out_width : 0),
                  uses);
}

tn_status tn_cuda_attention_backward(const tn_attention_problem *problem, const tn_batch *batch,
                                     const tn_attention_gradients *gradients) {
    tn_attention_backward_params b = {.attention = tn_attention_params_of(problem)};
    tn_attention_params *p = &b.attention;
    tn_matrices *const all[OPERANDS] = {&p->q,     &p->k,   &p->v,   &p->out, &p->mask,
                                        &b.of_out, &b.of_q, &b.of_k, &b.of_v, &b.of_scores};
    for (int i = 0; i < TN_BATCH_OPERANDS; i++)
        *all[TN_BATCH_OPERANDS + i] = tn_matrices_of(gradients->of[i], gradients->storages[i]);

    /* A launch repeats over the fastest axes, and the others are looped over. */
    tn_batch outer[2] = {*batch, gradients->batch};
    p->repeat = tn_repeat_of(1, 1);
    for (p->repeat.ndim = 0; outer[0].ndim && p->repeat.ndim < TN_REPEAT_AXES;) {
        const int d = outer[1].ndim = --outer[0].ndim;
        if (batch->axes[d].size == 1) continue;
        for (int i = 0; i < OPERANDS; i++)
            all[i]->steps[p->repeat.ndim] =
                outer[i / TN_BATCH_OPERANDS].axes[d].strides[i % TN_BATCH_OPERANDS];
        p->repeat.count *= p->repeat.sizes[p->repeat.ndim++] = batch->axes[d].size;
    }
    TN_TRY(tn_new_matrices(&b.statistics, p->out.storage, p->compute, p->queries, 3, &p->repeat));
    tn_storage *storages[1 + OPERANDS] = {b.statistics.storage};
    for (int i = 0; i < OPERANDS; i++) storages[1 + i] = all[i]->storage;

    tn_status status = TN_OK;
    for (int64_t index = 0; status == TN_OK && index * p->repeat.count < batch->count; index++) {
        int64_t offsets[OPERANDS];
        tn_batch_offsets(offsets, &outer[0], index);
        tn_batch_offsets(offsets + TN_BATCH_OPERANDS, &outer[1], index);
        for (int i = 0; i < OPERANDS; i++) tn_matrices_move(all[i], offsets[i]);
        status = launch_both(&b, (tn_uses){1 + OPERANDS, storages});
        for (int i = 0; i < OPERANDS; i++) tn_matrices_move(all[i], -offsets[i]);
    }
    tn_storage_release(b.statistics.storage);
    return status;
}
