/* Stacks of tiny products whose operands or results are not in the dtype of the sums. One matrix is
 * too few elements to convert, so neighbours in the stack are converted together. */
#include "core/parallel.h"
#include "cpu/gemm/gemm.h"

enum { BUFFER_BYTES = 4096, LEAST_STACKED = 4 };

typedef struct {
    const tn_gemm *gemm;
    const tn_batch *batch;
} job;

/* Between `count` matrices that are `step` bytes apart, and row-major ones side by side. */
static void stage(char *buffer, tn_dtype compute, tn_matrix x, int64_t step, int64_t count,
                  int64_t rows, int64_t cols, bool back) {
    const int64_t size = tn_itemsize(compute), item_bytes = rows * cols * size;
    if (cols == 1) x.col_stride = x.row_stride, cols = rows, rows = 1;
    if (x.row_stride == cols * x.col_stride) cols *= rows, rows = 1;
    for (int64_t r = 0; r < rows; r++) {
        const tn_block own = {buffer + r * cols * size, item_bytes, size};
        const tn_block theirs = {x.data + r * x.row_stride, step, x.col_stride};
        if (back)
            tn_cpu_convert(theirs, x.dtype, own, compute, count, cols);
        else
            tn_cpu_convert(own, compute, theirs, x.dtype, count, cols);
    }
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_dtype compute = j->gemm->compute;
    const int64_t m = j->gemm->m, n = j->gemm->n, k = j->gemm->k, size = tn_itemsize(compute);
    const int64_t most = BUFFER_BYTES / size / tn_max(m * n, tn_max(m, n) * k);
    const tn_stack_kernel stacked = tn_gemm_stack_kernel(compute);
    _Alignas(64) char a[BUFFER_BYTES], b[BUFFER_BYTES], c[BUFFER_BYTES];
    (void)slot;
    for (int64_t count; begin < end; begin += count) {
        const tn_gemm first = tn_gemm_item(j->gemm, j->batch, begin);
        const tn_gemm_stack stack = tn_gemm_stack_at(j->batch, begin, tn_min(end, begin + most));
        count = stack.count;
        stage(a, compute, first.a, stack.a, count, m, k, false);
        stage(b, compute, first.b, stack.b, count, k, n, false);
        const tn_gemm_block block = {
            m, n, k, {a, k * size, size}, {b, n * size, size}, .c = c, .c_stride = n * size};
        stacked(&block, &(tn_gemm_stack){count, m * k * size, k * n * size, m * n * size});
        stage(c, compute, first.c, stack.c, count, m, n, true);
    }
}

bool tn_gemm_try_tiny(const tn_gemm *g, const tn_batch *batch, int threads) {
    const tn_dtype compute = g->compute;
    if (!batch->ndim || batch->axes[batch->ndim - 1].size < LEAST_STACKED ||
        tn_max(tn_max(g->m, g->n), g->k) > TN_GEMM_SMALL || tn_gemm_has_epilogue(g))
        return false;
    if (tn_reads_as(g->a.dtype, compute) && tn_reads_as(g->b.dtype, compute) &&
        tn_writes_as(g->c.dtype, compute))
        return false;
    tn_parallel_for(batch->count, threads, run_items, &(job){g, batch});
    return true;
}
