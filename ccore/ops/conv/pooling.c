/* max_pool2d and avg_pool2d. */
#include "ops/conv/window.h"

static tn_status output_length(int64_t *out, const char *op, const tn_tensor *x,
                               const tn_pooling_options *options, int axis) {
    const int64_t length = x->sizes[x->ndim - 2 + axis], stride = options->window.stride[axis];
    const int64_t padding = options->window.padding[axis];
    const int64_t span = tn_window_span(&options->window, options->kernel, axis);
    if (length == 0)
        return tn_fail(TN_ERR_VALUE, "%s: the images of x %s are empty", op, TN_SHAPE_TEXT(x));
    if (padding > options->kernel[axis] / 2)
        return tn_fail(TN_ERR_VALUE, "%s: padding %lld is over half of the kernel size %lld", op,
                       (long long)padding, (long long)options->kernel[axis]);
    const int64_t room = length + 2 * padding - span + (options->ceil_mode ? stride - 1 : 0);
    if (room < 0) return tn_fail_window_too_large(op, x, axis, span, length + 2 * padding);
    *out = room / stride + 1;
    if ((*out - 1) * stride >= length + padding) --*out; /* No window starts in the far padding. */
    return TN_OK;
}

/* Whether the one window is the whole image, which makes the pooling a reduction. */
static bool is_global(const tn_tensor *images, const tn_pooling_options *options) {
    for (int axis = 0; axis < 2; axis++)
        if (options->kernel[axis] != images->sizes[2 + axis] || options->window.padding[axis] ||
            options->window.dilation[axis] != 1)
            return false;
    return !options->divisor;
}

static tn_status fill(tn_tensor *result, tn_tensor *indices, const tn_tensor *x, bool average,
                      const tn_pooling_options *options) {
    if (result->count == 0) return TN_OK;
    tn_tensor images, y, positions;
    tn_borrow_images(&images, x);
    tn_borrow_images(&y, result);
    if (!indices && is_global(&images, options))
        return tn_reduce(&(tn_tensor *){&y}, average ? TN_REDUCE_MEAN : TN_REDUCE_MAX, &images,
                         &(tn_reduce_options){2, (int[]){2, 3}, true, TN_DTYPE_AUTO, 0});
    if (indices) tn_borrow_images(&positions, indices);
    return tn_backend_of(x)->windows->pool(
        &(tn_pooling){&images, &y, indices ? &positions : NULL, average, *options});
}

static tn_status pool(tn_tensor **dst, tn_tensor **indices, const tn_tensor *x, bool average,
                      const tn_pooling_options *options) {
    const char *op = average ? "avg_pool2d" : "max_pool2d";
    TN_TRY(tn_check_images(op, x));
    TN_TRY(tn_check_window(op, &options->window, options->kernel));
    if (tn_is_complex(x->dtype))
        return tn_fail(TN_ERR_TYPE, "%s: not defined for %s", op, tn_dtype_name(x->dtype));
    int64_t sizes[4] = {x->sizes[0], x->sizes[1]};
    for (int axis = 0; axis < 2; axis++)
        TN_TRY(output_length(&sizes[x->ndim - 2 + axis], op, x, options, axis));
    const tn_dtype dtype = average && !tn_is_inexact(x->dtype) ? TN_FLOAT64 : x->dtype;
    tn_tensor *result, *positions = NULL;
    TN_TRY(tn_result_begin(&result, op, *dst, dtype, x->ndim, sizes, true, 1, &x));
    tn_status status = TN_OK;
    if (indices) status = tn_tensor_new_beside(&positions, x, TN_INT64, x->ndim, sizes, NULL);
    if (status == TN_OK) status = fill(result, positions, x, average, options);
    status = tn_result_end(dst, result, status);
    if (status == TN_OK && indices)
        *indices = positions;
    else
        tn_tensor_release(positions);
    return status;
}

tn_status tn_max_pool2d(tn_tensor **dst, tn_tensor **indices, const tn_tensor *x,
                        const tn_pooling_options *options) {
    return pool(dst, indices, x, false, options);
}

tn_status tn_avg_pool2d(tn_tensor **dst, const tn_tensor *x, const tn_pooling_options *options) {
    return pool(dst, NULL, x, true, options);
}
