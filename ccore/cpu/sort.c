/* Sorting and searching. Both work on keys, so one routine serves every dtype of a width. */
#include "core/sort_backend.h"
#include "core/sort_key.h"
#include "cpu/scratch.h"

#define KEY uint32_t
#define NAME(x) x##_32
#include "cpu/radix.h"
#define KEY uint64_t
#define NAME(x) x##_64
#include "cpu/radix.h"

/* Calls an inline function with the item size as a constant. */
#define FOR_SIZE(size, function, ...)         \
    ((size) == 4   ? function(__VA_ARGS__, 4) \
     : (size) == 8 ? function(__VA_ARGS__, 8) \
     : (size) == 2 ? function(__VA_ARGS__, 2) \
                   : function(__VA_ARGS__, 1))

TN_INLINE uint64_t load(const void *data, int64_t i, int size) {
    return size == 1   ? ((const uint8_t *)data)[i]
           : size == 2 ? ((const uint16_t *)data)[i]
           : size == 4 ? ((const uint32_t *)data)[i]
                       : ((const uint64_t *)data)[i];
}

TN_INLINE void store(void *data, int64_t i, uint64_t bits, int size) {
    if (size == 1) ((uint8_t *)data)[i] = (uint8_t)bits;
    if (size == 2) ((uint16_t *)data)[i] = (uint16_t)bits;
    if (size == 4) ((uint32_t *)data)[i] = (uint32_t)bits;
    if (size == 8) ((uint64_t *)data)[i] = bits;
}

TN_INLINE int key_size(int size) { return size == 8 ? 8 : 4; }

/* Sorting */

typedef struct {
    const tn_tensor *values, *indices, *src;
    int64_t length;
    int size, threads_per_row;
    tn_key_coding coding;
    uint64_t flip; /* Inverting the keys reverses their order. */
    tn_scratch scratch;
} sorting;

typedef struct {
    const sorting *job;
    const char *src;
    char *values;
    span keys;
    atomic_bool lossy; /* It has a negative zero or a NaN, whose bits no key keeps. */
} row;

TN_INLINE void encode_sized(row *r, int64_t begin, int64_t end, int size) {
    const tn_key_coding coding = r->job->coding;
    const uint64_t flip = r->job->flip;
    const char *src = r->src;
    void *keys = r->keys.keys;
    if (coding.kind == TN_KIND_INT || coding.kind == TN_KIND_UINT) { /* This loop vectorises. */
#pragma omp simd
        for (int64_t i = begin; i < end; i++)
            store(keys, i,
                  tn_key_of(load(src, i, size), (tn_key_coding){TN_KIND_INT, coding.sign, 0}) ^
                      flip,
                  key_size(size));
        return;
    }
    bool lossy = false;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t bits = load(src, i, size), key = tn_key_of(bits, coding);
        lossy |= (bits == coding.sign) | (key == tn_nan_key(coding));
        store(keys, i, key ^ flip, key_size(size));
    }
    if (lossy && coding.kind == TN_KIND_FLOAT)
        atomic_store_explicit(&r->lossy, true, memory_order_relaxed);
}

static void encode(void *context, int64_t begin, int64_t end, int slot) {
    row *r = context;
    (void)slot;
    FOR_SIZE(r->job->size, encode_sized, r, begin, end);
    int64_t *indices = r->keys.indices;
    for (int64_t i = begin; indices && i < end; i++) indices[i] = i;
}

TN_INLINE void decode_sized(const row *r, int64_t begin, int64_t end, int size) {
    const tn_key_coding coding = r->job->coding;
    const uint64_t flip = r->job->flip;
    const void *keys = r->keys.keys;
    char *values = r->values;
    for (int64_t i = begin; i < end; i++)
        store(values, i, tn_bits_of_key(load(keys, i, key_size(size)) ^ flip, coding), size);
}

static void decode(void *context, int64_t begin, int64_t end, int slot) {
    const row *r = context;
    (void)slot;
    FOR_SIZE(r->job->size, decode_sized, r, begin, end);
}

/* Overwrites the sorted zeros and NaNs with the source's own, in their order. */
TN_INLINE void restore_sized(const row *r, int size) {
    const sorting *j = r->job;
    const uint64_t zero = j->coding.sign, nan = tn_nan_key(j->coding);
    int64_t next_zero = 0, next_nan = 0;
    for (int64_t i = 0; i < j->length; i++) {
        const uint64_t key = load(r->keys.keys, i, key_size(size));
        next_zero += key < (zero ^ j->flip);
        next_nan += key < (nan ^ j->flip);
    }
    for (int64_t i = 0; i < j->length; i++) {
        const uint64_t bits = load(r->src, i, size), key = tn_key_of(bits, j->coding);
        if (key == zero) store(r->values, next_zero++, bits, size);
        if (key == nan) store(r->values, next_nan++, bits, size);
    }
}

/* A thread's scratch holds the tallies, the spare indices, the keys and the spare keys. */
static int64_t tally_count(const sorting *j) {
    return j->length > FEW ? TALLIES * j->threads_per_row : 0;
}

static void sort_rows(void *context, int64_t begin, int64_t end, int slot) {
    const sorting *j = context;
    const int64_t n = j->length;
    const int threads = j->threads_per_row;
    int64_t *tallies = (int64_t *)tn_scratch_of(&j->scratch, slot);
    int64_t *spare_indices = tallies + tally_count(j);
    char *keys = (char *)(spare_indices + (j->indices ? n : 0));
    const span spare = {keys + n * key_size(j->size), j->indices ? spare_indices : NULL};
    for (int64_t at = begin * n; at < end * n; at += n) {
        row r = {j, j->src->data + at * j->size, j->values ? j->values->data + at * j->size : NULL,
                 (span){keys, j->indices ? (int64_t *)j->indices->data + at : NULL}, false};
        tn_parallel_for(n, threads, encode, &r);
        if (threads > 1)
            (j->size == 8 ? sort_shared_64 : sort_shared_32)(r.keys, spare, n, false, tallies,
                                                             threads);
        else
            (j->size == 8 ? sort_64 : sort_32)(r.keys, spare, n, false, tallies);
        if (!r.values) continue;
        tn_parallel_for(n, threads, decode, &r);
        if (r.lossy) FOR_SIZE(j->size, restore_sized, &r);
    }
}

static tn_status sort(tn_tensor *values, tn_tensor *indices, const tn_tensor *src,
                      bool descending) {
    sorting j;
    j.values = values;
    j.indices = indices;
    j.src = src;
    j.length = src->sizes[src->ndim - 1];
    j.size = (int)tn_itemsize(src->dtype);
    j.coding = tn_key_coding_of(src->dtype);
    j.flip = !descending ? 0 : j.size == 8 ? UINT64_MAX : UINT32_MAX;
    const int64_t rows = src->count / j.length;
    int threads = tn_threads_for((double)src->count * 15);
    const bool shares_rows = rows < 2 * threads && j.length > MANY;
    j.threads_per_row = shares_rows ? threads : 1;
    threads = shares_rows ? 1 : (int)tn_min(threads, rows);
    const int64_t per_element = 2 * key_size(j.size) + (indices ? 8 : 0);
    TN_TRY(tn_scratch_begin(&j.scratch, 8 * tally_count(&j) + per_element * j.length, threads));
    if (shares_rows)
        sort_rows(&j, 0, rows, 0);
    else
        tn_parallel_for(rows, threads, sort_rows, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

/* Searching. Several bisections advance in step and without branches, so their loads overlap. */

enum { TOGETHER = 16 };

typedef struct {
    const tn_tensor *positions, *sorted, *wanted;
    bool right;
} searching;

TN_INLINE void search_sized(const searching *j, int64_t begin, int64_t end, int size) {
    const tn_key_coding coding = tn_key_coding_of(j->sorted->dtype);
    const char *table = j->sorted->data;
    /* An element is not greater than a key if, with both inverted, it is not less. */
    const uint64_t flip = j->right ? UINT64_MAX : 0;
    for (int64_t first = begin; first < end; first += TOGETHER) {
        const int64_t count = tn_min(TOGETHER, end - first);
        uint64_t keys[TOGETHER];
        int64_t at[TOGETHER] = {0};
        for (int64_t k = 0; k < count; k++)
            keys[k] = tn_key_of(load(j->wanted->data, first + k, size), coding) ^ flip;
        for (int64_t left = j->sorted->count; left > 0; left /= 2) {
            for (int64_t k = 0; k < count; k++) {
                const uint64_t middle = tn_key_of(load(table, at[k] + left / 2, size), coding);
                const uint64_t beyond = -(uint64_t)((middle ^ flip) < keys[k]) ^ flip;
                at[k] += (left - left / 2) & (int64_t)beyond;
            }
        }
        memcpy((int64_t *)j->positions->data + first, at, (size_t)count * sizeof *at);
    }
}

static void search_part(void *context, int64_t begin, int64_t end, int slot) {
    const searching *j = context;
    (void)slot;
    FOR_SIZE(tn_itemsize(j->sorted->dtype), search_sized, j, begin, end);
}

static tn_status search(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                        bool right) {
    searching j = {positions, sorted, wanted, right};
    const double work = 2.0 * (double)wanted->count * bit_length((uint64_t)sorted->count);
    tn_parallel_for(wanted->count, tn_threads_for(work), search_part, &j);
    return TN_OK;
}

const struct tn_sort_backend tn_cpu_sorting = {sort, search};
