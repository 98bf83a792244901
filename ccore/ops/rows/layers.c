/* The rules of the layers along rows. */
#include "ops/rows/layers.h"

#include <math.h>

#include "core/backend/row_backend.h"
#include "ops/rows/operands.h"
#include "ops/shared/result.h"

/* The references that one call holds until it ends. */
typedef struct {
    int count;
    tn_tensor *tensors[9];
} held;

/* Replaces *t, unless it is NULL, with its values in row-major order and this dtype. */
static tn_status hold_arranged(held *h, const tn_tensor **t, tn_dtype dtype) {
    if (!*t) return TN_OK;
    TN_TRY(tn_arrange(&h->tensors[h->count], *t, dtype));
    *t = h->tensors[h->count++];
    return TN_OK;
}

static tn_status hold_new(held *h, tn_tensor **t, const tn_tensor *beside, tn_dtype dtype, int ndim,
                          const int64_t *sizes) {
    TN_TRY(tn_tensor_new_beside(t, beside, dtype, ndim, sizes, NULL));
    h->tensors[h->count++] = *t;
    return TN_OK;
}

static tn_status hold_result(held *h, tn_tensor **t, const tn_tensor *src) {
    return hold_new(h, t, src, tn_float_dtype(src->dtype), src->ndim, src->sizes);
}

/* Ends a call. If it has succeeded, out[k] gets a reference to results[k], or NULL. */
static tn_status hand_over(held *h, tn_status status, int count, tn_tensor **out,
                           tn_tensor *const *results) {
    for (int k = 0; status == TN_OK && k < count; k++)
        out[k] = results[k] ? tn_tensor_retain(results[k]) : NULL;
    while (h->count) tn_tensor_release(h->tensors[--h->count]);
    return status;
}

static tn_status check_gradient(const char *op, const tn_tensor *g, int ndim,
                                const int64_t *sizes) {
    if (tn_has_shape(g, ndim, sizes)) return tn_check_real(op, "the gradient", g);
    return tn_fail(TN_ERR_VALUE, "%s: the gradient has shape %s, but the result has shape %s", op,
                   TN_SHAPE_TEXT(g), TN_SIZES_TEXT(ndim, sizes));
}

static tn_status check_rotation(const tn_tensor *src, const tn_tensor *positions,
                                const tn_tensor *frequencies, double base) {
    TN_TRY(tn_check_devices("rope", 3, (const tn_tensor *[]){src, positions, frequencies}));
    TN_TRY(tn_check_real("rope", "the input", src));
    TN_TRY(tn_check_real("rope", "the positions", positions));
    if (!src->ndim) return tn_fail(TN_ERR_VALUE, "rope: a 0-d input has no last axis");
    const int64_t width = src->sizes[src->ndim - 1];
    if (!tn_broadcasts_to(positions, src->ndim - 1, src->sizes))
        return tn_fail(TN_ERR_VALUE,
                       "rope: positions of shape %s do not broadcast to %s, the rows of shape %s",
                       TN_SHAPE_TEXT(positions), TN_SIZES_TEXT(src->ndim - 1, src->sizes),
                       TN_SHAPE_TEXT(src));
    if (frequencies && (frequencies->ndim != 1 || frequencies->count > width / 2))
        return tn_fail(TN_ERR_VALUE,
                       "rope: frequencies have shape %s, but an input of shape %s takes a vector "
                       "of %lld at most",
                       TN_SHAPE_TEXT(frequencies), TN_SHAPE_TEXT(src), (long long)width / 2);
    if (frequencies) return tn_check_real("rope", "the frequencies", frequencies);
    if (width % 2)
        return tn_fail(TN_ERR_VALUE, "rope: the last axis of shape %s must have an even size",
                       TN_SHAPE_TEXT(src));
    if (!(base > 0 && isfinite(base)))
        return tn_fail(TN_ERR_VALUE, "rope: base must be finite and above 0, not %g", base);
    return TN_OK;
}

static tn_status rotate(held *h, tn_tensor **result, const tn_tensor *src, tn_rotation how) {
    TN_TRY(hold_result(h, result, src));
    if (!src->count) return TN_OK;
    if (src->dtype != (*result)->dtype || src->strides[src->ndim - 1] != 1)
        TN_TRY(hold_arranged(h, &src, (*result)->dtype));
    if (how.positions->dtype != TN_INT64) TN_TRY(hold_arranged(h, &how.positions, TN_FLOAT64));
    TN_TRY(hold_arranged(h, &how.frequencies, TN_FLOAT64));
    tn_tensor positions;
    tn_tensor_borrow(&positions, how.positions);
    tn_insert_axis(&positions, positions.ndim, 1, 0);
    how.positions = &positions;
    return tn_backend_of(src)->rows->rotate(*result, src, &how);
}

tn_status tn_rope(tn_tensor **out, const tn_tensor *src, const tn_tensor *positions,
                  const tn_tensor *frequencies, double base, bool interleaved, bool backwards) {
    TN_TRY(check_rotation(src, positions, frequencies, base));
    const int64_t pairs = frequencies ? frequencies->count : src->sizes[src->ndim - 1] / 2;
    const double log_ratio = frequencies || !pairs ? 0 : -log(base) / (double)pairs;
    const tn_rotation how = {positions, frequencies, log_ratio, pairs, interleaved, backwards};
    held h = {0};
    tn_tensor *result = NULL;
    return hand_over(&h, rotate(&h, &result, src, how), 1, out, &result);
}

static tn_status drop(held *h, tn_tensor **result, const tn_tensor *src, double p, uint64_t key,
                      uint64_t stream) {
    TN_TRY(hold_result(h, result, src));
    if (p == 1 || !src->count) return tn_fill(*result, tn_operand_int(0));
    TN_TRY(hold_arranged(h, &src, (*result)->dtype));
    const tn_dropping how = {key, stream, (uint32_t)(p * 0x1p32), 1 / (1 - p)};
    return tn_backend_of(src)->rows->drop(*result, src, &how);
}

tn_status tn_dropout(tn_tensor **out, const tn_tensor *src, double p, uint64_t key,
                     uint64_t stream) {
    TN_TRY(tn_check_real("dropout", "the input", src));
    if (!(p >= 0 && p <= 1))
        return tn_fail(TN_ERR_VALUE, "dropout: p must be from 0 to 1, not %g", p);
    held h = {0};
    tn_tensor *result = NULL;
    return hand_over(&h, drop(&h, &result, src, p, key, stream), 1, out, &result);
}

static tn_status softmax_gradient(held *h, tn_tensor **result, const tn_tensor *y,
                                  const tn_tensor *g, int axis, bool log) {
    TN_TRY(hold_result(h, result, y));
    if (!y->count) return TN_OK;
    TN_TRY(hold_arranged(h, &y, (*result)->dtype));
    TN_TRY(hold_arranged(h, &g, (*result)->dtype));
    return tn_backend_of(y)->rows->softmax_gradient(*result, y, g, axis, log);
}

tn_status tn_softmax_gradient(tn_tensor **out, const tn_tensor *y, const tn_tensor *g, int axis,
                              bool log) {
    const char *op = log ? "log_softmax" : "softmax";
    TN_TRY(tn_check_devices(op, 2, (const tn_tensor *[]){y, g}));
    TN_TRY(tn_check_real(op, "the result", y));
    TN_TRY(tn_check_axis(&axis, op, y->ndim ? y->ndim : 1));
    TN_TRY(check_gradient(op, g, y->ndim, y->sizes));
    held h = {0};
    tn_tensor *result = NULL;
    return hand_over(&h, softmax_gradient(&h, &result, y, g, axis, log), 1, out, &result);
}

/* Fills in the sizes. The caller has set the rest; `how->groups` is 0 for the last axis. */
static tn_status check_grouping(tn_grouping *how, const char *op, const tn_tensor *src) {
    enum { USUAL_BLOCKS = 32, LEAST_BLOCK = 16, GREATEST_BLOCK = 256 };
    TN_TRY(tn_check_devices(op, 3, (const tn_tensor *[]){src, how->weight, how->bias}));
    TN_TRY(tn_check_real(op, "the input", src));
    if (src->ndim < (how->groups ? 2 : 1))
        return tn_fail(TN_ERR_VALUE, "%s: the input must be (samples, channels, ...), got shape %s",
                       op, TN_SHAPE_TEXT(src));
    if (!(how->eps >= 0))
        return tn_fail(TN_ERR_VALUE, "%s: eps must be 0 or more, not %g", op, how->eps);
    const tn_slabs slabs = tn_slabs_of(src, how->groups ? 1 : src->ndim - 1);
    how->groups += !how->groups;
    if (how->groups < 0 || slabs.length % how->groups)
        return tn_fail(TN_ERR_VALUE, "%s: the %lld channels of shape %s do not make %lld groups",
                       op, (long long)slabs.length, TN_SHAPE_TEXT(src), (long long)how->groups);
    for (int k = 0; k < 2; k++) {
        const tn_tensor *t = k ? how->bias : how->weight;
        const char *what = k ? "bias" : "weight";
        if (t && !tn_has_shape(t, 1, &slabs.length))
            return tn_fail(TN_ERR_VALUE, "%s: %s has shape %s, but an input of shape %s needs %s",
                           op, what, TN_SHAPE_TEXT(t), TN_SHAPE_TEXT(src),
                           TN_SIZES_TEXT(1, &slabs.length));
        if (t) TN_TRY(tn_check_real(op, what, t));
    }
    how->samples = slabs.outer, how->channels = slabs.length / how->groups, how->run = slabs.inner;
    const int64_t even = tn_max(tn_ceil_div(how->samples, USUAL_BLOCKS), LEAST_BLOCK);
    how->block = how->run == 1 ? tn_min(even, GREATEST_BLOCK) : 1;
    return TN_OK;
}

/* A group norm, or with g its gradients, without first copying an input whose channels are its
 * fastest axis. The result, which `result` may be NULL to leave out, has them so too. */
static tn_status try_channels_last(held *h, bool *done, tn_tensor **result, tn_tensor *sums,
                                   const tn_tensor *src, const tn_tensor *g,
                                   const tn_grouping *how) {
    enum { LEAST_CHANNELS = 8 };
    const struct tn_row_backend *rows = tn_backend_of(src)->rows;
    if (!rows->channels_last_norm || how->run == 1 || !tn_is_inexact(src->dtype) ||
        src->sizes[1] < LEAST_CHANNELS)
        return TN_OK;
    int order[TN_MAX_DIMS] = {0};
    for (int i = 1; i < src->ndim; i++) order[i] = i + 1 < src->ndim ? i + 1 : 1;
    if (!tn_fills_in_order(src, order)) return TN_OK;
    tn_tensor *made[2] = {NULL, NULL}; /* The result, and a copy of g. */
    const bool wanted[] = {result, g && (g->dtype != src->dtype || !tn_fills_in_order(g, order))};
    for (int k = 0; k < 2; k++) {
        if (!wanted[k]) continue;
        TN_TRY(tn_tensor_new_beside(&made[k], src, src->dtype, src->ndim, src->sizes, order));
        h->tensors[h->count++] = made[k];
    }
    if (made[1]) TN_TRY(tn_copy(made[1], g));
    if (result) *result = made[0];
    return rows->channels_last_norm(done, made[0], sums, src, made[1] ? made[1] : g, how);
}

static tn_status group_norm(held *h, tn_tensor **result, const tn_tensor *src, tn_grouping how) {
    const tn_dtype dtype = tn_float_dtype(src->dtype);
    bool done = false;
    if (!src->count) return hold_result(h, result, src);
    TN_TRY(hold_arranged(h, &how.weight, tn_compute_dtype(dtype)));
    TN_TRY(hold_arranged(h, &how.bias, tn_compute_dtype(dtype)));
    TN_TRY(try_channels_last(h, &done, result, NULL, src, NULL, &how));
    if (done) return TN_OK;
    TN_TRY(hold_result(h, result, src));
    TN_TRY(hold_arranged(h, &src, dtype));
    return tn_backend_of(src)->rows->group_norm(*result, src, &how);
}

tn_status tn_group_norm(tn_tensor **out, const tn_tensor *src, int64_t groups,
                        const tn_tensor *weight, const tn_tensor *bias, double eps) {
    if (groups < 1)
        return tn_fail(TN_ERR_VALUE, "group_norm: num_groups must be 1 or more, not %lld",
                       (long long)groups);
    tn_grouping how = {
        .groups = groups, .weight = weight, .bias = bias, .eps = eps, .centred = true};
    TN_TRY(check_grouping(&how, "group_norm", src));
    held h = {0};
    tn_tensor *result = NULL;
    return hand_over(&h, group_norm(&h, &result, src, how), 1, out, &result);
}

static tn_status norm_gradients(held *h, tn_tensor **results, const bool *wanted,
                                const tn_tensor *src, const tn_tensor *g, tn_grouping how) {
    const tn_dtype dtype = tn_float_dtype(src->dtype), compute = tn_compute_dtype(dtype);
    const int64_t blocks = src->count ? tn_ceil_div(how.samples, how.block) : 0;
    const int64_t sizes[] = {2, blocks, how.groups * how.channels};
    tn_tensor *sums = NULL, part;
    bool done = false;
    if (wanted[1] || wanted[2]) TN_TRY(hold_new(h, &sums, src, compute, 3, sizes));
    TN_TRY(hold_arranged(h, &how.weight, compute));
    if (src->count)
        TN_TRY(try_channels_last(h, &done, wanted[0] ? results : NULL, sums, src, g, &how));
    if (!done && wanted[0]) TN_TRY(hold_result(h, &results[0], src));
    if (!done && src->count && (sums || wanted[0])) {
        TN_TRY(hold_arranged(h, &src, dtype));
        TN_TRY(hold_arranged(h, &g, dtype));
        TN_TRY(tn_backend_of(src)->rows->norm_gradient(results[0], sums, src, g, &how));
    }
    for (int k = 1; k <= 2; k++) {
        if (!wanted[k]) continue;
        tn_tensor_borrow(&part, sums);
        part.data += (k - 1) * (sums->count / 2) * tn_itemsize(compute);
        tn_remove_axis(&part, 0);
        tn_tensor_refresh(&part);
        TN_TRY(tn_reduce(&results[k], TN_REDUCE_SUM, &part,
                         &(tn_reduce_options){1, (int[]){0}, false, compute, 0}));
        h->tensors[h->count++] = results[k];
    }
    return TN_OK;
}

tn_status tn_norm_gradients(tn_tensor *out[3], const bool wanted[3], const tn_tensor *src,
                            const tn_tensor *g, const tn_tensor *weight, int64_t groups,
                            bool centred, double eps) {
    const char *op = groups ? "group_norm" : centred ? "layer_norm" : "rms_norm";
    tn_grouping how = {.groups = groups, .weight = weight, .eps = eps, .centred = centred};
    TN_TRY(check_grouping(&how, op, src));
    TN_TRY(tn_check_devices(op, 2, (const tn_tensor *[]){src, g}));
    TN_TRY(check_gradient(op, g, src->ndim, src->sizes));
    held h = {0};
    tn_tensor *results[3] = {NULL};
    return hand_over(&h, norm_gradients(&h, results, wanted, src, g, how), 3, out, results);
}

static const char LOSS[] = "cross_entropy";

static tn_status check_labelling(const tn_tensor *logits, const tn_labelling *how) {
    const tn_tensor *labels = how->labels;
    TN_TRY(tn_check_devices(LOSS, 2, (const tn_tensor *[]){logits, labels}));
    TN_TRY(tn_check_real(LOSS, "the logits", logits));
    if (!logits->ndim || !logits->sizes[logits->ndim - 1])
        return tn_fail(TN_ERR_VALUE, "%s: logits of shape %s have no classes on a last axis", LOSS,
                       TN_SHAPE_TEXT(logits));
    if (!tn_is_integer(labels->dtype) && labels->count)
        return tn_fail(TN_ERR_TYPE, "%s: labels must be integers, not %s", LOSS,
                       tn_dtype_name(labels->dtype));
    if (!tn_has_shape(labels, logits->ndim - 1, logits->sizes))
        return tn_fail(TN_ERR_VALUE,
                       "%s: labels have shape %s, but logits of shape %s, with the classes on the "
                       "last axis, need %s",
                       LOSS, TN_SHAPE_TEXT(labels), TN_SHAPE_TEXT(logits),
                       TN_SIZES_TEXT(logits->ndim - 1, logits->sizes));
    if (!(how->smoothing >= 0 && how->smoothing <= 1))
        return tn_fail(TN_ERR_VALUE, "%s: label_smoothing must be from 0 to 1, not %g", LOSS,
                       how->smoothing);
    return TN_OK;
}

static int loss_axes(const tn_labelling *how) {
    return how->reduction == TN_EACH_LOSS ? how->labels->ndim : 0;
}

static int64_t notes_bytes(const tn_labelling *how) {
    const tn_loss_notes *notes;
    return (int64_t)sizeof *notes + how->labels->count * (int64_t)sizeof *notes->rows;
}

static tn_status cross_entropy(held *h, tn_tensor **results, const tn_tensor *logits,
                               tn_labelling how) {
    const tn_dtype dtype = tn_float_dtype(logits->dtype);
    TN_TRY(hold_new(h, &results[0], logits, dtype, loss_axes(&how), logits->sizes));
    TN_TRY(hold_arranged(h, &logits, dtype));
    TN_TRY(hold_arranged(h, &how.labels, TN_INT64));
    TN_TRY(hold_new(h, &results[1], logits, TN_UINT8, 1, &(int64_t){notes_bytes(&how)}));
    if (!logits->count) return tn_fill(results[0], tn_operand_int(0));
    return tn_backend_of(logits)->rows->cross_entropy(results[0], results[1], logits, &how);
}

tn_status tn_cross_entropy(tn_tensor **out, tn_tensor **notes, const tn_tensor *logits,
                           tn_labelling how) {
    TN_TRY(check_labelling(logits, &how));
    held h = {0};
    tn_tensor *results[2] = {NULL}, *given[2];
    TN_TRY(hand_over(&h, cross_entropy(&h, results, logits, how), 2, given, results));
    *out = given[0], *notes = given[1];
    return TN_OK;
}

static tn_status cross_entropy_gradient(held *h, tn_tensor **result, const tn_tensor *notes,
                                        const tn_tensor *logits, const tn_tensor *g,
                                        tn_labelling how) {
    TN_TRY(hold_result(h, result, logits));
    if (!logits->count) return TN_OK;
    TN_TRY(hold_arranged(h, &logits, (*result)->dtype));
    TN_TRY(hold_arranged(h, &g, tn_compute_dtype(logits->dtype)));
    TN_TRY(hold_arranged(h, &how.labels, TN_INT64));
    if (notes->dtype != TN_UINT8 || notes->count != notes_bytes(&how) || !notes->contiguous ||
        (uintptr_t)notes->data % sizeof(double))
        return tn_fail(TN_ERR_VALUE, "%s: the notes are not those of these logits", LOSS);
    return tn_backend_of(logits)->rows->cross_entropy_gradient(*result, notes, logits, g, &how);
}

tn_status tn_cross_entropy_gradient(tn_tensor **out, const tn_tensor *notes,
                                    const tn_tensor *logits, const tn_tensor *g, tn_labelling how) {
    TN_TRY(check_labelling(logits, &how));
    TN_TRY(tn_check_devices(LOSS, 3, (const tn_tensor *[]){logits, notes, g}));
    TN_TRY(check_gradient(LOSS, g, loss_axes(&how), logits->sizes));
    held h = {0};
    tn_tensor *result = NULL;
    return hand_over(&h, cross_entropy_gradient(&h, &result, notes, logits, g, how), 1, out,
                     &result);
}
