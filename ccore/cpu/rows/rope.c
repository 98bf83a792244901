/* The rotary embedding. The angles of a few positions are worked out once, and then serve all the
 * rows that have those positions: one for each head, as a rule. */
#include "core/iter.h"
#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"
#include "cpu/shared/scratch.h"

enum { DST, SRC, POSITIONS };
enum { TILE_BYTES = 6144 };

/* An item is a tile of positions, along the first axis of `varying`, and one step of `shared`. */
typedef struct {
    tn_iter varying, shared;
    const tn_rotation *how;
    const tn_typed_layer_kernels *kernels;
    tn_dtype dtype;
    int64_t width, tile, tiles, repeats, table_bytes;
    tn_scratch scratch; /* The tile's tables, the frequencies, and a widened row. */
} job;

static void rotate_items(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_rotation *how = j->how;
    const int64_t *steps = j->varying.strides[0];
    char *tables = tn_scratch_of(&j->scratch, slot);
    double *powers = (double *)(tables + j->tile * j->table_bytes);
    float *row = (float *)(powers + tn_round_up(how->pairs, TN_WIDEST_VECTOR));
    const double *frequencies = how->frequencies ? (const double *)how->frequencies->data : powers;
    if (!how->frequencies) TN_ISA_PICK(tn_layers)->powers(powers, how->pairs, how->log_ratio);
    for (int64_t item = begin; item < end;) {
        const int64_t tile = item / j->repeats, first = tile % j->tiles * j->tile;
        const int64_t count = tn_min(j->tile, j->varying.sizes[0] - first);
        tn_cursor outer, inner;
        tn_cursor_seek(&outer, &j->varying, 1, tile / j->tiles);
        tn_cursor_seek(&inner, &j->shared, 0, item % j->repeats);
        char *at[3];
        for (int k = 0; k < 3; k++) at[k] = j->varying.data[k] + outer.offset[k] + first * steps[k];
        for (int64_t i = 0; i < count; i++) {
            const char *given = at[POSITIONS] + i * steps[POSITIONS];
            const double position = how->positions->dtype == TN_INT64
                                        ? (double)*(const int64_t *)given
                                        : *(const double *)given;
            j->kernels->angles(tables + i * j->table_bytes, how->backwards ? -position : position,
                               frequencies, how);
        }
        for (const int64_t last = tn_min(end, (tile + 1) * j->repeats); item < last; item++) {
            for (int64_t i = 0; i < count; i++) {
                char *dst = at[DST] + inner.offset[DST] + i * steps[DST];
                const void *src = tn_widened(row, at[SRC] + inner.offset[SRC] + i * steps[SRC],
                                             j->dtype, j->width);
                j->kernels->rotate(src == row ? (void *)row : dst, src, tables + i * j->table_bytes,
                                   j->width, how);
                if (src == row) tn_cpu_cast(dst, j->dtype, row, TN_FLOAT32, j->width);
            }
            tn_cursor_next(&inner, &j->shared);
        }
    }
}

tn_status tn_cpu_rotate(tn_tensor *dst, const tn_tensor *src, const tn_rotation *how) {
    const tn_tensor *operands[] = {dst, src, how->positions};
    tn_axes varying = 0, shared = 0;
    for (int axis = 0; axis < src->ndim - 1; axis++)
        *(tn_broadcast_stride(how->positions, src->ndim, axis) ? &varying : &shared) |= 1u << axis;
    job j;
    tn_iter_init(&j.varying, src->ndim, src->sizes, varying, 3, operands);
    tn_iter_init(&j.shared, src->ndim, src->sizes, shared, 2, operands);
    tn_iter_merge(&j.varying, 1);
    tn_iter_merge(&j.shared, 1);
    j.how = how, j.dtype = src->dtype, j.kernels = tn_layer_kernels_for(src->dtype);
    j.width = src->sizes[src->ndim - 1];
    j.table_bytes = 2 * tn_sines_at(how) * tn_itemsize(tn_compute_dtype(src->dtype));
    j.tile = tn_even_part(j.varying.sizes[0], tn_max(TILE_BYTES / j.table_bytes, 1), 1);
    j.tiles = tn_ceil_div(j.varying.sizes[0], j.tile);
    j.repeats = tn_iter_count(&j.shared, 0);
    const int64_t items = j.tiles * tn_iter_count(&j.varying, 1) * j.repeats;
    const int threads =
        tn_threads_for_items(items, (double)src->count * (0.25 + 1.2 / (double)j.repeats));
    const int64_t bytes = j.tile * j.table_bytes + 8 * tn_round_up(how->pairs, TN_WIDEST_VECTOR) +
                          (tn_is_narrow(j.dtype) ? 4 * j.width : 0);
    TN_TRY(tn_scratch_begin(&j.scratch, bytes, threads));
    tn_parallel_for(items, threads, rotate_items, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}
