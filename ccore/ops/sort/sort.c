/* The rules of sorting and searching. */
#include "ops/sort/sort.h"

#include "core/backend/sort_backend.h"
#include "ops/map/copy.h"
#include "ops/shared/result.h"

static tn_status check_real(const char *op, tn_dtype dtype) {
    if (!tn_is_complex(dtype)) return TN_OK;
    return tn_fail(TN_ERR_TYPE, "%s: the input must be real, not %s", op, tn_dtype_name(dtype));
}

/* A row-major tensor of t's values, with `axis` and the last axis exchanged. */
static tn_status exchange(tn_tensor **out, const tn_tensor *t, int axis) {
    if (axis == t->ndim - 1) return tn_contiguous(out, t);
    tn_tensor view;
    tn_tensor_borrow(&view, t);
    const int last = t->ndim - 1;
    view.sizes[axis] = t->sizes[last];
    view.strides[axis] = t->strides[last];
    view.sizes[last] = t->sizes[axis];
    view.strides[last] = t->strides[axis];
    tn_tensor_refresh(&view);
    return tn_clone(out, &view);
}

tn_status tn_sort(tn_tensor **values, tn_tensor **indices, const tn_tensor *src, int axis,
                  bool descending) {
    const char *op = values ? "sort" : "argsort";
    TN_TRY(check_real(op, src->dtype));
    TN_TRY(tn_check_axis(&axis, op, src->ndim));
    tn_tensor **outputs[] = {values, indices};
    tn_tensor *rows, *sorted[] = {NULL, NULL}, *results[] = {NULL, NULL};
    TN_TRY(exchange(&rows, src, axis));
    tn_status status = TN_OK;
    for (int k = 0; k < 2; k++)
        if (outputs[k] && status == TN_OK)
            status = tn_tensor_new_beside(&sorted[k], src, k ? TN_INT64 : src->dtype, rows->ndim,
                                          rows->sizes, NULL);
    if (src->count && status == TN_OK)
        status = tn_backend_of(src)->sorting->sort(sorted[0], sorted[1], rows, descending);
    tn_tensor_release(rows);
    for (int k = 0; k < 2; k++) {
        if (outputs[k] && status == TN_OK) status = exchange(&results[k], sorted[k], axis);
        tn_tensor_release(sorted[k]);
    }
    for (int k = 0; k < 2; k++) {
        if (outputs[k] && status == TN_OK)
            *outputs[k] = results[k];
        else
            tn_tensor_release(results[k]);
    }
    return status;
}

static tn_status arrange(tn_tensor **out, const tn_tensor *t, tn_dtype dtype) {
    return t->dtype == dtype ? tn_contiguous(out, t) : tn_clone_as(out, t, dtype);
}

static tn_status run_search(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                            tn_dtype dtype, bool right) {
    if (sorted->count == 0 || wanted->count == 0) return tn_fill(positions, tn_operand_int(0));
    tn_tensor *table = NULL, *probes = NULL;
    enum { COPIED_PER_SEARCH = 1024 }; /* Elements, in the time of one search in place. */
    const struct tn_sort_backend *backend = tn_backend_of(sorted)->sorting;
    const bool in_place = backend->search_in_place &&
                          (sorted->dtype != dtype || !sorted->contiguous) &&
                          wanted->count <= sorted->count / COPIED_PER_SEARCH;
    tn_status status = arrange(&probes, wanted, dtype);
    if (status == TN_OK && in_place) {
        backend->search_in_place(positions, sorted, probes, right);
    } else if (status == TN_OK) {
        status = arrange(&table, sorted, dtype);
        if (status == TN_OK) status = backend->search(positions, table, probes, right);
    }
    tn_tensor_release(table);
    tn_tensor_release(probes);
    return status;
}

tn_status tn_searchsorted(tn_tensor **out, const tn_tensor *sorted, const tn_tensor *wanted,
                          bool right) {
    const char *op = "searchsorted";
    const tn_dtype dtype = tn_dtype_promote(sorted->dtype, wanted->dtype);
    TN_TRY(check_real(op, dtype));
    if (sorted->ndim != 1)
        return tn_fail(TN_ERR_VALUE, "%s: the sorted tensor must have one axis, got shape %s", op,
                       TN_SHAPE_TEXT(sorted));
    const tn_tensor *inputs[] = {sorted, wanted};
    tn_tensor *positions, *result = NULL;
    TN_TRY(tn_result_begin(&positions, op, NULL, TN_INT64, wanted->ndim, wanted->sizes, true, 2,
                           inputs));
    TN_TRY(tn_result_end(&result, positions, run_search(positions, sorted, wanted, dtype, right)));
    *out = result;
    return TN_OK;
}
