/* Group norm, and the gradients of all three norms. An item is one group of one block of samples.
 * It has sums of its own, so the thread count changes no bit. */
#include <string.h>

#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"
#include "cpu/shared/scratch.h"

typedef struct {
    const tn_tensor *dst, *sums, *src, *g;
    const tn_grouping *how;
    void (*kernel)(const tn_norm_rows *rows);
    int64_t room;       /* Elements in each of the parts of the scratch memory: */
    tn_scratch scratch; /* the kernel's spare, and the widened input and gradient. */
} job;

static char *element_of(const tn_tensor *t, int64_t i) {
    return t ? t->data + i * tn_itemsize(t->dtype) : NULL;
}

static void run_widened(const job *j, tn_norm_rows rows, int64_t start) {
    const tn_dtype dtype = j->src->dtype;
    const int64_t n = j->how->channels * j->how->run, count = rows.rows, pitch = rows.pitch;
    float *x = (float *)rows.spare + j->room, *g = x + j->room;
    rows.src = x, rows.g = g, rows.dst = j->dst ? x : NULL, rows.pitch = n;
    for (int64_t first = 0; first < count; first += rows.rows) {
        const int64_t at = start + first * pitch;
        rows.rows = tn_min(count - first, j->room / n);
        tn_cast_runs(x, TN_FLOAT32, n, element_of(j->src, at), dtype, pitch, rows.rows, n);
        if (j->g) tn_cast_runs(g, TN_FLOAT32, n, element_of(j->g, at), dtype, pitch, rows.rows, n);
        j->kernel(&rows);
        if (j->dst)
            tn_cast_runs(element_of(j->dst, at), dtype, pitch, x, TN_FLOAT32, n, rows.rows, n);
    }
}

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_grouping *how = j->how;
    const int64_t n = how->channels * how->run;
    for (int64_t item = begin; item < end; item++) {
        const int64_t sample = item / how->groups * how->block, group = item % how->groups;
        const int64_t start = (sample * how->groups + group) * n, channel = group * how->channels;
        tn_norm_rows rows = {.dst = element_of(j->dst, start),
                             .src = element_of(j->src, start),
                             .g = element_of(j->g, start),
                             .weight = element_of(how->weight, channel),
                             .bias = element_of(how->bias, channel),
                             .spare = tn_scratch_of(&j->scratch, slot),
                             .rows = tn_min(how->block, how->samples - sample),
                             .pitch = how->groups * n,
                             .how = how};
        if (j->sums) {
            const size_t bytes = (size_t)(how->channels * tn_itemsize(j->sums->dtype));
            const int64_t at = item * how->channels;
            rows.weight_sums = memset(element_of(j->sums, at), 0, bytes);
            rows.bias_sums = memset(element_of(j->sums, j->sums->count / 2 + at), 0, bytes);
        }
        if (tn_is_narrow(j->src->dtype))
            run_widened(j, rows, start);
        else
            j->kernel(&rows);
    }
}

static tn_status run(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src, const tn_tensor *g,
                     const tn_grouping *how) {
    const tn_typed_layer_kernels *kernels = tn_layer_kernels_for(src->dtype);
    job j;
    j.dst = dst, j.sums = sums, j.src = src, j.g = g, j.how = how;
    j.kernel = g ? kernels->norm_gradient : kernels->group_norm;
    j.room = tn_round_up(tn_max(how->channels * how->run, TN_NORM_BATCH), TN_WIDEST_VECTOR);
    const int64_t items = tn_ceil_div(how->samples, how->block) * how->groups;
    const int threads = tn_threads_for_items(items, (double)src->count * (g ? 0.4 : 0.2));
    const int64_t each = tn_is_narrow(src->dtype) ? 3 * 4 : tn_itemsize(src->dtype);
    TN_TRY(tn_scratch_begin(&j.scratch, j.room * each, threads));
    tn_parallel_for(items, threads, run_items, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

tn_status tn_cpu_group_norm(tn_tensor *dst, const tn_tensor *src, const tn_grouping *how) {
    return run(dst, NULL, src, NULL, how);
}

tn_status tn_cpu_norm_gradient(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src,
                               const tn_tensor *g, const tn_grouping *how) {
    return run(dst, sums, src, g, how);
}
