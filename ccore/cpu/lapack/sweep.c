#include "cpu/lapack/sweep.h"

static void update_tiles(void *context, int64_t begin, int64_t end, int slot) {
    tn_sweep *s = context;
    const int next = s->at + s->width, left = (int)tn_min(s->m, s->n) - next;
    for (int64_t item = begin; item < end; item++) {
        const int first = item ? next + s->panel + (int)(item - 1) * s->tile : next;
        s->update(s, first, (int)tn_min(item ? s->tile : s->panel, s->n - first), slot);
        if (!item && left) s->factor(s, next, (int)tn_min(s->panel, left));
    }
}

void tn_run_sweep(tn_sweep *s, bool stops) {
    const int size = (int)tn_min(s->m, s->n);
    s->factor(s, 0, (int)tn_min(s->panel, size));
    for (s->at = 0; s->at < size && !(stops && s->info); s->at += s->panel) {
        s->width = (int)tn_min(s->panel, size - s->at);
        const int rest = s->n - s->at - s->width;
        if (!rest) return;
        s->tile = rest > 8 * s->panel ? 2 * s->panel : s->panel;
        const double work = 0.05 * (s->m - s->at) * rest * s->width;
        tn_parallel_each(1 + tn_ceil_div(tn_max(rest - s->panel, 0), s->tile),
                         tn_lapack_threads(s->lapack, work), update_tiles, s);
    }
}
