#include "cpu/signal/fourier_tables.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/map/cast.h"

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
static tn_turn root_of(int64_t k, int64_t period) {
    const int64_t quarters = (8 * k + period) / (2 * period);
    const double angle = M_PI_2 * (double)(quarters * period - 4 * k) / (double)period;
    const double re = cos(angle), im = sin(angle), around[] = {re, im, -re, -im};
    return (tn_turn){around[quarters % 4], around[(quarters + 1) % 4]};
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
    tn_turn fine[RUN], run[RUN];
    for (int k = 0; k < longest && k < part; k++) fine[k] = root_of(k * step, period);
    for (int64_t first = 0, length; first < count; first += length) {
        length = tn_min(longest, part - first % part);
        const tn_turn coarse = root_of(first * step, period);
        for (int k = 0; k < length; k++) run[k] = tn_both_turns(coarse, fine[k]);
        tn_cpu_cast(roots + first * 2 * tn_itemsize(dtype), dtype, run, TN_FLOAT64, 2 * length);
    }
}

/* A real frame of even length is taken as half as many complex points. */
static int64_t points_of(tn_transform transform, int64_t length) {
    return transform < TN_RFFT || length % 2 ? length : length / 2;
}

static char *next_part(char **memory, int64_t nbytes) {
    char *part = *memory;
    *memory += tn_round_up(nbytes, 64);
    return part;
}

/* It takes at most `length` complex numbers, as many places, and the gaps after them. */
static tn_fourier_plan plan_for(char **memory, tn_transform transform, tn_dtype real,
                                int64_t length) {
    char *roots = next_part(memory, 2 * length * tn_itemsize(real));
    int32_t *places = (int32_t *)next_part(memory, 4 * length);
    tn_fourier_plan plan = {.transform = transform,
                            .length = length,
                            .points = points_of(transform, length),
                            .places = places,
                            .roots = roots};
    write_order(&plan, places);
    write_roots(roots, real, length, 1, length);
    return plan;
}

/* The time that `count` frames of this length take, in no particular unit. Moving a point costs as
 * much as its share of a radix of 12, and long frames leave the cache. */
static double cost_of(int64_t length, int64_t count, int64_t lanes) {
    int64_t rest = length, radices = 12;
    for (int radix = 2; rest > 1; radix++)
        for (; rest % radix == 0; rest /= radix) radices += radix;
    return (double)(tn_ceil_div(count, lanes) * length) * ((double)radices + (double)length / 256);
}

static int64_t cheapest_height(int64_t points, int64_t lanes) {
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t height = 1; height * height <= points; height++) {
        const int64_t width = points / height;
        if (height * width != points) continue;
        const double cost = cost_of(height, width, lanes) + cost_of(width, height, lanes);
        if (cost < least) least = cost, best = height;
    }
    return best;
}

/* The turns by 0, step, 2 step... as a vector of real parts and one of imaginary parts. */
static void write_lanes(char *point, const tn_fourier_tables *t, int64_t step) {
    const int64_t lanes = t->key.lanes;
    for (int64_t lane = 0, k = 0; lane < lanes; lane++, k += step) {
        while (k >= t->key.length) k -= t->key.length;
        const tn_turn turn = tn_turn_at(t, k);
        if (t->key.real == TN_FLOAT32)
            ((float *)point)[lane] = (float)turn.re,
                    ((float *)point)[lanes + lane] = (float)turn.im;
        else
            ((double *)point)[lane] = turn.re, ((double *)point)[lanes + lane] = turn.im;
    }
}

static tn_status make(tn_fourier_tables **out, tn_fourier_key key) {
    const int64_t length = key.length, size = tn_itemsize(key.real), point = 2 * key.lanes * size;
    const int64_t points = points_of(key.transform, length);
    const int64_t height = key.lanes ? cheapest_height(points, key.lanes) : length;
    const int64_t width = key.lanes ? points / height : 0;
    int fine_bits = 0;
    while (length >> 2 * fine_bits > 1) fine_bits++;
    const int64_t fine = (int64_t)1 << fine_bits, coarse = tn_ceil_div(length, fine);

    enum { PARTS = 8 };
    const int64_t turns_bytes = key.lanes ? (height + 1) * point + 16 * (fine + coarse) : 0;
    const int64_t nbytes =
        tn_round_up((int64_t)sizeof **out + (height + width) * (2 * size + 4) + turns_bytes, 64) +
        64 * PARTS;
    char *memory = aligned_alloc(64, (size_t)nbytes);
    if (!memory) return tn_fail(TN_ERR_NOMEM, "cannot allocate %zu bytes", (size_t)nbytes);
    tn_fourier_tables *t = *out = (tn_fourier_tables *)next_part(&memory, sizeof *t);
    *t = (tn_fourier_tables){.key = key, .nbytes = nbytes, .fine_bits = fine_bits};
    t->down = plan_for(&memory, key.lanes ? TN_FFT : key.transform, key.real, height);
    if (!key.lanes) return TN_OK;

    t->across = plan_for(&memory, TN_FFT, key.real, width);
    t->fine = (tn_turn *)next_part(&memory, 16 * (fine + coarse)), t->coarse = t->fine + fine;
    write_roots((char *)t->fine, TN_FLOAT64, fine, 1, length);
    write_roots((char *)t->coarse, TN_FLOAT64, coarse, fine, length);
    t->neighbours = next_part(&memory, point), t->by_lane = next_part(&memory, height * point);
    write_lanes(t->neighbours, t, 1);
    for (int64_t row = 0; row < height; row++)
        write_lanes(t->by_lane + row * point, t, length / points * row);
    return TN_OK;
}

/* The tables used last, the latest first, except for those in use. Nobody waits for the shelf, not
 * even after a fork: a thread that finds it busy does without. */
enum { KEPT = 32, MOST_KEPT_BYTES = 1 << 16 };
static tn_fourier_tables *shelf[KEPT];
static atomic_flag busy = ATOMIC_FLAG_INIT;

tn_status tn_fourier_tables_take(tn_fourier_tables **out, const tn_spectra *task) {
    const tn_dtype real = tn_real_dtype(task->x->dtype);
    const tn_fourier_key key = {task->transform, real, tn_frame_length(task),
                                task->folds ? tn_signal_kernels_of(real)->lanes : 0};
    if (atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) return make(out, key);
    int k = 0;
    while (k < KEPT && !(shelf[k] && !memcmp(&shelf[k]->key, &key, sizeof key))) k++;
    if (k < KEPT) *out = shelf[k], shelf[k] = NULL;
    atomic_flag_clear_explicit(&busy, memory_order_release);
    return k < KEPT ? TN_OK : make(out, key);
}

void tn_fourier_tables_give_back(tn_fourier_tables *tables) {
    if (tables->nbytes <= MOST_KEPT_BYTES &&
        !atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) {
        for (int k = 0; k < KEPT && tables; k++) {
            tn_fourier_tables *older = shelf[k];
            shelf[k] = tables, tables = older;
        }
        atomic_flag_clear_explicit(&busy, memory_order_release);
    }
    free(tables);
}
