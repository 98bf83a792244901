/* The spectra of many short frames. As many frames as a vector has lanes are transposed into it,
 * and transformed together. No lane meets another, so a frame's bits do not depend on its place. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/move.h"
#include "cpu/shared/scratch.h"
#include "cpu/signal/fourier_tables.h"

typedef struct {
    const tn_spectra *task;
    const tn_signal_kernels *kernels;
    tn_fourier_plan plan;
    int64_t groups; /* Of frames, in each signal. */
    int64_t size;   /* Of a real number. */
    int64_t room;   /* The bytes of a group's samples, spectra or points. */
    tn_scratch scratch;
} job;

/* Rows are elements, and columns are frames. */
static tn_block frames_of(const tn_tensor *t, int64_t signal, int64_t first) {
    const int64_t size = tn_itemsize(t->dtype);
    return (tn_block){t->data + (signal * t->strides[0] + first * t->strides[1]) * size,
                      t->strides[2] * size, t->strides[1] * size};
}

static void transform_groups(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_tensor *x = j->task->x, *y = j->task->y;
    const int64_t lanes = j->kernels->lanes;
    const int64_t x_size = tn_itemsize(x->dtype), y_size = tn_itemsize(y->dtype);
    char *const points = tn_scratch_of(&j->scratch, slot), *const other = points + j->room;
    tn_fourier_work work = {points, other, other + j->room, {NULL, NULL}, 0};
    const tn_block x_staged = {x_size == j->size ? points : other, lanes * x_size, x_size};
    const tn_block y_staged = {other, lanes * y_size, y_size};
    for (int64_t item = begin; item < end; item++) {
        const int64_t signal = item / j->groups, first = item % j->groups * lanes;
        const int64_t count = tn_min(lanes, x->sizes[1] - first);
        const tn_block from = frames_of(x, signal, first), to = frames_of(y, signal, first);
        /* Complex frames that lie side by side are in lanes already. */
        const tn_block in =
            count == lanes && from.col_stride == x_size && x_size > j->size ? from : x_staged;
        const tn_block out =
            count == lanes && to.col_stride == y_size && y_size > j->size ? to : y_staged;
        if (count < lanes) memset(in.data, 0, (size_t)j->room);
        if (in.data != from.data) tn_cpu_move(in, from, x->sizes[2], count, x_size);
        if (from.col_stride == x->sizes[2] * x_size && to.col_stride == y->sizes[2] * y_size) {
            work.soon[0] = from.data + count * from.col_stride, work.soon[1] = to.data;
            work.soon_bytes = count * tn_min(from.col_stride, to.col_stride);
        }
        j->kernels->transform((tn_lane_rows){out.data, out.row_stride},
                              (tn_lane_rows){in.data, in.row_stride}, &work, &j->plan);
        if (out.data != to.data) tn_cpu_move(to, out, y->sizes[2], count, y_size);
    }
}

static tn_status transform_in_lanes(const tn_spectra *task, tn_fourier_plan plan) {
    const tn_tensor *x = task->x;
    const tn_dtype real = tn_real_dtype(x->dtype);
    job j;
    j.task = task;
    j.kernels = tn_signal_kernels_of(real);
    j.plan = plan;
    j.plan.scale = task->scale, j.plan.window = task->window ? task->window->data : NULL;
    j.plan.gives_negatives = tn_gives_negatives(task);
    j.size = tn_itemsize(real);
    j.groups = tn_ceil_div(x->sizes[1], j.kernels->lanes);
    const int64_t vector = j.kernels->lanes * j.size, items = x->sizes[0] * j.groups;
    j.room = 2 * (j.plan.gives_negatives ? plan.length + 1 : plan.points + 1) * vector;

    const int threads =
        (int)tn_min(items, tn_threads_for(20.0 * (double)items * (double)plan.points));
    TN_TRY(tn_scratch_begin(&j.scratch, 2 * j.room + 2 * TN_LARGEST_RADIX * vector, threads));
    tn_parallel_for(items, threads, transform_groups, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

tn_status tn_cpu_spectra(const tn_spectra *task) {
    tn_fourier_tables *tables;
    TN_TRY(tn_fourier_tables_take(&tables, task));
    const tn_status status =
        task->folds ? tn_transform_folded(task, tables) : transform_in_lanes(task, tables->down);
    tn_fourier_tables_give_back(tables);
    return status;
}
