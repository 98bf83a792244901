/* The spectra of many short frames. As many frames as a vector has lanes are transposed into it,
 * and transformed together. No lane meets another, so a frame's bits do not depend on its place. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/move.h"
#include "cpu/shared/scratch.h"
#include "cpu/signal/signal_kernels.h"

typedef struct {
    const tn_spectra *task;
    const tn_signal_kernels *kernels;
    tn_fourier_plan plan;
    int64_t groups; /* Of frames, in each signal. */
    int64_t size;   /* Of a real number. */
    int64_t room;   /* The bytes of a group's samples, spectra or points. */
    tn_scratch scratch;
} job;

/* The odd radices come last, where they need the fewest twiddles. */
static void write_order(tn_fourier_plan *plan, int32_t *places) {
    int stages = 0;
    int64_t rest = plan->points, known = 1;
    for (; rest % 4 == 0; rest /= 4) plan->radices[stages++] = 4;
    for (int radix = 2; rest > 1; radix++)
        for (; rest % radix == 0; rest /= radix) plan->radices[stages++] = radix;
    places[0] = 0;
    for (int stage = 0; stage < stages; known *= plan->radices[stage++]) {
        const int64_t gap = plan->points / known / plan->radices[stage];
        for (int64_t k = known; k < known * plan->radices[stage]; k++)
            places[k] = places[k - known] + (int32_t)gap;
    }
}

/* Each is the product of two roots in float64, which spares nearly all sines. */
static void write_roots(char *roots, tn_dtype dtype, int64_t length) {
    enum { RUN = 32 };
    double fine[RUN][2], run[RUN][2];
    const double angle = -2 * M_PI / (double)length;
    for (int k = 0; k < RUN && k < length; k++)
        fine[k][0] = cos(angle * k), fine[k][1] = sin(angle * k);
    for (int64_t first = 0; first < length; first += RUN) {
        const double coarse = angle * (double)(2 * first > length ? first - length : first);
        const double re = cos(coarse), im = sin(coarse);
        const int64_t count = tn_min(RUN, length - first);
        for (int k = 0; k < count; k++) {
            run[k][0] = re * fine[k][0] - im * fine[k][1];
            run[k][1] = re * fine[k][1] + im * fine[k][0];
        }
        tn_cpu_cast(roots + first * 2 * tn_itemsize(dtype), dtype, run, TN_FLOAT64, 2 * count);
    }
}

static void transform_groups(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_tensor *frames = j->task->frames, *spectra = j->task->spectra;
    const int64_t size = j->size, lanes = j->kernels->lanes, vector = lanes * size;
    char *const data = tn_scratch_of(&j->scratch, slot), *const spare = data + 2 * j->room;
    const tn_block in_lanes = {data, vector, size};
    for (int64_t item = begin; item < end; item++) {
        const int64_t signal = item / j->groups, first = item % j->groups * lanes;
        const int64_t count = tn_min(lanes, frames->sizes[1] - first);
        const tn_block samples = {
            frames->data + (signal * frames->strides[0] + first * frames->strides[1]) * size,
            frames->strides[2] * size, frames->strides[1] * size};
        tn_block bins = {
            spectra->data + (signal * spectra->strides[0] + first * spectra->strides[2]) * 2 * size,
            spectra->strides[1] * 2 * size, spectra->strides[2] * 2 * size};
        if (count < lanes) memset(data, 0, (size_t)j->room);
        if (j->task->transposed) {
            for (int part = 0; part < 2; part++, bins.data += size)
                tn_cpu_move((tn_block){data + part * vector, 2 * vector, size}, bins,
                            spectra->sizes[1], count, size);
            j->kernels->transposed(data, data + j->room, spare, &j->plan);
            tn_cpu_move(samples, in_lanes, j->plan.length, count, size);
        } else {
            tn_cpu_move(in_lanes, samples, j->plan.length, count, size);
            j->kernels->forward(bins.data, bins.row_stride, count, data, spare, &j->plan);
        }
    }
}

tn_status tn_cpu_spectra(const tn_spectra *task) {
    const tn_tensor *frames = task->frames;
    const int64_t length = frames->sizes[2], points = length % 2 ? length : length / 2;
    job j;
    j.task = task;
    j.kernels = tn_signal_kernels_of(frames->dtype);
    j.size = tn_itemsize(frames->dtype);
    j.groups = tn_ceil_div(frames->sizes[1], j.kernels->lanes);
    const int64_t vector = j.kernels->lanes * j.size, items = frames->sizes[0] * j.groups;
    j.room = 2 * (points + 1) * vector;

    tn_storage *tables;
    TN_TRY(tn_storage_new(&tables, (size_t)(2 * length * j.size + 4 * points), NULL));
    int32_t *places = (int32_t *)(tables->data + 2 * length * j.size);
    j.plan = (tn_fourier_plan){.length = length,
                               .points = points,
                               .places = places,
                               .roots = tables->data,
                               .window = task->window ? task->window->data : NULL};
    write_order(&j.plan, places);
    write_roots(tables->data, frames->dtype, length);

    const int threads = (int)tn_min(items, tn_threads_for(20.0 * (double)items * (double)points));
    const tn_status status =
        tn_scratch_begin(&j.scratch, 2 * j.room + 2 * TN_LARGEST_RADIX * vector, threads);
    if (status == TN_OK) {
        tn_parallel_for(items, threads, transform_groups, &j);
        tn_scratch_end(&j.scratch);
    }
    tn_storage_release(tables);
    return status;
}
