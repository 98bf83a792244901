/* The plans of sorting, topk and searching. */
#include "core/sort_backend.h"
#include "core/sort_key.h"
#include "cuda/plans.h"
#include "cuda/rows.h"
#include "cuda/teams.h"
#include "sort_params.h"

#define NAMES "SIZE WIDE"
static const tn_kernel sort_chunks = {.file = "sort.cu", .entry = "tn_sort_chunks", .names = NAMES};
static const tn_kernel merge_runs = {.file = "sort.cu", .entry = "tn_merge_runs", .names = NAMES};
static const tn_kernel bisect = {.file = "search.cu", .entry = "tn_search", .names = "SIZE"};

static const tn_team_limits limits = {TN_SORT_STEPS, TN_SORT_THREADS, false};

static tn_key_params keys_of(tn_dtype dtype) {
    const tn_key_coding coding = tn_key_coding_of(dtype);
    if (coding.kind == TN_KIND_FLOAT) return (tn_key_params){coding.sign, coding.top, true};
    return (tn_key_params){coding.sign, dtype == TN_BOOL ? 1 : UINT64_MAX, false};
}

/* The runs of `span` steps, in `memory` unless one of them covers the line. */
static tn_runs runs_of(const tn_sort_params *p, int64_t span, void *memory) {
    const int64_t kept = tn_min(span, p->wanted);
    return (tn_runs){span < p->length ? memory : NULL, span, kept,
                     p->length / span * kept + tn_min(p->length % span, kept)};
}

/* Runs go back and forth between the two halves of `memory`. `launch` has p as its parameter. */
static tn_status run_passes(tn_sort_params *p, tn_launch launch, const tn_tensor *memory) {
    const int64_t lines = p->teams.lines;
    p->to = runs_of(p, p->teams.chunk, tn_data_or_null(memory));
    TN_TRY(tn_launch_teams(&p->teams, launch));
    launch.kernel = &merge_runs;
    for (int half = 1; p->to.entries; half = !half) {
        p->from = p->to;
        p->to = runs_of(p, 2 * p->from.span, memory->data + half * memory->count / 2);
        const tn_slabs merged = {lines, p->to.kept, tn_ceil_div(p->length, p->to.span)};
        p->teams = tn_plan_teams(merged, limits);
        TN_TRY(tn_launch_teams(&p->teams, launch));
    }
    return TN_OK;
}

/* The first steps of a stable sort: as many as the results have. */
static tn_status sort_along(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis,
                            bool descending) {
    const tn_slabs shape = tn_slabs_of(src, axis);
    const int size = (int)tn_itemsize(src->dtype);
    const bool wide = size == 8 || shape.length > UINT32_MAX;
    tn_sort_params p = {.teams = tn_plan_teams(shape, limits),
                        .keys = keys_of(src->dtype),
                        .src = src->data,
                        .values = tn_data_or_null(values),
                        .indices = tn_data_or_null(indices),
                        .length = shape.length,
                        .inner = shape.inner,
                        .wanted = tn_slabs_of(values ? values : indices, axis).length,
                        .descending = descending};
    tn_tensor *memory = NULL;
    if (p.teams.chunks > 1) {
        const int64_t entries = p.teams.lines * runs_of(&p, p.teams.chunk, NULL).total;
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

const struct tn_sort_backend tn_cuda_sorting = {sort, search};
