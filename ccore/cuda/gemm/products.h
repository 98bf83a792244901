/* What the plans for products, convolution, attention and pooling share. */
#ifndef TN_CUDA_PRODUCTS_H
#define TN_CUDA_PRODUCTS_H

#include "core/backend/product_backend.h"
#include "cuda/runtime/launch.h"
#include "gemm/product_params.h"

tn_status tn_cuda_attention(const tn_attention_problem *problem, const tn_batch *batch);
tn_status tn_cuda_attention_backward(const tn_attention_problem *problem, const tn_batch *batch,
                                     const tn_attention_gradients *gradients);

/* A product by the best route. Its `repeat` must have an axis to spare. */
tn_status tn_cuda_multiply(const tn_gpu_product *p);

/* The routes. Our kernels take any product; the library takes those that suit it. */
tn_status tn_multiply_by_kernels(const tn_gpu_product *p);
bool tn_library_suits(const tn_gpu_product *p);
tn_status tn_multiply_by_library(const tn_gpu_product *p);
/* Whether the library, if it took the product, would use tensor cores of low precision. */
bool tn_library_is_narrow(const tn_gpu_product *p);

enum {
    TN_LONG_CHAIN = 1 << 15, /* Longer single-precision sums are cut into runs... */
    TN_CHAIN_RUN = 1 << 13,  /* ...of this length. */
    TN_PARTS_BYTES = 128 << 20
};

/* How many parts to cut sums into, where `wanted` would keep the GPU busy: more if single precision
 * would lose too much over `chain` additions in a row, and fewer if they would need much memory. */
static inline int64_t tn_parts_for(int64_t wanted, tn_dtype compute, int64_t chain,
                                   int64_t bytes_each) {
    if (tn_real_dtype(compute) == TN_FLOAT32 && chain > TN_LONG_CHAIN)
        wanted = tn_max(wanted, chain / TN_CHAIN_RUN);
    return wanted < 2 ? 1 : tn_max(tn_min(wanted, TN_PARTS_BYTES / bytes_each), 1);
}

/* Multiplies runs of the terms apart, as one more axis of the batch, and adds those up. There are
 * about as many as tn_parts_for gives. */
typedef tn_status (*tn_multiplier)(const tn_gpu_product *p);
tn_status tn_multiply_in_parts(const tn_gpu_product *p, int64_t parts, int64_t chain,
                               tn_multiplier multiply);

static inline double tn_product_work(const tn_gpu_product *p) {
    return (double)p->m * (double)p->n * (double)p->k * (double)p->repeat.count;
}

/* Whether the launch takes longer than any way of doing the work. */
static inline bool tn_product_is_tiny(const tn_gpu_product *p) {
    return tn_product_work(p) <= 32768;
}

static inline int64_t tn_multiprocessors_for(const tn_gpu_product *p) {
    return tn_gpu_of(p->out.c.storage)->multiprocessors;
}

/* The most bytes of a factor to copy at a time: enough to keep the GPU busy. */
static inline int64_t tn_panel_bytes(const tn_gpu_product *p) {
    return tn_min(tn_multiprocessors_for(p) << 19, 32 << 20);
}

/* Operands */

static inline tn_matrices tn_matrices_of(tn_matrix x, tn_storage *storage) {
    return (tn_matrices){x.data, storage, x.row_stride, x.col_stride, {0}, x.dtype};
}

static inline void tn_matrices_move(tn_matrices *x, int64_t bytes) {
    if (x->data) x->data += bytes;
}

static inline tn_matrices tn_matrices_transposed(tn_matrices x) {
    const int64_t row = x.row;
    x.row = x.col;
    x.col = row;
    return x;
}

/* Whether x's rows are runs of aligned packs of `count` elements. */
static inline bool tn_has_packs(tn_matrices x, int64_t cols, int count) {
    const int64_t size = tn_itemsize(x.dtype);
    int64_t bits = (int64_t)(uintptr_t)x.data | x.row;
    for (int d = 0; d < TN_REPEAT_AXES; d++) bits |= x.steps[d];
    return x.col == size && cols % count == 0 && bits % tn_min(count * size, 16) == 0;
}

/* The same product, as c^T = b^T a^T. */
tn_gpu_product tn_product_transposed(const tn_gpu_product *p);

static inline tn_uses tn_product_uses(tn_storage **storages, const tn_gpu_product *p) {
    storages[0] = p->out.c.storage;
    storages[1] = p->a.storage;
    storages[2] = p->b.storage;
    storages[3] = p->out.bias.storage;
    storages[4] = p->out.residual.storage;
    return (tn_uses){TN_BATCH_OPERANDS, storages};
}

/* An elementwise pass over (rows, cols) matrices: writes `out` for the given sums, which are scaled
 * already and may be its very c. */
tn_status tn_finish_sums(const tn_epilogue *out, const tn_matrices *sums, int64_t rows,
                         int64_t cols, const tn_repeat *repeat);

/* New row-major matrices on the GPU of `beside`, whose rows start at multiples of 16 bytes. The
 * caller releases their storage. */
tn_status tn_new_matrices(tn_matrices *out, const tn_storage *beside, tn_dtype dtype, int64_t rows,
                          int64_t cols, const tn_repeat *repeat);

/* Replaces x by such a copy. The caller releases `*copy`, even after a failure. */
tn_status tn_stage_matrices(tn_storage **copy, tn_matrices *x, tn_dtype dtype, int64_t rows,
                            int64_t cols, tn_repeat repeat);

static inline tn_repeat tn_repeat_of(int64_t inner, int64_t outer) {
    return (tn_repeat){inner * outer, {inner, outer, 1, 1}, outer > 1 ? 2 : 1};
}

/* Sets `repeat` and the operands' steps from a batch, with an axis to spare, and calls `run`: once,
 * unless the batch has too many axes that do not merge. All of these lie within `problem`. */
tn_status tn_run_batch(const tn_batch *batch, tn_repeat *repeat,
                       tn_matrices *const operands[TN_BATCH_OPERANDS],
                       tn_status (*run)(const void *problem), const void *problem);

/* Kernels */

/* The macros COMPUTE, A_DTYPE and B_DTYPE. Rare mixtures of dtypes share one variant. */
typedef struct {
    int32_t compute, a, b;
} tn_factor_dtypes;

tn_factor_dtypes tn_factor_dtypes_for(tn_dtype compute, tn_dtype a, tn_dtype b);

/* Launches blocks of TN_PRODUCT_THREADS threads, which stride over whatever the grid leaves. */
static inline tn_status tn_launch_blocks(const tn_kernel *kernel, tn_variant variant,
                                         int64_t blocks, const void *params, tn_uses uses) {
    return tn_cuda_launch(&(tn_launch){.kernel = kernel,
                                       .variant = variant,
                                       .grid = {tn_min(blocks, INT32_MAX)},
                                       .block = {TN_PRODUCT_THREADS},
                                       .params = params,
                                       .uses = uses});
}

#endif
