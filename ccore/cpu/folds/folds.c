#include "cpu/folds/folds.h"

#include <stdatomic.h>
#include <string.h>

#include "core/parallel.h"

/* Totals too many for the second-level cache are fetched so many places ahead. */
enum { FETCHED_FROM = 1 << 16, AHEAD = 32 };

/* Threads share such totals out, and each reads all the places, so more than a few gain nothing.
 * Where integers are added to few totals, they share the places out, and each keeps totals. */
enum { MOST_OWNERS = 4, BATCH = 512, MOST_OWN_TOTALS = 2048, LEAST_SHARED = 32768 };

typedef struct {
    tn_fold_kind kind;
    const tn_tensor *totals, *places, *values;
    int64_t length; /* Of a row. */
    int shares;     /* Of the totals, or of the places. */
    _Atomic int64_t done;
} job;

/* Counts a negative place from the end. */
TN_INLINE bool is_inside(int64_t *place, int64_t size) {
    if (TN_LIKELY((uint64_t)*place < (uint64_t)size)) return true;
    return *place < 0 && (*place += size) >= 0;
}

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
#define INTEGERS
#define NAME(x) x##_i64
#include "cpu/folds/loops.h"

/* Calls the loop for the job's dtype, with its kind as a constant if that is a common one. */
#define BY_KIND(loop, ...)                                             \
    (j->kind == TN_FOLD_SUM       ? loop(__VA_ARGS__, TN_FOLD_SUM)     \
     : j->kind == TN_FOLD_MAXIMUM ? loop(__VA_ARGS__, TN_FOLD_MAXIMUM) \
     : j->kind == TN_FOLD_MINIMUM ? loop(__VA_ARGS__, TN_FOLD_MINIMUM) \
                                  : loop(__VA_ARGS__, j->kind))
#define RUN(loop, ...)                                                   \
    (j->totals->dtype == TN_FLOAT32   ? BY_KIND(loop##_f32, __VA_ARGS__) \
     : j->totals->dtype == TN_FLOAT64 ? BY_KIND(loop##_f64, __VA_ARGS__) \
                                      : BY_KIND(loop##_i64, __VA_ARGS__))

static void stop_at(job *j, int64_t position) {
    for (int64_t done = j->done; position < done;)
        if (atomic_compare_exchange_weak(&j->done, &done, position)) return;
}

static void fold_own_totals(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    const int64_t size = j->totals->count, share = tn_ceil_div(size, j->shares);
    (void)slot;
    stop_at(j, end - begin == j->shares ? RUN(at, j)
                                        : RUN(within, j, begin * share, tn_min(end * share, size)));
}

static void add_own_places(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    const int64_t *places = (const int64_t *)j->places->data, size = j->totals->count;
    const uint64_t *x = (const uint64_t *)j->values->data;
    const int64_t step = j->values->count > 1;
    uint64_t sums[MOST_OWN_TOTALS];
    (void)slot;
    memset(sums, 0, (size_t)size * sizeof *sums);
    const int64_t count = j->places->count, share = tn_ceil_div(count, j->shares);
    for (int64_t i = begin * share, last = tn_min(end * share, count); i < last; i++) {
        int64_t place = places[i];
        if (!is_inside(&place, size)) {
            stop_at(j, i);
            return;
        }
        sums[place] += x[i * step];
    }
    for (int64_t k = 0; k < size; k++)
        __atomic_fetch_add((uint64_t *)j->totals->data + k, sums[k], __ATOMIC_RELAXED);
}

int64_t tn_cpu_fold_at(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *places,
                       const tn_tensor *values) {
    const int64_t size = totals->count, count = places->count;
    const int threads = count < LEAST_SHARED ? 1 : tn_threads_for((double)count);
    job *j = &(job){kind, totals, places, values, .shares = 1, .done = count};
    const bool has_own_sums =
        kind == TN_FOLD_SUM && totals->dtype == TN_INT64 && size <= MOST_OWN_TOTALS;
    if (threads > 1 && has_own_sums)
        j->shares = (int)tn_min(threads, count / (64 * tn_max(size, 1)));
    if (size > FETCHED_FROM) j->shares = (int)tn_min(threads, MOST_OWNERS);
    if (j->shares <= 1) return RUN(at, j);
    tn_parallel_for(j->shares, j->shares, has_own_sums ? add_own_places : fold_own_totals, j);
    return j->done;
}

static void fold_runs(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    (void)slot;
    RUN(runs, j, begin, end);
}

void tn_cpu_fold_runs(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *starts,
                      const tn_tensor *values) {
    job j = {kind, totals, starts, values, .length = values->sizes[values->ndim - 1]};
    const double work = 0.4 * (double)values->count + 4 * (double)totals->count;
    tn_parallel_for(totals->count, tn_threads_for(work), fold_runs, &j);
}

static void fold_along(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    (void)slot;
    RUN(along, j, begin, end);
}

void tn_cpu_fold_along(tn_fold_kind kind, const tn_tensor *totals, const tn_tensor *values) {
    job j = {kind, totals, NULL, values, .length = values->sizes[values->ndim - 1]};
    if (!values->count) return;
    tn_parallel_for(values->count / j.length, tn_threads_for((double)values->count), fold_along,
                    &j);
}
