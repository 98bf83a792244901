/* A stable radix sort of unsigned keys, most significant digit first. Each step spreads the range
 * that its keys really have over up to 2048 buckets, so wide and clustered keys take few steps, and
 * insertion finishes the small buckets. No input takes more than 13 steps.
 *
 * This file has no include guard: define KEY, the keys' type, and NAME(x), then include it. */

#ifndef TN_CPU_RADIX_SHARED
#define TN_CPU_RADIX_SHARED

#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/sort/sort_kernels.h"

enum {
    DIGIT_BITS = 11,
    BUCKETS = 1 << DIGIT_BITS,
    FEW = 20,       /* Insertion sorts this many. */
    MANY = 1 << 15, /* Threads share a step over this many. */
    /* One thread's nested steps need no more, since each uses up its bits. The line beyond keeps
     * the threads' counts of a bucket from falling into one set of the cache. */
    TALLIES = 7 * BUCKETS + 8
};

/* Keys, with the indices that move beside them or NULL. */
typedef struct {
    void *keys;
    int64_t *indices;
} span;

/* A key's bucket is (key - low) >> shift. */
typedef struct {
    uint64_t low;
    int shift, buckets;
} digit;

/* One step that threads share. `tallies` has TALLIES for each thread. */
typedef struct {
    span from, spare;
    int64_t n, *tallies;
    int threads, shares; /* Those that sort buckets, and those that count and move keys. */
    bool into_spare;
    digit digit;
    int64_t ends[BUCKETS];
} step;

/* Of a quicksort that threads share. Each piece's keys are in `result` or in `other`. */
enum { MOST_PIECES = 32 };

typedef struct {
    void *result, *other, *from;
    int64_t n;
} piece;

typedef struct {
    piece *pieces;
    int64_t level; /* The first of the pieces in hand, and their number. */
    int64_t *tallies;
} halving;

static inline int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

static inline digit digit_for(uint64_t low, uint64_t high, int64_t n) {
    const int bits = (int)tn_min(DIGIT_BITS, bit_length((uint64_t)n));
    const int shift = (int)tn_max(bit_length(high - low) - bits, 0);
    return (digit){low, shift, (int)((high - low) >> shift) + 1};
}

static inline int64_t share_start(const step *s, int64_t share) {
    return tn_min(tn_ceil_div(s->n, s->shares) * share, s->n);
}

/* Whether a bucket is so large that one thread would keep the others waiting. */
static inline bool needs_all_threads(const step *s, int64_t size) {
    return size > MANY && size > s->n / tn_min(2 * s->threads, TN_ROW_SPEEDUP) && s->digit.shift;
}

#endif

static inline span NAME(after)(span s, int64_t n) {
    return (span){(KEY *)s.keys + n, s.indices ? s.indices + n : NULL};
}

static void NAME(move)(span to, span from, int64_t n) {
    if (to.keys == from.keys) return;
    memcpy(to.keys, from.keys, (size_t)n * sizeof(KEY));
    if (to.indices) memcpy(to.indices, from.indices, (size_t)n * sizeof(int64_t));
}

/* `to` may be `from`. */
static void NAME(insert)(span to, span from, int64_t n) {
    KEY *keys = to.keys;
    for (int64_t i = 0; i < n && !to.indices; i++) {
        const KEY key = ((KEY *)from.keys)[i];
        int64_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--) keys[at] = keys[at - 1];
        keys[at] = key;
    }
    for (int64_t i = 0; i < n && to.indices; i++) {
        const KEY key = ((KEY *)from.keys)[i];
        const int64_t index = from.indices[i];
        int64_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
            to.indices[at] = to.indices[at - 1];
        }
        keys[at] = key;
        to.indices[at] = index;
    }
}

/* Places each of a few keys by counting those that go before it, which has no branch to miss. */
static void NAME(rank)(span to, span from, int n) {
    const KEY *keys = from.keys;
    int ranks[FEW] = {0};
    for (int i = 1; i < n; i++) {
        int rank = 0;
        for (int k = 0; k < i; k++) {
            const int later = keys[k] > keys[i];
            ranks[k] += later;
            rank += !later;
        }
        ranks[i] = rank;
    }
    for (int i = 0; i < n; i++) {
        ((KEY *)to.keys)[ranks[i]] = keys[i];
        if (to.indices) to.indices[ranks[i]] = from.indices[i];
    }
}

static void NAME(bound)(uint64_t *bounds, const KEY *keys, int64_t n) {
    KEY low = (KEY)-1, high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int64_t i = 0; i < n; i++) {
        low = keys[i] < low ? keys[i] : low;
        high = keys[i] > high ? keys[i] : high;
    }
    bounds[0] = low;
    bounds[1] = high;
}

static void NAME(tally)(int64_t *tallies, const KEY *keys, int64_t n, digit d) {
    memset(tallies, 0, (size_t)d.buckets * sizeof *tallies);
    for (int64_t i = 0; i < n; i++) tallies[(keys[i] - d.low) >> d.shift]++;
}

/* `next` holds each bucket's next place in `to`. */
static void NAME(scatter)(span to, int64_t *next, span from, int64_t n, digit d) {
    for (int64_t i = 0; i < n; i++) {
        const KEY key = ((KEY *)from.keys)[i];
        const int64_t at = next[(key - d.low) >> d.shift]++;
        ((KEY *)to.keys)[at] = key;
        if (to.indices) to.indices[at] = from.indices[i];
    }
}

/* Sorts n keys, and leaves them where they are or in `spare`. Both spans are overwritten. */
static void NAME(radix)(span from, span spare, int64_t n, bool into_spare, int64_t *tallies) {
    const span result = into_spare ? spare : from;
    if (n <= FEW) {
        NAME(rank)(spare, from, (int)n);
        NAME(move)(result, spare, n);
        return;
    }
    uint64_t bounds[2];
    NAME(bound)(bounds, from.keys, n);
    if (bounds[0] == bounds[1]) {
        NAME(move)(result, from, n);
        return;
    }
    const digit d = digit_for(bounds[0], bounds[1], n);
    NAME(tally)(tallies, from.keys, n, d);
    int64_t largest = 0;
    for (int64_t bucket = 0, start = 0; bucket < d.buckets; bucket++) {
        const int64_t size = tallies[bucket];
        tallies[bucket] = start;
        start += size;
        largest = tn_max(largest, size);
    }
    NAME(scatter)(spare, tallies, from, n, d);
    if (d.shift == 0) { /* Each bucket holds one value. */
        NAME(move)(result, spare, n);
        return;
    }

    int64_t done = 0; /* One insertion pass serves a whole run of small buckets. */
    for (int64_t bucket = 0, start = 0; largest > FEW && bucket < d.buckets;
         start = tallies[bucket++]) {
        if (tallies[bucket] - start <= FEW) continue;
        NAME(insert)(NAME(after)(result, done), NAME(after)(spare, done), start - done);
        done = tallies[bucket];
        NAME(radix)(NAME(after)(spare, start), NAME(after)(from, start), done - start, !into_spare,
                    tallies + d.buckets);
    }
    NAME(insert)(NAME(after)(result, done), NAME(after)(spare, done), n - done);
}

#include "cpu/sort/quicksort.h"

/* As NAME(radix), by the faster method. */
static void NAME(sort)(span from, span spare, int64_t n, bool into_spare, int64_t *tallies) {
    const tn_key_kernels *kernels = key_kernels(sizeof(KEY));
    if (from.indices || !kernels->longest)
        NAME(radix)(from, spare, n, into_spare, tallies);
    else
        NAME(quicksort)(kernels, (into_spare ? spare : from).keys, (into_spare ? from : spare).keys,
                        from.keys, n, 2 * bit_length((uint64_t)n), tallies);
}

static void NAME(bound_shares)(void *context, int64_t begin, int64_t end, int slot) {
    const step *s = context;
    (void)slot;
    for (int64_t share = begin; share < end; share++) {
        const int64_t start = share_start(s, share);
        NAME(bound)((uint64_t *)s->tallies + share * TALLIES, (KEY *)s->from.keys + start,
                    share_start(s, share + 1) - start);
    }
}

static void NAME(tally_shares)(void *context, int64_t begin, int64_t end, int slot) {
    const step *s = context;
    (void)slot;
    for (int64_t share = begin; share < end; share++) {
        const int64_t start = share_start(s, share);
        NAME(tally)(s->tallies + share * TALLIES, (KEY *)s->from.keys + start,
                    share_start(s, share + 1) - start, s->digit);
    }
}

static void NAME(scatter_shares)(void *context, int64_t begin, int64_t end, int slot) {
    const step *s = context;
    (void)slot;
    for (int64_t share = begin; share < end; share++) {
        const int64_t start = share_start(s, share);
        NAME(scatter)(s->spare, s->tallies + share * TALLIES, NAME(after)(s->from, start),
                      share_start(s, share + 1) - start, s->digit);
    }
}

static void NAME(sort_buckets)(void *context, int64_t begin, int64_t end, int slot) {
    const step *s = context;
    for (int64_t bucket = begin; bucket < end; bucket++) {
        const int64_t start = bucket ? s->ends[bucket - 1] : 0, size = s->ends[bucket] - start;
        if (s->digit.shift == 0)
            NAME(move)(NAME(after)(s->into_spare ? s->spare : s->from, start),
                       NAME(after)(s->spare, start), size);
        else if (!needs_all_threads(s, size))
            NAME(sort)(NAME(after)(s->spare, start), NAME(after)(s->from, start), size,
                       !s->into_spare, s->tallies + slot * TALLIES);
    }
}

/* As NAME(sort), on several threads. */
static void NAME(sort_shared)(span from, span spare, int64_t n, bool into_spare, int64_t *tallies,
                              int threads) {
    /* A step of the radix sort costs as much as many of the quicksort, but all threads share it. */
    if (!from.indices && key_kernels(sizeof(KEY))->longest && (threads <= 8 || n < 16 * MANY)) {
        NAME(quicksort_shared)((into_spare ? spare : from).keys, (into_spare ? from : spare).keys,
                               from.keys, n, tallies, threads);
        return;
    }
    /* The caller alone adds up the shares' tallies. */
    const int shares = (int)tn_min(threads, (int64_t)sqrt((double)n / BUCKETS));
    step s = {from, spare, n, tallies, threads, shares, into_spare, {0, 0, 0}, {0}};
    tn_parallel_for(shares, shares, NAME(bound_shares), &s);
    uint64_t low = UINT64_MAX, high = 0;
    for (int share = 0; share < shares; share++) {
        const uint64_t *bounds = (uint64_t *)tallies + share * TALLIES;
        low = bounds[0] < low ? bounds[0] : low;
        high = bounds[1] > high ? bounds[1] : high;
    }
    s.digit = digit_for(low, high, n);
    tn_parallel_for(shares, shares, NAME(tally_shares), &s);
    for (int64_t bucket = 0, start = 0; bucket < s.digit.buckets; s.ends[bucket++] = start) {
        for (int share = 0; share < shares; share++) {
            int64_t *tally = tallies + share * TALLIES + bucket, size = *tally;
            *tally = start;
            start += size;
        }
    }
    tn_parallel_for(shares, shares, NAME(scatter_shares), &s);
    tn_parallel_each(s.digit.buckets, threads, NAME(sort_buckets), &s);
    for (int64_t bucket = 0, start = 0; bucket < s.digit.buckets; start = s.ends[bucket++])
        if (needs_all_threads(&s, s.ends[bucket] - start))
            NAME(sort_shared)(NAME(after)(spare, start), NAME(after)(from, start),
                              s.ends[bucket] - start, !into_spare, tallies, threads);
}

#undef KEY
#undef NAME
