/* Scatter-add. Threads divide the destinations among them, and each adds in the order given. */
#include "cpu/index/sums.h"

#include "core/iter.h"
#include "core/parallel.h"
#include "cpu/map/cast.h"

enum { BASE, VALUES };
enum { WIDENED = 512, SHARED_ROW_BYTES = 128, BATCH = 256, FAR_BYTES = 1 << 20 };

/* An item is one position of the iterator's outer axes, and one of `parts` sets of offsets. */
typedef struct {
    tn_iter iter;
    int first_outer;
    tn_dtype dtype;
    tn_adder add;
    tn_runs runs;
    const int64_t *offsets, *order;
    int64_t count, parts;
    int64_t lowest;
    double per_offset; /* The share of a part that one offset is; or 0, if parts are no ranges. */
} job;

/* Without ranges, parts are even for offsets in any arithmetic progression. */
static inline int64_t part_of(const job *j, int64_t offset) {
    if (j->per_offset)
        return tn_min((int64_t)((double)(offset - j->lowest) * j->per_offset), j->parts - 1);
    uint64_t mixed = (uint64_t)offset * 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15u;
    return (int64_t)((mixed >> 32) * (uint64_t)j->parts >> 32);
}

/* With a range of the destinations, a thread finds in its own cache what it last wrote of them. So
 * parts are ranges, if a sample shows that those are about even. */
static void try_ranges(job *j) {
    enum { SAMPLES = 512, MOST_PARTS = 32 };
    if (j->parts > MOST_PARTS || j->count < SAMPLES) return;
    int64_t highest = j->lowest = j->offsets[0], sizes[MOST_PARTS] = {0};
    for (int64_t k = 1; k < j->count; k++)
        j->lowest = tn_min(j->lowest, j->offsets[k]), highest = tn_max(highest, j->offsets[k]);
    j->per_offset = (double)j->parts / ((double)(highest - j->lowest) + 1);
    for (int64_t k = 0; k < SAMPLES && j->per_offset; k++)
        if (++sizes[part_of(j, j->offsets[k * j->count / SAMPLES])] * j->parts > SAMPLES * 5 / 4)
            j->per_offset = 0;
}

static void add_part(const job *j, char *base, const char *values, int64_t part) {
    int64_t offsets[BATCH], order[BATCH];
    for (int64_t k = 0; k < j->count;) {
        int64_t own = 0;
        for (; k < j->count && own < BATCH; k++) {
            offsets[own] = j->offsets[k], order[own] = k;
            own += part_of(j, j->offsets[k]) == part;
        }
        j->add(base, offsets, order, own, values, &j->runs);
    }
}

/* The offsets are sorted, so each destination is widened and rounded once. */
static void add_narrow(const job *j, char *base, const float *values, int64_t part) {
    float sums[WIDENED];
    for (int64_t first = 0, end = 0; first < j->count; first = end) {
        while (end < j->count && j->offsets[end] == j->offsets[first]) end++;
        if (part_of(j, j->offsets[first]) != part) continue;
        for (int64_t i = 0; i < j->runs.n; i += WIDENED) {
            tn_runs runs = j->runs;
            runs.n = tn_min(runs.n - i, WIDENED);
            char *to = base + (j->offsets[first] + i) * tn_itemsize(j->dtype);
            tn_cpu_cast(sums, TN_FLOAT32, to, j->dtype, runs.n);
            for (int64_t k = first; k < end; k++)
                j->add(sums, &(int64_t){0}, j->order ? j->order + k : &k, 1,
                       values + i * runs.stride, &runs);
            tn_cpu_cast(to, j->dtype, sums, TN_FLOAT32, runs.n);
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
            j->add(base, j->offsets, NULL, j->count, values, &j->runs);
        if (++part < j->parts) continue;
        part = 0;
        tn_cursor_next(&outer, &j->iter);
    }
}

tn_status tn_cpu_scatter_add(tn_tensor *base, const tn_addends *addends) {
    const tn_tensor *values = addends->values;
    job j;
    j.dtype = base->dtype;
    j.add = TN_ISA_PICK(tn_adders)->by_dtype[values->dtype];
    j.offsets = (const int64_t *)addends->offsets->data;
    j.order = addends->order ? (const int64_t *)addends->order->data : NULL;
    j.count = addends->offsets->count;
    tn_iter_init(&j.iter, base->ndim, base->sizes, TN_ALL_AXES, 2,
                 (const tn_tensor *[]){base, values});
    tn_iter_sort(&j.iter);
    tn_iter_merge(&j.iter, 2);
    j.first_outer = j.iter.strides[0][BASE] == tn_itemsize(base->dtype);
    j.runs = (tn_runs){.n = j.first_outer ? j.iter.sizes[0] : 1,
                       .stride = j.iter.strides[0][VALUES] / tn_itemsize(values->dtype),
                       .step = addends->step,
                       .far = base->storage->nbytes >= FAR_BYTES};

    const int64_t outer = tn_iter_count(&j.iter, j.first_outer);
    const int64_t bytes = j.runs.n * tn_itemsize(values->dtype);
    const int threads = tn_threads_for((double)(outer * j.count) * (1.5 + (double)bytes / 16));
    j.parts = outer < 4 * threads && bytes >= SHARED_ROW_BYTES ? threads : 1;
    j.per_offset = 0;
    if (j.parts > 1) try_ranges(&j);
    tn_parallel_for(outer * j.parts, (int)tn_min(threads, outer * j.parts), add_items, &j);
    return TN_OK;
}
