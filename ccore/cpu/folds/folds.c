#include "cpu/folds/folds.h"

#include "core/parallel.h"

/* Totals too many for the second-level cache are fetched so many places ahead. */
enum { FETCHED_FROM = 1 << 16, AHEAD = 32 };

typedef struct {
    tn_fold_kind kind;
    const tn_tensor *totals, *places, *values;
    int64_t length;
} job;

#define T float
#define SUM double
#define NAME(x) x##_f32
#include "cpu/folds/loops.h"
#define T double
#define SUM double
#define NAME(x) x##_f64
#include "cpu/folds/loops.h"
#define T int64_t
#define SUM uint64_t
#define NAME(x) x##_i64
#include "cpu/folds/loops.h"

/* Calls the loop for the job's dtype, with its kind as a constant. */
#define BY_KIND(loop, ...)                                             \
    (j->kind == TN_FOLD_SUM       ? loop(__VA_ARGS__, TN_FOLD_SUM)     \
     : j->kind == TN_FOLD_MAXIMUM ? loop(__VA_ARGS__, TN_FOLD_MAXIMUM) \
                                  : loop(__VA_ARGS__, TN_FOLD_MINIMUM))
#define RUN(loop, ...)                                                   \
    (j->totals->dtype == TN_FLOAT32   ? BY_KIND(loop##_f32, __VA_ARGS__) \
     : j->totals->dtype == TN_FLOAT64 ? BY_KIND(loop##_f64, __VA_ARGS__) \
                                      : BY_KIND(loop##_i64, __VA_ARGS__))

int64_t tn_cpu_fold_at(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *places,
                       const tn_tensor *values) {
    const job *j = &(job){kind, totals, places, values, 0};
    return RUN(at, j);
}

static void fold_runs(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    (void)slot;
    RUN(runs, j, begin, end);
}

void tn_cpu_fold_runs(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *starts,
                      const tn_tensor *values) {
    job j = {kind, totals, starts, values, values->sizes[values->ndim - 1]};
    const double work = 0.4 * (double)values->count + 4 * (double)totals->count;
    tn_parallel_for(totals->count, tn_threads_for(work), fold_runs, &j);
}

static void fold_along(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    (void)slot;
    RUN(along, j, begin, end);
}

void tn_cpu_fold_along(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *values) {
    job j = {kind, totals, NULL, values, values->sizes[values->ndim - 1]};
    if (!values->count) return;
    tn_parallel_for(values->count / j.length, tn_threads_for((double)values->count), fold_along,
                    &j);
}
