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
    int64_t turns_room;
    /* With a period, the turn by k is coarse[k >> fine_bits] times fine[the other bits]. */
    const double *coarse, *fine;
    int fine_bits;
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
    /* The inverse has the same sums, at the negative frequencies. */
    for (int64_t k = 1; plan->transform == TN_IFFT && 2 * k < plan->points; k++) {
        const int32_t place = places[k];
        places[k] = places[plan->points - k], places[plan->points - k] = place;
    }
}

/* exp(-2 pi i k / period), exact at the quarters. */
static void write_root(double *root, int64_t k, int64_t period) {
    const int64_t quarters = (8 * k + period) / (2 * period);
    const double angle = M_PI_2 * (double)(quarters * period - 4 * k) / (double)period;
    const double re = cos(angle), im = sin(angle), around[] = {re, im, -re, -im};
    root[0] = around[quarters % 4], root[1] = around[(quarters + 1) % 4];
}

static void multiply(double *product, const double *a, const double *b) {
    product[0] = a[0] * b[0] - a[1] * b[1], product[1] = a[0] * b[1] + a[1] * b[0];
}

/* The roots for k = 0, step, 2 step... Each is the product of two in float64, which spares nearly
 * all sines. A run starts anew at each quarter, so that those stay exact. */
static void write_roots(char *roots, tn_dtype dtype, int64_t count, int64_t step, int64_t period) {
    enum { RUN = 32 };
    const int64_t longest = count > 256 ? RUN : 8;
    const int64_t part = count * step != period ? count
                                                : count / (count % 2   ? 1
                                                           : count % 4 ? 2
                                                                       : 4);
    double fine[RUN][2], run[RUN][2], coarse[2];
    for (int k = 0; k < longest && k < part; k++) write_root(fine[k], k * step, period);
    for (int64_t first = 0, length; first < count; first += length) {
        length = tn_min(longest, part - first % part);
        write_root(coarse, first * step, period);
        for (int k = 0; k < length; k++) multiply(run[k], coarse, fine[k]);
        tn_cpu_cast(roots + first * 2 * tn_itemsize(dtype), dtype, run, TN_FLOAT64, 2 * length);
    }
}

/* The turns by 0, step, 2 step..., which are `gap` complex numbers apart. */
static void write_turns(const job *j, char *turns, int64_t gap, int64_t step) {
    const int64_t period = j->task->period, count = j->task->x->sizes[2];
    const double sign = j->plan.transform == TN_FFT ? 1 : -1;
    step %= period;
    for (int64_t i = 0, k = 0; i < count; i++, k += k + step < period ? step : step - period) {
        double turn[2];
        multiply(turn, j->coarse + 2 * (k >> j->fine_bits),
                 j->fine + 2 * (k & (((int64_t)1 << j->fine_bits) - 1)));
        turn[1] *= sign;
        if (j->size == 4)
            memcpy(turns + 8 * i * gap, (float[]){(float)turn[0], (float)turn[1]}, 8);
        else
            memcpy(turns + 16 * i * gap, turn, 16);
    }
}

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
    char *const turns = other + j->room;
    tn_fourier_work work = {points, other, turns + j->turns_room, turns, {NULL, NULL}, 0};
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
        if (j->plan.turns) write_turns(j, turns, 1, first);
        if (from.col_stride == x->sizes[2] * x_size && to.col_stride == y->sizes[2] * y_size) {
            work.soon[0] = from.data + count * from.col_stride, work.soon[1] = to.data;
            work.soon_bytes = count * tn_min(from.col_stride, to.col_stride);
        }
        j->kernels->transform((tn_lane_rows){out.data, out.row_stride},
                              (tn_lane_rows){in.data, in.row_stride}, &work, &j->plan);
        if (out.data != to.data) tn_cpu_move(to, out, y->sizes[2], count, y_size);
    }
}

tn_status tn_cpu_spectra(const tn_spectra *task) {
    const tn_tensor *x = task->x;
    const tn_dtype real = tn_real_dtype(x->dtype);
    const int64_t length = tn_frame_length(task), period = task->period;
    const int64_t points = task->transform < TN_RFFT || length % 2 ? length : length / 2;
    job j;
    j.task = task;
    j.kernels = tn_signal_kernels_of(real);
    j.size = tn_itemsize(real);
    j.groups = tn_ceil_div(x->sizes[1], j.kernels->lanes);
    const int64_t vector = j.kernels->lanes * j.size, items = x->sizes[0] * j.groups;
    j.room = 2 * (points + 1) * vector;
    j.turns_room = period ? tn_round_up(2 * x->sizes[2] * j.size, 64) : 0;
    for (j.fine_bits = 0; period >> 2 * j.fine_bits > 1;) j.fine_bits++;

    const int64_t fine = (int64_t)1 << j.fine_bits, coarse = tn_ceil_div(period, fine);
    const int64_t turns_bytes = period ? j.room + 16 * (fine + coarse) : 0;
    tn_storage *tables;
    TN_TRY(tn_storage_new(&tables, (size_t)(turns_bytes + 2 * length * j.size + 4 * points), NULL));
    char *roots = tables->data + turns_bytes;
    int32_t *places = (int32_t *)(roots + 2 * length * j.size);
    j.plan = (tn_fourier_plan){.transform = task->transform,
                               .length = length,
                               .points = points,
                               .scale = task->scale,
                               .places = places,
                               .roots = roots,
                               .window = task->window ? task->window->data : NULL,
                               .turns = period ? tables->data : NULL};
    write_order(&j.plan, places);
    write_roots(roots, real, length, 1, length);
    if (period) {
        j.fine = (const double *)(tables->data + j.room), j.coarse = j.fine + 2 * fine;
        write_roots((char *)j.fine, TN_FLOAT64, fine, 1, period);
        write_roots((char *)j.coarse, TN_FLOAT64, coarse, fine, period);
        for (int64_t lane = 0; lane < j.kernels->lanes; lane++)
            write_turns(&j, tables->data + 2 * lane * j.size, j.kernels->lanes, lane);
    }

    const int threads = (int)tn_min(items, tn_threads_for(20.0 * (double)items * (double)points));
    const int64_t nbytes = 2 * j.room + j.turns_room + 2 * TN_LARGEST_RADIX * vector;
    const tn_status status = tn_scratch_begin(&j.scratch, nbytes, threads);
    if (status == TN_OK) {
        tn_parallel_for(items, threads, transform_groups, &j);
        tn_scratch_end(&j.scratch);
    }
    tn_storage_release(tables);
    return status;
}
