/* The CPU's products in the device table, and the simplest of them. */
#include "core/parallel.h"
#include "cpu/gemm/gemm.h"

enum { AXPY_STEP = 64 }; /* Threads' shares start at multiples of this. */

typedef struct {
    tn_tensor *y;
    const tn_tensor *x;
    double alpha;
    const tn_blas *blas;
} scaled_sum;

static void add_scaled(void *context, int64_t begin, int64_t end, int slot) {
    const scaled_sum *s = context;
    const tn_dtype dtype = s->y->dtype;
    (void)slot;
    end = tn_min(end * AXPY_STEP, s->y->count);
    for (int64_t i = begin * AXPY_STEP, n; i < end; i += n) {
        char *y = s->y->data + i * tn_itemsize(dtype);
        const char *x = s->x->data + i * tn_itemsize(dtype);
        n = s->blas ? tn_min(end - i, tn_blas_limit) : end - i;
        if (!s->blas)
            tn_gemm_kernels_for(dtype)->axpy(y, s->alpha, x, n, true);
        else if (dtype == TN_FLOAT32)
            s->blas->s.axpy((int)n, (float)s->alpha, x, 1, y, 1);
        else
            s->blas->d.axpy((int)n, s->alpha, x, 1, y, 1);
    }
}

static tn_status axpy(tn_tensor *y, double alpha, const tn_tensor *x) {
    const tn_dtype dtype = y->dtype;
    const tn_gemm like = {
        .m = 1, .n = y->count, .k = 1, .a.dtype = dtype, .b.dtype = dtype, .compute = dtype};
    /* BLAS does nothing for an alpha of 0, and so would drop a NaN of x. */
    scaled_sum s = {y, x, alpha, (float)alpha != 0 ? tn_blas_for(&like) : NULL};
    const int64_t nbytes = y->count * tn_itemsize(dtype);
    int threads = tn_threads_for_pass(nbytes, (double)nbytes / 45);
    if (s.blas) threads = tn_blas_enter(threads);
    tn_parallel_for(tn_ceil_div(y->count, AXPY_STEP), threads, add_scaled, &s);
    if (s.blas) tn_blas_leave(threads);
    return TN_OK;
}

const struct tn_product_backend tn_cpu_products = {.gemm = tn_cpu_gemm,
                                                   .panel_cols = tn_cpu_panel_cols,
                                                   .attention = tn_cpu_attention,
                                                   .attention_backward = tn_cpu_attention_backward,
                                                   .saves_statistics = true,
                                                   .axpy = axpy};
