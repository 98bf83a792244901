#include "cpu/index/range.h"

#include "core/parallel.h"

enum { BLOCK = 1 << 20 };

typedef struct {
    const tn_tensor *y;
    int64_t first, step;
    double real_first, real_step;
} job;

static void fill_integers(void *context, int64_t begin, int64_t end, int slot) {
    const job j = *(const job *)context;
    int64_t *y = (int64_t *)j.y->data, value = j.first + begin * j.step;
    (void)slot;
#pragma omp simd linear(value : j.step)
    for (int64_t i = begin; i < end; i++) y[i] = value, value += j.step;
}

/* Only 32-bit integers convert in every CPU's vectors. */
static void fill_reals(void *context, int64_t begin, int64_t end, int slot) {
    const job j = *(const job *)context;
    (void)slot;
    for (; begin < end; begin += BLOCK) {
        double *y = (double *)j.y->data + begin;
        const double start = (double)begin;
        const int count = (int)tn_min(end - begin, BLOCK);
#pragma omp simd simdlen(8)
        for (int i = 0; i < count; i++) y[i] = (start + i) * j.real_step + j.real_first;
    }
}

static void fill(job *j, tn_parallel_body body) {
    const int64_t count = j->y->count;
    tn_parallel_for(count, tn_threads_for_pass(8 * count, 0.2 * (double)count), body, j);
}

void tn_cpu_range_i64(const tn_tensor *y, int64_t first, int64_t step) {
    fill(&(job){y, .first = first, .step = step}, fill_integers);
}

void tn_cpu_range_f64(const tn_tensor *y, double first, double step) {
    fill(&(job){y, .real_first = first, .real_step = step}, fill_reals);
}
