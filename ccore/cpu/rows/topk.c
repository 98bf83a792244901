/* The k largest elements of each row. A heap holds the best so far, with the worst at its root, and
 * a vector scan passes over the elements that do not beat that one. In a row that rises nearly all
 * do, so such a row is read in a scattered order instead. Short rows are ranked side by side. */
#include <math.h>
#include <string.h>

#include "cpu/rows/drivers.h"

enum { BLOCK = 1024, LEAST_PIECE = 32, SHORT_ROW = 64 };

typedef struct {
    int64_t key, index;
} entry;

typedef struct {
    const tn_tensor *values, *indices, *src;
    tn_slabs shape;
    int64_t k, heap_size;
    entry *heaps;
} job;

static inline bool is_worse(entry a, entry b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.index > b.index));
}

/* Puts e into the hole at `at`, or below it. */
static inline void sift_down(entry *heap, int64_t n, int64_t at, entry e) {
    for (int64_t child; (child = 2 * at + 1) < n; at = child) {
        if (child + 1 < n) child += is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], e)) break;
        heap[at] = heap[child];
    }
    heap[at] = e;
}

static tn_dtype wide_dtype(tn_dtype dtype) {
    return tn_is_inexact(dtype) ? TN_FLOAT64 : dtype == TN_UINT64 ? dtype : TN_INT64;
}

static void load_keys(int64_t *keys, const job *j, const char *row, int64_t first, int64_t n) {
    const tn_dtype dtype = j->src->dtype, wide = wide_dtype(dtype);
    const int64_t inner = j->shape.inner;
    tn_cast_runs(keys, wide, 1, row + first * inner * tn_itemsize(dtype), dtype, inner, n, 1);
    if (wide != TN_INT64) TN_ISA_PICK(tn_rows)->to_keys(keys, n, wide);
}

/* Of n elements in random order, about k ln(n / k) enter the heap once it is full. */
static bool is_rising(int64_t entered, int64_t seen, int64_t k) {
    return entered % 16 == 0 &&
           (double)entered > 8 + 1.5 * (double)k * log((double)seen / (double)k);
}

/* Fills the heap, and offers it the elements in order for as long as that pays. Returns how many.
 */
static int64_t offer_in_order(const job *j, entry *heap, int64_t *keys, const char *row) {
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const int64_t k = j->k, length = j->shape.length;
    for (int64_t first = 0, entered = 0; first < length; first += BLOCK) {
        const int64_t n = tn_min(BLOCK, length - first);
        load_keys(keys, j, row, first, n);
        int64_t i = 0;
        for (; i < n && first + i < k; i++) heap[first + i] = (entry){keys[i], first + i};
        if (i > 0 && first + i == k)
            for (int64_t at = k / 2; at-- > 0;) sift_down(heap, k, at, heap[at]);
        for (; (i += kernels->first_above(keys + i, n - i, heap[0].key)) < n; i++) {
            sift_down(heap, k, 0, (entry){keys[i], first + i});
            if (is_rising(++entered, first + i + 1, k)) return first + i + 1;
        }
    }
    return length;
}

/* Offers the elements from `start` on, in pieces. A step of the golden ratio, modulo a power of
 * two, visits each piece once and spreads the first few evenly. It starts from the last. */
static void offer_scattered(const job *j, entry *heap, int64_t *keys, const char *row,
                            int64_t start) {
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const int64_t left = j->shape.length - start;
    const int64_t size = tn_min(tn_max(tn_max(left / 512, j->k / 8), LEAST_PIECE), BLOCK);
    const int64_t pieces = tn_ceil_div(left, size);
    int64_t turns = 1;
    while (turns < pieces) turns *= 2;
    const int64_t step = (int64_t)(0.618034 * (double)turns) | 1;
    for (int64_t turn = 0, piece = 0; turn < turns; turn++, piece = (piece + step) & (turns - 1)) {
        if (piece >= pieces) continue;
        const int64_t end = j->shape.length - piece * size, first = tn_max(end - size, start);
        const int64_t n = end - first;
        load_keys(keys, j, row, first, n);
        for (int64_t i = 0; i < n; i++) {
            const bool wins_ties = first + i < heap[0].index;
            if (!wins_ties || heap[0].key > INT64_MIN)
                i += kernels->first_above(keys + i, n - i, heap[0].key - wins_ties);
            if (i < n && is_worse(heap[0], (entry){keys[i], first + i}))
                sift_down(heap, j->k, 0, (entry){keys[i], first + i});
        }
    }
}

/* Leaves the best k of a row in `heap`, best first. */
static void select_row(const job *j, entry *heap, const char *row) {
    const int64_t k = j->k;
    _Alignas(64) int64_t keys[BLOCK];
    const int64_t offered = offer_in_order(j, heap, keys, row);
    if (offered < j->shape.length) offer_scattered(j, heap, keys, row, offered);
    for (int64_t n = k - 1; n > 0; n--) {
        const entry last = heap[n];
        heap[n] = heap[0];
        sift_down(heap, n, 0, last);
    }
}

/* Element `index` of a row becomes result number `at`. */
TN_INLINE void give(const job *j, int64_t at, const char *row, int64_t index, int64_t size) {
    const char *from = row + index * j->shape.inner * size;
    char *to = j->values->data + at * size;
    ((int64_t *)j->indices->data)[at] = index;
    size == 4   ? memcpy(to, from, 4)
    : size == 8 ? memcpy(to, from, 8)
    : size == 2 ? memcpy(to, from, 2)
                : memcpy(to, from, 1);
}

static void run_short_rows(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const tn_dtype dtype = j->src->dtype, wide = wide_dtype(dtype);
    const int64_t length = j->shape.length, inner = j->shape.inner, size = tn_itemsize(dtype);
    const int64_t apart = inner == 1 ? length * size : size, results_apart = inner == 1 ? j->k : 1;
    _Alignas(64) tn_key_row keys[SHORT_ROW], places[TN_MOST_RANKED];
    memset(keys, 0, (size_t)length * sizeof *keys);
    for (int64_t item = begin, count; item < end; item += count) {
        const int64_t slab = item / inner, column = item % inner;
        count = tn_min(tn_min(end - item, TN_RANKED_COLUMNS), inner == 1 ? end : inner - column);
        char *first = j->src->data + (slab * length * inner + column) * size;
        tn_cpu_convert((tn_block){(char *)keys, sizeof *keys, 8}, wide,
                       (tn_block){first, inner * size, apart}, dtype, length, count);
        if (wide != TN_INT64) kernels->to_keys((int64_t *)keys, length * TN_RANKED_COLUMNS, wide);
        kernels->rank_columns(places, keys, length, count, j->k);
        for (int64_t s = 0; s < j->k; s++)
            for (int64_t c = 0, at = (slab * j->k + s) * inner + column; c < count; c++)
                give(j, at + c * results_apart, first + c * apart, places[s].of[c], size);
    }
}

static void run_rows(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    entry *heap = j->heaps + slot * j->heap_size;
    const int64_t inner = j->shape.inner, size = tn_itemsize(j->src->dtype);
    for (int64_t item = begin; item < end; item++) {
        const int64_t slab = item / inner, column = item % inner;
        const char *row = j->src->data + (slab * j->shape.length * inner + column) * size;
        select_row(j, heap, row);
        for (int64_t i = 0, at = slab * j->k * inner + column; i < j->k; i++, at += inner)
            give(j, at, row, heap[i].index, size);
    }
}

tn_status tn_cpu_topk(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis) {
    job j = {.values = values,
             .indices = indices,
             .src = src,
             .shape = tn_slabs_of(src, axis),
             .k = tn_slabs_of(values, axis).length};
    const int64_t rows = j.shape.outer * j.shape.inner;
    const int64_t side_by_side = j.shape.inner == 1 ? rows : j.shape.inner;
    if (j.shape.length <= SHORT_ROW && j.k <= TN_MOST_RANKED && side_by_side >= 8) {
        const double nanoseconds = (double)src->count * (0.5 + 0.3 * (double)j.k);
        tn_parallel_for(rows, tn_threads_for(nanoseconds), run_short_rows, &j);
        return TN_OK;
    }
    const int threads =
        tn_threads_for_items(rows, (double)src->count * 0.4 + (double)values->count * 40);
    j.heap_size = tn_round_up(j.k, 8); /* No two threads share a cache line. */
    tn_storage *memory;
    TN_TRY(tn_storage_new(&memory, (size_t)(threads * j.heap_size) * sizeof(entry), NULL));
    j.heaps = (entry *)memory->data;
    tn_parallel_for(rows, threads, run_rows, &j);
    tn_storage_release(memory);
    return TN_OK;
}
