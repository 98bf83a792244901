/* matmul and linear: shapes, dtypes, and the reduction of any product to a batch of GEMMs. */
#include "ops/gemm/product_rules.h"

static tn_status choose_dtype(tn_dtype *dtype, tn_dtype *compute, const tn_product_call *call,
                              const tn_tensor *dst) {
    tn_dtype operands = tn_promote_with(call->a->dtype, call->b);
    operands = tn_promote_with(tn_promote_with(operands, call->bias), call->residual);
    *dtype = call->options.dtype;
    if (*dtype == TN_DTYPE_AUTO)
        *dtype = tn_widen_for(dst, operands);
    else if (!tn_dtype_is_valid(*dtype))
        return tn_fail(TN_ERR_TYPE, "%s: %d is not a dtype", call->op, (int)*dtype);
    else if (!tn_casts_same_kind(*dtype, operands))
        return tn_fail(TN_ERR_TYPE, "%s: a product of %s cannot have dtype %s", call->op,
                       tn_dtype_name(operands), tn_dtype_name(*dtype));
    if (call->options.scale != 1 && !tn_is_inexact(*dtype))
        return tn_fail(TN_ERR_TYPE, "%s: a result of %s cannot be scaled; ask for a float dtype",
                       call->op, tn_dtype_name(*dtype));
    *compute = tn_product_compute_dtype(operands, *dtype);
    return tn_check_activation(call->op, call->activation, *dtype);
}

/* The result's shape, whose first `leading` axes are the batch. */
static tn_status choose_shape(int *ndim, int64_t *sizes, int *leading, const char *op,
                              const tn_tensor *a, const tn_tensor *b) {
    if (a->ndim == 0 || b->ndim == 0)
        return tn_fail(TN_ERR_VALUE, "%s: operands need at least one axis; a is %s and b is %s", op,
                       TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b));
    const int64_t cols = a->sizes[a->ndim - 1], rows = b->sizes[tn_max(b->ndim - 2, 0)];
    if (cols != rows)
        return tn_fail(TN_ERR_VALUE, "%s: a %s has %lld columns but b %s has %lld rows", op,
                       TN_SHAPE_TEXT(a), (long long)cols, TN_SHAPE_TEXT(b), (long long)rows);
    *ndim = 0;
    for (; *ndim < a->ndim - 2; ++*ndim) sizes[*ndim] = a->sizes[*ndim];
    if (b->ndim > 2 && !tn_broadcast_shape(ndim, sizes, b->ndim - 2, b->sizes))
        return tn_fail(TN_ERR_VALUE, "%s: the batch axes of a %s and b %s do not broadcast", op,
                       TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b));
    *leading = *ndim;
    if (a->ndim > 1) sizes[(*ndim)++] = a->sizes[a->ndim - 2];
    if (b->ndim > 1) sizes[(*ndim)++] = b->sizes[b->ndim - 1];
    return TN_OK;
}

/* Makes a batch axis part of the rows, if b stays the same along it and the others step evenly. */
static bool fold_into_rows(tn_gemm *gemm, int64_t size, const int64_t *strides) {
    if (strides[1] != 0) return false;
    if (gemm->m == 1) {
        gemm->a.row_stride = strides[0];
        gemm->c.row_stride = strides[2];
        gemm->residual.row_stride = strides[3];
    } else if (strides[0] != gemm->m * gemm->a.row_stride ||
               strides[2] != gemm->m * gemm->c.row_stride ||
               strides[3] != gemm->m * gemm->residual.row_stride) {
        return false;
    }
    gemm->m *= size;
    return true;
}

static tn_status multiply(const tn_product_call *call, tn_tensor *c, int leading, tn_dtype compute,
                          int64_t b_panel) {
    const tn_tensor *a = call->a, *b = call->b, *residual = call->residual;
    const int row_axis = a->ndim > 1 ? leading : -1, col_axis = b->ndim > 1 ? c->ndim - 1 : -1;
    const tn_matrix absent = {NULL, 0, 0, compute};
    tn_gemm gemm = {
        .m = row_axis < 0 ? 1 : c->sizes[row_axis],
        .n = col_axis < 0 ? 1 : c->sizes[col_axis],
        .k = a->sizes[a->ndim - 1],
        .a = tn_matrix_of(a, a->ndim - 2, a->ndim - 1),
        .b = b->ndim > 1 ? tn_matrix_of(b, b->ndim - 2, b->ndim - 1) : tn_matrix_of(b, 0, -1),
        .c = tn_matrix_of(c, row_axis, col_axis),
        .bias = call->bias ? tn_matrix_of(call->bias, -1, 0) : absent,
        .residual = residual ? tn_matrix_of(residual, row_axis, col_axis) : absent,
        .scale = call->options.scale,
        .activation = tn_fused_activation(call->activation, c->dtype),
        .compute = compute,
        .storages = {a->storage, b->storage, c->storage, residual ? residual->storage : NULL,
                     call->bias ? call->bias->storage : NULL},
        .b_panel = b_panel,
    };
    if (b_panel) gemm.b.row_stride = b_panel / gemm.k; /* Even where there is one row. */
    tn_batch batch;
    batch.ndim = 0;
    batch.count = 1;
    for (int d = 0; d < leading; d++) {
        if (c->sizes[d] == 1) continue;
        int64_t *strides = batch.axes[batch.ndim].strides;
        strides[0] = tn_byte_stride(a, d - leading + a->ndim - 2);
        strides[1] = tn_byte_stride(b, d - leading + b->ndim - 2);
        strides[2] = tn_byte_stride(c, d);
        strides[3] = residual ? tn_byte_stride(residual, d) : 0;
        strides[4] = 0;
        batch.axes[batch.ndim++].size = c->sizes[d];
    }
    while (batch.ndim && fold_into_rows(&gemm, batch.axes[batch.ndim - 1].size,
                                        batch.axes[batch.ndim - 1].strides))
        batch.ndim--;
    for (int d = 0; d < batch.ndim; d++) batch.count *= batch.axes[d].size;
    TN_TRY(tn_backend_of(c)->products->gemm(&gemm, &batch));
    return tn_apply_unfused_activation(c, call->activation);
}

static tn_status product(tn_tensor **dst, const tn_product_call *call, int64_t b_panel) {
    int ndim, leading;
    int64_t sizes[TN_MAX_DIMS];
    tn_dtype dtype, compute;
    TN_TRY(choose_shape(&ndim, sizes, &leading, call->op, call->a, call->b));
    TN_TRY(choose_dtype(&dtype, &compute, call, *dst));
    const tn_tensor *inputs[] = {call->a, call->b, call->bias, call->residual};
    tn_tensor *result;
    TN_TRY(tn_result_begin(&result, call->op, *dst, dtype, ndim, sizes, false, 4, inputs));
    return tn_result_end(dst, result,
                         result->count ? multiply(call, result, leading, compute, b_panel) : TN_OK);
}

tn_status tn_product(tn_tensor **dst, const tn_product_call *call) { return product(dst, call, 0); }

tn_status tn_matmul(tn_tensor **dst, const tn_tensor *a, const tn_tensor *b,
                    const tn_matmul_options *options) {
    tn_product_call call = {"matmul", a, b, NULL, NULL, TN_ACTIVATION_NONE, {TN_DTYPE_AUTO, 1}};
    if (options) call.options = *options;
    return tn_product(dst, &call);
}

tn_status tn_check_linear(tn_tensor *spread, const tn_tensor *x, int64_t outputs, int64_t inputs,
                          const tn_linear_options *options) {
    const tn_tensor *bias = options->bias, *residual = options->residual;
    if (x->ndim == 0) return tn_fail(TN_ERR_VALUE, "linear: x must be (..., in), not ()");
    if (x->sizes[x->ndim - 1] != inputs)
        return tn_fail(TN_ERR_VALUE,
                       "linear: x %s has %lld features but weight (%lld, %lld) takes %lld",
                       TN_SHAPE_TEXT(x), (long long)x->sizes[x->ndim - 1], (long long)outputs,
                       (long long)inputs, (long long)inputs);
    if (bias && !tn_has_shape(bias, 1, &outputs))
        return tn_fail(
            TN_ERR_VALUE, "linear: bias is %s but weight (%lld, %lld) gives %lld features",
            TN_SHAPE_TEXT(bias), (long long)outputs, (long long)inputs, (long long)outputs);
    if (!residual) return TN_OK;
    tn_tensor_borrow(spread, residual);
    spread->ndim = x->ndim;
    for (int d = 0; d < x->ndim; d++) {
        spread->sizes[d] = d == x->ndim - 1 ? outputs : x->sizes[d];
        spread->strides[d] = tn_broadcast_stride(residual, x->ndim, d);
    }
    if (!tn_broadcasts_to(residual, x->ndim, spread->sizes))
        return tn_fail(TN_ERR_VALUE, "linear: residual %s does not broadcast to the result %s",
                       TN_SHAPE_TEXT(residual), TN_SHAPE_TEXT(spread));
    tn_tensor_refresh(spread);
    return TN_OK;
}

/* `b` is (in, out), and is refreshed here. */
static tn_status linear(tn_tensor **dst, const tn_tensor *x, tn_tensor *b, int64_t b_panel,
                        const tn_linear_options *options) {
    tn_tensor residual;
    tn_tensor_refresh(b);
    TN_TRY(tn_check_linear(&residual, x, b->sizes[1], b->sizes[0], options));
    const tn_product_call call = {.op = "linear",
                                  .a = x,
                                  .b = b,
                                  .bias = options->bias,
                                  .residual = options->residual ? &residual : NULL,
                                  .activation = options->activation,
                                  .options = {options->dtype, 1}};
    return product(dst, &call, b_panel);
}

tn_status tn_linear_with(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                         const tn_linear_options *options) {
    if (weight->ndim != 2)
        return tn_fail(TN_ERR_VALUE, "linear: weight must be (out, in), not %s",
                       TN_SHAPE_TEXT(weight));
    tn_tensor transposed;
    tn_tensor_borrow(&transposed, weight);
    for (int i = 0; i < 2; i++) {
        transposed.sizes[i] = weight->sizes[1 - i];
        transposed.strides[i] = weight->strides[1 - i];
    }
    return linear(dst, x, &transposed, 0, options);
}

int64_t tn_panel_width(const tn_tensor *weight) {
    const struct tn_product_backend *products = tn_backend_of(weight)->products;
    const bool packs = products->panel_cols && tn_kind_of(weight->dtype) == TN_KIND_FLOAT;
    return packs ? products->panel_cols(weight->dtype) : 0;
}

tn_status tn_packed_linear(tn_tensor **dst, const tn_tensor *x, const tn_tensor *panels,
                           int64_t outputs, const tn_linear_options *options) {
    const int64_t width = tn_panel_width(panels);
    if (panels->ndim != 3 || !panels->contiguous || !panels->count || panels->sizes[2] != width ||
        outputs < width || outputs > panels->sizes[0] * width)
        return tn_fail(TN_ERR_VALUE, "linear: %s are not the panels of %lld features",
                       TN_SHAPE_TEXT(panels), (long long)outputs);
    tn_tensor first;
    tn_tensor_borrow(&first, panels);
    first.ndim = 2;
    first.sizes[0] = panels->sizes[1], first.sizes[1] = outputs;
    first.strides[0] = width, first.strides[1] = 1;
    return linear(dst, x, &first, first.sizes[0] * width * tn_itemsize(first.dtype), options);
}

tn_status tn_linear(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                    const tn_tensor *bias, tn_activation activation) {
    return tn_linear_with(dst, x, weight,
                          &(tn_linear_options){bias, NULL, activation, TN_DTYPE_AUTO});
}
