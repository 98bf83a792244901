/* A sample of a long row gives two keys that almost surely have the wanted one between them. One
 * pass collects the few keys that do, a quickselect finds it among those, and a second pass deals
 * out the elements. Threads share both passes, by chunks. The result depends on no pivot. */
#include "cpu/sort/partition.h"

#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/shared/scratch.h"
#include "cpu/sort/elements.h"
#include "cpu/sort/sort_kernels.h"

enum { BATCH = 512, CHUNK = 1 << 15, LEAST_SAMPLED = 1 << 12 };

typedef struct {
    const tn_tensor *dst, *src;
    int64_t length, kth, chunks;
    bool indices;
    int threads_per_row;
    tn_sort_format format;
    tn_scratch scratch;
} job;

typedef struct {
    int64_t under, between; /* Its keys under `least`, and from that to `most`. */
    int64_t starts[3];      /* Where its part of each group goes. */
} chunk;

typedef struct {
    const job *job;
    const char *src;
    char *dst, *kept; /* A chunk keeps its keys where its elements are in the row. */
    chunk *chunks;
    uint64_t least, most;
} row;

static uint64_t greatest_key(int width) { return UINT64_MAX >> (64 - 8 * width); }

/* As tn_key_kernels' partition, but by `<=`. */
static int64_t split(void *lows, void *highs, const void *from, int64_t n, uint64_t most,
                     int width) {
    const tn_key_kernels *kernels = key_kernels(width);
    if (most == greatest_key(width)) {
        memmove(lows, from, (size_t)(n * width));
        return n;
    }
    if (kernels->partition) return kernels->partition(lows, highs, from, n, most + 1);
    int64_t low = 0;
    for (int64_t i = 0; i < n; i++) {
        const uint64_t key = load(from, i, width);
        store(lows, low, key, width), store(highs, i - low, key, width);
        low += key <= most;
    }
    return low;
}

static int64_t scattered(uint64_t number, int64_t n) {
    number *= 0x9E3779B97F4A7C15u;
    return (int64_t)((number ^ number >> 29) % (uint64_t)n);
}

/* Of a sorted sample, a key a little beyond the one of this rank, seen from the nearer end. So few
 * keys are likely to be left with it. */
static uint64_t pivot_for(const char *keys, int64_t n, int64_t rank, uint64_t turn, int width) {
    enum { SAMPLE = 16 };
    const tn_key_kernels *kernels = key_kernels(width);
    if (!kernels->network) return load(keys, scattered(turn, n), width);
    uint64_t sample[SAMPLE];
    const int64_t gap = n / SAMPLE, first = scattered(turn, gap), place = rank * SAMPLE / n;
    for (int i = 0; i < SAMPLE; i++) store(sample, i, load(keys, first + i * gap, width), width);
    kernels->network(sample, sample, 1, SAMPLE);
    return load(sample, place < SAMPLE / 2 ? place + 1 : place - 1, width);
}

/* The key of this rank. It overwrites both arrays. */
static uint64_t select_key(char *keys, char *spare, int64_t n, int64_t rank, int width) {
    const tn_key_kernels *kernels = key_kernels(width);
    for (uint64_t turn = (uint64_t)n;; turn++) {
        if (n <= kernels->longest) {
            kernels->network(keys, keys, 1, n);
            return load(keys, rank, width);
        }
        const uint64_t pivot = pivot_for(keys, n, rank, turn, width);
        const int64_t lows = split(keys, spare, keys, n, pivot, width);
        if (rank >= lows) {
            char *highs = spare;
            spare = keys, keys = highs, n -= lows, rank -= lows;
        } else if (lows < n) {
            n = lows;
        } else { /* The pivot is the greatest, so its copies go. */
            n = pivot ? split(keys, spare, keys, n, pivot - 1, width) : 0;
            if (rank >= n) return pivot;
        }
    }
}

static void collect(void *context, int64_t begin, int64_t end, int slot) {
    const row *r = context;
    const job *j = r->job;
    const int size = j->format.size, width = key_size(size);
    _Alignas(64) uint64_t keys[BATCH], others[BATCH];
    (void)slot;
    for (int64_t c = begin; c < end; c++) {
        const int64_t last = tn_min((c + 1) * CHUNK, j->length);
        int64_t under = 0, between = 0;
        for (int64_t i = c * CHUNK; i < last; i += BATCH) {
            const int64_t n = tn_min(BATCH, last - i);
            TN_ISA_PICK(tn_sorting)->encode(keys, r->src + i * size, n, &j->format);
            const int64_t lows = r->least ? split(others, keys, keys, n, r->least - 1, width) : 0;
            under += lows;
            between += split(r->kept + (c * CHUNK + between) * width, others, keys, n - lows,
                             r->most, width);
        }
        r->chunks[c].under = under, r->chunks[c].between = between;
    }
}

/* Equal keys are rare, or so common that the branch is foreseen. */
TN_INLINE void deal_batch(char *dst, int64_t *at, const void *keys, uint64_t pivot, const char *src,
                          int64_t first, int64_t n, bool indices, int size) {
    int64_t low = at[0], equal = at[1], high = at[2];
    for (int64_t i = 0; i < n; i++) {
        const uint64_t key = load(keys, i, key_size(size));
        const uint64_t item = indices ? (uint64_t)(first + i) : load(src, first + i, size);
        if (TN_UNLIKELY(key == pivot)) {
            store(dst, equal++, item, indices ? 8 : size);
            continue;
        }
        const int64_t is_low = -(int64_t)(key < pivot);
        store(dst, high ^ ((high ^ low) & is_low), item, indices ? 8 : size);
        low -= is_low, high += 1 + is_low;
    }
    at[0] = low, at[1] = equal, at[2] = high;
}

/* The same by vectors, if it can. A kernel writes past its results, so they pass through buffers.
 */
static bool deal_vectors(const row *r, int64_t *at, const void *keys, int64_t first, int64_t n) {
    const job *j = r->job;
    const int width = key_size(j->format.size);
    const tn_key_kernels *kernels = key_kernels(width);
    if (!kernels->deal || tn_itemsize(j->dst->dtype) != width || r->least == greatest_key(width))
        return false;
    _Alignas(64) int64_t lows[BATCH], highs[BATCH], same[BATCH], places[BATCH];
    tn_equal_items equals = {(char *)same, 0};
    if (j->indices)
#pragma omp simd
        for (int64_t i = 0; i < n; i++) places[i] = first + i;
    const void *items = j->indices ? (const void *)places : r->src + first * width;
    const int64_t low = kernels->deal(lows, highs, &equals, keys, items, n, r->least);
    const int64_t counts[] = {low, equals.count, n - low - equals.count};
    const void *sides[] = {lows, same, highs};
    for (int k = 0; k < 3; at[k] += counts[k], k++)
        memcpy(r->dst + at[k] * width, sides[k], (size_t)(counts[k] * width));
    return true;
}

static void deal(void *context, int64_t begin, int64_t end, int slot) {
    const row *r = context;
    const job *j = r->job;
    const int size = j->format.size;
    _Alignas(64) uint64_t keys[BATCH];
    int64_t at[3];
    (void)slot;
    memcpy(at, r->chunks[begin].starts, sizeof at);
    for (int64_t i = begin * CHUNK; i < tn_min(end * CHUNK, j->length); i += BATCH) {
        const int64_t n = tn_min(BATCH, j->length - i);
        TN_ISA_PICK(tn_sorting)->encode(keys, r->src + i * size, n, &j->format);
        if (deal_vectors(r, at, keys, i, n)) continue;
        j->indices ? FOR_SIZE(size, deal_batch, r->dst, at, keys, r->least, r->src, i, n, true)
                   : FOR_SIZE(size, deal_batch, r->dst, at, keys, r->least, r->src, i, n, false);
    }
}

/* The bounds are four standard deviations from where the wanted key should be in the sample. */
static void guess_bounds(row *r, char *keys, char *spare) {
    const job *j = r->job;
    const int size = j->format.size, width = key_size(size);
    const int64_t n = tn_min(j->length / 16, 4096), margin = (int64_t)(2 * sqrt((double)n));
    const int64_t rank = (int64_t)((double)j->kth / (double)j->length * (double)n);
    const int64_t gap = j->length / n;
    for (int64_t i = 0; i < n; i++)
        store(spare, i, load(r->src, i * gap + scattered((uint64_t)i, gap), size), size);
    TN_ISA_PICK(tn_sorting)->encode(r->kept, spare, n, &j->format);
    memcpy(keys, r->kept, (size_t)(n * width));
    if (rank > margin) r->least = select_key(keys, spare, n, rank - margin, width);
    if (rank + margin < n) r->most = select_key(r->kept, spare, n, rank + margin, width);
}

static void partition_row(row *r, char *keys, char *spare) {
    const job *j = r->job;
    const int width = key_size(j->format.size);
    int64_t rank, count;
    for (bool guesses = j->length >= LEAST_SAMPLED;; guesses = false) {
        r->least = 0, r->most = greatest_key(width);
        if (guesses) guess_bounds(r, keys, spare);
        tn_parallel_for(j->chunks, j->threads_per_row, collect, r);
        rank = j->kth, count = 0;
        for (int64_t c = 0; c < j->chunks; count += r->chunks[c++].between) {
            rank -= r->chunks[c].under;
            memcpy(keys + count * width, r->kept + c * CHUNK * width,
                   (size_t)(r->chunks[c].between * width));
        }
        if (rank >= 0 && rank < count) break;
    }
    const uint64_t pivot = r->least = select_key(keys, spare, count, rank, width);
    int64_t lows = 0, equals = 0;
    for (int64_t c = 0; c < j->chunks; c++) {
        chunk *k = &r->chunks[c];
        k->starts[0] = lows, k->starts[1] = equals, k->starts[2] = c * CHUNK - lows - equals;
        const int64_t most =
            split(keys, spare, r->kept + c * CHUNK * width, k->between, pivot, width);
        const int64_t less = pivot ? split(keys, spare, keys, most, pivot - 1, width) : 0;
        lows += k->under + less, equals += most - less;
    }
    for (int64_t c = 0; c < j->chunks; c++)
        r->chunks[c].starts[1] += lows, r->chunks[c].starts[2] += lows + equals;
    tn_parallel_for(j->chunks, j->threads_per_row, deal, r);
}

/* A thread's scratch holds the chunks, and three rows of keys. */
static void partition_rows(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t n = j->length, nbytes = n * key_size(j->format.size);
    chunk *chunks = (chunk *)tn_scratch_of(&j->scratch, slot);
    char *kept = (char *)(chunks + j->chunks);
    for (int64_t i = begin; i < end; i++) {
        row r = {.job = j, .kept = kept, .chunks = chunks};
        r.src = j->src->data + i * n * j->format.size;
        r.dst = j->dst->data + i * n * tn_itemsize(j->dst->dtype);
        partition_row(&r, kept + nbytes, kept + 2 * nbytes);
    }
}

tn_status tn_cpu_partition(const tn_tensor *dst, const tn_tensor *src, int64_t kth, bool indices) {
    const int size = (int)tn_itemsize(src->dtype);
    job j;
    j.dst = dst, j.src = src, j.kth = kth, j.indices = indices;
    j.length = src->sizes[src->ndim - 1];
    j.chunks = tn_ceil_div(j.length, CHUNK);
    j.format = (tn_sort_format){tn_key_coding_of(src->dtype), 0, size};
    const int64_t rows = src->count / j.length;
    int threads = tn_threads_for((double)src->count);
    const bool shares_rows = j.chunks > 1 && tn_shares_each_row(rows, j.length, threads);
    j.threads_per_row = shares_rows ? threads : 1;
    threads = shares_rows ? 1 : (int)tn_min(threads, rows);
    TN_TRY(tn_scratch_begin(
        &j.scratch, j.chunks * (int64_t)sizeof(chunk) + 3 * j.length * key_size(size), threads));
    tn_parallel_for(rows, threads, partition_rows, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}
