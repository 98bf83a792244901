/* The dot product of two vectors with gaps, such as two columns. It reads their elements where
 * they lie, since gathering them takes longer than multiplying them. */
#include "cpu/gemm/gemm.h"

/* The chains hide each other's latency. They end with each block, which bounds their rounding. */
enum { CHAINS = 8, BLOCK = 512 };

#define DOT(T)                                                                                     \
    static T dot_##T(const char *a, int64_t a_step, const char *b, int64_t b_step, int64_t n) {    \
        double total = 0;                                                                          \
        while (n >= CHAINS) {                                                                      \
            T sums[CHAINS] = {0};                                                                  \
            for (int64_t turns = tn_min(n, BLOCK) / CHAINS; turns; turns--, n -= CHAINS)           \
                _Pragma("GCC unroll 8") for (int k = 0; k < CHAINS; k++, a += a_step, b += b_step) \
                    sums[k] += *(const T *)a * *(const T *)b;                                      \
            total += ((sums[0] + sums[1]) + (sums[2] + sums[3])) +                                 \
                     ((sums[4] + sums[5]) + (sums[6] + sums[7]));                                  \
        }                                                                                          \
        for (; n; n--, a += a_step, b += b_step) total += *(const T *)a * *(const T *)b;           \
        return (T)total;                                                                           \
    }
DOT(float)
DOT(double)

static void gapped_dot(const tn_gemm_plan *plan, const tn_gemm *g, const tn_gemm_space *space) {
    (void)plan;
    const tn_matrix a = g->a, b = g->b;
    if (g->compute == TN_FLOAT32)
        *(float *)space->sums.data = dot_float(a.data, a.col_stride, b.data, b.row_stride, g->k);
    else
        *(double *)space->sums.data = dot_double(a.data, a.col_stride, b.data, b.row_stride, g->k);
    tn_gemm_finish(g, space->sums, 0, 0, 1, 1);
}

bool tn_gemm_is_gapped_dot(const tn_gemm *g) {
    enum { NEAR_BYTES = 8 }; /* A vector whose elements are no further apart is quick to gather. */
    return g->m == 1 && g->n == 1 && tn_kind_of(g->compute) == TN_KIND_FLOAT &&
           tn_reads_as(g->a.dtype, g->compute) && tn_reads_as(g->b.dtype, g->compute) &&
           tn_abs(g->a.col_stride) > NEAR_BYTES && tn_abs(g->b.row_stride) > NEAR_BYTES;
}

void tn_gemm_plan_gapped_dot(tn_gemm_plan *plan) {
    plan->method = gapped_dot;
    plan->rows = plan->cols = plan->row_step = plan->col_step = 1;
}
