/* Many small matrices, for which a call of LAPACK costs more than its arithmetic. */
#include "cpu/lapack/routines.h"

typedef struct {
    const tn_small_matrices *stack;
    tn_stack_kernel kernel;
    int lanes;
} job;

static void run_groups(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    for (int64_t first = begin * j->lanes; first < end * j->lanes; first += j->lanes)
        j->kernel(j->stack, first, (int)tn_min(j->lanes, j->stack->count - first));
}

void tn_lapack_stacked(const tn_small_matrices *s, bool cholesky) {
    const tn_lapack_kernels *kernels = TN_ISA_PICK(tn_lapacks);
    const bool wide = s->dtype == TN_FLOAT64;
    job j = {s, (cholesky ? kernels->cholesky : kernels->solve)[wide], kernels->floats >> wide};
    const double each = s->n * (double)(s->n + s->columns) * (1 + s->n / 8.0);
    tn_parallel_for(tn_ceil_div(s->count, j.lanes), tn_threads_for((double)s->count * each),
                    run_groups, &j);
}
