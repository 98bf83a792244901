#include "core/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/system.h"

#ifdef _OPENMP
#include <omp.h>
#endif

enum {
    MAX_THREADS = 1024,
    /* A thread's share must outlast the cost of a region, about a microsecond when hot. */
    NANOSECONDS_PER_THREAD = 1800
};

static atomic_int thread_count; /* 0 until first asked for. */
static _Thread_local bool inside_body;

static int count_from(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)tn_min(tn_max(strtol(text, NULL, 10), 0), MAX_THREADS) : 0;
}

int tn_get_num_threads(void) {
    int count = atomic_load_explicit(&thread_count, memory_order_relaxed);
    if (count) return count;
    int initial = count_from("TENSORN_NUM_THREADS");
    if (!initial) initial = count_from("OMP_NUM_THREADS");
    if (!initial) initial = tn_usable_cpus("");
    return atomic_compare_exchange_strong(&thread_count, &count, initial) ? initial : count;
}

tn_status tn_set_num_threads(int count) {
    if (count < 1 || count > MAX_THREADS)
        return tn_fail(TN_ERR_VALUE, "set_num_threads: the count must be from 1 to %d, got %d",
                       MAX_THREADS, count);
    atomic_store(&thread_count, count);
    return TN_OK;
}

int tn_threads_for(double nanoseconds) {
    if (!(nanoseconds >= 2 * NANOSECONDS_PER_THREAD) || !tn_has_openmp() || inside_body) return 1;
    const int most = tn_get_num_threads();
    const double worthwhile = nanoseconds / NANOSECONDS_PER_THREAD;
    return worthwhile < most ? (int)worthwhile : most;
}

#ifdef _OPENMP
bool tn_has_openmp(void) { return true; }

/* GNU OpenMP's threads do not survive a fork, and a child that waits for them hangs. Ending them
 * first lets both processes start new ones. It also covers a team that another package started. */
static void before_fork(void) { omp_pause_resource_all(omp_pause_soft); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, NULL, NULL);
}

static void run_team(int64_t count, int threads, bool one_by_one, tn_parallel_body body,
                     void *context) {
    _Atomic int64_t next = 0;
    /* The team always has the same size, because GNU OpenMP ends the threads that a smaller team
     * leaves out, and has to create them again for the next large one. */
#pragma omp parallel num_threads(tn_get_num_threads())
    {
        const int slot = omp_get_thread_num();
        const int64_t working = tn_min(threads, omp_get_num_threads());
        if (slot < working) {
            inside_body = true;
            if (one_by_one) {
                for (int64_t item; (item = atomic_fetch_add(&next, 1)) < count;)
                    body(context, item, item + 1, slot);
            } else {
                const int64_t share = count / working, extra = count % working;
                const int64_t begin = slot * share + tn_min(slot, extra);
                body(context, begin, begin + share + (slot < extra), slot);
            }
            inside_body = false;
        }
    }
}
#else
bool tn_has_openmp(void) { return false; }

static void run_team(int64_t count, int threads, bool one_by_one, tn_parallel_body body,
                     void *context) {
    (void)threads, (void)one_by_one;
    body(context, 0, count, 0);
}
#endif

static void run(int64_t count, int threads, bool one_by_one, tn_parallel_body body, void *context) {
    if (count > 1 && threads > 1 && !inside_body)
        run_team(count, (int)tn_min(threads, count), one_by_one, body, context);
    else if (count > 0)
        body(context, 0, count, 0);
}

void tn_parallel_for(int64_t count, int threads, tn_parallel_body body, void *context) {
    run(count, threads, false, body, context);
}

void tn_parallel_each(int64_t count, int threads, tn_parallel_body body, void *context) {
    run(count, threads, true, body, context);
}
