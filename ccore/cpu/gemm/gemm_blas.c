/* The method that hands a tile to OpenBLAS. This is the one place where its sizes and strides are
 * made: the plan cuts what is too large, and copies blocks of what BLAS cannot address. */
#include <string.h>

#include "cpu/gemm/gemm.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102, PLAIN = 111, TRANSPOSED = 112, LOWER = 122 };

typedef struct {
    const void *data;
    int form, stride;
} operand;

static bool fits_by_rows(int *stride, tn_matrix x, int64_t rows, int64_t cols) {
    const int64_t step = rows == 1 ? cols : x.row_stride / tn_itemsize(x.dtype);
    *stride = (int)step;
    return tn_has_rows(x, cols) && step >= cols && step <= tn_blas_limit;
}

static bool describe(operand *out, tn_matrix x, int64_t rows, int64_t cols) {
    out->data = x.data;
    out->form = fits_by_rows(&out->stride, x, rows, cols) ? PLAIN : TRANSPOSED;
    return out->form == PLAIN || fits_by_rows(&out->stride, tn_transposed(x), cols, rows);
}

static operand take(tn_matrix x, tn_dtype compute, int64_t rows, int64_t cols, char *copy) {
    if (copy) {
        const int64_t size = tn_itemsize(compute);
        const tn_matrix to = tn_runs_down(x, rows, cols)
                                 ? (tn_matrix){copy, size, rows * size, compute}
                                 : (tn_matrix){copy, cols * size, size, compute};
        tn_cpu_convert(tn_block_of(to), compute, tn_block_of(x), x.dtype, rows, cols);
        x = to;
    }
    operand result;
    describe(&result, x, rows, cols);
    return result;
}

/* The steps along a row and down a column. */
static int across(operand x) { return x.form == PLAIN ? 1 : x.stride; }
static int down(operand x) { return x.form == PLAIN ? x.stride : 1; }

/* Calls a routine for the dtype at hand. Its arguments may use `one` and `beta`. */
#define CALL_REAL(type, T, routine, ...)    \
    {                                       \
        const T one = 1, beta = accumulate; \
        (void)beta;                         \
        blas->type.routine(__VA_ARGS__);    \
    }
#define CALL_COMPLEX(type, T, routine, ...)           \
    {                                                 \
        const T one[2] = {1}, beta[2] = {accumulate}; \
        (void)beta;                                   \
        blas->type.routine(__VA_ARGS__);              \
    }
#define CALL(...)                                                 \
    switch (compute) {                                            \
    case TN_FLOAT32: CALL_REAL(s, float, __VA_ARGS__) break;      \
    case TN_FLOAT64: CALL_REAL(d, double, __VA_ARGS__) break;     \
    case TN_COMPLEX64: CALL_COMPLEX(c, float, __VA_ARGS__) break; \
    default: CALL_COMPLEX(z, double, __VA_ARGS__)                 \
    }

static void multiply(const tn_blas *blas, tn_dtype compute, int m, int n, int k, operand a,
                     operand b, char *c, int c_stride, bool accumulate, bool symmetric) {
    const int64_t size = tn_itemsize(compute);
    if (m > 1) { /* Even for a depth of 1: on Arm, ger skips zeros, and so loses their NaNs. */
        /* We ask for the transposed product by columns, which is the same memory. By rows, OpenBLAS
         * 0.3.33 has float32 shortcuts for Arm's matrix extension, and syrk's is wrong. */
        if (symmetric)
            CALL(syrk, COLUMN_MAJOR, LOWER, a.form == PLAIN ? TRANSPOSED : PLAIN, n, k, one, a.data,
                 a.stride, beta, c, c_stride)
        else
            CALL(gemm, COLUMN_MAJOR, b.form, a.form, n, m, k, one, b.data, b.stride, a.data,
                 a.stride, beta, c, c_stride)
        return;
    }
    /* Some versions scale what was in c by a beta of 0, which keeps NaN. */
    if (!accumulate) memset(c, 0, n * size);
    if (n == 1 && compute == TN_FLOAT32)
        *(float *)c += blas->s.dot(k, a.data, across(a), b.data, down(b));
    else if (n == 1 && compute == TN_FLOAT64)
        *(double *)c += blas->d.dot(k, a.data, across(a), b.data, down(b));
    else if (n == 1 && !accumulate)
        (compute == TN_COMPLEX64 ? &blas->c : &blas->z)
            ->dot(k, a.data, across(a), b.data, down(b), c);
    else if (b.form == PLAIN)
        CALL(gemv, ROW_MAJOR, TRANSPOSED, k, n, one, b.data, b.stride, a.data, across(a), one, c, 1)
    else
        CALL(gemv, ROW_MAJOR, PLAIN, n, k, one, b.data, b.stride, a.data, across(a), one, c, 1)
}

static void by_blas(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    const tn_dtype compute = g->compute;
    const tn_block sums = space->sums;
    const bool symmetric = tn_gemm_is_symmetric(g);
    const int c_stride = (int)(g->m == 1 ? g->n : sums.row_stride / sums.col_stride);
    for (int64_t p = 0; p < g->k; p += plan->depth) {
        const int64_t k = tn_min(g->k - p, plan->depth);
        const operand a =
            take(tn_matrix_at(g->a, 0, p), compute, g->m, k, plan->copy_a ? space->a : NULL);
        const operand b =
            take(tn_matrix_at(g->b, p, 0), compute, k, g->n, plan->copy_b ? space->b : NULL);
        multiply(plan->blas, compute, (int)g->m, (int)g->n, (int)k, a, b, sums.data, c_stride,
                 p > 0, symmetric);
    }
    for (int64_t i = 1; symmetric && i < g->m; i++)
        tn_cpu_move(tn_block_at(sums, i, 0),
                    (tn_block){tn_block_at(sums, 0, i).data, 0, sums.row_stride}, 1, i,
                    sums.col_stride);
    for (int64_t i = 0; i < g->m; i += 16)
        tn_gemm_finish(g, tn_block_at(sums, i, 0), i, 0, tn_min(g->m - i, 16), g->n);
}

static void bound(tn_gemm_plan *plan, const tn_gemm *g, int64_t most) {
    most = tn_min(most, tn_blas_limit);
    plan->rows = tn_min(g->m, most);
    plan->cols = tn_min(g->n, most);
    plan->depth = tn_min(g->k, most);
    plan->row_step = tn_min(most, 8);
    plan->col_step = tn_min(most, 32);
}

void tn_gemm_plan_blas(tn_gemm_plan *plan, const tn_gemm *g) {
    const int64_t size = tn_itemsize(g->compute);
    operand unused;
    plan->method = by_blas;
    plan->halves_symmetric = true;
    bound(plan, g, INT64_MAX);
    plan->copy_a = g->a.dtype != g->compute || !describe(&unused, g->a, plan->rows, plan->depth);
    plan->copy_b = g->b.dtype != g->compute || !describe(&unused, g->b, plan->depth, plan->cols);
    plan->copy_c |= !fits_by_rows(&unused.stride, g->c, plan->rows, plan->cols);
    if (plan->copy_a || plan->copy_b || plan->copy_c) bound(plan, g, 384);
    if (plan->copy_a) plan->a_bytes = tn_round_up(plan->rows * plan->depth * size, 64);
    if (plan->copy_b) plan->b_bytes = tn_round_up(plan->depth * plan->cols * size, 64);
}
