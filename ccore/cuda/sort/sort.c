/* The plans of sorting, topk and searching. */
#include "core/backend/sort_backend.h"
#include "core/backend/sort_key.h"
#include "cuda/rows/rows.h"
#include "cuda/shared/plans.h"
#include "cuda/shared/teams.h"
#include "sort/sort_params.h"

#define NAMES "SIZE WIDE"
static const tn_kernel sort_chunks = {
    .file = "sort/sort.cu", .entry = "tn_sort_chunks", .names = NAMES};
static const tn_kernel merge_runs = {
    .file = "sort/sort.cu", .entry = "tn_merge_runs", .names = NAMES};
static const tn_kernel count_digits = {"sort/radix.cu", "tn_count_digits", "SIZE INDICES", NULL};
static const tn_kernel place_digits = {"sort/radix.cu", "tn_place_digits", "SIZE INDICES", NULL};
static const tn_kernel bisect = {.file = "sort/search.cu", .entry = "tn_search", .names = "SIZE"};

enum {
    LEAST_SIFTING = 8,        /* The factor by which sorting chunks again must shorten a line. */
    RADIX_PER_BYTE = 1 << 13, /* For each byte of an element, the length from which radix wins. */
    MOST_RADIX_LINES = 65535
};

static const tn_team_limits limits = {TN_SORT_STEPS, TN_SORT_THREADS, false};

static tn_key_params keys_of(tn_dtype dtype) {
    const tn_key_coding coding = tn_key_coding_of(dtype);
    if (coding.kind == TN_KIND_FLOAT) return (tn_key_params){coding.sign, coding.top, true};
    return (tn_key_params){coding.sign, dtype == TN_BOOL ? 1 : UINT64_MAX, false};
}

/* The runs of `span` of a line's `length` entries, in `memory` unless one of them covers all. */
static tn_runs runs_of(int64_t length, int64_t wanted, int64_t span, void *memory) {
    const int64_t kept = tn_min(span, wanted);
    return (tn_runs){span < length ? memory : NULL, span, kept,
                     length / span * kept + tn_min(length % span, kept)};
}

/* Runs go back and forth between the two halves of `memory`. Where few of a chunk's entries are
 * kept, those are sorted in chunks again; otherwise runs merge in pairs. `launch` has p as its
 * parameter. */
static tn_status run_passes(tn_sort_params *p, tn_launch launch, const tn_tensor *memory) {
    const int64_t lines = p->teams.lines;
    const bool sifts = p->wanted * LEAST_SIFTING <= p->teams.chunk;
    p->to = runs_of(p->length, p->wanted, p->teams.chunk, tn_data_or_null(memory));
    TN_TRY(tn_launch_teams(&p->teams, launch));
    if (!sifts) launch.kernel = &merge_runs;
    for (int half = 1; p->to.entries; half = !half) {
        void *room = memory->data + half * memory->count / 2;
        p->from = p->to;
        if (sifts) {
            p->teams = tn_plan_teams((tn_slabs){lines, p->from.total, 1}, limits);
            p->to = runs_of(p->from.total, p->wanted, p->teams.chunk, room);
        } else {
            p->to = runs_of(p->length, p->wanted, 2 * p->from.span, room);
            const tn_slabs merged = {lines, p->to.kept, tn_ceil_div(p->length, p->to.span)};
            p->teams = tn_plan_teams(merged, limits);
        }
        TN_TRY(tn_launch_teams(&p->teams, launch));
    }
    return TN_OK;
}

/* The elements, and their steps, go back and forth between two halves of the scratch memory. */
static tn_status sort_by_digits(tn_tensor *values, tn_tensor *indices, const tn_tensor *src,
                                tn_slabs shape, bool descending) {
    const int size = (int)tn_itemsize(src->dtype);
    const int64_t tiles = tn_ceil_div(shape.length, TN_RADIX * TN_RADIX_EACH / (size == 8 ? 2 : 1));
    const int64_t zeros = (1 + shape.outer * size * (1 + tiles)) * TN_RADIX * 4;
    const int64_t steps = indices ? tn_round_up(src->count * 4, 16) : 0;
    const int64_t half = steps + tn_round_up(src->count * size, 16);
    tn_tensor *memory;
    TN_TRY(tn_new_vector(&memory, src, TN_UINT8, zeros + tn_min(size - 1, 2) * half));
    uint32_t *const tickets = (uint32_t *)memory->data;
    tn_radix_params p = {.keys = keys_of(src->dtype),
                         .from = src->data,
                         .indices = tn_data_or_null(indices),
                         .tickets = tickets,
                         .counts = tickets + TN_RADIX,
                         .news = tickets + (1 + shape.outer * size) * TN_RADIX,
                         .length = (uint32_t)shape.length,
                         .descending = descending};
    const int64_t busy = tn_ceil_div(4 * tn_gpu_of(src->storage)->multiprocessors, shape.outer);
    tn_launch launch = {.kernel = &count_digits,
                        .variant = TN_VARIANT(size, indices != NULL),
                        .grid = {tn_min(tiles, busy), shape.outer},
                        .block = {TN_RADIX},
                        .params = &p,
                        .uses = TN_USES(memory->storage, src->storage, tn_storage_or_null(values),
                                        tn_storage_or_null(indices))};
    tn_status status = tn_cuda_zero(memory->storage, tickets, (size_t)zeros);
    if (status == TN_OK) status = tn_cuda_launch(&launch);
    launch.kernel = &place_digits;
    launch.grid[0] = tiles * shape.outer;
    launch.grid[1] = 1;
    for (; p.pass < size && status == TN_OK; p.pass++, p.from = p.to, p.from_steps = p.to_steps) {
        const bool last = p.pass + 1 == size;
        char *const room = last ? NULL : memory->data + zeros + p.pass % 2 * half;
        p.to_steps = (uint32_t *)room;
        p.to = last ? tn_data_or_null(values) : room + steps;
        status = tn_cuda_launch(&launch);
    }
    tn_tensor_release(memory);
    return status;
}

/* The first steps of a stable sort: as many as the results have. */
static tn_status sort_along(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis,
                            bool descending) {
    const tn_slabs shape = tn_slabs_of(src, axis);
    const int size = (int)tn_itemsize(src->dtype);
    const int64_t wanted = tn_slabs_of(values ? values : indices, axis).length;
    if (wanted == shape.length && shape.inner == 1 && shape.length >= size * RADIX_PER_BYTE &&
        shape.length < 1 << 29 && shape.outer <= MOST_RADIX_LINES)
        return sort_by_digits(values, indices, src, shape, descending);
    const bool wide = size == 8 || shape.length > UINT32_MAX;
    tn_sort_params p = {.teams = tn_plan_teams(shape, limits),
                        .keys = keys_of(src->dtype),
                        .src = src->data,
                        .values = tn_data_or_null(values),
                        .indices = tn_data_or_null(indices),
                        .length = shape.length,
                        .inner = shape.inner,
                        .wanted = wanted,
                        .descending = descending};
    tn_tensor *memory = NULL;
    if (p.teams.chunks > 1) {
        const int64_t entries =
            p.teams.lines * runs_of(p.length, wanted, p.teams.chunk, NULL).total;
        TN_TRY(tn_new_vector(&memory, src, TN_UINT8, 2 * entries * (wide ? 16 : 8)));
    }
    const tn_launch launch = {.kernel = &sort_chunks,
                              .variant = TN_VARIANT(size, wide),
                              .params = &p,
                              .uses =
                                  TN_USES(src->storage, tn_storage_or_null(values),
                                          tn_storage_or_null(indices), tn_storage_or_null(memory))};
    const tn_status status = run_passes(&p, launch, memory);
    tn_tensor_release(memory);
    return status;
}

tn_status tn_cuda_topk(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis) {
    return sort_along(values, indices, src, axis, true);
}

static tn_status sort(tn_tensor *values, tn_tensor *indices, const tn_tensor *src,
                      bool descending) {
    return sort_along(values, indices, src, src->ndim - 1, descending);
}

static tn_status search(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                        bool right) {
    const tn_search_params p = {.keys = keys_of(sorted->dtype),
                                .positions = (int64_t *)positions->data,
                                .sorted = sorted->data,
                                .wanted = wanted->data,
                                .length = sorted->count,
                                .count = wanted->count,
                                .right = right};
    return tn_launch_over(
        p.count,
        (tn_launch){.kernel = &bisect,
                    .variant = TN_VARIANT((int32_t)tn_itemsize(sorted->dtype)),
                    .params = &p,
                    .uses = TN_USES(positions->storage, sorted->storage, wanted->storage)});
}

const struct tn_sort_backend tn_cuda_sorting = {sort, search, NULL};
