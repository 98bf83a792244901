/* An optimiser's step. Threads divide the chunks of all the parameters, taken end to end. */
#include <string.h>

#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"

enum { CHUNK = 1024 }; /* Real numbers. */

typedef struct {
    const tn_update *updates;
    const tn_optimizer *how;
} job;

static int64_t reals_of(const tn_update *update) {
    const tn_tensor *parameter = update->tensors[TN_PARAMETER];
    return parameter->count << tn_is_complex(parameter->dtype);
}

static void *real_at(const tn_update *update, tn_role role, int64_t i) {
    const tn_tensor *t = update->tensors[role];
    return t ? t->data + i * tn_alignment(t->dtype) : NULL;
}

/* Where a parameter is no longer its rounded master, it has been edited, and the master follows. */
static void adopt_edits(float *master, const char *parameter, tn_dtype dtype, int64_t n,
                        void *room) {
    const int64_t size = tn_itemsize(dtype);
    tn_cpu_cast(room, dtype, master, TN_FLOAT32, n);
    if (!memcmp(room, parameter, (size_t)(n * size))) return;
    for (int64_t i = 0; i < n; i++)
        if (memcmp((char *)room + i * size, parameter + i * size, (size_t)size))
            tn_cpu_cast(master + i, TN_FLOAT32, parameter + i * size, dtype, 1);
}

static void update_reals(const tn_update *update, int64_t begin, int64_t end,
                         const tn_optimizer *how) {
    const tn_dtype dtype = update->tensors[TN_PARAMETER]->dtype;
    const bool narrow = tn_is_narrow(dtype);
    _Alignas(64) float room[CHUNK];
    for (int64_t i = begin, n; i < end; i += n) {
        n = narrow ? tn_min(end - i, CHUNK) : end - i;
        void *parameter = real_at(update, TN_PARAMETER, i), *master = real_at(update, TN_MASTER, i);
        if (narrow) adopt_edits(master, parameter, dtype, n, room);
        const tn_update_run run = {.values = narrow ? master : parameter,
                                   .first = real_at(update, TN_FIRST_MOMENT, i),
                                   .second = real_at(update, TN_SECOND_MOMENT, i),
                                   .peak = real_at(update, TN_PEAK_MOMENT, i),
                                   .gradient = tn_widened(room, real_at(update, TN_GRADIENT, i),
                                                          update->tensors[TN_GRADIENT]->dtype, n),
                                   .count = n,
                                   .rate = update->rate,
                                   .factor = update->factor,
                                   .conjugates = tn_is_complex(dtype)};
        tn_layer_kernels_for(dtype)->update(&run, how);
        if (narrow) tn_cpu_cast(parameter, dtype, master, TN_FLOAT32, n);
    }
}

static void update_chunks(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    for (const tn_update *update = j->updates; end > 0; update++) {
        const int64_t reals = reals_of(update), chunks = tn_ceil_div(reals, CHUNK);
        if (begin < chunks)
            update_reals(update, tn_max(begin, 0) * CHUNK, tn_min(end * CHUNK, reals), j->how);
        begin -= chunks, end -= chunks;
    }
}

tn_status tn_cpu_update(int64_t count, const tn_update *updates, const tn_optimizer *how) {
    int64_t chunks = 0, reals = 0;
    for (int64_t k = 0; k < count; k++) {
        reals += reals_of(&updates[k]);
        chunks += tn_ceil_div(reals_of(&updates[k]), CHUNK);
    }
    const double work = (double)reals * (how->adaptive ? 0.7 : 0.25);
    tn_parallel_for(chunks, tn_threads_for_items(chunks, work), update_chunks,
                    &(job){updates, how});
    return TN_OK;
}
