/* The plan of an optimiser's step: one launch for up to TN_UPDATED_TOGETHER parameters of a dtype.
 */
#include "cuda/rows/rows.h"
#include "cuda/shared/plans.h"
#include "rows/layer_params.h"

_Static_assert(sizeof(tn_update_params) <= 4096, "a kernel's parameter has room for the entries");

static const tn_kernel kernel = {.file = "rows/update.cu", .entry = "tn_update", .names = "DTYPE"};

static tn_update_entry entry_of(const tn_update *update, uint32_t first_block) {
    tn_tensor *const *t = update->tensors;
    const bool is_complex = tn_is_complex(t[TN_PARAMETER]->dtype);
    const int64_t count = t[TN_PARAMETER]->count << is_complex;
    return (tn_update_entry){
        .parameter = t[TN_PARAMETER]->data,
        .master = tn_data_or_null(t[TN_MASTER]),
        .first = tn_data_or_null(t[TN_FIRST_MOMENT]),
        .second = tn_data_or_null(t[TN_SECOND_MOMENT]),
        .peak = tn_data_or_null(t[TN_PEAK_MOMENT]),
        .gradient = t[TN_GRADIENT]->data,
        .count = count,
        .rate = update->rate,
        .factor = update->factor,
        .end_block = first_block + (uint32_t)tn_ceil_div(count, TN_UPDATE_THREADS * TN_UPDATE_EACH),
        .conjugates = is_complex,
        .wide_gradient = t[TN_GRADIENT]->dtype != t[TN_PARAMETER]->dtype};
}

static tn_status update_dtype(tn_update_params *p, tn_dtype dtype, int64_t count,
                              const tn_update *updates) {
    tn_storage *storages[TN_UPDATED_TOGETHER * TN_ROLES];
    for (int64_t k = 0; k < count;) {
        int taken = 0;
        uint32_t blocks = 0;
        for (; k < count && taken < TN_UPDATED_TOGETHER; k++) {
            if (tn_real_dtype(updates[k].tensors[TN_PARAMETER]->dtype) != dtype) continue;
            for (int role = 0; role < TN_ROLES; role++)
                storages[taken * TN_ROLES + role] = tn_storage_or_null(updates[k].tensors[role]);
            p->entries[taken] = entry_of(&updates[k], blocks);
            blocks = p->entries[taken++].end_block;
        }
        if (taken)
            TN_TRY(tn_cuda_launch(&(tn_launch){.kernel = &kernel,
                                               .variant = TN_VARIANT(dtype),
                                               .grid = {blocks},
                                               .block = {TN_UPDATE_THREADS},
                                               .params = p,
                                               .uses = {taken * TN_ROLES, storages}}));
    }
    return TN_OK;
}

tn_status tn_cuda_update(int64_t count, const tn_update *updates, const tn_optimizer *how) {
    tn_update_params p = {.sign = how->maximize ? -1 : 1,
                          .penalty = how->decoupled ? 0 : how->decay,
                          .kept = how->decoupled ? 1 - how->lr * how->decay : 1,
                          .momentum = how->momentum,
                          .second_momentum = how->second_momentum,
                          .eps = how->eps,
                          .nesterov = how->nesterov,
                          .flushes = tn_flushes_moments(how)};
    for (tn_dtype dtype = TN_FLOAT32; dtype < TN_DTYPE_COUNT_; dtype++)
        TN_TRY(update_dtype(&p, dtype, count, updates));
    return TN_OK;
}
