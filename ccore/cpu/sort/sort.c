/* Sorting and searching. Both work on keys, so one routine serves every dtype of a width. */
#include "core/backend/sort_backend.h"
#include "cpu/map/cast.h"
#include "cpu/shared/scratch.h"
#include "cpu/sort/counting.h"
#include "cpu/sort/elements.h"

#define KEY uint32_t
#define NAME(x) x##_32
#include "cpu/sort/radix.h"
#define KEY uint64_t
#define NAME(x) x##_64
#include "cpu/sort/radix.h"

/* Sorting. Short rows are coded a batch at a time. */

/* In elements. The keys and the spare ones then lie at different places in their pages. */
enum { BATCH = 1280 };

typedef struct {
    const tn_tensor *values, *indices, *src;
    int64_t length, batch_rows;
    int threads_per_row;
    tn_sort_format format;
    /* Whether what is sorted is a narrow key above its index. No two of those are equal, so the
     * quicksort is stable. */
    bool paired;
    bool abridges; /* Whether wide keys try sort_abridged. */
    tn_scratch scratch;
} sorting;

typedef struct {
    const sorting *job;
    const char *src;
    char *values, *keys;
    int64_t *indices;
    atomic_bool lossy;
} batch;

static void encode(void *context, int64_t begin, int64_t end, int slot) {
    batch *b = context;
    const sorting *j = b->job;
    const int size = j->format.size;
    (void)slot;
    if (TN_ISA_PICK(tn_sorting)
            ->encode(b->keys + begin * key_size(size), b->src + begin * size, end - begin,
                     &j->format))
        atomic_store_explicit(&b->lossy, true, memory_order_relaxed);
    if (!b->indices) return;
    const uint32_t *keys = (const uint32_t *)b->keys;
    uint64_t *indices = (uint64_t *)b->indices;
    for (int64_t start = begin - begin % j->length; start < end; start += j->length) {
        const int64_t first = tn_max(begin, start), last = tn_min(end, start + j->length);
#pragma omp simd
        for (int64_t i = first; i < last; i++) indices[i] = (uint64_t)(i - start);
    }
    if (!j->paired) return;
#pragma omp simd
    for (int64_t i = begin; i < end; i++) indices[i] |= (uint64_t)keys[i] << 32;
}

static void decode(void *context, int64_t begin, int64_t end, int slot) {
    const batch *b = context;
    const tn_sort_format *format = &b->job->format;
    (void)slot;
    if (b->job->paired) {
        uint32_t *keys = (uint32_t *)b->keys;
        uint64_t *pairs = (uint64_t *)b->indices;
#pragma omp simd
        for (int64_t i = begin; i < end; i++) keys[i] = pairs[i] >> 32, pairs[i] &= UINT32_MAX;
    }
    if (b->values)
        TN_ISA_PICK(tn_sorting)
            ->decode(b->values + begin * format->size, b->keys + begin * key_size(format->size),
                     end - begin, format);
}

/* Overwrites the sorted zeros and NaNs of the row at `first` with the source's own, in order. */
TN_INLINE void restore_sized(const batch *b, int64_t first, int size) {
    const tn_sort_format f = b->job->format;
    const uint64_t zero = f.coding.sign, nan = tn_nan_key(f.coding);
    const int64_t end = first + b->job->length;
    int64_t next_zero = first, next_nan = first;
    for (int64_t i = first; i < end; i++) {
        const uint64_t key = load(b->keys, i, key_size(size));
        next_zero += key < (zero ^ f.flip);
        next_nan += key < (nan ^ f.flip);
    }
    for (int64_t i = first; i < end; i++) {
        const uint64_t bits = load(b->src, i, size), key = tn_key_of(bits, f.coding);
        if (key == zero) store(b->values, next_zero++, bits, size);
        if (key == nan) store(b->values, next_nan++, bits, size);
    }
}

/* Sorts wide keys whose indices are still in order, with the vector kernels. Each key's leading
 * bits go above its index; keys that share those are then put in order by the rest. Returns false,
 * having done nothing, if the keys have so few values that one step of the radix sort does it. */
static bool sort_abridged(span row, span spare, int64_t n, int64_t *tallies) {
    uint64_t *keys = row.keys, *pairs = (uint64_t *)row.indices, bounds[2];
    bound_64(bounds, keys, n);
    if (!digit_for(bounds[0], bounds[1], n).shift) return false;
    const int bits = bit_length((uint64_t)n - 1);
    const int dropped = (int)tn_max(bit_length(bounds[1] - bounds[0]) + bits - 64, 0);
#pragma omp simd
    for (int64_t i = 0; i < n; i++) pairs[i] |= (keys[i] - bounds[0]) >> dropped << bits;
    sort_64((span){pairs, NULL}, (span){spare.indices, NULL}, n, false, tallies);

    const uint64_t *before = memcpy(spare.keys, keys, (size_t)n * sizeof *keys);
    bool disordered = false;
    for (uint64_t i = 0, last = 0; i < (uint64_t)n; last = keys[i++]) {
        keys[i] = before[pairs[i] &= (1ull << bits) - 1];
        disordered |= keys[i] < last;
    }
    for (int64_t start = 0, end = 0; disordered && start < n; start = end) {
        const uint64_t lead = (keys[start] - bounds[0]) >> dropped;
        while (++end < n && (keys[end] - bounds[0]) >> dropped == lead) continue;
        if (end - start > 1) radix_64(after_64(row, start), spare, end - start, false, tallies);
    }
    return true;
}

static void sort_batch(const sorting *j, span keys, span spare, int64_t rows, int64_t *tallies) {
    const int width = j->paired ? 8 : key_size(j->format.size);
    const tn_key_kernels *kernels = key_kernels(width);
    const int64_t n = j->length;
    if (!keys.indices && n <= kernels->longest) {
        kernels->network(spare.keys, keys.keys, rows, n);
        memcpy(keys.keys, spare.keys, (size_t)(rows * n * width));
        return;
    }
    for (; rows; rows--, keys = (width == 8 ? after_64 : after_32)(keys, n)) {
        if (n > FEW && kernels->in_order(keys.keys, n)) continue;
        if (j->abridges && sort_abridged(keys, spare, n, tallies)) continue;
        if (j->threads_per_row > 1)
            (width == 8 ? sort_shared_64 : sort_shared_32)(keys, spare, n, false, tallies,
                                                           j->threads_per_row);
        else
            (width == 8 ? sort_64 : sort_32)(keys, spare, n, false, tallies);
    }
}

/* A thread's scratch holds the tallies, the spare indices, the keys and the spare keys. */
static int64_t tally_count(const sorting *j) {
    return j->length > FEW ? TALLIES * j->threads_per_row : 0;
}

static void sort_rows(void *context, int64_t begin, int64_t end, int slot) {
    const sorting *j = context;
    const int64_t n = j->length, most = j->batch_rows * n;
    const int size = j->format.size;
    int64_t *tallies = (int64_t *)tn_scratch_of(&j->scratch, slot);
    int64_t *spare_indices = tallies + tally_count(j);
    char *keys = (char *)(spare_indices + (j->indices ? most : 0));
    span spare = {keys + most * key_size(size), j->indices ? spare_indices : NULL};
    if (j->paired) spare = (span){spare_indices, NULL};
    for (int64_t row = begin; row < end; row += j->batch_rows) {
        const int64_t rows = tn_min(j->batch_rows, end - row), at = row * n;
        batch b = {j,
                   j->src->data + at * size,
                   j->values ? j->values->data + at * size : NULL,
                   keys,
                   j->indices ? (int64_t *)j->indices->data + at : NULL,
                   false};
        tn_parallel_for(rows * n, j->threads_per_row, encode, &b);
        sort_batch(j, j->paired ? (span){b.indices, NULL} : (span){keys, b.indices}, spare, rows,
                   tallies);
        tn_parallel_for(rows * n, j->threads_per_row, decode, &b);
        for (int64_t r = 0; b.values && b.lossy && r < rows; r++)
            FOR_SIZE(size, restore_sized, &b, r * n);
    }
}

static tn_status sort(tn_tensor *values, tn_tensor *indices, const tn_tensor *src,
                      bool descending) {
    const int size = (int)tn_itemsize(src->dtype);
    sorting j;
    j.values = values;
    j.indices = indices;
    j.src = src;
    j.length = src->sizes[src->ndim - 1];
    j.format = (tn_sort_format){tn_key_coding_of(src->dtype),
                                !descending ? 0
                                : size == 8 ? UINT64_MAX
                                            : UINT32_MAX,
                                size};
    /* On long rows the radix sort is as fast, and twice that if they have few values. */
    const int64_t longest = key_kernels(8)->longest;
    j.paired = indices && longest && size <= 4 && j.length <= (size == 4 ? MANY : longest);
    /* It is also as fast on a few hundred integers. Floats crowd into few of its buckets. */
    j.abridges = indices && longest && size == 8 && j.length > FEW &&
                 j.length <= (tn_is_inexact(src->dtype) ? MANY : 256);
    const int64_t rows = src->count / j.length;
    if (!indices && tn_sort_by_counting(values, src, descending)) return TN_OK;
    j.batch_rows = tn_min(tn_max(BATCH / j.length, 1), rows);
    const bool by_vectors = longest && (!indices || j.paired);
    int threads = tn_threads_for((double)src->count * (by_vectors ? 2 : 15));
    const bool shares_rows = j.length > MANY && tn_shares_each_row(rows, j.length, threads);
    j.threads_per_row = shares_rows ? threads : 1;
    threads = shares_rows ? 1 : (int)tn_min(threads, rows);
    const int64_t per_element = (j.paired ? 1 : 2) * key_size(size) + (indices ? 8 : 0);
    TN_TRY(tn_scratch_begin(&j.scratch, 8 * tally_count(&j) + per_element * j.batch_rows * j.length,
                            threads));
    if (shares_rows)
        sort_rows(&j, 0, rows, 0);
    else
        tn_parallel_for(rows, threads, sort_rows, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

/* Searching. Several bisections advance in step and without branches, so their loads overlap. */

enum { TOGETHER = 16, MOST_ENCODED = 1 << 16 };

typedef struct {
    const tn_tensor *positions, *sorted, *wanted;
    bool right;
    const uint64_t *keys; /* Of the sorted elements, if it pays to find them beforehand. */
} searching;

TN_INLINE void search_sized(const searching *j, int64_t begin, int64_t end, bool has_keys,
                            int size) {
    const tn_key_coding coding = tn_key_coding_of(j->sorted->dtype);
    const char *table = j->sorted->data, *wanted = j->wanted->data;
    const uint64_t *keys = j->keys, right = j->right;
    const int64_t length = j->sorted->count;
#define KEY_AT(place) (has_keys ? keys[place] : tn_key_of(load(table, place, size), coding))
    const uint64_t middle = KEY_AT(length / 2);
    for (int64_t first = begin; first < end; first += TOGETHER) {
        const int64_t count = tn_min(TOGETHER, end - first);
        int64_t *at = (int64_t *)j->positions->data + first;
        /* The least keys that do not come before the places. Past the greatest, one wraps to 0. */
        uint64_t bounds[TOGETHER];
        for (int64_t k = 0; k < count; k++) {
            bounds[k] = tn_key_of(load(wanted, first + k, size), coding) + right;
            at[k] = (length - length / 2) & -(int64_t)(middle < bounds[k]);
        }
        for (int64_t left = length / 2; left > 0; left /= 2)
#pragma GCC unroll 4
            for (int64_t k = 0; k < count; k++)
                at[k] += (left - left / 2) & -(int64_t)(KEY_AT(at[k] + left / 2) < bounds[k]);
        for (int64_t k = 0; right && k < count; k++)
            if (TN_UNLIKELY(!bounds[k])) at[k] = length;
    }
#undef KEY_AT
}

static void search_part(void *context, int64_t begin, int64_t end, int slot) {
    const searching *j = context;
    (void)slot;
    const int size = (int)tn_itemsize(j->sorted->dtype);
    j->keys ? FOR_SIZE(size, search_sized, j, begin, end, true)
            : FOR_SIZE(size, search_sized, j, begin, end, false);
}

static tn_status search(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                        bool right) {
    const int64_t steps = wanted->count * bit_length((uint64_t)sorted->count);
    const int size = (int)tn_itemsize(sorted->dtype);
    const tn_key_coding coding = tn_key_coding_of(sorted->dtype);
    const bool encodes =
        coding.kind == TN_KIND_FLOAT && sorted->count <= MOST_ENCODED && 4 * sorted->count <= steps;
    tn_scratch scratch;
    TN_TRY(tn_scratch_begin(&scratch, encodes ? 8 * sorted->count : 0, 1));
    uint64_t *keys = encodes ? (uint64_t *)scratch.data : NULL;
    for (int64_t i = 0; keys && i < sorted->count; i++)
        keys[i] = tn_key_of(load(sorted->data, i, size), coding);
    searching j = {positions, sorted, wanted, right, keys};
    tn_parallel_for(wanted->count, tn_threads_for((keys ? 1.0 : 2.0) * (double)steps), search_part,
                    &j);
    tn_scratch_end(&scratch);
    return TN_OK;
}

static void search_in_place(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                            bool right) {
    const tn_key_coding coding = tn_key_coding_of(wanted->dtype);
    const int size = (int)tn_itemsize(wanted->dtype);
    const int64_t step = sorted->strides[0] * tn_itemsize(sorted->dtype);
    for (int64_t i = 0; i < wanted->count; i++) {
        const uint64_t key = tn_key_of(load(wanted->data, i, size), coding);
        int64_t at = 0;
        for (int64_t left = sorted->count; left > 0; left /= 2) {
            uint64_t element;
            tn_cpu_cast(&element, wanted->dtype, sorted->data + (at + left / 2) * step,
                        sorted->dtype, 1);
            const uint64_t middle = tn_key_of(load(&element, 0, size), coding);
            if (middle < key || (right && middle == key)) at += left - left / 2;
        }
        ((int64_t *)positions->data)[i] = at;
    }
}

const struct tn_sort_backend tn_cpu_sorting = {sort, search, search_in_place};
