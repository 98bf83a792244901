/* The CPU's random numbers. A result depends on its position alone, so threads share them freely.
 */
#include <string.h>

#include "core/parallel.h"
#include "cpu/random/random_kernels.h"

#include "random/laws.h"

enum { CHUNK = 256 };

static void draw_from_start(char *dst, tn_dtype dtype, int64_t count, const tn_drawing *how) {
    const tn_random_kernels *kernels = TN_ISA_PICK(tn_random);
    if (how->law == TN_LAW_INTEGER)
        kernels->integers(dst, count, how, tn_itemsize(dtype));
    else
        (dtype == TN_FLOAT32 ? kernels->floats_f32 : kernels->floats_f64)(dst, count, how);
}

/* The kernels start at a counter's first word, so results before the next one are drawn aside. */
static void draw_evenly(char *dst, tn_dtype dtype, int64_t count, tn_drawing how) {
    const int64_t skipped = (int64_t)(how.position % 4), size = tn_itemsize(dtype);
    if (skipped) {
        uint64_t aside[4];
        const int64_t some = tn_min(count, 4 - skipped);
        how.position -= (uint64_t)skipped;
        draw_from_start((char *)aside, dtype, 4, &how);
        memcpy(dst, (char *)aside + skipped * size, (size_t)(some * size));
        dst += some * size, count -= some, how.position += 4;
    }
    if (count) draw_from_start(dst, dtype, count, &how);
}

/* What tn_next_uniform or tn_next_normal would give at that turn, for each position. */
static void draw_ahead(double *dst, int64_t count, const tn_drawing *how, int law, int turn) {
    const uint64_t stream = how->stream + (uint64_t)(TN_SERIES_STEP * turn);
    draw_evenly((char *)dst, TN_FLOAT64, count,
                (tn_drawing){how->key, stream, how->position, law, .second = 1});
}

/* At most CHUNK results. A plan lasts while the parameters stay the same. */
static void draw_unevenly(void *dst, int64_t count, const tn_drawing *how, const double *firsts,
                          const double *seconds) {
    double uniforms[2][CHUNK], normals[CHUNK];
    const int law = how->law;
    const bool is_gamma = law == TN_LAW_GAMMA || law == TN_LAW_LOG_GAMMA;
    draw_ahead(uniforms[0], count, how, TN_LAW_UNIFORM, 0);
    draw_ahead(uniforms[1], count, how, TN_LAW_UNIFORM, 1);
    if (is_gamma) draw_ahead(normals, count, how, TN_LAW_NORMAL, 0);
    tn_gamma gamma = {0};
    tn_counting counting = {0};
    double planned[2] = {NAN, NAN};
    for (int64_t i = 0; i < count; i++) {
        const double first = firsts ? firsts[i] : how->first;
        const double second = seconds ? seconds[i] : how->second;
        tn_supply supply = {how, how->position + (uint64_t)i, .uniforms_ahead = 2,
                            .uniform = {uniforms[0][i], uniforms[1][i]}};
        if (is_gamma) {
            if (first != planned[0]) gamma = tn_plan_gamma(first);
            supply.normals_ahead = 1, supply.normal = normals[i];
            ((double *)dst)[i] = tn_draw_gamma(&supply, &gamma, law == TN_LAW_LOG_GAMMA) * second;
        } else {
            if (first != planned[0] || second != planned[1])
                counting = law == TN_LAW_POISSON ? tn_plan_poisson(first)
                                                 : tn_plan_binomial(first, second);
            ((int64_t *)dst)[i] = tn_draw_count(&supply, &counting);
        }
        planned[0] = first, planned[1] = second;
    }
}

typedef struct {
    tn_draw_params p;
    tn_dtype dtype;
} job;

static void draw_chunks(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_draw_params *p = &j->p;
    const int64_t first = begin * CHUNK, last = tn_min(end * CHUNK, p->count);
    tn_drawing how = p->how;
    how.position += (uint64_t)first;
    if (tn_is_even_draw(&how, p->firsts)) {
        draw_evenly((char *)p->to + first * tn_itemsize(j->dtype), j->dtype, last - first, how);
    } else if (how.law == TN_LAW_INTEGER) {
        const uint64_t *spans = p->firsts;
        for (int64_t i = first; i < last; i++)
            ((uint64_t *)p->to)[i] = how.low + tn_integer_at(&how, how.position++, spans[i]);
    } else {
        const double *firsts = p->firsts, *seconds = p->seconds;
        for (int64_t i = first; i < last; i += CHUNK, how.position += CHUNK)
            draw_unevenly((int64_t *)p->to + i, tn_min(last - i, CHUNK), &how,
                          firsts ? firsts + i : NULL, seconds ? seconds + i : NULL);
    }
}

static tn_status draw(tn_tensor *dst, const tn_drawing *how, const tn_tensor *firsts,
                      const tn_tensor *seconds) {
    job j = {
        {*how, dst->data, firsts ? firsts->data : NULL, seconds ? seconds->data : NULL, dst->count},
        dst->dtype};
    const double each =
        tn_is_even_draw(how, firsts) ? (tn_is_wide_draw(how, dst->dtype) ? 1.2 : 0.5) : 15;
    const int64_t chunks = tn_ceil_div(dst->count, CHUNK);
    const int threads = (int)tn_min(chunks, tn_threads_for(each * (double)dst->count));
    tn_parallel_for(chunks, threads, draw_chunks, &j);
    return TN_OK;
}

static void draw_one(void *dst, tn_dtype dtype, const tn_drawing *how) {
    draw_chunks(&(job){{*how, dst, NULL, NULL, 1}, dtype}, 0, 1, 0);
}

const struct tn_random_backend tn_cpu_random = {draw, draw_one};
