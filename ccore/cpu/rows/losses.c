/* Cross-entropy and its gradient. Each reads the logits once: a long row comes in chunks that stay
 * in the first-level cache between their maximum and their sum. */
#include <math.h>
#include <string.h>

#include "cpu/rows/drivers.h"

enum { CHUNK = 2048, MOST_ROWS = 16 };

typedef struct {
    const tn_tensor *dst, *logits, *g;
    tn_loss_notes *notes;
    const int64_t *labels;
    const tn_labelling *how;
    const tn_normalize_kernels *kernels;
    int64_t classes, batch;
} job;

static job job_of(const tn_tensor *notes, const tn_tensor *logits, const tn_labelling *how) {
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const int64_t classes = logits->sizes[logits->ndim - 1];
    return (job){.logits = logits,
                 .notes = (tn_loss_notes *)notes->data,
                 .labels = (const int64_t *)how->labels->data,
                 .how = how,
                 .kernels = logits->dtype == TN_FLOAT64 ? &kernels->f64 : &kernels->f32,
                 .classes = classes,
                 .batch = tn_max(tn_min(CHUNK / classes, MOST_ROWS), 1)};
}

/* A row's label, or -1 if it is ignored. It is read once, since another thread may change it. */
static int64_t label_of(const job *j, int64_t row) {
    const int64_t label = ((const volatile int64_t *)j->labels)[row];
    return label == j->how->ignored || label < 0 || label >= j->classes ? -1 : label;
}

/* Takes `count` more elements into the summary of `before` elements. */
static void absorb(tn_row_summary *all, int64_t before, tn_row_summary more, int64_t count) {
    const double top = fmax(all->top, more.top), old = all->top - top, new = more.top - top;
    all->exps = old < 0 ? all->exps * exp(old) + more.exps : all->exps + more.exps * exp(new);
    all->shifts += more.shifts + (double)before * old + (double)count * new;
    all->top = top;
}

static void score_batches(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_dtype dtype = j->logits->dtype, compute = tn_compute_dtype(dtype);
    const int64_t classes = j->classes, last = tn_min(end * j->batch, j->how->labels->count);
    const double smoothing = j->how->smoothing;
    _Alignas(64) float room[CHUNK];
    for (int64_t first = begin * j->batch; first < last; first += j->batch) {
        const int64_t rows = tn_min(j->batch, last - first);
        tn_row_summary summaries[MOST_ROWS], more;
        int64_t labels[MOST_ROWS], wanted = 0;
        double chosen[MOST_ROWS];
        for (int64_t r = 0; r < rows; r++) wanted += (labels[r] = label_of(j, first + r)) >= 0;
        for (int64_t at = 0; wanted && at < classes;
             at += CHUNK) { /* Several rows take one turn. */
            const int64_t n = tn_min(classes - at, CHUNK);
            const char *src = j->logits->data + (first * classes + at) * tn_itemsize(dtype);
            const void *x = tn_widened(room, src, dtype, rows * n);
            j->kernels->summarize(at ? &more : summaries, x, rows, n, smoothing);
            if (at) absorb(summaries, at, more, n);
            for (int64_t r = 0; r < rows; r++)
                if (labels[r] >= at && labels[r] < at + n)
                    chosen[r] = tn_number_at(x, compute, r * n + labels[r] - at);
        }
        for (int64_t r = 0; r < rows; r++) {
            __typeof__(*j->notes->rows) *note = &j->notes->rows[first + r];
            note->top = note->factor = note->loss = 0;
            if (labels[r] < 0) continue;
            const tn_row_summary s = summaries[r];
            note->top = s.top, note->factor = 1 / s.exps;
            note->loss = log(s.exps) + (smoothing < 1 ? (1 - smoothing) * (s.top - chosen[r]) : 0);
            if (smoothing) note->loss -= smoothing * s.shifts / (double)classes;
        }
    }
}

tn_status tn_cpu_cross_entropy(tn_tensor *loss, tn_tensor *notes, const tn_tensor *logits,
                               const tn_labelling *how) {
    job j = job_of(notes, logits, how);
    const int64_t rows = how->labels->count, batches = tn_ceil_div(rows, j.batch);
    int64_t counted = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t label = j.labels[row];
        if (label == how->ignored) continue;
        if (label < 0 || label >= j.classes)
            return tn_fail(TN_ERR_INDEX,
                           "cross_entropy: label %lld, at position %lld, is out of bounds for %lld "
                           "classes, and ignore_index is %lld",
                           (long long)label, (long long)row, (long long)j.classes,
                           (long long)how->ignored);
        counted++;
    }
    const double work = 0.25 * (double)logits->count + 20 * (double)rows;
    tn_parallel_for(batches, tn_threads_for_items(batches, work), score_batches, &j);
    j.notes->share = how->reduction == TN_MEAN_LOSS && counted ? 1 / (double)counted : 1;
    if (how->reduction == TN_EACH_LOSS) {
        const tn_block losses = {(char *)&j.notes->rows->loss, 0, sizeof *j.notes->rows};
        tn_cpu_convert((tn_block){loss->data, 0, tn_itemsize(loss->dtype)}, loss->dtype, losses,
                       TN_FLOAT64, 1, rows);
        return TN_OK;
    }
    double total = 0;
    for (int64_t row = 0; row < rows; row++) total += j.notes->rows[row].loss;
    total *= j.notes->share;
    tn_cpu_cast(loss->data, loss->dtype, &total, TN_FLOAT64, 1);
    return TN_OK;
}

static void slope_rows(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_dtype dtype = j->logits->dtype, compute = tn_compute_dtype(dtype);
    const int64_t classes = j->classes, itemsize = tn_itemsize(dtype);
    const double smoothing = j->how->smoothing, even = smoothing / (double)classes;
    _Alignas(64) float room[CHUNK];
    for (int64_t row = begin; row < end; row++) {
        const int64_t label = label_of(j, row);
        if (label < 0) {
            memset(j->dst->data + row * classes * itemsize, 0, (size_t)(classes * itemsize));
            continue;
        }
        const double g = tn_number_at(j->g->data, compute, j->g->ndim ? row : 0) * j->notes->share;
        for (int64_t at = 0; at < classes; at += CHUNK) {
            const int64_t n = tn_min(classes - at, CHUNK), offset = (row * classes + at) * itemsize;
            const void *x = tn_widened(room, j->logits->data + offset, dtype, n);
            void *y = x == room ? (void *)room : j->dst->data + offset;
            j->kernels->scaled_exp(y, x, n, j->notes->rows[row].top, g * j->notes->rows[row].factor,
                                   g * even);
            if (label >= at && label < at + n && compute == TN_FLOAT64)
                ((double *)y)[label - at] -= g * (1 - smoothing);
            else if (label >= at && label < at + n)
                ((float *)y)[label - at] -= (float)(g * (1 - smoothing));
            if (y == room) tn_cpu_cast(j->dst->data + offset, dtype, room, TN_FLOAT32, n);
        }
    }
}

tn_status tn_cpu_cross_entropy_gradient(tn_tensor *dst, const tn_tensor *notes,
                                        const tn_tensor *logits, const tn_tensor *g,
                                        const tn_labelling *how) {
    job j = job_of(notes, logits, how);
    j.dst = dst, j.g = g;
    const int64_t rows = how->labels->count;
    const double work = 0.3 * (double)logits->count + 10 * (double)rows;
    tn_parallel_for(rows, tn_threads_for_items(rows, work), slope_rows, &j);
    return TN_OK;
}
