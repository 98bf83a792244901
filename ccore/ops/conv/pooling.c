/* Max and average pooling, and their gradients. */
#include "ops/conv/window.h"

static tn_status output_length(int64_t *out, const tn_pool_call *call, int axis) {
    const char *op = call->op;
    const tn_tensor *x = call->x;
    const tn_pooling_options *options = &call->options;
    const int64_t length = x->sizes[x->ndim - 2 + axis], stride = options->window.stride[axis];
    const int64_t padding = options->window.padding[axis], kernel = options->kernel[axis];
    if (length == 0)
        return tn_fail(TN_ERR_VALUE, "%s: the images of x %s are empty", op, TN_SHAPE_TEXT(x));
    if (call->adaptive) {
        if (kernel && length > INT64_MAX / 2 / kernel)
            return tn_fail(TN_ERR_VALUE, "%s: x %s is too large", op, TN_SHAPE_TEXT(x));
        *out = kernel;
        return TN_OK;
    }
    if (padding > kernel / 2)
        return tn_fail(TN_ERR_VALUE, "%s: padding %lld is over half of the kernel size %lld", op,
                       (long long)padding, (long long)kernel);
    const int64_t span = tn_window_span(kernel, options->window.dilation[axis]);
    const int64_t room = length + 2 * padding - span + (options->ceil_mode ? stride - 1 : 0);
    if (room < 0)
        return tn_fail_window_too_large(op, x, tn_axis_name(call->rank, axis), span,
                                        length + 2 * padding);
    *out = room / stride + 1;
    if ((*out - 1) * stride >= length + padding) --*out; /* No window starts in the far padding. */
    return TN_OK;
}

/* Adaptive windows that tile the image are ordinary ones. */
static tn_pooling pooling_of(const tn_pool_call *call, const tn_tensor *x, tn_tensor *y) {
    tn_pooling pooling = {x, y, NULL, call->average, call->adaptive, call->options};
    if (!call->adaptive) return pooling;
    pooling.adaptive = x->sizes[2] % y->sizes[2] || x->sizes[3] % y->sizes[3];
    pooling.options = (tn_pooling_options){.window.dilation = {1, 1}};
    for (int axis = 0; axis < 2; axis++)
        pooling.options.kernel[axis] = pooling.options.window.stride[axis] =
            tn_ceil_div(x->sizes[2 + axis], y->sizes[2 + axis]);
    return pooling;
}

/* Whether the one window is the whole image, which makes the pooling a reduction. */
static bool is_global(const tn_pooling *pooling) {
    const tn_pooling_options *options = &pooling->options;
    for (int axis = 0; axis < 2; axis++)
        if (options->kernel[axis] != pooling->x->sizes[2 + axis] || options->window.padding[axis] ||
            options->window.dilation[axis] != 1)
            return false;
    return !options->divisor && !pooling->adaptive;
}

static tn_status fill(tn_tensor *result, tn_tensor *indices, const tn_pool_call *call) {
    if (result->count == 0) return TN_OK;
    tn_tensor images, y, positions;
    tn_borrow_images(&images, call->x, call->rank);
    tn_borrow_images(&y, result, call->rank);
    tn_pooling pooling = pooling_of(call, &images, &y);
    if (!indices && is_global(&pooling))
        return tn_reduce(&(tn_tensor *){&y}, call->average ? TN_REDUCE_MEAN : TN_REDUCE_MAX,
                         &images, &(tn_reduce_options){2, (int[]){2, 3}, true, TN_DTYPE_AUTO, 0});
    if (indices) tn_borrow_images(pooling.indices = &positions, indices, call->rank);
    return tn_backend_of(&y)->windows->pool(&pooling);
}

tn_status tn_pool_images(tn_tensor **dst, tn_tensor **indices, const tn_pool_call *call) {
    const char *op = call->op;
    const tn_tensor *x = call->x;
    const tn_window *window = &call->options.window;
    const int rank = call->rank, first = 2 - rank;
    TN_TRY(tn_check_images(op, x, rank));
    if (call->adaptive)
        TN_TRY(tn_check_each(op, "output_size", rank, call->options.kernel + first, 0));
    else
        TN_TRY(tn_check_window(op, rank, call->options.kernel + first, window->stride + first,
                               window->padding + first, window->dilation + first));
    if (tn_is_complex(x->dtype))
        return tn_fail(TN_ERR_TYPE, "%s: not defined for %s", op, tn_dtype_name(x->dtype));
    int64_t sizes[4] = {x->sizes[0], x->sizes[1]};
    for (int axis = first; axis < 2; axis++)
        TN_TRY(output_length(&sizes[x->ndim - 2 + axis], call, axis));
    const tn_dtype dtype = call->average && !tn_is_inexact(x->dtype) ? TN_FLOAT64 : x->dtype;
    TN_TRY(tn_check_shape(op, dtype, x->ndim, sizes));
    tn_tensor *result, *positions = NULL;
    if (!*dst && !indices && tn_puts_channels_last(call->layout, x, rank, dtype))
        TN_TRY(tn_new_images(&result, x, dtype, sizes, rank, true));
    else
        TN_TRY(tn_result_begin(&result, op, *dst, dtype, x->ndim, sizes, true, 1, &x));
    tn_status status = TN_OK;
    if (indices) status = tn_tensor_new_beside(&positions, x, TN_INT64, x->ndim, sizes, NULL);
    if (status == TN_OK) status = fill(result, positions, call);
    status = tn_result_end(dst, result, status);
    if (status == TN_OK && indices)
        *indices = positions;
    else
        tn_tensor_release(positions);
    return status;
}

static tn_status spread(tn_tensor *result, const tn_tensor *g, const tn_pool_call *call) {
    if (g->count == 0) return tn_fill(result, tn_operand_int(0));
    const struct tn_conv_backend *windows = tn_backend_of(g)->windows;
    tn_tensor images, y, dx, positions, *maxima = NULL, *indices = NULL;
    tn_borrow_images(&images, call->x, call->rank);
    tn_borrow_images(&y, g, call->rank);
    tn_borrow_images(&dx, result, call->rank);
    tn_pooling pooling = pooling_of(call, &images, &y);
    if (!call->average && windows->wants_indices) {
        TN_TRY(tn_pool_images(&maxima, &indices, call));
        tn_tensor_release(maxima);
        tn_borrow_images(pooling.indices = &positions, indices, call->rank);
    }
    const tn_status status = windows->pooling_gradient(&dx, &pooling);
    tn_tensor_release(indices);
    return status;
}

tn_status tn_pooling_gradient(tn_tensor **out, const tn_tensor *g, const tn_pool_call *call) {
    const tn_tensor *x = call->x;
    TN_TRY(tn_check_devices(call->op, 2, (const tn_tensor *[]){g, x}));
    tn_tensor *result;
    TN_TRY(tn_new_images(&result, x, g->dtype, x->sizes, call->rank,
                         tn_puts_channels_last(call->layout, x, call->rank, g->dtype)));
    return tn_result_end(out, result, spread(result, g, call));
}

tn_status tn_max_pool2d(tn_tensor **dst, tn_tensor **indices, const tn_tensor *x,
                        const tn_pooling_options *options) {
    return tn_pool_images(
        dst, indices, &(tn_pool_call){"max_pool2d", x, 2, false, false, *options, TN_LAYOUT_ROWS});
}

tn_status tn_avg_pool2d(tn_tensor **dst, const tn_tensor *x, const tn_pooling_options *options) {
    return tn_pool_images(
        dst, NULL, &(tn_pool_call){"avg_pool2d", x, 2, true, false, *options, TN_LAYOUT_ROWS});
}
