#include "cpu/folds/slides.h"

#include "core/dtype.h"
#include "core/parallel.h"

enum { UNIT = 256 };

typedef struct {
    tn_slide_loop loop;
    char *y;
    const char *x, *w;
    int64_t taps, count, size;
} job;

static void slide_units(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t first = begin * UNIT;
    (void)slot;
    j->loop(j->y + first * j->size, j->x + first * j->size, j->w, j->taps,
            tn_min(end * UNIT, j->count) - first);
}

/* A window over an end of x is a shorter one, so no zero meets an infinite weight. */
void tn_cpu_slide(const tn_tensor *y, const tn_tensor *x, const tn_tensor *w, int64_t before) {
    const int64_t size = tn_itemsize(y->dtype), taps = w->count, whole = x->count - taps + 1;
    const tn_slide_kernels *kernels = TN_ISA_PICK(tn_slides);
    const tn_slide_loop loop = size == 4 ? kernels->single : kernels->double_;
    job j = {loop, y->data + before * size, x->data, w->data, taps, whole, size};
    const double nanoseconds = (double)(whole * size) * (double)(taps + 4) / 200;
    tn_parallel_for(tn_ceil_div(whole, UNIT), tn_threads_for_pass(x->count * size, nanoseconds),
                    slide_units, &j);
    for (int64_t cut = 1; cut <= before; cut++)
        loop(j.y - cut * size, j.x, j.w + cut * size, taps - cut, 1);
    for (int64_t i = whole; i < y->count - before; i++)
        loop(j.y + i * size, j.x + i * size, j.w, x->count - i, 1);
}
