/* GNU OpenMP exits if it cannot create a thread. So threads like its own are first created here,
 * where failure is harmless, and OpenMP is asked for no more than succeeded. */
#include "core/team.h"

#ifdef _OPENMP
#include <ctype.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "core/system.h"

int tn_team_bound_cpus(void) {
    const omp_proc_bind_t policy = omp_get_proc_bind();
    if (policy == omp_proc_bind_false) return 0;
    enum { ALL_ON_THE_FIRST_PLACE = 2 }; /* Its name differs between versions of OpenMP. */
    const int places = (int)policy == ALL_ON_THE_FIRST_PLACE ? 1 : omp_get_num_places();
    bool seen[TN_MOST_THREADS] = {false}; /* Places may overlap. */
    int ids[TN_MOST_THREADS], count = 0;
    for (int place = 0; place < places; place++) {
        const int size = omp_get_place_num_procs(place);
        if (size > TN_MOST_THREADS) return TN_MOST_THREADS;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < size; i++) {
            count += !seen[ids[i] % TN_MOST_THREADS];
            seen[ids[i] % TN_MOST_THREADS] = true;
        }
    }
    return count;
}

/* A number of KiB, or of the unit that follows it; 0 if the variable is not set. */
static size_t size_from(const char *variable) {
    static const char units[] = "bkmg";
    const char *text = getenv(variable);
    if (!text) return 0;
    char *end;
    const size_t number = strtoull(text, &end, 10);
    while (isspace((unsigned char)*end)) end++;
    const char *unit = strchr(units, *end ? tolower((unsigned char)*end) : 'k');
    return unit ? number << 10 * (unit - units) : 0;
}

/* Another user of OpenMP can end a team's threads, which the next region would create again. So
 * each member, the caller too, holds a reference to a count of those that are alive. */
typedef atomic_int roll;

static pthread_key_t roll_key;
static bool has_key;

static void leave(void *members) {
    if (members && atomic_fetch_sub((roll *)members, 1) == 1) free(members);
}

static void enrol(roll *members) {
    roll *former = pthread_getspecific(roll_key);
    if (former == members || pthread_setspecific(roll_key, members)) return;
    atomic_fetch_add(members, 1);
    leave(former);
}

int tn_team_alive(void) {
    const roll *members = has_key ? pthread_getspecific(roll_key) : NULL;
    return members ? atomic_load_explicit(members, memory_order_relaxed) : 1;
}

static size_t asked_stack; /* OpenMP too reads this once, when it is loaded. */
static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;

/* A fork waits for a growing team. In the midst of it, a child could inherit a lock of OpenMP's
 * held, or a thread's stack whose variables the C library has freed but still points to. */
static void hold_growth(void) { pthread_mutex_lock(&growing); }
static void allow_growth(void) { pthread_mutex_unlock(&growing); }

__attribute__((constructor)) static void set_up(void) {
    asked_stack = size_from("OMP_STACKSIZE");
    if (!asked_stack) asked_stack = size_from("GOMP_STACKSIZE");
    has_key = pthread_key_create(&roll_key, leave) == 0;
    pthread_atfork(hold_growth, allow_growth, allow_growth);
}

typedef struct {
    pthread_t thread;
    pthread_mutex_t *hold;
    long id;
} trial;

static void *stand_by(void *context) {
    trial *t = context;
#ifdef __linux__
    t->id = syscall(SYS_gettid);
#endif
    pthread_mutex_lock(t->hold);
    pthread_mutex_unlock(t->hold);
    return NULL;
}

/* A thread still counts against the limits for a moment after it has been joined. */
static void dismiss(trial *t) {
    pthread_join(t->thread, NULL);
#ifdef __linux__
    for (int turn = 0; turn < 1000 && syscall(SYS_tgkill, getpid(), t->id, 0) == 0; turn++)
        sched_yield();
#endif
}

/* How many more threads can run at once, up to `most`. Their stacks may take half of the address
 * space that is left, since the work that they are to share needs some too. */
static int count_startable(int most) {
    enum { LEAST_LEFT = 1 << 20 };
    pthread_attr_t attributes;
    trial *trials = malloc((size_t)most * sizeof *trials);
    if (!trials || pthread_attr_init(&attributes)) {
        free(trials);
        return 0;
    }
    size_t stack = 0;
    if (asked_stack) pthread_attr_setstacksize(&attributes, asked_stack);
    pthread_attr_getstacksize(&attributes, &stack);
    pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&hold);
    int count = 0;
    for (; count < most && tn_can_map((size_t)(count + 2) * stack + LEAST_LEFT); count++) {
        trials[count].hold = &hold;
        if (pthread_create(&trials[count].thread, &attributes, stand_by, &trials[count])) break;
    }
    pthread_mutex_unlock(&hold);
    for (int k = 0; k < count; k++) dismiss(&trials[k]);
    pthread_attr_destroy(&attributes);
    free(trials);
    return count;
}

int tn_team_grow(int size, int wanted, void (*greet)(void)) {
    roll *members = has_key ? malloc(sizeof *members) : NULL;
    if (!members) return size;
    atomic_init(members, 1);
    pthread_mutex_lock(&growing); /* Two callers must not count the same room. */
    const int more = count_startable(wanted - size);
    if (more) {
#pragma omp parallel num_threads(size + more)
        {
#pragma omp critical(tn_team_greeting)
            enrol(members), greet();
        }
    }
    pthread_mutex_unlock(&growing);
    leave(members);
    return more ? tn_team_alive() : size;
}
#else
int tn_team_bound_cpus(void) { return 0; }
#endif
