/* Convolution, its transpose, the gradient of its weight, and the residual block. */
#include "ops/conv/transposed.h"
#include "ops/conv/window.h"

static const tn_conv_options defaults = {{{1, 1}, {0, 0}, {1, 1}}, 1, {0, 0}, TN_ACTIVATION_NONE};

static tn_status check_channels(const tn_conv_call *call, int64_t *out_channels) {
    const char *op = call->op;
    const tn_tensor *x = call->x, *weight = call->weight;
    const long long groups = call->groups, channels = x->sizes[tn_channel_axis(x, call->rank)];
    if (weight->ndim != call->rank + 2)
        return tn_fail(TN_ERR_VALUE, "%s: weight must be (%s / groups, %s), not %s", op,
                       call->transposed ? "C, K" : "K, C",
                       (const char *[]){"kL", "kH, kW", "kD, kH, kW"}[call->rank - 1],
                       TN_SHAPE_TEXT(weight));
    if (groups < 1)
        return tn_fail(TN_ERR_VALUE, "%s: groups must be positive, not %lld", op, groups);
    if (channels % groups)
        return tn_fail(TN_ERR_VALUE, "%s: x %s has %lld channels, which %lld groups do not divide",
                       op, TN_SHAPE_TEXT(x), channels, groups);
    if (weight->sizes[0] % groups)
        return tn_fail(TN_ERR_VALUE,
                       "%s: weight %s has %lld %s channels, which %lld groups do not divide", op,
                       TN_SHAPE_TEXT(weight), (long long)weight->sizes[0],
                       call->transposed ? "input" : "output", groups);
    long long both;
    if (__builtin_mul_overflow(weight->sizes[1], groups, &both))
        return tn_fail(TN_ERR_VALUE, "%s: %lld groups are too many", op, groups);
    const long long expected = call->transposed ? weight->sizes[0] : both;
    if (channels != expected)
        return tn_fail(TN_ERR_VALUE,
                       "%s: x %s has %lld channels but weight %s with groups=%lld takes %lld", op,
                       TN_SHAPE_TEXT(x), channels, TN_SHAPE_TEXT(weight), groups, expected);
    *out_channels = call->transposed ? both : weight->sizes[0];
    if (call->bias && !tn_has_shape(call->bias, 1, out_channels))
        return tn_fail(TN_ERR_VALUE, "%s: bias is %s but weight %s gives %lld channels", op,
                       TN_SHAPE_TEXT(call->bias), TN_SHAPE_TEXT(weight), (long long)*out_channels);
    return TN_OK;
}

static tn_status output_length(int64_t *out, const tn_conv_call *call, int axis) {
    const long long length = call->x->sizes[call->x->ndim - call->rank + axis];
    const long long stride = call->stride[axis], extra = call->extra[axis];
    const long long span = tn_window_span(call->weight->sizes[2 + axis], call->dilation[axis]);
    const long long padding = 2 * call->padding[axis];
    const char *name = tn_axis_name(call->rank, axis);
    if (!call->transposed) {
        const int64_t padded = length + padding + extra;
        if (padded < span) return tn_fail_window_too_large(call->op, call->x, name, span, padded);
        *out = (padded - span) / stride + 1;
        return TN_OK;
    }
    if (extra >= tn_max(stride, call->dilation[axis]))
        return tn_fail(TN_ERR_VALUE,
                       "%s: output_padding %lld must be less than stride %lld or dilation %lld",
                       call->op, extra, stride, (long long)call->dilation[axis]);
    if (length < 1 || length > (INT64_C(1) << 60) / stride)
        return tn_fail(TN_ERR_VALUE, "%s: x %s is too %s", call->op, TN_SHAPE_TEXT(call->x),
                       length ? "large" : "small");
    const long long full = (length - 1) * stride + span + extra;
    if (full <= padding)
        return tn_fail(TN_ERR_VALUE, "%s: padding takes %lld from an output %s of %lld, for x %s",
                       call->op, padding, name, full, TN_SHAPE_TEXT(call->x));
    *out = full - padding;
    return TN_OK;
}

tn_status tn_convolution_shape(int64_t *sizes, const tn_conv_call *call) {
    const char *op = call->op;
    const tn_tensor *x = call->x;
    const int rank = call->rank;
    TN_TRY(tn_check_images(op, x, rank));
    sizes[0] = x->sizes[0];
    TN_TRY(check_channels(call, &sizes[tn_channel_axis(x, rank)]));
    TN_TRY(tn_check_window(op, rank, call->weight->sizes + 2, call->stride, call->padding,
                           call->dilation));
    TN_TRY(
        tn_check_each(op, call->transposed ? "output_padding" : "padding", rank, call->extra, 0));
    int64_t *lengths = sizes + x->ndim - rank;
    if (call->size) tn_copy_sizes(lengths, call->size, rank);
    for (int axis = 0; !call->size && axis < rank; axis++)
        TN_TRY(output_length(&lengths[axis], call, axis));
    if (call->residual && !tn_broadcasts_to(call->residual, x->ndim, sizes))
        return tn_fail(TN_ERR_VALUE, "%s: residual is %s but the result is %s", op,
                       TN_SHAPE_TEXT(call->residual), TN_SIZES_TEXT(x->ndim, sizes));
    return TN_OK;
}

/* Borrows a weight as (groups, outputs, inputs, kH, kW). */
static void borrow_grouped(tn_tensor *view, const tn_tensor *weight, int64_t groups,
                           bool transposed) {
    const int64_t each = weight->sizes[0] / groups;
    tn_tensor_borrow(view, weight);
    if (weight->ndim == 3) tn_insert_axis(view, 2, 1, 0);
    view->sizes[0] = groups;
    view->strides[0] = each * weight->strides[0];
    tn_insert_axis(view, transposed ? 2 : 1, each, weight->strides[0]);
    tn_tensor_refresh(view);
}

static tn_window window_of(const tn_conv_call *call) {
    tn_window window = defaults.window;
    for (int axis = 0; axis < call->rank; axis++) {
        window.stride[2 - call->rank + axis] = call->stride[axis];
        window.padding[2 - call->rank + axis] = call->padding[axis];
        window.dilation[2 - call->rank + axis] = call->dilation[axis];
    }
    return window;
}

static void borrow_broadcast(tn_tensor *view, const tn_tensor *t, const tn_tensor *like, int rank) {
    tn_tensor wide;
    tn_tensor_borrow(&wide, t);
    wide.ndim = like->ndim;
    for (int d = 0; d < like->ndim; d++) {
        wide.sizes[d] = like->sizes[d];
        wide.strides[d] = tn_broadcast_stride(t, like->ndim, d);
    }
    tn_tensor_refresh(&wide);
    tn_borrow_images(view, &wide, rank);
}

static tn_status convolve(tn_tensor *result, const tn_conv_call *call, tn_dtype operands) {
    tn_tensor x, y, weight, residual;
    tn_borrow_images(&x, call->x, call->rank);
    tn_borrow_images(&y, result, call->rank);
    if (call->residual) borrow_broadcast(&residual, call->residual, result, call->rank);
    borrow_grouped(&weight, call->weight, call->groups, call->transposed);
    const tn_convolution convolution = {
        .x = &x,
        .weight = &weight,
        .bias = call->bias,
        .residual = call->residual ? &residual : NULL,
        .y = &y,
        .window = window_of(call),
        .activation = tn_fused_activation(call->activation, y.dtype),
        .compute = tn_product_compute_dtype(operands, y.dtype),
        .laid = call->laid && call->laid->count && !call->transposed ? call->laid : NULL,
    };
    TN_TRY(call->transposed ? tn_convolve_transposed(&convolution, call->weight)
                            : tn_backend_of(&y)->windows->convolve(&convolution));
    return tn_apply_unfused_activation(result, call->activation);
}

tn_status tn_convolve(tn_tensor **dst, const tn_conv_call *call) {
    const char *op = call->op;
    const tn_tensor *x = call->x;
    const tn_tensor *const inputs[] = {x, call->weight, call->bias, call->residual, call->laid};
    int64_t sizes[TN_MOST_RANK + 2];
    TN_TRY(tn_convolution_shape(sizes, call));
    tn_dtype operands = x->dtype;
    for (int k = 1; k < 4; k++) operands = tn_promote_with(operands, inputs[k]);
    const tn_dtype dtype =
        call->dtype == TN_DTYPE_AUTO ? tn_widen_for(*dst, operands) : call->dtype;
    TN_TRY(tn_check_activation(op, call->activation, dtype));
    TN_TRY(tn_check_shape(op, dtype, x->ndim, sizes));
    tn_tensor *result;
    if (!*dst && tn_puts_channels_last(call->layout, x, call->rank, dtype)) {
        TN_TRY(tn_check_devices(op, 5, inputs));
        TN_TRY(tn_new_images(&result, x, dtype, sizes, call->rank, true));
    } else {
        TN_TRY(tn_result_begin(&result, op, *dst, dtype, x->ndim, sizes, false, 5, inputs));
    }
    return tn_result_end(dst, result, result->count ? convolve(result, call, operands) : TN_OK);
}

tn_status tn_filter_gradient(tn_tensor **out, const tn_conv_call *call) {
    TN_TRY(tn_check_devices(call->op, 2, (const tn_tensor *[]){call->x, call->weight}));
    tn_tensor x, g, weight, *result;
    tn_borrow_images(&x, call->x, call->rank);
    tn_borrow_images(&g, call->weight, call->rank);
    const tn_dtype compute = tn_compute_dtype(tn_promote_with(x.dtype, &g));
    const int64_t sizes[] = {g.sizes[1], x.sizes[1] / call->groups, call->size[0],
                             call->size[call->rank - 1]};
    TN_TRY(tn_tensor_new_beside(&result, call->x, compute, call->rank + 2, sizes, NULL));
    borrow_grouped(&weight, result, call->groups, false);
    const tn_convolution convolution = {
        .x = &x, .weight = &weight, .y = &g, .window = window_of(call), .compute = compute};
    return tn_result_end(out, result,
                         x.count && g.count
                             ? tn_backend_of(&x)->windows->filter_gradient(&convolution)
                             : tn_fill(result, tn_operand_int(0)));
}

tn_status tn_lay_out_filters(tn_tensor **out, const tn_tensor *weight) {
    const struct tn_conv_backend *windows = tn_backend_of(weight)->windows;
    *out = NULL;
    if (windows->lay_out && weight->count) {
        tn_tensor filters;
        borrow_grouped(&filters, weight, 1, false);
        TN_TRY(windows->lay_out(out, &filters));
    }
    return *out ? TN_OK : tn_tensor_new_beside(out, weight, TN_UINT8, 1, (int64_t[]){0}, NULL);
}

static tn_conv_call call_of(const char *op, const tn_tensor *x, const tn_tensor *weight,
                            const tn_tensor *bias, const tn_conv_options *options) {
    if (!options) options = &defaults;
    tn_conv_call call = {.op = op,
                         .x = x,
                         .weight = weight,
                         .bias = bias,
                         .rank = 2,
                         .groups = options->groups,
                         .activation = options->activation,
                         .dtype = TN_DTYPE_AUTO};
    tn_copy_sizes(call.stride, options->window.stride, 2);
    tn_copy_sizes(call.padding, options->window.padding, 2);
    tn_copy_sizes(call.dilation, options->window.dilation, 2);
    tn_copy_sizes(call.extra, options->extra, 2);
    return call;
}

tn_status tn_conv2d(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                    const tn_tensor *bias, const tn_conv_options *options) {
    const tn_conv_call call = call_of("conv2d", x, weight, bias, options);
    return tn_convolve(dst, &call);
}

tn_status tn_conv_transpose2d(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                              const tn_tensor *bias, const tn_conv_options *options) {
    tn_conv_call call = call_of("conv_transpose2d", x, weight, bias, options);
    call.transposed = true;
    return tn_convolve(dst, &call);
}

/* The residual block */

static const char block_name[] = "fused_residual_block";

static tn_status check_layer(int layer, const tn_tensor *weight, const tn_tensor *bias,
                             int64_t *width) {
    const bool images = weight->ndim == 4;
    const long long takes = weight->sizes[images], gives = weight->sizes[!images];
    const char *unit = images ? "channels" : "features";
    if (takes != *width)
        return tn_fail(TN_ERR_VALUE, "%s: w%d %s takes %lld %s but %s %lld", block_name, layer,
                       TN_SHAPE_TEXT(weight), takes, unit, layer == 1 ? "x has" : "w1 gives",
                       (long long)*width);
    *width = gives;
    if (bias && !tn_has_shape(bias, 1, width))
        return tn_fail(TN_ERR_VALUE, "%s: b%d is %s but w%d %s gives %lld %s", block_name, layer,
                       TN_SHAPE_TEXT(bias), layer, TN_SHAPE_TEXT(weight), gives, unit);
    if (images && !(weight->sizes[2] & weight->sizes[3] & 1))
        return tn_fail(TN_ERR_VALUE, "%s: w%d %s must have odd kernel sizes to keep the shape",
                       block_name, layer, TN_SHAPE_TEXT(weight));
    return TN_OK;
}

static tn_status relu_layer(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                            const tn_tensor *bias, const tn_tensor *residual, tn_dtype dtype) {
    if (weight->ndim == 2)
        return tn_product(
            dst, &(tn_product_call){
                     block_name, x, weight, bias, residual, TN_ACTIVATION_RELU, {dtype, 1}});
    tn_conv_call call = call_of(block_name, x, weight, bias, NULL);
    call.residual = residual;
    call.activation = TN_ACTIVATION_RELU;
    call.dtype = dtype;
    call.layout = TN_LAYOUT_AS_INPUT;
    for (int axis = 0; axis < 2; axis++) call.padding[axis] = weight->sizes[2 + axis] / 2;
    return tn_convolve(dst, &call);
}

tn_status tn_residual_block(tn_tensor **dst, const tn_tensor *x, const tn_tensor *w1,
                            const tn_tensor *w2, const tn_tensor *b1, const tn_tensor *b2) {
    if (w1->ndim != w2->ndim || (w1->ndim != 2 && w1->ndim != 4))
        return tn_fail(TN_ERR_VALUE, "%s: w1 %s and w2 %s must both have 2 axes, or both 4",
                       block_name, TN_SHAPE_TEXT(w1), TN_SHAPE_TEXT(w2));
    if (w1->ndim == 4) TN_TRY(tn_check_images(block_name, x, 2));
    if (x->ndim == 0) return tn_fail(TN_ERR_VALUE, "%s: x must be (..., in), not ()", block_name);
    const int64_t start = x->sizes[x->ndim - (w1->ndim - 1)];
    int64_t width = start;
    TN_TRY(check_layer(1, w1, b1, &width));
    TN_TRY(check_layer(2, w2, b2, &width));
    if (width != start)
        return tn_fail(TN_ERR_VALUE, "%s: w2 %s gives a width of %lld but x %s has %lld",
                       block_name, TN_SHAPE_TEXT(w2), (long long)width, TN_SHAPE_TEXT(x),
                       (long long)start);
    tn_dtype dtype = tn_promote_with(tn_promote_with(x->dtype, w1), w2);
    dtype = tn_promote_with(tn_promote_with(dtype, b1), b2);
    tn_tensor *hidden = NULL;
    TN_TRY(relu_layer(&hidden, x, w1, b1, NULL, tn_compute_dtype(dtype)));
    const tn_status status = relu_layer(dst, hidden, w2, b2, x, dtype);
    tn_tensor_release(hidden);
    return status;
}
