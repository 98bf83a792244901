/* The GPU's products in the device table, and what their plans share. */
#include "cuda/gemm/products.h"

tn_factor_dtypes tn_factor_dtypes_for(tn_dtype compute, tn_dtype a, tn_dtype b) {
    if (a == TN_TF32) a = TN_FLOAT32;
    if (b == TN_TF32) b = TN_FLOAT32;
    const bool weights = compute == TN_FLOAT32 && (a == compute || b == compute) &&
                         tn_is_inexact(a) && tn_is_inexact(b);
    if (a == b || weights) return (tn_factor_dtypes){compute, a, b};
    return (tn_factor_dtypes){compute, TN_ANY_DTYPE, TN_ANY_DTYPE};
}

tn_gpu_product tn_product_transposed(const tn_gpu_product *p) {
    tn_gpu_product t = *p;
    t.m = p->n;
    t.n = p->m;
    t.a = tn_matrices_transposed(p->b);
    t.b = tn_matrices_transposed(p->a);
    t.out.c = tn_matrices_transposed(p->out.c);
    t.out.bias = tn_matrices_transposed(p->out.bias);
    t.out.residual = tn_matrices_transposed(p->out.residual);
    return t;
}

tn_status tn_new_matrices(tn_matrices *out, const tn_storage *beside, tn_dtype dtype, int64_t rows,
                          int64_t cols, const tn_repeat *repeat) {
    const int64_t size = tn_itemsize(dtype);
    tn_matrices x = {.row = tn_round_up(cols * size, 16), .col = size, .dtype = dtype};
    int64_t nbytes = rows * x.row;
    for (int d = 0; d < repeat->ndim; d++) {
        x.steps[d] = repeat->sizes[d] > 1 ? nbytes : 0;
        nbytes *= repeat->sizes[d];
    }
    tn_pool *pool;
    TN_TRY(tn_pool_default(&pool, beside->device));
    TN_TRY(tn_storage_new(&x.storage, (size_t)nbytes, pool));
    x.data = x.storage->data;
    *out = x;
    return TN_OK;
}

tn_status tn_stage_matrices(tn_storage **copy, tn_matrices *x, tn_dtype dtype, int64_t rows,
                            int64_t cols, tn_repeat repeat) {
    for (int d = 0; d < repeat.ndim; d++)
        if (!x->steps[d]) repeat.count /= repeat.sizes[d], repeat.sizes[d] = 1;
    const tn_matrices from = *x;
    TN_TRY(tn_new_matrices(x, from.storage, dtype, rows, cols, &repeat));
    *copy = x->storage;
    return tn_finish_sums(&(tn_epilogue){.c = *x, .scale = 1}, &from, rows, cols, &repeat);
}

/* Drops axes of size 1, and joins neighbours along which every operand steps evenly. */
static void merge_axes(tn_batch *merged, const tn_batch *batch) {
    merged->ndim = 0;
    merged->count = batch->count;
    for (int d = 0; d < batch->ndim; d++) {
        const int64_t size = batch->axes[d].size, last = merged->ndim - 1;
        if (size == 1) continue;
        bool joins = last >= 0;
        for (int i = 0; joins && i < TN_BATCH_OPERANDS; i++)
            joins = merged->axes[last].strides[i] == size * batch->axes[d].strides[i];
        const int64_t outer = joins ? merged->axes[--merged->ndim].size : 1;
        merged->axes[merged->ndim] = batch->axes[d];
        merged->axes[merged->ndim++].size *= outer;
    }
}

tn_status tn_run_batch(const tn_batch *batch, tn_repeat *repeat,
                       tn_matrices *const operands[TN_BATCH_OPERANDS],
                       tn_status (*run)(const void *problem), const void *problem) {
    tn_batch outer;
    merge_axes(&outer, batch);
    *repeat = (tn_repeat){1, {1, 1, 1, 1}, 0};
    for (; outer.ndim && repeat->ndim < TN_REPEAT_AXES - 1; repeat->ndim++) {
        outer.ndim--;
        repeat->count *= repeat->sizes[repeat->ndim] = outer.axes[outer.ndim].size;
        for (int i = 0; i < TN_BATCH_OPERANDS; i++)
            operands[i]->steps[repeat->ndim] = outer.axes[outer.ndim].strides[i];
    }
    for (int64_t index = 0; index * repeat->count < batch->count; index++) {
        int64_t offsets[TN_BATCH_OPERANDS];
        tn_batch_offsets(offsets, &outer, index);
        for (int i = 0; i < TN_BATCH_OPERANDS; i++) tn_matrices_move(operands[i], offsets[i]);
        TN_TRY(run(problem));
        for (int i = 0; i < TN_BATCH_OPERANDS; i++) tn_matrices_move(operands[i], -offsets[i]);
    }
    return TN_OK;
}

tn_status tn_cuda_multiply(const tn_gpu_product *p) {
    if (tn_library_suits(p)) return tn_multiply_in_parts(p, 1, p->k, tn_multiply_by_library);
    return tn_multiply_by_kernels(p);
}

static tn_status multiply(const void *product) { return tn_cuda_multiply(product); }

static tn_status gemm(const tn_gemm *g, const tn_batch *batch) {
    tn_gpu_product p = {.m = g->m,
                        .n = g->n,
                        .k = g->k,
                        .a = tn_matrices_of(g->a, g->storages[0]),
                        .b = tn_matrices_of(g->b, g->storages[1]),
                        .out = {.c = tn_matrices_of(g->c, g->storages[2]),
                                .residual = tn_matrices_of(g->residual, g->storages[3]),
                                .bias = tn_matrices_of(g->bias, g->storages[4]),
                                .scale = g->scale,
                                .activation = g->activation},
                        .compute = g->compute};
    tn_matrices *const operands[] = {&p.a, &p.b, &p.out.c, &p.out.residual, &p.out.bias};
    return tn_run_batch(batch, &p.repeat, operands, multiply, &p);
}

const struct tn_product_backend tn_cuda_products = {
    .gemm = gemm, .attention = tn_cuda_attention, .attention_backward = tn_cuda_attention_backward};
