/* The spectra of few or long lines, one at a time. Each is folded into a matrix, whose columns and
 * then rows fill the lanes. Threads share the lines, or each step of one; the bits are the same. */
#include "core/parallel.h"
#include "cpu/map/move.h"
#include "cpu/shared/scratch.h"
#include "cpu/signal/signal_kernels.h"

typedef struct {
    const tn_spectra *task;
    const tn_fourier_tables *tables;
    const tn_signal_kernels *kernels;
    int64_t size;    /* Of a complex number. */
    int64_t room;    /* The bytes of a vector's worth of columns or rows. */
    int64_t ends[3]; /* How many columns, rows and pairs the steps have. */
    int sharers;     /* The threads that work on one line. */
    tn_scratch scratch, between;
} job;

typedef struct {
    const job *j;
    tn_folded_line line;
    int step, first_slot;
} stage;

static void run_step(void *context, int64_t begin, int64_t end, int slot) {
    const stage *s = context;
    const job *j = s->j;
    const int64_t lanes = j->kernels->lanes, size = j->size, rows = j->ends[1];
    char *const points = tn_scratch_of(&j->scratch, s->first_slot + slot);
    tn_fourier_work work = {points, points + j->room, points + 2 * j->room, {NULL, NULL}, 0};
    for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
        j->kernels->fold[s->step](&s->line, first, &work);
        if (s->step == 0)
            tn_cpu_move((tn_block){s->line.between + first * rows * size, rows * size, size},
                        (tn_block){work.other, size, lanes * size},
                        tn_min(lanes, j->ends[0] - first), rows, size);
    }
}

static char *line_of(const tn_tensor *t, int64_t line) {
    const int64_t at = line / t->sizes[1] * t->strides[0] + line % t->sizes[1] * t->strides[1];
    return t->data + at * tn_itemsize(t->dtype);
}

static void run_lines(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    for (int64_t line = begin; line < end; line++) {
        char *const y = line_of(j->task->y, line);
        char *const between = j->between.share ? tn_scratch_of(&j->between, slot) : y;
        const char *x = line_of(j->task->x, line);
        stage s = {
            j, {j->tables, j->task->scale, tn_gives_negatives(j->task), x, between, y}, 0, slot};
        for (; s.step < 3 && j->ends[s.step]; s.step++) {
            const int64_t groups = tn_ceil_div(j->ends[s.step], j->kernels->lanes);
            tn_parallel_for(groups, (int)tn_min(j->sharers, groups), run_step, &s);
        }
    }
}

tn_status tn_transform_folded(const tn_spectra *task, const tn_fourier_tables *tables) {
    const int64_t height = tables->down.points, width = tables->across.points;
    const int64_t points = height * width, lines = task->x->sizes[0] * task->x->sizes[1];
    const bool is_odd = tn_is_real_and_odd(tables);
    job j;
    j.task = task, j.tables = tables, j.kernels = tn_signal_kernels_of(tables->key.real);
    j.size = 2 * tn_itemsize(tables->key.real);
    const int64_t point = j.kernels->lanes * j.size;
    j.room = tn_max(height, width) * point;
    j.ends[0] = width, j.ends[1] = tn_rows_needed(tables);
    j.ends[2] = task->transform == TN_RFFT && !is_odd ? tn_max(points / 2, 1) : 0;

    /* Threads that share a line send half of it to one another, so it has to be long. */
    enum { LEAST_SHARED = 1 << 17 };
    const int threads = tn_threads_for(16.0 * (double)(lines * points) / (double)j.kernels->lanes);
    const bool shares = points * j.size >= LEAST_SHARED && lines < 4 * threads && lines % threads;
    const int apart = shares ? 1 : (int)tn_min(threads, lines);
    j.sharers = shares ? threads : 1;
    TN_TRY(tn_scratch_begin(&j.scratch, 2 * j.room + TN_LARGEST_RADIX * point, apart * j.sharers));
    const tn_status status =
        tn_scratch_begin(&j.between, is_odd ? width * j.ends[1] * j.size : 0, apart);
    if (status == TN_OK) {
        if (shares)
            run_lines(&j, 0, lines, 0);
        else
            tn_parallel_for(lines, apart, run_lines, &j);
        tn_scratch_end(&j.between);
    }
    tn_scratch_end(&j.scratch);
    return status;
}
