#include "cpu/folds/counts.h"

#include <stdatomic.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/shared/scratch.h"

/* Neighbours go to different tables, so that equal ones do not wait for each other's stores. */
enum { TABLES = 4, FEW_COUNTS = 256, LONGEST_RUN = 1 << 30 };

typedef struct {
    int64_t *counts, size;
    const tn_tensor *x;
    atomic_bool declined;
} job;

TN_INLINE uint64_t unsigned_at(const char *x, int64_t i, int width) {
    return width == 1   ? ((const uint8_t *)x)[i]
           : width == 2 ? ((const uint16_t *)x)[i]
           : width == 4 ? ((const uint32_t *)x)[i]
                        : ((const uint64_t *)x)[i];
}

TN_INLINE bool tally(uint32_t *const *tables, int count, const job *j, int64_t begin, int64_t end,
                     int width) {
    const char *x = j->x->data;
    const uint64_t size = (uint64_t)j->size;
    for (int64_t i = begin; i < end; i += count) {
#pragma GCC unroll 4
        for (int k = 0; k < count; k++) {
            const uint64_t place = unsigned_at(x, i + k, width);
            if (TN_UNLIKELY(place >= size)) return false;
            tables[k][place]++;
        }
    }
    return true;
}

TN_INLINE bool count_run(const job *j, int64_t begin, int64_t end, int width) {
    uint32_t sums[2 * TN_MOST_COUNTS], *tables[TABLES];
    const int64_t size = j->size, rest = end - (end - begin) % TABLES;
    const int used = end - begin < 4 * size ? 1 : size > FEW_COUNTS ? 2 : TABLES;
    memset(sums, 0, (size_t)(used * size) * sizeof *sums);
    for (int k = 0; k < TABLES; k++) tables[k] = sums + (k & (used - 1)) * size;
    if (!tally(tables, TABLES, j, begin, rest, width) || !tally(tables, 1, j, rest, end, width))
        return false;
    for (int k = 1; k < used; k++)
        for (int64_t i = 0; i < size; i++) sums[i] += tables[k][i];
    if (end - begin == j->x->count) {
        for (int64_t i = 0; i < size; i++) j->counts[i] = sums[i];
        return true;
    }
    for (int64_t i = 0; i < size; i++)
        if (sums[i]) __atomic_fetch_add(j->counts + i, sums[i], __ATOMIC_RELAXED);
    return true;
}

static void count_share(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    const int64_t width = tn_itemsize(j->x->dtype);
    (void)slot;
    for (int64_t stop; begin < end && !j->declined; begin = stop) {
        stop = tn_min(begin + LONGEST_RUN, end);
        if (!(width == 1   ? count_run(j, begin, stop, 1)
              : width == 2 ? count_run(j, begin, stop, 2)
              : width == 4 ? count_run(j, begin, stop, 4)
                           : count_run(j, begin, stop, 8)))
            j->declined = true;
    }
}

/* How many counts a few elements, the last among them, suggest. 0 if too many to pay. */
static int64_t guess_size(const tn_tensor *x) {
    const int width = (int)tn_itemsize(x->dtype);
    if (width == 1) return x->dtype == TN_INT8 ? 128 : 256;
    uint64_t bits = 0;
    for (int64_t i = x->count - 1; i >= 0; i -= x->count / 16 + 1)
        bits |= unsigned_at(x->data, i, width);
    if (bits < FEW_COUNTS) return FEW_COUNTS;
    return bits < TN_MOST_COUNTS && x->count >= 4 * TN_MOST_COUNTS ? TN_MOST_COUNTS : 0;
}

int64_t tn_cpu_count_small(int64_t counts[TN_MOST_COUNTS], const tn_tensor *x) {
    int64_t size = guess_size(x);
    if (!size) return 0;
    job j = {counts, size, x, false};
    memset(counts, 0, (size_t)size * sizeof *counts);
    tn_parallel_for(x->count, x->count < 32768 ? 1 : tn_threads_for(0.4 * (double)x->count),
                    count_share, &j);
    if (j.declined) return 0;
    while (size && !counts[size - 1]) size--;
    return size;
}

/* Many counts are kept in bytes, so that they fit a nearer cache. Each share of the elements has
 * its own, and lists the counts that have come round to 0 again. */

enum { MOST_SHARES = 16, JOINED = 2048 };

typedef struct {
    const tn_tensor *counts, *x;
    int64_t shares, each, carried[MOST_SHARES];
    tn_scratch scratch;
} wide_job;

static uint8_t *bytes_of(const wide_job *j, int64_t share) {
    return (uint8_t *)tn_scratch_of(&j->scratch, (int)share);
}

static int64_t *carries_of(const wide_job *j, int64_t share) {
    return (int64_t *)(bytes_of(j, share) + tn_round_up(j->counts->count, JOINED));
}

TN_INLINE void tally_bytes(wide_job *j, int64_t share, int width) {
    const char *x = j->x->data;
    const uint64_t size = (uint64_t)j->counts->count;
    uint8_t *bytes = memset(bytes_of(j, share), 0, (size_t)tn_round_up((int64_t)size, JOINED));
    int64_t *carries = carries_of(j, share), carried = 0;
    for (int64_t i = share * j->each, end = tn_min(i + j->each, j->x->count); i < end; i++) {
        const uint64_t place = unsigned_at(x, i, width);
        if (TN_LIKELY(place < size) && TN_UNLIKELY(!++bytes[place]))
            carries[carried++] = (int64_t)place;
    }
    j->carried[share] = carried;
}

static void tally_shares(void *context, int64_t begin, int64_t end, int slot) {
    wide_job *j = context;
    (void)slot;
    for (int64_t share = begin; share < end; share++) switch (tn_itemsize(j->x->dtype)) {
        case 1: tally_bytes(j, share, 1); break;
        case 2: tally_bytes(j, share, 2); break;
        case 4: tally_bytes(j, share, 4); break;
        default: tally_bytes(j, share, 8);
        }
}

static void join_shares(void *context, int64_t begin, int64_t end, int slot) {
    const wide_job *j = context;
    (void)slot;
    for (int64_t first = begin * JOINED; first < end * JOINED; first += JOINED) {
        uint16_t sums[JOINED] = {0};
        for (int64_t share = 0; share < j->shares; share++) {
            const uint8_t *bytes = bytes_of(j, share) + first;
            for (int i = 0; i < JOINED; i++) sums[i] += bytes[i];
        }
        tn_cpu_cast((int64_t *)j->counts->data + first, TN_INT64, sums, TN_UINT16,
                    tn_min(j->counts->count - first, JOINED));
    }
}

tn_status tn_cpu_count(const tn_tensor *counts, const tn_tensor *x) {
    const int64_t size = counts->count, pieces = tn_ceil_div(size, JOINED);
    const int threads = tn_threads_for(0.5 * (double)x->count + 0.2 * (double)size);
    wide_job j = {counts, x,
                  .shares = tn_min(tn_min(threads, MOST_SHARES), 1 + 4 * x->count / size)};
    j.each = tn_ceil_div(x->count, j.shares);
    TN_TRY(tn_scratch_begin(&j.scratch, pieces * JOINED + j.each / 256 * 8, (int)j.shares));
    tn_parallel_for(j.shares, (int)j.shares, tally_shares, &j);
    tn_parallel_for(pieces, (int)tn_min(threads, pieces), join_shares, &j);
    for (int64_t share = 0; share < j.shares; share++)
        for (int64_t k = 0; k < j.carried[share]; k++)
            ((int64_t *)counts->data)[carries_of(&j, share)[k]] += 256;
    tn_scratch_end(&j.scratch);
    return TN_OK;
}
