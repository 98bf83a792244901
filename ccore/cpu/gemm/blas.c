#include "cpu/gemm/blas.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "core/system.h"

int tn_blas_limit = INT_MAX;

/* The gate. OpenBLAS has buffers for 128 callers, and a fork during a call can hang the child.
 *
 * It maps a buffer when all that it has are in use, keeps it, and exits if the mapping fails. The
 * first is made on loading, so one caller is always safe. Others need room for theirs, and to
 * spare.
 */

enum { MOST_CALLERS = 64, BUFFER_BYTES = 33 << 20, CODE_BYTES = 40 << 20, SPARE = 4 };
enum { LOADING_BYTES = CODE_BYTES + 2 * BUFFER_BYTES }; /* It keeps one more buffer for itself. */

static tn_blas blas;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t gate_changed = PTHREAD_COND_INITIALIZER;
static int callers, forks_waiting;

/* How many of these threads may come in now. */
static int admitted(int threads) {
    if (forks_waiting || callers + threads > MOST_CALLERS) return 0;
    while (threads && callers + threads > 1 &&
           !tn_can_map((size_t)(callers + threads - 1) * SPARE * BUFFER_BYTES))
        threads /= 2;
    return threads;
}

int tn_blas_enter(int wanted) {
    int threads;
    pthread_mutex_lock(&gate);
    while (!(threads = admitted((int)tn_min(tn_max(wanted, 1), MOST_CALLERS))))
        pthread_cond_wait(&gate_changed, &gate);
    callers += threads;
    /* Tools such as threadpoolctl change this behind our back. */
    if (blas.get_num_threads() != 1) blas.set_num_threads(1);
    pthread_mutex_unlock(&gate);
    return threads;
}

void tn_blas_leave(int threads) {
    pthread_mutex_lock(&gate);
    callers -= threads;
    pthread_cond_broadcast(&gate_changed);
    pthread_mutex_unlock(&gate);
}

static void drain_gate(void) {
    pthread_mutex_lock(&gate);
    forks_waiting++;
    while (callers) pthread_cond_wait(&gate_changed, &gate);
    forks_waiting--;
}

static void reopen_gate(void) {
    pthread_cond_broadcast(&gate_changed);
    pthread_mutex_unlock(&gate);
}

static void renew_gate(void) {
    forks_waiting = 0;
    pthread_cond_init(&gate_changed, NULL);
    pthread_mutex_unlock(&gate);
}

/* Loading */

enum { UNTRIED, LOADING, LOADED, FAILED };

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static atomic_int state;
static char path[4096], failure[512];
static void *library;

/* A fork does not wait for `loading`: its holder may itself be waiting to add a fork handler. */
static void renew_loading(void) {
    pthread_mutex_init(&loading, NULL);
    if (state != LOADING) return;
    snprintf(failure, sizeof failure, "the process forked while it was being loaded");
    state = FAILED;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, renew_loading);
}

/* OpenBLAS starts a spinning worker for each CPU that the loading thread may use. */
static void *open_on_one_cpu(void) {
#ifdef __linux__
    cpu_set_t all, one;
    const int cpu = sched_getcpu();
    CPU_ZERO(&one);
    if (cpu >= 0) CPU_SET(cpu, &one);
    const bool pinned =
        sched_getaffinity(0, sizeof all, &all) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
#endif
    void *opened = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#ifdef __linux__
    if (pinned) sched_setaffinity(0, sizeof all, &all);
#endif
    return opened;
}

/* Unlike gemm, syrk takes a buffer however small the matrices are. */
static void map_first_buffer(void) {
    enum { ROW_MAJOR = 101, PLAIN = 111, UPPER = 121 };
    double a[4] = {0}, c[4] = {0};
    blas.d.syrk(ROW_MAJOR, UPPER, PLAIN, 2, 2, 1, a, 2, 0, c, 2);
}

static bool open_library(void) {
#define CBLAS(type, field, suffix) {"scipy_cblas_" #type #field suffix, &blas.type.field}
#define CBLAS_ALL(type) CBLAS(type, gemm, ""), CBLAS(type, gemv, ""), CBLAS(type, syrk, "")
#define CONTROL(field)                        \
    {                                         \
        "scipy_openblas_" #field, &blas.field \
    }
    static const struct {
        const char *name;
        void *slot;
    } symbols[] = {CBLAS_ALL(s),
                   CBLAS_ALL(d),
                   CBLAS_ALL(c),
                   CBLAS_ALL(z),
                   CBLAS(s, dot, ""),
                   CBLAS(d, dot, ""),
                   CBLAS(c, dot, "u_sub"),
                   CBLAS(z, dot, "u_sub"),
                   CBLAS(s, axpy, ""),
                   CBLAS(d, axpy, ""),
                   CONTROL(get_config),
                   CONTROL(get_num_threads),
                   CONTROL(set_num_threads)};
    library = path[0] ? open_on_one_cpu() : NULL;
    if (!library) {
        snprintf(failure, sizeof failure, "%s",
                 path[0] ? dlerror() : "the library of scipy-openblas32 was not found");
        return false;
    }
    for (size_t i = 0; i < sizeof symbols / sizeof symbols[0]; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) {
            snprintf(failure, sizeof failure, "%.400s lacks the symbol %s", path, symbols[i].name);
            return false;
        }
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    map_first_buffer();
    /* Added after OpenBLAS's own handler, and so run before it. */
    if (pthread_atfork(drain_gate, reopen_gate, renew_gate) == 0) return true;
    snprintf(failure, sizeof failure, "no memory for a fork handler");
    return false;
}

static bool load(void) {
    if (state >= LOADED) return state == LOADED;
    pthread_mutex_lock(&loading);
    if (state == UNTRIED && !tn_can_map(LOADING_BYTES)) { /* There may be later. */
        snprintf(failure, sizeof failure,
                 "the limit on the address space leaves no room for its %d MiB",
                 LOADING_BYTES >> 20);
    } else if (state == UNTRIED) {
        state = LOADING;
        state = open_library() ? LOADED : FAILED;
    }
    pthread_mutex_unlock(&loading);
    return state == LOADED;
}

void *tn_blas_symbol(const char *name) {
    void *address = load() ? dlsym(library, name) : NULL;
    if (!address) errno = state == UNTRIED ? ENOMEM : ENOENT;
    return address;
}

tn_status tn_set_openblas_path(const char *file) {
    if (strlen(file) >= sizeof path)
        return tn_fail(TN_ERR_VALUE, "set_openblas_path: the path is over %zu bytes long",
                       sizeof path - 1);
    pthread_mutex_lock(&loading);
    if (state != LOADED) {
        strcpy(path, file);
        state = UNTRIED;
    }
    pthread_mutex_unlock(&loading);
    return TN_OK;
}

bool tn_blas_describe(char *text, size_t capacity) {
    const bool loaded = load();
    pthread_mutex_lock(&loading);
    snprintf(text, capacity, "%s", loaded ? blas.get_config() : failure);
    pthread_mutex_unlock(&loading);
    return loaded;
}

/* Choosing */

static _Atomic tn_gemm_backend chosen = TN_GEMM_AUTO;

tn_gemm_backend tn_get_gemm_backend(void) { return chosen; }

tn_status tn_set_gemm_backend(tn_gemm_backend backend) {
    char reason[sizeof failure];
    if ((unsigned)backend > TN_GEMM_OPENBLAS)
        return tn_fail(TN_ERR_VALUE, "set_backend: %d is not a back end", (int)backend);
    if (backend == TN_GEMM_OPENBLAS && !tn_blas_describe(reason, sizeof reason))
        return tn_fail(TN_ERR_DEVICE, "set_backend: OpenBLAS is unavailable: %s", reason);
    chosen = backend;
    return TN_OK;
}

/* Where the native GEMM has no kernels for the CPU's widest vectors, which is on all but x86-64, it
 * leaves large products to OpenBLAS. */
static bool is_faster(const tn_gemm *gemm) {
#ifdef __x86_64__
    (void)gemm;
    return false;
#else
    return tn_min(tn_min(gemm->m, gemm->n), gemm->k) >= 128;
#endif
}

const tn_blas *tn_blas_for(const tn_gemm *gemm) {
    const tn_gemm_backend backend = gemm->conjugates ? TN_GEMM_NATIVE : chosen;
    if (backend == TN_GEMM_NATIVE || (backend == TN_GEMM_AUTO && !is_faster(gemm))) return NULL;
    if (!tn_is_inexact(gemm->compute) || tn_is_narrow(gemm->a.dtype) || tn_is_narrow(gemm->b.dtype))
        return NULL;
    return load() ? &blas : NULL;
}
