/* The rules of an optimiser's step. Each parameter's tensors are brought into its own order in
 * memory, so that a back end sees only runs of elements. */
#include "ops/rows/update.h"

#include <math.h>
#include <stdlib.h>

#include "core/backend/row_backend.h"
#include "ops/rows/operands.h"
#include "ops/shared/result.h"

static const char OP[] = "step";

static tn_status check_state(const tn_stepped *s, const tn_optimizer *how) {
    const tn_tensor *parameter = s->tensors[TN_PARAMETER];
    for (int role = TN_MASTER; role < TN_ROLES; role++) {
        const tn_tensor *t = s->tensors[role];
        const bool needed = role == TN_MASTER ? tn_is_narrow(parameter->dtype)
                            : role == TN_FIRST_MOMENT
                                ? how->adaptive || how->momentum
                                : how->adaptive && (t || role != TN_PEAK_MOMENT);
        if (needed != (t != NULL) || s->step < 1 ||
            (t && (t->dtype != tn_compute_dtype(parameter->dtype) ||
                   !tn_has_shape(t, parameter->ndim, parameter->sizes))))
            return tn_fail(TN_ERR_VALUE, "%s: the optimiser's state does not fit the parameter",
                           OP);
        if (t) TN_TRY(tn_check_writable(OP, t));
    }
    return TN_OK;
}

static tn_status check_parameter(const tn_stepped *s, const tn_optimizer *how) {
    const tn_tensor *parameter = s->tensors[TN_PARAMETER], *g = s->tensors[TN_GRADIENT];
    if (!tn_is_inexact(parameter->dtype))
        return tn_fail(TN_ERR_TYPE, "%s: the parameter is %s, which is no float", OP,
                       tn_dtype_name(parameter->dtype));
    if (!tn_has_shape(g, parameter->ndim, parameter->sizes))
        return tn_fail(TN_ERR_VALUE,
                       "%s: the gradient has shape %s, but the parameter has shape %s", OP,
                       TN_SHAPE_TEXT(g), TN_SHAPE_TEXT(parameter));
    if (!tn_casts_same_kind(parameter->dtype, g->dtype))
        return tn_fail(TN_ERR_TYPE, "%s: the gradient is %s, but the parameter is %s", OP,
                       tn_dtype_name(g->dtype), tn_dtype_name(parameter->dtype));
    TN_TRY(tn_check_devices(OP, TN_ROLES, (const tn_tensor *const *)s->tensors));
    TN_TRY(tn_check_writable(OP, parameter));
    return check_state(s, how);
}

/* Puts a copy in the place of each tensor that will not do as it is, also on failure. */
static tn_status prepare(tn_update *update, const tn_stepped *s, const tn_optimizer *how) {
    const tn_tensor *parameter = s->tensors[TN_PARAMETER];
    int order[TN_MAX_DIMS];
    tn_find_order(order, parameter);
    for (int role = 0; role < TN_ROLES; role++) {
        tn_tensor *t = update->tensors[role] = s->tensors[role];
        if (!t) continue;
        const tn_dtype dtype =
            t->dtype == parameter->dtype ? t->dtype : tn_compute_dtype(parameter->dtype);
        if (dtype == t->dtype && tn_fills_in_order(t, order)) continue;
        TN_TRY(tn_tensor_new_beside(&update->tensors[role], t, dtype, t->ndim, t->sizes, order));
        TN_TRY(tn_copy(update->tensors[role], t));
    }
    const double step = (double)s->step;
    update->rate = how->adaptive ? how->lr / (1 - pow(how->momentum, step)) : how->lr;
    update->factor = how->adaptive ? 1 / sqrt(1 - pow(how->second_momentum, step))
                                   : 1 - (s->step > 1 ? how->dampening : 0);
    return TN_OK;
}

static tn_device device_of(const tn_update *update) {
    return update->tensors[TN_PARAMETER]->storage->device;
}

/* Gives each run of parameters on one device to that device. Empty ones have no tensors. */
static tn_status run_updates(int64_t count, const tn_update *updates, const tn_optimizer *how) {
    for (int64_t first = 0, end; first < count; first = end) {
        end = first + 1;
        const tn_tensor *lead = updates[first].tensors[TN_PARAMETER];
        if (!lead) continue;
        while (end < count && updates[end].tensors[TN_PARAMETER] &&
               tn_device_equal(device_of(&updates[first]), device_of(&updates[end])))
            end++;
        TN_TRY(tn_backend_of(lead)->rows->update(end - first, updates + first, how));
    }
    return TN_OK;
}

tn_status tn_optimize(int64_t *culprit, int64_t count, const tn_stepped *parameters,
                      const tn_optimizer *how) {
    for (*culprit = 0; *culprit < count; ++*culprit)
        TN_TRY(check_parameter(&parameters[*culprit], how));
    *culprit = -1;
    tn_update *updates = calloc((size_t)count + 1, sizeof *updates);
    if (!updates) return tn_fail(TN_ERR_NOMEM, "%s: out of memory", OP);
    tn_status status = TN_OK;
    for (int64_t k = 0; k < count && status == TN_OK; k++)
        if (parameters[k].tensors[TN_PARAMETER]->count)
            status = prepare(&updates[k], &parameters[k], how);
    if (status == TN_OK) status = run_updates(count, updates, how);
    for (int64_t k = 0; k < count; k++)
        for (int role = 0; role < TN_ROLES; role++) {
            tn_tensor *used = updates[k].tensors[role], *given = parameters[k].tensors[role];
            if (!used || used == given) continue;
            if (status == TN_OK && role != TN_GRADIENT) status = tn_copy(given, used);
            tn_tensor_release(used);
        }
    free(updates);
    return status;
}
