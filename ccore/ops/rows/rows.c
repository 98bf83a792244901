/* The rules of the operations along one axis. */
#include "tensorn/rows.h"

#include <string.h>

#include "core/backend/row_backend.h"
#include "ops/rows/operands.h"
#include "ops/shared/result.h"
#include "ops/sort/sort.h"

/* A 0-d tensor has the axes of a vector. */
static tn_status check_axis(int *axis, const char *op, const tn_tensor *t) {
    return tn_check_axis(axis, op, t->ndim ? t->ndim : 1);
}

static tn_status run_normalization(tn_tensor *result, bool is_new, const tn_tensor *src,
                                   const tn_normalization *how) {
    const struct tn_row_backend *rows = tn_backend_of(src)->rows;
    if (src->contiguous && src->dtype == result->dtype) return rows->normalize(result, src, how);
    if (is_new) {
        TN_TRY(tn_copy(result, src));
        return rows->normalize(result, result, how);
    }
    tn_tensor *copy; /* The caller's destination must stay as it is until nothing can fail. */
    TN_TRY(tn_arrange(&copy, src, result->dtype));
    const tn_status status = rows->normalize(result, copy, how);
    tn_tensor_release(copy);
    return status;
}

static tn_status normalize(tn_tensor **dst, const char *op, const tn_tensor *src,
                           tn_normalization how) {
    TN_TRY(tn_check_real(op, "the input", src));
    TN_TRY(check_axis(&how.axis, op, src));
    const tn_dtype dtype = tn_float_dtype(src->dtype);
    const tn_tensor *inputs[] = {src, how.weight, how.bias};
    tn_tensor *result, *weight = NULL, *bias = NULL;
    TN_TRY(tn_result_begin(&result, op, *dst, dtype, src->ndim, src->sizes, true, 3, inputs));
    tn_status status = TN_OK;
    const bool as_they_are = tn_backend_of(src)->rows->reads_narrow_weights &&
                             (!how.weight || how.weight->dtype == dtype) &&
                             (!how.bias || how.bias->dtype == dtype);
    const tn_dtype weights = as_they_are ? dtype : tn_compute_dtype(dtype);
    if (how.weight) status = tn_arrange(&weight, how.weight, weights);
    if (how.bias && status == TN_OK) status = tn_arrange(&bias, how.bias, weights);
    how.weight = weight;
    how.bias = bias;
    if (src->count && status == TN_OK)
        status = run_normalization(result, result != *dst, src, &how);
    tn_tensor_release(weight);
    tn_tensor_release(bias);
    return tn_result_end(dst, result, status);
}

tn_status tn_softmax(tn_tensor **dst, const tn_tensor *src, int axis) {
    return normalize(dst, "softmax", src, (tn_normalization){.kind = TN_SOFTMAX, .axis = axis});
}

tn_status tn_log_softmax(tn_tensor **dst, const tn_tensor *src, int axis) {
    return normalize(dst, "log_softmax", src,
                     (tn_normalization){.kind = TN_LOG_SOFTMAX, .axis = axis});
}

static tn_status check_parameter(const char *op, const char *what, const tn_tensor *t,
                                 const tn_tensor *src) {
    if (!t) return TN_OK;
    const int64_t *last = src->sizes + src->ndim - 1;
    if (tn_has_shape(t, 1, last)) return tn_check_real(op, what, t);
    return tn_fail(TN_ERR_VALUE, "%s: %s has shape %s, but an input of shape %s needs %s", op, what,
                   TN_SHAPE_TEXT(t), TN_SHAPE_TEXT(src), TN_SIZES_TEXT(1, last));
}

static tn_status norm_layer(tn_tensor **dst, const char *op, const tn_tensor *src,
                            tn_normalization how) {
    if (src->ndim == 0) return tn_fail(TN_ERR_VALUE, "%s: a 0-d input has no last axis", op);
    if (!(how.eps >= 0))
        return tn_fail(TN_ERR_VALUE, "%s: eps must be 0 or more, not %g", op, how.eps);
    TN_TRY(check_parameter(op, "weight", how.weight, src));
    TN_TRY(check_parameter(op, "bias", how.bias, src));
    return normalize(dst, op, src, how);
}

tn_status tn_layer_norm(tn_tensor **dst, const tn_tensor *src, const tn_tensor *weight,
                        const tn_tensor *bias, double eps) {
    return norm_layer(dst, "layer_norm", src,
                      (tn_normalization){TN_LAYER_NORM, -1, weight, bias, eps});
}

tn_status tn_rms_norm(tn_tensor **dst, const tn_tensor *src, const tn_tensor *weight, double eps) {
    return norm_layer(dst, "rms_norm", src, (tn_normalization){TN_RMS_NORM, -1, weight, NULL, eps});
}

static tn_status run_scan(tn_tensor *result, const tn_tensor *src, int axis, bool product) {
    if (src->count == 0) return TN_OK;
    const bool holds = tn_dtype_promote(src->dtype, result->dtype) == result->dtype;
    const struct tn_row_backend *rows = tn_backend_of(src)->rows;
    if (holds && src->contiguous) return rows->scan(result, src, axis, product);
    tn_tensor *input;
    TN_TRY(tn_clone_as(&input, src, holds ? src->dtype : result->dtype));
    const tn_status status = rows->scan(result, input, axis, product);
    tn_tensor_release(input);
    return status;
}

static tn_status fill_first_step(const tn_tensor *result, int axis, int64_t value) {
    tn_tensor first;
    tn_tensor_borrow(&first, result);
    first.sizes[axis] = 1;
    tn_tensor_refresh(&first);
    return tn_fill(&first, tn_operand_int(value));
}

/* Of a permutation of a row-major tensor. The result has the same layout, so that neither is
 * transposed. */
static tn_status scan_in_order(tn_tensor **dst, const tn_tensor *src, const int *order, int axis,
                               tn_dtype dtype, bool product) {
    tn_tensor *result, from, to;
    TN_TRY(tn_tensor_new_beside(&result, src, dtype, src->ndim, src->sizes, order));
    tn_borrow_in_order(&from, src, order);
    tn_borrow_in_order(&to, result, order);
    int place = 0;
    while (order[place] != axis) place++;
    return tn_result_end(dst, result, run_scan(&to, &from, place, product));
}

static tn_status scan(tn_tensor **dst, const tn_tensor *src, int axis, tn_dtype dtype,
                      bool include_initial, bool product) {
    const char *op = product ? "cumprod" : "cumsum";
    TN_TRY(check_axis(&axis, op, src));
    if (dtype == TN_DTYPE_AUTO)
        dtype = *dst ? tn_dtype_promote(src->dtype, (*dst)->dtype) : tn_sum_dtype(src->dtype);
    if (!tn_dtype_is_valid(dtype)) return tn_fail(TN_ERR_TYPE, "%s: %d is no dtype", op, dtype);
    if (!src->contiguous && !*dst && !include_initial) {
        int order[TN_MAX_DIMS];
        tn_find_order(order, src);
        if (tn_fills_in_order(src, order))
            return scan_in_order(dst, src, order, axis, dtype, product);
    }

    const int ndim = src->ndim ? src->ndim : 1;
    int64_t sizes[TN_MAX_DIMS];
    sizes[0] = 1;
    memcpy(sizes, src->sizes, (size_t)src->ndim * sizeof *sizes);
    if (__builtin_add_overflow(sizes[axis], include_initial, &sizes[axis]))
        return tn_fail(TN_ERR_VALUE, "%s: shape %s is too large", op, TN_SHAPE_TEXT(src));
    tn_tensor *result;
    TN_TRY(tn_result_begin(&result, op, *dst, dtype, ndim, sizes, true, 1, &src));
    tn_status status = run_scan(result, src, axis, product);
    if (include_initial && status == TN_OK) status = fill_first_step(result, axis, product);
    return tn_result_end(dst, result, status);
}

tn_status tn_cumsum(tn_tensor **dst, const tn_tensor *src, int axis, tn_dtype dtype,
                    bool include_initial) {
    return scan(dst, src, axis, dtype, include_initial, false);
}

tn_status tn_cumprod(tn_tensor **dst, const tn_tensor *src, int axis, tn_dtype dtype,
                     bool include_initial) {
    return scan(dst, src, axis, dtype, include_initial, true);
}

/* Where much of a row is wanted, the CPU sorts it sooner than it keeps a heap. */
static tn_status topk_by_sorting(tn_tensor *values, tn_tensor *indices, const tn_tensor *src,
                                 int axis) {
    tn_tensor *results[] = {values, indices}, *sorted[2], first;
    TN_TRY(tn_sort(&sorted[0], &sorted[1], src, axis, true));
    tn_status status = TN_OK;
    for (int i = 0; i < 2; i++) {
        tn_tensor_borrow(&first, sorted[i]);
        first.sizes[axis] = values->sizes[axis];
        tn_tensor_refresh(&first);
        if (status == TN_OK) status = tn_copy(results[i], &first);
        tn_tensor_release(sorted[i]);
    }
    return status;
}

tn_status tn_topk(tn_tensor **values, tn_tensor **indices, const tn_tensor *src, int64_t k,
                  int axis) {
    TN_TRY(tn_check_real("topk", "the input", src));
    TN_TRY(check_axis(&axis, "topk", src));
    const int64_t least = src->ndim ? 0 : 1, length = src->ndim ? src->sizes[axis] : 1;
    if (k < least || k > length)
        return tn_fail(TN_ERR_VALUE,
                       "topk: k is %lld, but must be from %lld to %lld along axis %d of shape %s",
                       (long long)k, (long long)least, (long long)length, axis, TN_SHAPE_TEXT(src));
    int64_t sizes[TN_MAX_DIMS];
    memcpy(sizes, src->sizes, (size_t)src->ndim * sizeof *sizes);
    sizes[axis] = k;

    tn_tensor *top = NULL, *where = NULL, *input = NULL;
    tn_status status = tn_tensor_new_beside(&top, src, src->dtype, src->ndim, sizes, NULL);
    if (status == TN_OK)
        status = tn_tensor_new_beside(&where, src, TN_INT64, src->ndim, sizes, NULL);
    if (status == TN_OK && top->count) status = tn_arrange(&input, src, src->dtype);
    const bool sorts = src->storage->device.type == TN_DEVICE_CPU && k >= 5 && k >= length / 48;
    if (input)
        status =
            (sorts ? topk_by_sorting : tn_backend_of(src)->rows->topk)(top, where, input, axis);
    tn_tensor_release(input);
    if (status == TN_OK) {
        *values = top;
        *indices = where;
    } else {
        tn_tensor_release(top);
        tn_tensor_release(where);
    }
    return status;
}
