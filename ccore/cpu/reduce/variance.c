/* Variances of row-major float32 in one pass over memory.
 *
 * The operand is (outer, terms, inner). The terms are cut into chunks by the shape alone, and the
 * chunks' moments are joined in order, so the bits do not depend on the threads. */
#include <math.h>

#include "core/parallel.h"
#include "cpu/reduce/moments.h"
#include "cpu/shared/programs.h"
#include "cpu/shared/scratch.h"

enum { LEAST_TERMS = 32, LEAST_INNER = 8, LEAST_ITEMS = 16, LEAST_CHUNK = 256 };

typedef struct {
    const float *x;
    float *out;
    tn_spread how;
    int64_t terms, inner, chunk, chunks, width, strips;
    tn_moments *partials; /* (outer, chunks, inner) */
} job;

static void measure_chunks(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_moment_kernels *kernels = TN_ISA_PICK(tn_moment_sums);
    int64_t strip = begin % j->strips, chunk = begin / j->strips % j->chunks;
    int64_t outer = begin / j->strips / j->chunks;
    for (int64_t left = end - begin; left; left--) {
        const int64_t top = chunk * j->chunk, rows = tn_min(j->chunk, j->terms - top);
        const int64_t col = strip * j->width;
        const float *x = j->x + (outer * j->terms + top) * j->inner + col;
        tn_moments *out = j->partials + (outer * j->chunks + chunk) * j->inner + col;
        if (j->inner == 1)
            *out = kernels->along(x, rows);
        else
            kernels->across(out, x, j->inner, rows, tn_min(j->width, j->inner - col));
        if (++strip == j->strips) strip = 0, chunk++;
        if (chunk == j->chunks) chunk = 0, outer++;
    }
}

/* The squares within the chunks, and those of the chunks' means about the whole one. */
static double joined_squares(const job *j, const tn_moments *first) {
    const double last = (double)(j->terms - (j->chunks - 1) * j->chunk);
    double offset = 0, squares = 0;
    for (int64_t k = 1; k < j->chunks; k++)
        offset += (k + 1 < j->chunks ? (double)j->chunk : last) *
                  (first[k * j->inner].mean - first->mean);
    offset /= (double)j->terms;
    for (int64_t k = 0; k < j->chunks; k++) {
        const tn_moments *m = first + k * j->inner;
        const double deviation = m->mean - first->mean - offset;
        squares +=
            m->squares + (k + 1 < j->chunks ? (double)j->chunk : last) * deviation * deviation;
    }
    return squares;
}

static void finish_results(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    int64_t outer = begin / j->inner, col = begin % j->inner;
    for (int64_t i = begin; i < end; i++) {
        const tn_moments *first = j->partials + outer * j->chunks * j->inner + col;
        const double squares = j->chunks == 1 ? first->squares : joined_squares(j, first);
        const double variance = (squares < 0 ? 0 : squares) / j->how.divisor;
        j->out[i] = (float)(j->how.root ? sqrt(variance) : variance);
        if (++col == j->inner) col = 0, outer++;
    }
}

/* False unless the folded axes are neighbours. */
static bool find_shape(job *j, const tn_tensor *x, tn_axes axes) {
    j->terms = j->inner = 1;
    for (int i = 0; i < x->ndim; i++) {
        if (x->sizes[i] == 1) continue;
        if (tn_has_axis(axes, i) && j->inner > 1) return false;
        if (tn_has_axis(axes, i))
            j->terms *= x->sizes[i];
        else if (j->terms > 1)
            j->inner *= x->sizes[i];
    }
    return true;
}

tn_status tn_cpu_variance(bool *done, const tn_tensor *x, tn_axes axes, tn_spread how,
                          tn_tensor *output) {
    job j = {.x = (const float *)x->data, .out = (float *)output->data, .how = how};
    *done = x->dtype == TN_FLOAT32 && output->dtype == TN_FLOAT32 && x->contiguous &&
            output->contiguous && find_shape(&j, x, axes) && j.terms >= LEAST_TERMS &&
            (j.inner == 1 || j.inner >= LEAST_INNER);
    if (!*done) return TN_OK;
    const int64_t outer = output->count / j.inner;
    j.width = tn_round_up(tn_ceil_div(j.inner, tn_ceil_div(j.inner, TN_MOMENT_WIDTH)), 16);
    j.strips = tn_ceil_div(j.inner, j.width);
    const int64_t shared = j.inner == 1 ? 1 : tn_ceil_div(LEAST_ITEMS, outer * j.strips);
    const int64_t longest =
        tn_min(tn_round_up(tn_ceil_div(j.terms, shared), LEAST_CHUNK), TN_MOMENT_TERMS);
    const int64_t fewest = tn_ceil_div(j.terms, longest);
    const int64_t chunks = outer * j.strips < LEAST_ITEMS ? tn_shareable(fewest) : fewest;
    j.chunk = tn_round_up(tn_ceil_div(j.terms, chunks), j.inner == 1 ? 64 : 8);
    j.chunks = tn_ceil_div(j.terms, j.chunk);

    tn_scratch scratch;
    const int64_t partials = output->count * j.chunks;
    TN_TRY(tn_scratch_begin(&scratch, partials * (int64_t)sizeof *j.partials, 1));
    j.partials = (tn_moments *)scratch.data;
    const int threads = tn_threads_for_pass(4 * x->count, 0.15 * (double)x->count);
    tn_parallel_for(outer * j.chunks * j.strips, threads, measure_chunks, &j);
    tn_parallel_for(output->count, tn_threads_for(3 * (double)partials), finish_results, &j);
    tn_scratch_end(&scratch);
    return TN_OK;
}
