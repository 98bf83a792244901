/* Scatter-add. Threads divide the destinations among them, and each adds in the order given. */
#include "cpu/index/sums.h"

#include "core/iter.h"
#include "core/parallel.h"
#include "cpu/map/cast.h"

enum { BASE, VALUES };
enum { WIDENED = 512, SHARED_ROW_BYTES = 128, ROWS_AHEAD = 4, ELEMENTS_AHEAD = 32 };

/* Adds `count` runs of n neighbours. Run k goes to base + offsets[k], and is `step` elements after
 * the one before it in `values`, where its own elements are `stride` apart. */
typedef void (*adder)(void *base, const int64_t *offsets, int64_t count, const void *values,
                      int64_t step, int64_t n, int64_t stride);

#define ADDER(name, T, op)                                                                  \
    static void name(void *base, const int64_t *offsets, int64_t count, const void *values, \
                     int64_t step, int64_t n, int64_t stride) {                             \
        const T *x = values;                                                                \
        for (int64_t k = 0; n == 1 && k < count; k++) {                                     \
            if (k + ELEMENTS_AHEAD < count)                                                 \
                __builtin_prefetch((T *)base + offsets[k + ELEMENTS_AHEAD]);                \
            ((T *)base)[offsets[k]] op x[k * step];                                         \
        }                                                                                   \
        for (int64_t k = 0; n > 1 && k < count; k++) {                                      \
            T *to = (T *)base + offsets[k];                                                 \
            const T *from = x + k * step;                                                   \
            if (k + ROWS_AHEAD < count) {                                                   \
                __builtin_prefetch((T *)base + offsets[k + ROWS_AHEAD]);                    \
                __builtin_prefetch((char *)((T *)base + offsets[k + ROWS_AHEAD]) + 64);     \
            }                                                                               \
            if (stride == 1 && n >= 8) {                                                    \
                _Pragma("omp simd") for (int64_t i = 0; i < n; i++) to[i] op from[i];       \
            } else {                                                                        \
                for (int64_t i = 0; i < n; i++) to[i] op from[i * stride];                  \
            }                                                                               \
        }                                                                                   \
    }
ADDER(add_truths, uint8_t, |=)
ADDER(add_8, uint8_t, +=)
ADDER(add_16, uint16_t, +=)
ADDER(add_32, uint32_t, +=)
ADDER(add_64, uint64_t, +=)
ADDER(add_floats, float, +=)
ADDER(add_doubles, double, +=)
ADDER(add_complex64, float _Complex, +=)
ADDER(add_complex128, double _Complex, +=)

static adder adder_of(tn_dtype dtype) {
    static const adder integers[] = {[1] = add_8, [2] = add_16, [4] = add_32, [8] = add_64};
    switch (dtype) {
    case TN_BOOL: return add_truths;
    case TN_FLOAT32: return add_floats;
    case TN_FLOAT64: return add_doubles;
    case TN_COMPLEX64: return add_complex64;
    case TN_COMPLEX128: return add_complex128;
    default: return integers[tn_itemsize(dtype)];
    }
}

/* An item is one position of the iterator's outer axes, and one of `parts` sets of offsets. */
typedef struct {
    tn_iter iter;
    int first_outer;
    tn_dtype dtype;
    adder add;
    const int64_t *offsets, *order;
    int64_t count, step, n, stride, parts, value_bytes;
} job;

/* Evenly spread for offsets in any arithmetic progression. */
static inline int64_t part_of(const job *j, int64_t offset) {
    uint64_t mixed = (uint64_t)offset * 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15u;
    return (int64_t)((mixed >> 32) * (uint64_t)j->parts >> 32);
}

static void add_part(const job *j, char *base, const char *values, int64_t part) {
    for (int64_t k = 0; k < j->count; k++)
        if (part_of(j, j->offsets[k]) == part)
            j->add(base, j->offsets + k, 1, values + k * j->step * j->value_bytes, 0, j->n,
                   j->stride);
}

/* The offsets are sorted, so each destination is widened and rounded once. */
static void add_narrow(const job *j, char *base, const float *values, int64_t part) {
    float sums[WIDENED];
    for (int64_t first = 0, end = 0; first < j->count; first = end) {
        while (end < j->count && j->offsets[end] == j->offsets[first]) end++;
        if (part_of(j, j->offsets[first]) != part) continue;
        for (int64_t i = 0; i < j->n; i += WIDENED) {
            const int64_t n = tn_min(j->n - i, WIDENED);
            char *to = base + (j->offsets[first] + i) * tn_itemsize(j->dtype);
            tn_cpu_cast(sums, TN_FLOAT32, to, j->dtype, n);
            for (int64_t k = first; k < end; k++) {
                const float *from = values + (j->order ? j->order[k] : k) * j->step;
                add_floats(sums, &(int64_t){0}, 1, from + i * j->stride, 0, n, j->stride);
            }
            tn_cpu_cast(to, j->dtype, sums, TN_FLOAT32, n);
        }
    }
}

static void add_items(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    tn_cursor outer;
    tn_cursor_seek(&outer, &j->iter, j->first_outer, begin / j->parts);
    for (int64_t item = begin, part = begin % j->parts; item < end; item++) {
        char *base = j->iter.data[BASE] + outer.offset[BASE];
        const char *values = j->iter.data[VALUES] + outer.offset[VALUES];
        if (tn_is_narrow(j->dtype))
            add_narrow(j, base, (const float *)values, part);
        else if (j->parts > 1)
            add_part(j, base, values, part);
        else
            j->add(base, j->offsets, j->count, values, j->step, j->n, j->stride);
        if (++part < j->parts) continue;
        part = 0;
        tn_cursor_next(&outer, &j->iter);
    }
}

tn_status tn_cpu_scatter_add(tn_tensor *base, const tn_addends *addends) {
    const tn_tensor *values = addends->values;
    job j;
    j.dtype = base->dtype;
    j.add = adder_of(values->dtype);
    j.offsets = (const int64_t *)addends->offsets->data;
    j.order = addends->order ? (const int64_t *)addends->order->data : NULL;
    j.count = addends->offsets->count;
    j.step = addends->step;
    j.value_bytes = tn_itemsize(values->dtype);
    tn_iter_init(&j.iter, base->ndim, base->sizes, TN_ALL_AXES, 2,
                 (const tn_tensor *[]){base, values});
    tn_iter_sort(&j.iter);
    tn_iter_merge(&j.iter, 2);
    j.first_outer = j.iter.strides[0][BASE] == tn_itemsize(base->dtype);
    j.n = j.first_outer ? j.iter.sizes[0] : 1;
    j.stride = j.iter.strides[0][VALUES] / j.value_bytes;

    const int64_t outer = tn_iter_count(&j.iter, j.first_outer), bytes = j.n * j.value_bytes;
    const int threads = tn_threads_for((double)(outer * j.count) * (1.5 + (double)bytes / 16));
    j.parts = outer < 4 * threads && bytes >= SHARED_ROW_BYTES ? threads : 1;
    tn_parallel_for(outer * j.parts, (int)tn_min(threads, outer * j.parts), add_items, &j);
    return TN_OK;
}
