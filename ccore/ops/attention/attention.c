/* attention: its shapes and dtypes, and the batch that grouped heads make. */
#include "ops/attention/attention.h"

#include <math.h>
#include <stdlib.h>

#include "ops/gemm/product_rules.h"

static int64_t from_end(const tn_tensor *t, int axis) {
    return t->ndim < axis ? 1 : t->sizes[t->ndim - axis];
}

static tn_status check_sizes(const tn_tensor *q, const tn_tensor *k, const tn_tensor *v) {
    if (q->ndim < 2 || k->ndim < 2 || v->ndim < 2)
        return tn_fail(TN_ERR_VALUE,
                       "attention: q, k and v must be (..., length, width), not %s, %s and %s",
                       TN_SHAPE_TEXT(q), TN_SHAPE_TEXT(k), TN_SHAPE_TEXT(v));
    if (from_end(q, 1) != from_end(k, 1))
        return tn_fail(TN_ERR_VALUE, "attention: q %s has width %lld but k %s has width %lld",
                       TN_SHAPE_TEXT(q), (long long)from_end(q, 1), TN_SHAPE_TEXT(k),
                       (long long)from_end(k, 1));
    if (from_end(k, 2) != from_end(v, 2))
        return tn_fail(TN_ERR_VALUE, "attention: k %s has length %lld but v %s has length %lld",
                       TN_SHAPE_TEXT(k), (long long)from_end(k, 2), TN_SHAPE_TEXT(v),
                       (long long)from_end(v, 2));
    return TN_OK;
}

/* The result's shape, and how many query heads share a key head. */
static tn_status choose_shape(int *ndim, int64_t *sizes, int64_t *group, const tn_tensor *q,
                              const tn_tensor *k, const tn_tensor *v) {
    const int64_t heads = from_end(q, 3), k_heads = from_end(k, 3), v_heads = from_end(v, 3);
    if (k_heads != v_heads && k_heads != 1 && v_heads != 1)
        return tn_fail(TN_ERR_VALUE, "attention: k %s has %lld heads but v %s has %lld",
                       TN_SHAPE_TEXT(k), (long long)k_heads, TN_SHAPE_TEXT(v), (long long)v_heads);
    const int64_t shared = k_heads == 1 ? v_heads : k_heads;
    if (heads != 1 && heads != shared && (shared == 0 || heads % shared))
        return tn_fail(
            TN_ERR_VALUE,
            "attention: q %s has %lld heads, not a multiple of the %lld of k %s and v %s",
            TN_SHAPE_TEXT(q), (long long)heads, (long long)shared, TN_SHAPE_TEXT(k),
            TN_SHAPE_TEXT(v));
    *group = heads > shared ? heads / tn_max(shared, 1) : 1;
    *ndim = 0;
    const tn_tensor *operands[] = {q, k, v};
    for (int i = 0; i < 3; i++)
        if (!tn_broadcast_shape(ndim, sizes, (int)tn_max(operands[i]->ndim - 3, 0),
                                operands[i]->sizes))
            return tn_fail(TN_ERR_VALUE,
                           "attention: the batch axes of q %s, k %s and v %s do not broadcast",
                           TN_SHAPE_TEXT(q), TN_SHAPE_TEXT(k), TN_SHAPE_TEXT(v));
    if (q->ndim > 2 || k->ndim > 2 || v->ndim > 2) sizes[(*ndim)++] = heads == 1 ? shared : heads;
    sizes[(*ndim)++] = from_end(q, 2);
    sizes[(*ndim)++] = from_end(v, 1);
    return TN_OK;
}

static tn_status check_mask(const tn_tensor *mask, int ndim, int64_t *sizes, int64_t keys) {
    if (mask->dtype != TN_BOOL && tn_kind_of(mask->dtype) != TN_KIND_FLOAT)
        return tn_fail(TN_ERR_TYPE,
                       "attention: mask must be bool (True attends) or a float to add, not %s",
                       tn_dtype_name(mask->dtype));
    int64_t scores[TN_MAX_DIMS];
    for (int d = 0; d < ndim; d++) scores[d] = d == ndim - 1 ? keys : sizes[d];
    if (tn_broadcasts_to(mask, ndim, scores)) return TN_OK;
    return tn_fail(TN_ERR_VALUE, "attention: mask %s does not broadcast to the scores' shape %s",
                   TN_SHAPE_TEXT(mask), TN_SIZES_TEXT(ndim, scores));
}

static tn_matrix last_two_axes(const tn_tensor *t) {
    return t ? tn_matrix_of(t, t->ndim - 2, t->ndim - 1) : (tn_matrix){0};
}

/* A checked call, and its result's shape. */
typedef struct {
    const tn_tensor *q, *k, *v;
    const tn_attention_options *options;
    int ndim;
    int64_t sizes[TN_MAX_DIMS], group;
    tn_dtype dtype;
} attention_call;

static tn_status check_call(attention_call *call, const tn_tensor *dst, const tn_tensor *q,
                            const tn_tensor *k, const tn_tensor *v,
                            const tn_attention_options *options) {
    static const tn_attention_options defaults = {0};
    call->q = q, call->k = k, call->v = v;
    call->options = options = options ? options : &defaults;
    TN_TRY(check_sizes(q, k, v));
    TN_TRY(choose_shape(&call->ndim, call->sizes, &call->group, q, k, v));
    if (options->mask) TN_TRY(check_mask(options->mask, call->ndim, call->sizes, from_end(k, 2)));
    const tn_dtype own = tn_float_dtype(tn_promote_with(tn_promote_with(q->dtype, k), v));
    call->dtype = tn_widen_for(dst, own);
    if (tn_is_complex(call->dtype))
        return tn_fail(TN_ERR_TYPE, "attention: not defined for %s", tn_dtype_name(call->dtype));
    return TN_OK;
}

/* With groups, the heads become two axes: key heads, and the queries' heads within one. `shared`
 * has a bit for each operand that has key heads. */
static void batch_of(tn_batch *batch, const attention_call *call, const tn_tensor *const *operands,
                     unsigned shared) {
    batch->ndim = call->ndim - 2;
    batch->count = 1;
    for (int d = 0; d < batch->ndim; d++) {
        batch->count *= batch->axes[d].size = call->sizes[d];
        for (int i = 0; i < TN_BATCH_OPERANDS; i++)
            batch->axes[d].strides[i] =
                operands[i] ? tn_byte_stride(operands[i], d - call->ndim + operands[i]->ndim) : 0;
    }
    if (call->group == 1) return;
    int64_t *outer = batch->axes[batch->ndim - 1].strides,
            *inner = batch->axes[batch->ndim].strides;
    for (int i = 0; i < TN_BATCH_OPERANDS; i++) {
        inner[i] = shared >> i & 1 ? 0 : outer[i];
        outer[i] *= shared >> i & 1 ? 1 : call->group;
    }
    batch->axes[batch->ndim - 1].size /= call->group;
    batch->axes[batch->ndim++].size = call->group;
}

static tn_attention_problem problem_of(tn_batch *batch, const attention_call *call,
                                       const tn_tensor *out) {
    const tn_tensor *q = call->q, *k = call->k, *v = call->v, *mask = call->options->mask;
    const int64_t width = from_end(q, 1);
    batch_of(batch, call, (const tn_tensor *[]){q, k, v, out, mask}, 1 << 1 | 1 << 2);
    return (tn_attention_problem){
        .queries = from_end(q, 2),
        .keys = from_end(k, 2),
        .width = width,
        .out_width = from_end(v, 1),
        .q = last_two_axes(q),
        .k = last_two_axes(k),
        .v = last_two_axes(v),
        .out = last_two_axes(out),
        .mask = last_two_axes(mask),
        .scale =
            call->options->has_scale ? call->options->scale : 1 / sqrt((double)tn_max(width, 1)),
        .causal = call->options->causal && from_end(q, 2) > 1,
        .compute = tn_compute_dtype(out->dtype),
        .storages = {q->storage, k->storage, v->storage, out->storage, mask ? mask->storage : NULL},
    };
}

static tn_status attend(tn_tensor *out, tn_tensor *statistics, const attention_call *call) {
    if (out->count == 0) return TN_OK;
    tn_batch batch;
    tn_attention_problem problem = problem_of(&batch, call, out);
    if (statistics) {
        problem.statistics = statistics->data;
        problem.compute = statistics->dtype;
    } else if (call->group > 1 && problem.queries == 1) {
        /* As rows of one problem, a group's queries read the keys once. */
        const int64_t *inner = batch.axes[--batch.ndim].strides;
        batch.count /= problem.queries = call->group;
        problem.q.row_stride = inner[0];
        problem.out.row_stride = inner[3];
        problem.mask.row_stride = inner[4];
    }
    return tn_backend_of(out)->products->attention(&problem, &batch);
}

static tn_status begin_result(tn_tensor **result, tn_tensor *dst, const attention_call *call) {
    return tn_result_begin(result, "attention", dst, call->dtype, call->ndim, call->sizes, false, 4,
                           (const tn_tensor *[]){call->q, call->k, call->v, call->options->mask});
}

tn_status tn_attention(tn_tensor **dst, const tn_tensor *q, const tn_tensor *k, const tn_tensor *v,
                       const tn_attention_options *options) {
    attention_call call;
    tn_tensor *result;
    TN_TRY(check_call(&call, *dst, q, k, v, options));
    TN_TRY(begin_result(&result, *dst, &call));
    return tn_result_end(dst, result, attend(result, NULL, &call));
}

/* Gradients */

/* With an extreme scale, products may leave float32's range though no score does. */
static tn_dtype gradient_dtype(const attention_call *call) {
    const double scale = call->options->has_scale ? call->options->scale : 1;
    return isnormal(scale) && abs(ilogb(scale)) > TN_MOST_SCALE_EXPONENT
               ? TN_FLOAT64
               : tn_compute_dtype(call->dtype);
}

static void shape_with(int64_t *sizes, const attention_call *call, int64_t rows, int64_t cols) {
    tn_copy_sizes(sizes, call->sizes, call->ndim);
    sizes[call->ndim - 2] = rows;
    sizes[call->ndim - 1] = cols;
}

/* A matrix for each of the result's. Where `like` keeps the heads of a position together, so does
 * it, and joining the heads then takes no copy. */
static tn_status new_matrices(tn_tensor **out, const attention_call *call, const tn_tensor *like,
                              tn_dtype dtype, int64_t rows, int64_t cols) {
    const int ndim = call->ndim;
    int order[TN_MAX_DIMS];
    int64_t sizes[TN_MAX_DIMS];
    shape_with(sizes, call, rows, cols);
    for (int d = 0; d < ndim; d++) order[d] = d;
    if (like && like->ndim > 2 && like->strides[like->ndim - 3] > 0 &&
        like->strides[like->ndim - 3] < like->strides[like->ndim - 2])
        order[ndim - 3] = ndim - 2, order[ndim - 2] = ndim - 3;
    TN_TRY(tn_check_shape("attention", dtype, ndim, sizes));
    return tn_tensor_new_beside(out, call->q, dtype, ndim, sizes, order);
}

tn_status tn_attention_forward(tn_tensor **out, tn_tensor **statistics, const tn_tensor *q,
                               const tn_tensor *k, const tn_tensor *v,
                               const tn_attention_options *options) {
    attention_call call;
    tn_tensor *result, *saved = NULL;
    TN_TRY(check_call(&call, NULL, q, k, v, options));
    TN_TRY(begin_result(&result, NULL, &call));
    tn_status status = TN_OK;
    if (tn_backend_of(result)->products->saves_statistics)
        status = new_matrices(&saved, &call, NULL, gradient_dtype(&call), 2, from_end(q, 2));
    if (status == TN_OK) status = attend(result, saved, &call);
    if (status == TN_OK)
        *statistics = saved;
    else
        tn_tensor_release(saved);
    *out = NULL;
    return tn_result_end(out, result, status);
}

static tn_status check_saved(const attention_call *call, const tn_attention_saved *saved) {
    const tn_tensor *out = saved->out, *statistics = saved->statistics, *g = saved->gradient;
    TN_TRY(tn_check_devices(
        "attention", 7,
        (const tn_tensor *[]){call->q, call->k, call->v, call->options->mask, out, statistics, g}));
    int64_t sizes[TN_MAX_DIMS];
    shape_with(sizes, call, 2, from_end(call->q, 2));
    const bool has_statistics = statistics && statistics->contiguous &&
                                statistics->dtype == gradient_dtype(call) &&
                                tn_has_shape(statistics, call->ndim, sizes);
    if (tn_has_shape(out, call->ndim, call->sizes) && tn_has_shape(g, call->ndim, call->sizes) &&
        out->dtype == call->dtype && g->dtype == call->dtype &&
        has_statistics == tn_backend_of(out)->products->saves_statistics && out->count &&
        from_end(call->k, 2))
        return TN_OK;
    return tn_fail(TN_ERR_VALUE, "attention: the backward pass was not given what the forward "
                                 "pass saved, or that is empty");
}

tn_status tn_attention_backward(tn_tensor *gradients[4], unsigned wanted, const tn_tensor *q,
                                const tn_tensor *k, const tn_tensor *v,
                                const tn_attention_options *options,
                                const tn_attention_saved *saved) {
    attention_call call;
    TN_TRY(check_call(&call, NULL, q, k, v, options));
    TN_TRY(check_saved(&call, saved));
    tn_batch batch;
    tn_attention_problem problem = problem_of(&batch, &call, saved->out);
    problem.compute = gradient_dtype(&call);
    problem.statistics = saved->statistics ? saved->statistics->data : NULL;

    const tn_tensor *like[4] = {q, k, v, NULL}, *all[TN_BATCH_OPERANDS] = {saved->gradient};
    tn_tensor *made[4] = {NULL};
    tn_status status = TN_OK;
    for (int i = 0; i < 4 && status == TN_OK; i++) {
        if (!(wanted >> i & 1)) continue;
        status = new_matrices(&made[i], &call, like[i], problem.compute,
                              like[i] ? from_end(like[i], 2) : problem.queries,
                              like[i] ? from_end(like[i], 1) : problem.keys);
        if (status == TN_OK && made[i]->count) all[TN_OF_Q + i] = made[i];
    }
    if (status == TN_OK) {
        tn_attention_gradients work;
        for (int i = 0; i < TN_BATCH_OPERANDS; i++) {
            work.of[i] = last_two_axes(all[i]);
            work.storages[i] = all[i] ? all[i]->storage : NULL;
        }
        batch_of(&work.batch, &call, all, 0);
        status = tn_backend_of(q)->products->attention_backward(&problem, &batch, &work);
    }
    for (int i = 0; i < 4; i++)
        if (status == TN_OK)
            gradients[i] = made[i];
        else
            tn_tensor_release(made[i]);
    return status;
}
