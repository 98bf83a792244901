/* The plans of gather, scatter, and turning indices into offsets. */
#include "core/backend/index_backend.h"
#include "cuda/rows/rows.h"
#include "cuda/shared/plans.h"

_Static_assert((int)TN_WALK_AXES >= (int)TN_MAX_DIMS, "a walk has room for every axis");
_Static_assert(TN_MAX_DIMS < INT64_MIN / TN_BAD_OFFSET, "a sum of bad offsets does not wrap");

enum { WARP = 32, PACK_BYTES = 16 };

static const tn_kernel from_indices = {
    .file = "index/offsets.cu", .entry = "tn_index_offsets", .names = ""};
static const tn_kernel from_mask = {
    .file = "index/offsets.cu", .entry = "tn_mask_offsets", .names = ""};
static const tn_kernel claim = {
    .file = "index/offsets.cu", .entry = "tn_claim_offsets", .names = ""};
static const tn_kernel keep_last = {
    .file = "index/offsets.cu", .entry = "tn_keep_last_offsets", .names = ""};
static const tn_kernel move = {
    .file = "index/gather.cu", .entry = "tn_gather", .names = "BYTES ALIGNMENT"};
static const tn_kernel sums = {
    .file = "index/sums.cu", .entry = "tn_scatter_add", .names = "DTYPE"};

static tn_indexed_axis axis_of(const tn_tensor *beside, int axis, int64_t size, int64_t stride) {
    return (tn_indexed_axis){axis, size, stride, tn_gpu_of(beside->storage)->fault};
}

static tn_status index_offsets(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride) {
    const tn_offsets_params p = {.offsets = (int64_t *)offsets->data,
                                 .indices = (const int64_t *)indices->data,
                                 .count = indices->count,
                                 .axis = axis_of(offsets, axis, size, stride)};
    return tn_launch_over(p.count,
                          (tn_launch){.kernel = &from_indices,
                                      .params = &p,
                                      .uses = TN_USES(offsets->storage, indices->storage)});
}

/* Counts each tile's true elements, sums the counts in place, and then writes each tile's share. */
static tn_status mask_offsets(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides) {
    tn_tensor steps, *totals = NULL;
    tn_tensor_borrow(&steps, mask);
    tn_copy_sizes(steps.strides, strides, mask->ndim);
    const int64_t tiles = tn_ceil_div(mask->count, TN_MASK_TILE);
    if (tiles > 1) TN_TRY(tn_new_vector(&totals, mask, TN_INT64, tiles));
    tn_mask_params p = {
        .totals = tn_data_or_null(totals), .mask = mask->data, .room = offsets->count};
    tn_plan_walk(&p.walk, mask, 2, (const tn_tensor *[]){mask, &steps});
    const tn_launch launch = {
        .kernel = &from_mask,
        .params = &p,
        .uses = TN_USES(offsets->storage, mask->storage, tn_storage_or_null(totals))};
    tn_status status = totals ? tn_launch_over(tiles * WARP, launch) : TN_OK;
    if (totals && status == TN_OK) status = tn_cuda_scan(totals, totals, 0, false);
    p.offsets = (int64_t *)offsets->data;
    if (status == TN_OK) status = tn_launch_over(tiles * WARP, launch);
    tn_tensor_release(totals);
    return status;
}

/* Where one offset picks a whole run of neighbours, makes each step move PACK_BYTES of them.
 * Returns the bytes of a step. */
static int widen_steps(tn_walk *walk, int itemsize) {
    int64_t *strides = walk->axes[0].strides;
    const int width = PACK_BYTES / itemsize;
    if (strides[TN_WALK_PLAIN] != itemsize || strides[TN_WALK_BASE] != itemsize ||
        strides[TN_WALK_OFFSETS] || walk->axes[0].size % width)
        return itemsize;
    strides[TN_WALK_PLAIN] = strides[TN_WALK_BASE] = PACK_BYTES;
    walk->axes[0].size /= width;
    walk->count /= width;
    return PACK_BYTES;
}

static tn_status transfer(const tn_tensor *plain, const tn_tensor *base, const tn_tensor *offsets,
                          bool scatters, tn_indexed_axis axis) {
    tn_gather_params p = {.data = {plain->data, base->data, offsets->data},
                          .itemsize = tn_itemsize(base->dtype),
                          .scatters = scatters,
                          .axis = axis};
    tn_plan_walk(&p.walk, base, 3, (const tn_tensor *[]){plain, base, offsets});
    const int bytes = widen_steps(&p.walk, (int)p.itemsize);
    return tn_launch_over(
        p.walk.count,
        (tn_launch){.kernel = &move,
                    .variant = TN_VARIANT(bytes, (int32_t)tn_alignment(base->dtype)),
                    .params = &p,
                    .uses = TN_USES(plain->storage, base->storage, offsets->storage)});
}

static tn_status gather(tn_tensor *dst, const tn_tensor *base, const tn_tensor *offsets) {
    return transfer(dst, base, offsets, false, (tn_indexed_axis){0});
}

static bool take(tn_tensor *dst, const tn_tensor *base, const tn_tensor *indices, int axis,
                 int64_t size, int64_t stride) {
    return transfer(dst, base, indices, false, axis_of(dst, axis, size, stride)) == TN_OK;
}

/* Writes the offsets to `kept`, with bad ones in the place of those that come again later. */
static tn_status drop_repeats(tn_tensor *kept, const tn_tensor *offsets) {
    tn_tensor *table;
    TN_TRY(tn_new_vector(&table, offsets, TN_UINT64, 2 * offsets->count));
    const tn_repeats_params p = {.kept = (int64_t *)kept->data,
                                 .offsets = (const int64_t *)offsets->data,
                                 .table = (uint64_t *)table->data,
                                 .count = offsets->count,
                                 .slots = table->count};
    tn_launch launch = {.kernel = &claim,
                        .params = &p,
                        .uses = TN_USES(kept->storage, offsets->storage, table->storage)};
    tn_status status = tn_cuda_zero(table->storage, p.table, (size_t)p.slots * sizeof *p.table);
    if (status == TN_OK) status = tn_launch_over(p.count, launch);
    launch.kernel = &keep_last;
    if (status == TN_OK) status = tn_launch_over(p.count, launch);
    tn_tensor_release(table);
    return status;
}

/* Whether two of the offsets can bring different values. */
static bool values_vary(int ndim, const tn_tensor *offsets, const tn_tensor *values) {
    for (int axis = 0; axis < ndim; axis++)
        if (tn_broadcast_stride(offsets, ndim, axis) && tn_broadcast_stride(values, ndim, axis))
            return true;
    return false;
}

static tn_status scatter(tn_tensor *base, const tn_tensor *offsets, const tn_tensor *values,
                         bool distinct) {
    if (distinct || !values_vary(base->ndim, offsets, values))
        return transfer(values, base, offsets, true, (tn_indexed_axis){0});
    tn_tensor *kept;
    TN_TRY(tn_tensor_new_beside(&kept, offsets, TN_INT64, offsets->ndim, offsets->sizes, NULL));
    tn_status status = drop_repeats(kept, offsets);
    if (status == TN_OK) status = transfer(values, base, kept, true, (tn_indexed_axis){0});
    tn_tensor_release(kept);
    return status;
}

static tn_status scatter_add(tn_tensor *base, const tn_addends *addends) {
    const tn_tensor *values = addends->values, *offsets = addends->offsets;
    tn_sums_params p = {.base = base->data,
                        .values = values->data,
                        .offsets = (const int64_t *)offsets->data,
                        .order = tn_data_or_null(addends->order),
                        .count = offsets->count,
                        .step = addends->step};
    tn_plan_walk(&p.walk, base, 2, (const tn_tensor *[]){values, base});
    return tn_launch_over(
        p.count * p.walk.count,
        (tn_launch){.kernel = &sums,
                    .variant = TN_VARIANT(base->dtype),
                    .params = &p,
                    .uses = TN_USES(base->storage, values->storage, offsets->storage,
                                    tn_storage_or_null(addends->order))});
}

const struct tn_index_backend tn_cuda_indexing = {.index_offsets = index_offsets,
                                                  .mask_offsets = mask_offsets,
                                                  .gather = gather,
                                                  .scatter = scatter,
                                                  .take = take,
                                                  .scatter_add = scatter_add,
                                                  .sorts_addends = true};
