/* The gradient of softmax and of its logarithm. Low precision passes through float32 scratch. */
#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"
#include "cpu/shared/scratch.h"

enum { BATCH = 2048, TILE = 32768 };

/* An item is a batch of rows, or a tile of one slab's columns. */
typedef struct {
    char *dst;
    const char *y, *g;
    tn_dtype dtype;
    tn_slabs shape;
    bool log;
    int64_t batch, tile, tiles;
    tn_scratch scratch;
} job;

static void run_items(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_typed_layer_kernels *kernels = tn_layer_kernels_for(j->dtype);
    const int64_t length = j->shape.length, inner = j->shape.inner;
    for (int64_t item = begin; item < end; item++) {
        const int64_t slab = item / j->tiles * j->batch, column = item % j->tiles * j->tile;
        const int64_t slabs = tn_min(j->batch, j->shape.outer - slab), rows = slabs * length;
        const int64_t cols = tn_min(j->tile, inner - column);
        const int64_t at = (slab * length * inner + column) * tn_itemsize(j->dtype);
        const void *y = j->y + at, *g = j->g + at;
        void *dst = j->dst + at;
        int64_t stride = inner;
        if (tn_is_narrow(j->dtype)) {
            float *room = (float *)tn_scratch_of(&j->scratch, slot);
            tn_cast_runs(room, TN_FLOAT32, cols, y, j->dtype, inner, rows, cols);
            tn_cast_runs(room + rows * cols, TN_FLOAT32, cols, g, j->dtype, inner, rows, cols);
            y = dst = room, g = room + rows * cols, stride = cols;
        }
        if (inner == 1)
            kernels->softmax_rows(dst, y, g, slabs, length, j->log);
        else
            kernels->softmax_columns(dst, y, g, length, cols, stride, j->log);
        if (tn_is_narrow(j->dtype))
            tn_cast_runs(j->dst + at, j->dtype, inner, dst, TN_FLOAT32, cols, rows, cols);
    }
}

tn_status tn_cpu_softmax_gradient(tn_tensor *dst, const tn_tensor *y, const tn_tensor *g, int axis,
                                  bool log) {
    job j;
    j.dst = dst->data, j.y = y->data, j.g = g->data, j.dtype = y->dtype, j.log = log;
    const tn_slabs shape = j.shape = tn_slabs_of(y, axis);
    const int64_t most = tn_min(tn_max(TILE / shape.length, 64), TN_GRADIENT_COLUMNS);
    j.batch = shape.inner == 1 ? tn_max(BATCH / shape.length, 1) : 1;
    j.tile = tn_even_part(shape.inner, most, TN_WIDEST_VECTOR);
    j.tiles = tn_ceil_div(shape.inner, j.tile);
    const int64_t items = tn_ceil_div(shape.outer, j.batch) * j.tiles;
    const int threads = tn_threads_for_items(items, (double)y->count * 0.25);
    const int64_t bytes = tn_is_narrow(j.dtype) ? 8 * j.batch * shape.length * j.tile : 0;
    TN_TRY(tn_scratch_begin(&j.scratch, bytes, threads));
    tn_parallel_for(items, threads, run_items, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}
