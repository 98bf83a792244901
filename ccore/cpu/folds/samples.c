#include "cpu/folds/samples.h"

#include <string.h>

#include "core/parallel.h"

/* Points are taken a group at a time. If a group lies in the last one's piece or a little further,
 * as ordered points do, it is walked. Otherwise its bisections advance in step and without
 * branches, so that their loads overlap. A unit starts afresh, whichever thread has it. */

enum { TOGETHER = 16, FURTHEST_WALK = 64, UNIT = 1024 };

typedef struct {
    double *y;
    const double *x, *knots, *values;
    int64_t count, size;
} lines;

/* `piece` knots are at or before x. The two outer pieces are level, and have no width. */
TN_INLINE double value_at(const lines *j, double x, int64_t piece) {
    const int64_t low = tn_max(piece - 1, 0), high = tn_min(piece, j->size - 1);
    const double start = j->knots[low], end = j->knots[high];
    const double level = j->values[low], ahead = j->values[high];
    const double inside = low == high ? start : x;
    const double slope = (ahead - level) / (low == high ? 1 : end - start);
    const double result = slope * (inside - start) + level;
    if (TN_LIKELY(result == result && x == x)) return inside == start ? level : result;
    /* An infinity must not spoil a knot, a level piece, or a piece whose other end is finite. */
    if (x != x) return x;
    return inside == start || level == ahead ? level : slope * (inside - end) + ahead;
}

static bool can_walk(const lines *j, const double *x, int64_t count, int64_t piece) {
    bool ascends = !piece || j->knots[piece - 1] <= x[0];
    for (int64_t k = 1; k < count; k++) ascends &= x[k - 1] <= x[k];
    return ascends &&
           (piece + FURTHEST_WALK >= j->size || x[count - 1] < j->knots[piece + FURTHEST_WALK]);
}

static void interpolate_units(void *context, int64_t begin, int64_t end, int slot) {
    const lines own = *(const lines *)context, *j = &own; /* No result can be stored over it. */
    (void)slot;
    int64_t piece = 0;
    for (int64_t i = begin * UNIT; i < tn_min(end * UNIT, j->count); i += TOGETHER) {
        const int64_t count = tn_min(TOGETHER, j->count - i);
        const double *x = j->x + i;
        int64_t at[TOGETHER];
        if (i % UNIT == 0) piece = 0;
        if (can_walk(j, x, count, piece)) {
            for (int64_t k = 0; k < count; at[k++] = piece)
                while (piece < j->size && j->knots[piece] <= x[k]) piece++;
        } else {
            for (int64_t k = 0; k < count; k++)
                at[k] = (j->size - j->size / 2) & -(int64_t)(j->knots[j->size / 2] <= x[k]);
            for (int64_t left = j->size / 2; left > 0; left /= 2)
#pragma GCC unroll 4
                for (int64_t k = 0; k < count; k++)
                    at[k] += (left - left / 2) & -(int64_t)(j->knots[at[k] + left / 2] <= x[k]);
        }
        for (int64_t k = 0; k < count; k++) j->y[i + k] = value_at(j, x[k], piece = at[k]);
    }
}

void tn_cpu_interpolate(const tn_tensor *y, const tn_tensor *x, const tn_tensor *knots,
                        const tn_tensor *values) {
    lines j = {(double *)y->data,
               (const double *)x->data,
               (const double *)knots->data,
               (const double *)values->data,
               x->count,
               knots->count};
    tn_parallel_for(tn_ceil_div(x->count, UNIT), tn_threads_for(4 * (double)x->count),
                    interpolate_units, &j);
}

typedef struct {
    int64_t *places;
    const double *x, *starts, *ends;
    double scale, first; /* The first bin. As a constant, it would be tested by a branch. */
    int64_t last;
} bins;

/* Arithmetic comes within one bin, and the edges decide. */
static void find_bins(void *context, int64_t begin, int64_t end, int slot) {
    const bins j = *(const bins *)context;
    const double low = j.starts[0];
    (void)slot;
    for (int64_t i = begin; i < end; i++) {
        const double x = j.x[i], guess = (x - low) * j.scale;
        const double above = guess > j.first ? guess : j.first;
        const int64_t bin = tn_min(TN_LIKELY(above < 0x1p62) ? (int64_t)above : j.last, j.last);
        j.places[i] = bin + (x >= j.starts[bin]) + (x >= j.ends[bin]);
    }
}

void tn_cpu_find_bins(const tn_tensor *places, const tn_tensor *x, const tn_tensor *starts,
                      const tn_tensor *ends, double scale) {
    bins j = {(int64_t *)places->data,
              (const double *)x->data,
              (const double *)starts->data,
              (const double *)ends->data,
              scale,
              0,
              ends->count - 1};
    tn_parallel_for(x->count, tn_threads_for_pass(8 * x->count, (double)x->count), find_bins, &j);
}

/* A short run is written as a whole one of FEW, which the next overwrites, and so takes no branch.
 */
TN_INLINE void repeat_sized(char *to, const char *end, const char *from, int64_t outer, int64_t n,
                            const int64_t *counts, int64_t count_step, int64_t size,
                            bool is_small) {
    enum { FEW = 4 };
    if (is_small && !count_step && *counts == 2) {
        for (; to != end; to += 2 * size, from += size) {
            char item[16];
            memcpy(item, from, (size_t)size);
            memcpy(to, item, (size_t)size), memcpy(to + size, item, (size_t)size);
        }
        return;
    }
    for (; outer; outer--)
        for (int64_t i = 0; i < n; i++, from += size) {
            const int64_t count = counts[i * count_step];
            int64_t k = 0;
            if (is_small && end - to >= FEW * size)
#pragma GCC unroll 4
                for (; k < FEW; k++) memcpy(to + k * size, from, (size_t)size);
            for (; k < count; k++) memcpy(to + k * size, from, (size_t)size);
            to += count * size;
        }
}

void tn_cpu_repeat(const tn_tensor *y, const tn_tensor *x, int axis, const int64_t *counts,
                   int64_t count_step) {
    int64_t outer = 1, size = tn_itemsize(x->dtype);
    const char *end = y->data + y->count * size;
    if (!count_step && *counts == 1) {
        memcpy(y->data, x->data, (size_t)(y->count * size));
        return;
    }
    for (int i = 0; i < axis; i++) outer *= x->sizes[i];
    for (int i = axis + 1; i < x->ndim; i++) size *= x->sizes[i];
#define REPEAT(size, is_small) \
    repeat_sized(y->data, end, x->data, outer, x->sizes[axis], counts, count_step, size, is_small)
    switch (size) {
    case 1: REPEAT(1, true); break;
    case 2: REPEAT(2, true); break;
    case 4: REPEAT(4, true); break;
    case 8: REPEAT(8, true); break;
    case 16: REPEAT(16, true); break;
    default: REPEAT(size, false);
    }
}

typedef struct {
    const tn_tensor *y, *x;
    int64_t k;
    bool upper;
} triangle;

static void cut_rows(void *context, int64_t begin, int64_t end, int slot) {
    const triangle *t = context;
    const int64_t rows = t->x->sizes[t->x->ndim - 2], cols = t->x->sizes[t->x->ndim - 1];
    const int64_t size = tn_itemsize(t->x->dtype), width = cols * size;
    (void)slot;
    for (int64_t row = begin % rows; begin < end; begin++, row = row + 1 < rows ? row + 1 : 0) {
        const int64_t left = tn_min(tn_max(row + t->k + !t->upper, 0), cols) * size;
        const char *from = t->x->data + begin * width;
        char *to = t->y->data + begin * width;
        if (t->upper)
            memset(to, 0, (size_t)left), memcpy(to + left, from + left, (size_t)(width - left));
        else
            memcpy(to, from, (size_t)left), memset(to + left, 0, (size_t)(width - left));
    }
}

void tn_cpu_triangle(const tn_tensor *y, const tn_tensor *x, int64_t k, bool upper) {
    const int64_t nbytes = x->count * tn_itemsize(x->dtype);
    tn_parallel_for(x->count / x->sizes[x->ndim - 1],
                    tn_threads_for_pass(nbytes, (double)nbytes / 40), cut_rows,
                    &(triangle){y, x, k, upper});
}
