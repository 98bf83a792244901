/* Softmax and the norms. The shape alone chooses the method and the order of every sum, so the
 * thread count changes no bit. Low-precision floats pass through float32 scratch memory. */
#include <math.h>

#include "cpu/rows/drivers.h"

enum {
    BATCH = 2048,       /* Elements of small slabs that are widened together. */
    TILE = 32768,       /* Elements in a tile of short columns. */
    LONG_ROW = 1 << 17, /* A longer row would leave the cache between passes. */
    CHUNK_ROWS = 512,   /* Of a softmax in stages: the rows and columns of an item. */
    CHUNK_COLS = 1024,
    LEAST_TURNED_BYTES = 20, /* Rows of such a size are transposed, so many at a time. */
    MOST_TURNED_BYTES = 128,
    TURNED_ROWS = 64,
};

typedef struct {
    char *dst, *src;
    tn_dtype dtype, compute;
    tn_slabs shape;
    const tn_normalization *how;
    const tn_normalize_kernels *kernels;
    bool log;
    char *scratch;       /* For low precision alone. */
    int64_t slot_count;  /* Its elements for each thread. */
    int64_t tile, tiles; /* Columns in a tile, and tiles across. */
    /* In stages, a slab is read as rows of `width` elements, `fold` steps of the axis each. */
    int64_t fold, width, chunk, chunks;
    char *maxima, *sums; /* outer x chunks x width */
} job;

static char *element(const job *j, char *data, int64_t i) {
    return data + i * tn_itemsize(j->dtype);
}

/* A gap follows each thread's floats, or fetching ahead would take lines from the next thread. */
static int64_t slot_bytes(const job *j) { return 2 * j->slot_count * 4; }
static char *scratch_of(const job *j, int slot) { return j->scratch + slot * slot_bytes(j); }

static void run_slabs(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t size = j->shape.length * j->shape.inner;
    const int64_t batch = j->scratch ? j->slot_count / size : end - begin;
    for (int64_t i = begin; i < end; i += batch) {
        const tn_slabs part = {tn_min(batch, end - i), j->shape.length, j->shape.inner};
        char *dst = element(j, j->dst, i * size), *src = element(j, j->src, i * size);
        if (!j->scratch) {
            j->kernels->slabs(dst, src, part, j->how, NULL);
            continue;
        }
        char *wide = scratch_of(j, slot);
        tn_cpu_cast(wide, TN_FLOAT32, src, j->dtype, part.outer * size);
        const uintptr_t next = (uintptr_t)element(j, src, part.outer * size), at = (uintptr_t)wide;
        j->kernels->slabs(wide, wide, part, j->how,
                          &(tn_lead){(int64_t)((uintptr_t)dst - at), (int64_t)(next - at)});
        tn_cpu_cast(dst, j->dtype, wide, TN_FLOAT32, part.outer * size);
    }
}

/* A softmax of short rows, with one in each lane. */
static void run_turned_rows(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    _Alignas(64) double turned[MOST_TURNED_BYTES / 8 * TURNED_ROWS];
    const int64_t n = j->shape.length, size = tn_itemsize(j->dtype), wide = tn_itemsize(j->compute);
    for (int64_t i = begin; i < end; i += TURNED_ROWS) {
        const int64_t count = tn_min(TURNED_ROWS, end - i);
        const tn_block held = {(char *)turned, TURNED_ROWS * wide, wide};
        tn_cpu_convert(held, j->compute, (tn_block){element(j, j->src, i * n), size, n * size},
                       j->dtype, n, count);
        j->kernels->columns(turned, turned, n, count, TURNED_ROWS, j->log);
        tn_cpu_convert((tn_block){element(j, j->dst, i * n), n * size, size}, j->dtype,
                       (tn_block){held.data, wide, held.row_stride}, j->compute, count, n);
    }
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t rows = j->shape.length, inner = j->shape.inner;
    for (int64_t item = begin; item < end; item++) {
        const int64_t column = item % j->tiles * j->tile, cols = tn_min(j->tile, inner - column);
        const int64_t first = item / j->tiles * rows * inner + column;
        char *dst = element(j, j->dst, first), *src = element(j, j->src, first);
        if (!j->scratch) {
            j->kernels->columns(dst, src, rows, cols, inner, j->log);
            continue;
        }
        char *wide = scratch_of(j, slot);
        tn_cast_runs(wide, TN_FLOAT32, cols, src, j->dtype, inner, rows, cols);
        j->kernels->columns(wide, wide, rows, cols, cols, j->log);
        tn_cast_runs(dst, j->dtype, inner, wide, TN_FLOAT32, cols, rows, cols);
    }
}

/* One item of a stage. The slab's last row may be short; it is never the first of its chunk. */
static void run_chunk(const job *j, int64_t item, int slot, bool finish) {
    const int64_t size = j->shape.length * j->shape.inner, whole = size / j->width;
    const int64_t column = item % j->tiles * j->tile, state = item / j->tiles;
    const int64_t slab = state / j->chunks, chunk = state % j->chunks;
    const int64_t begin = chunk * j->chunk, end = tn_min(whole, begin + j->chunk);
    const int64_t at =
        ((finish ? slab * j->chunks : state) * j->width + column) * tn_itemsize(j->compute);

    for (int64_t row = begin, rows; row < end + (end == whole); row += rows) {
        const int64_t first = slab * size + row * j->width + column;
        const int64_t cols = tn_min(j->tile, (row < end ? j->width : size % j->width) - column);
        if (cols <= 0) break;
        rows = row < end ? tn_min(TN_COLUMN_STEP, end - row) : 1;
        char *const target = element(j, j->dst, first), *dst = target,
                    *src = element(j, j->src, first);
        int64_t stride = j->width;
        if (j->scratch) {
            tn_cast_runs(scratch_of(j, slot), TN_FLOAT32, cols, src, j->dtype, stride, rows, cols);
            dst = src = scratch_of(j, slot);
            stride = cols;
        }
        if (!finish) {
            j->kernels->absorb(j->maxima + at, j->sums + at, src, rows, cols, stride, row == begin);
            continue;
        }
        j->kernels->finish(dst, src, rows, cols, stride, j->maxima + at, j->sums + at, j->log);
        if (j->scratch) tn_cast_runs(target, j->dtype, j->width, dst, TN_FLOAT32, cols, rows, cols);
    }
}

static void run_absorb(void *context, int64_t begin, int64_t end, int slot) {
    for (int64_t item = begin; item < end; item++) run_chunk(context, item, slot, false);
}

static void run_finish(void *context, int64_t begin, int64_t end, int slot) {
    for (int64_t item = end; item-- > begin;)
        run_chunk(context, item, slot, true); /* Last read, still cached. */
}

static double get(const job *j, const char *values, int64_t i) {
    return j->compute == TN_FLOAT32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

static void put(const job *j, char *values, int64_t i, double x) {
    if (j->compute == TN_FLOAT32)
        ((float *)values)[i] = (float)x;
    else
        ((double *)values)[i] = x;
}

/* Joins each column's partial results, and leaves its maximum and factor in the first chunk's. */
static void run_combine(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const int64_t inner = j->shape.inner, span = j->chunks * j->width;
    for (int64_t item = begin; item < end; item++) {
        const int64_t first = item / inner * span + item % inner;
        double maximum = -INFINITY, sum = 0;
        for (int64_t i = first; i < first + span; i += inner)
            if (get(j, j->maxima, i) > maximum) maximum = get(j, j->maxima, i);
        for (int64_t i = first; i < first + span; i += inner)
            sum += get(j, j->sums, i) * exp(get(j, j->maxima, i) - maximum);
        const double factor = j->log ? log(sum) : 1 / sum;
        for (int64_t i = first; i < first + j->width; i += inner) {
            put(j, j->maxima, i, maximum);
            put(j, j->sums, i, factor);
        }
    }
}

/* Returns the number of items. Few columns are folded into rows that fill vectors. */
static int64_t plan_stages(job *j) {
    const int64_t inner = j->shape.inner;
    j->fold = inner >= 64 ? 1 : inner >= 4 ? 16 : 64;
    while (inner < 64 && j->shape.length / j->fold >= 64 * CHUNK_ROWS &&
           j->fold * inner < CHUNK_COLS / 4)
        j->fold *= 2;
    j->width = inner * j->fold;
    j->tile = tn_even_part(j->width, CHUNK_COLS, 16);
    j->tiles = tn_ceil_div(j->width, j->tile);
    const int64_t rows = j->shape.length / j->fold;
    const int64_t chunks = tn_shareable(tn_ceil_div(rows, CHUNK_ROWS));
    j->chunk = tn_even_part(rows, tn_ceil_div(rows, chunks), TN_COLUMN_STEP);
    j->chunks = tn_ceil_div(rows, j->chunk);
    j->slot_count = TN_COLUMN_STEP * j->tile;
    return j->shape.outer * j->chunks * j->tiles;
}

tn_status tn_cpu_normalize(tn_tensor *dst, const tn_tensor *src, const tn_normalization *how) {
    const tn_row_kernels *kernels = TN_ISA_PICK(tn_rows);
    const tn_slabs shape = tn_slabs_of(src, how->axis);
    const bool wide = src->dtype == TN_FLOAT64, softmax = tn_is_softmax(how->kind);
    job j = {.dst = dst->data,
             .src = src->data,
             .dtype = src->dtype,
             .compute = tn_compute_dtype(src->dtype),
             .shape = shape,
             .how = how,
             .kernels = wide ? &kernels->f64 : &kernels->f32,
             .log = how->kind == TN_LOG_SOFTMAX};

    const int64_t size = shape.length * shape.inner;
    const int64_t row_bytes = shape.length * tn_itemsize(j.compute);
    int64_t items = shape.outer;
    tn_parallel_body body = run_slabs;
    j.slot_count = tn_max(size, BATCH);
    if (softmax && shape.length > (shape.inner == 1 ? LONG_ROW : TN_SHORT_COLUMN)) {
        body = run_absorb;
        items = plan_stages(&j);
    } else if (softmax && shape.inner == 1 && row_bytes >= LEAST_TURNED_BYTES &&
               row_bytes <= MOST_TURNED_BYTES) {
        body = run_turned_rows;
    } else if (shape.inner > 1 && size > BATCH) {
        body = run_tiles;
        j.tile = tn_even_part(shape.inner, tn_min(TILE / shape.length, 1024), 16);
        j.tiles = tn_ceil_div(shape.inner, j.tile);
        j.slot_count = shape.length * j.tile;
        items *= j.tiles;
    }
    j.slot_count = tn_round_up(j.slot_count, 16);
    const double nanoseconds = (double)src->count * (softmax ? 0.25 : 0.15) * (wide ? 2.5 : 1);
    const int threads = tn_threads_for_items(items, nanoseconds);

    const int64_t state =
        tn_round_up(shape.outer * j.chunks * j.width * tn_itemsize(j.compute), 64);
    const int64_t scratch =
        tn_is_narrow(j.dtype) && body != run_turned_rows ? threads * slot_bytes(&j) : 0;
    tn_storage *memory = NULL;
    if (state || scratch) {
        TN_TRY(tn_storage_new(&memory, (size_t)(2 * state + scratch), NULL));
        j.maxima = memory->data;
        j.sums = j.maxima + state;
        j.scratch = scratch ? j.sums + state : NULL;
    }
    tn_parallel_for(items, threads, body, &j);
    if (body == run_absorb) {
        const int64_t columns = shape.outer * shape.inner;
        tn_parallel_for(columns, tn_threads_for_items(columns, (double)state * 2), run_combine, &j);
        tn_parallel_for(items, (int)tn_min(threads, tn_threads_for(nanoseconds)), run_finish, &j);
    }
    tn_storage_release(memory);
    return TN_OK;
}
