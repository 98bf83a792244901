#include "core/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "core/system.h"
#include "core/team.h"

#ifdef _OPENMP
#include <omp.h>
#endif

/* A thread's share must outlast the cost of a region and of handing its job over. */
enum { NANOSECONDS_PER_THREAD = 2000 };

/* From this size on, a run of the cheapest passes gains from a second thread. */
enum { LEAST_SHARED_BYTES = 192 << 10, BYTES_PER_THREAD = 16 << 10 };

/* What an operand and a result take to go to other cores and come back, for each byte of one. */
static const double MOVING_NANOSECONDS = 0.15;

static atomic_int thread_count; /* 0 until first asked for. */

/* Each calling thread has its own team. Times are in nanoseconds. */
typedef struct {
    bool inside_body;
    int workers;        /* The threads that OpenMP keeps for it. */
    int64_t grow_after; /* When to try again for those that could not start. */
    double expected;    /* The work last given to tn_threads_for. */
    int64_t last_ended; /* When the last region did. */
    int64_t last_asked; /* While the team sleeps: when a loop last wanted it, */
    double forgone;     /* and what it would have saved the loops that came close together. */
    int64_t stall;      /* The last long wait for the team. */
    int64_t rest_until; /* It is left alone until then, */
    int64_t patience;   /* which is this many times the wait. */
} caller;

static _Thread_local caller own;

static int count_from(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)tn_min(tn_max(strtol(text, NULL, 10), 0), TN_MOST_THREADS) : 0;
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
    if (count < 1 || count > TN_MOST_THREADS)
        return tn_fail(TN_ERR_VALUE, "set_num_threads: the count must be from 1 to %d, got %d",
                       TN_MOST_THREADS, count);
    atomic_store(&thread_count, count);
    return TN_OK;
}

static int threads_up_to(double worthwhile, double nanoseconds) {
    if (!(worthwhile >= 2) || !tn_has_openmp()) return 1;
    caller *c = &own;
    if (c->inside_body) return 1;
    c->expected = nanoseconds;
    const int most = tn_get_num_threads();
    return worthwhile < most ? (int)worthwhile : most;
}

int tn_threads_for(double nanoseconds) {
    return threads_up_to(nanoseconds / NANOSECONDS_PER_THREAD, nanoseconds);
}

int tn_threads_for_pass(int64_t nbytes, double nanoseconds) {
    const double by_size = nbytes >= LEAST_SHARED_BYTES ? (double)nbytes / BYTES_PER_THREAD : 0;
    const double by_work =
        (nanoseconds - MOVING_NANOSECONDS * (double)nbytes) / NANOSECONDS_PER_THREAD;
    return threads_up_to(by_size > by_work ? by_size : by_work, nanoseconds);
}

#ifdef _OPENMP
bool tn_has_openmp(void) { return true; }

/* GNU OpenMP's threads do not survive a fork, and a child that waits for them hangs. Ending them
 * first lets both processes start new ones. It also covers a team that another package started. */
static void before_fork(void) {
    omp_pause_resource_all(omp_pause_soft);
    own.workers = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, NULL, NULL);
}

enum {
    ASLEEP_AFTER = 2000000, /* An idle team spins for about this long. */
    WAKING = 40000,         /* What a region costs after that. */
    LEAST_STALL = 500000,   /* A longer wait means that a thread has lost its core. */
    MOST_PATIENCE = 64,
    GROW_AGAIN_AFTER = 1000000000,
    LONGEST_STALL = 16000000 /* Beyond a few time slices, the whole process was stopped. */
};

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

#ifdef __linux__
static int current_cpu(void) { return sched_getcpu(); }

/* A thread can wake on its caller's CPU and stay there for a second, although another is idle; the
 * two then take turns to spin. This moves it away, and gives it back all the CPUs that it had. */
static void leave_cpu(int cpu) {
    static _Thread_local int64_t last_tried;
    const int64_t time = now();
    if (time - last_tried < LONGEST_STALL || cpu >= CPU_SETSIZE) return;
    last_tried = time;
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_cpu(void) { return -1; }
static void leave_cpu(int cpu) { (void)cpu; }
#endif

/* A sleeping team is woken once the work that it could have shared has paid for that. One that
 * competes for its cores gets only work that outlasts the wait for it. */
static bool team_pays(caller *c, int64_t time) {
    if (time < c->rest_until) return c->expected > 2 * (double)c->stall;
    if (time - c->last_ended < ASLEEP_AFTER) return true;
    c->forgone = (time - c->last_asked < ASLEEP_AFTER ? c->forgone : 0) + c->expected / 2;
    c->last_asked = time;
    return c->forgone >= WAKING;
}

/* Stalls that come back as soon as a rest is over make the next rest longer. */
static void note_region(caller *c, int64_t began, int64_t share) {
    const int64_t ended = now(), stall = ended - began - 2 * share;
    c->last_ended = ended;
    c->forgone = 0;
    if (stall < LEAST_STALL) return;
    c->stall = tn_min(stall, LONGEST_STALL);
    const bool again = began - c->rest_until < 4 * c->stall;
    c->patience = again ? tn_min(4 * tn_max(c->patience, 1), MOST_PATIENCE) : 1;
    c->rest_until = ended + c->patience * c->stall;
}

/* Cores differ in speed, if only because some are shared. So a long share is cut into pieces. Its
 * owner takes them from the front, and threads that have done their own take them from the back. */
enum { NANOSECONDS_PER_PIECE = 12000, LEAST_PIECES = 8, MOST_PIECES = 32, MOST_HELPED = 128 };

/* The caller starts last, because OpenMP has it make a system call for the team. That counts where
 * a share takes under so many nanoseconds, and the caller then gets 15/16 of one. */
enum { BRIEF_SHARE = 8000 };

typedef struct {
    _Alignas(64) atomic_int claimed;
    atomic_int helped;
} claims;

/* What the team is told, in one cache line. */
typedef struct {
    _Alignas(64) tn_parallel_body body;
    void *context;
    int64_t count;
    claims *shares;
    int threads, pieces, home;
    bool one_by_one, brief;
    _Alignas(64) _Atomic int64_t next;
    int64_t own_time;
} loop;

static void run_part(const loop *l, int64_t part, int64_t parts, int slot) {
    const int64_t size = l->count / parts, extra = l->count % parts;
    const int64_t begin = part * size + tn_min(part, extra);
    l->body(l->context, begin, begin + size + (part < extra), slot);
}

static bool claim(claims *share, int pieces) {
    return atomic_load_explicit(&share->claimed, memory_order_relaxed) < pieces &&
           atomic_fetch_add(&share->claimed, 1) < pieces;
}

static void take_part(loop *l, int slot, int working) {
    const int pieces = l->pieces, parts = working * pieces;
    if (l->one_by_one) {
        for (int64_t item; (item = atomic_fetch_add(&l->next, 1)) < l->count;)
            l->body(l->context, item, item + 1, slot);
    } else if (l->brief) {
        const int64_t sixteenths = 16 * working - 1;
        l->body(l->context, slot ? l->count * (16 * slot - 1) / sixteenths : 0,
                l->count * (16 * slot + 15) / sixteenths, slot);
    } else if (pieces == 1) {
        run_part(l, slot, working, slot);
    } else {
        for (int piece = 0; claim(&l->shares[slot], pieces); piece++)
            run_part(l, slot * pieces + piece, parts, slot);
        for (int other = (slot + 1) % working; other != slot; other = (other + 1) % working)
            while (claim(&l->shares[other], pieces))
                run_part(l,
                         (other + 1) * pieces - 1 - atomic_fetch_add(&l->shares[other].helped, 1),
                         parts, slot);
    }
}

static void join_in(loop *l) {
    const int slot = omp_get_thread_num(), working = (int)tn_min(l->threads, omp_get_num_threads());
    if (slot && l->home >= 0 && current_cpu() == l->home) leave_cpu(l->home);
    if (slot >= working) return;
    const int64_t started = slot ? 0 : now();
    own.inside_body = true;
    take_part(l, slot, working);
    own.inside_body = false;
    if (!slot) l->own_time = now() - started;
}

/* A thread's variables are allocated when it first uses one, and the C library aborts if that
 * fails. This does it while there is known to be room. */
static void greet(void) { own.inside_body = false; }

/* The thread count, or as much of it as can be started. Moves `time` past the starting. */
static int team_size(caller *c, int64_t *time) {
    const int wanted = tn_get_num_threads();
    c->workers = (int)tn_min(c->workers, tn_team_alive() - 1);
    if (TN_UNLIKELY(c->workers + 1 < wanted) && *time >= c->grow_after) {
        c->workers = tn_team_grow(c->workers + 1, wanted, greet) - 1;
        *time = now();
        if (c->workers + 1 < wanted) c->grow_after = *time + GROW_AGAIN_AFTER;
    }
    if (wanted > 1) c->workers = (int)tn_min(c->workers, wanted - 1);
    return (int)tn_min(c->workers + 1, wanted);
}

static void run_team(int64_t count, int threads, bool one_by_one, tn_parallel_body body,
                     void *context) {
    caller *c = &own;
    int64_t began = now();
    const int size = team_pays(c, began) ? team_size(c, &began) : 1;
    if (size == 1) {
        /* The cuts stay, so that whether the team is awake does not decide which code runs. */
        const loop alone = {.body = body, .context = context, .count = count};
        const int parts = one_by_one ? 1 : threads;
        c->inside_body = true;
        for (int part = 0; part < parts; part++) run_part(&alone, part, parts, 0);
        c->inside_body = false;
        return;
    }
    claims shares[MOST_HELPED];
    const bool brief =
        c->expected < BRIEF_SHARE * threads && count >= 16 * threads && count < INT32_MAX;
    loop l = {body, context, count, shares, threads, 1, current_cpu(), one_by_one, brief, 0, 0};
    const double pieces = c->expected / NANOSECONDS_PER_PIECE / threads;
    if (pieces >= LEAST_PIECES && threads <= MOST_HELPED) {
        l.pieces = (int)tn_min(pieces < MOST_PIECES ? (int)pieces : MOST_PIECES, count / threads);
        for (int k = 0; k < threads; k++) shares[k].claimed = shares[k].helped = 0;
    }
    /* The team always has the same size, because GNU OpenMP ends the threads that a smaller team
     * leaves out, and has to create them again for the next large one. */
#pragma omp parallel num_threads(size)
    join_in(&l);
    note_region(c, began, l.own_time);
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
    if (count > 1 && threads > 1 && !own.inside_body)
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
