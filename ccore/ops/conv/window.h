/* What convolution and pooling share: their calls, images of any rank with or without a batch axis,
 * and a window's checks. A layer's `rank` counts the axes that its window slides along. */
#ifndef TN_OPS_WINDOW_H
#define TN_OPS_WINDOW_H

#include "core/backend/conv_backend.h"
#include "ops/gemm/product_rules.h"

enum { TN_MOST_RANK = 3 };

/* How a new result lies. Its channels go last only where the device gains by that. */
typedef enum { TN_LAYOUT_ROWS, TN_LAYOUT_AS_INPUT, TN_LAYOUT_CHANNELS_LAST } tn_image_layout;

/* A convolution with everything that can ride on it. Each array has `rank` entries. */
typedef struct {
    const char *op;
    const tn_tensor *x, *weight, *bias;
    const tn_tensor *residual; /* It broadcasts to the result. */
    const tn_tensor *laid;     /* From tn_lay_out_filters for this weight, or NULL. */
    int rank;
    bool transposed;
    int64_t stride[TN_MOST_RANK], padding[TN_MOST_RANK], dilation[TN_MOST_RANK];
    int64_t extra[TN_MOST_RANK]; /* As in tn_conv_options. */
    const int64_t *size;         /* Of the result's images, in place of the usual; or NULL. */
    int64_t groups;
    tn_activation activation;
    tn_dtype dtype; /* Of the result: TN_DTYPE_AUTO, or of the operands' kind or a higher one. */
    tn_image_layout layout;
} tn_conv_call;

/* Checks a call, and gives the sizes of its result, which has as many axes as x. */
TN_PACKAGE_API tn_status tn_convolution_shape(int64_t *sizes, const tn_conv_call *call);

/* For a rank of 1 or 2. */
TN_PACKAGE_API tn_status tn_convolve(tn_tensor **dst, const tn_conv_call *call);

/* The gradient for the weight of a convolution of x, in the dtype of its sums. The call's `weight`
 * is the gradient of the result, and its `size` that of the kernel. */
TN_PACKAGE_API tn_status tn_filter_gradient(tn_tensor **out, const tn_conv_call *call);

/* A weight in the forms that its device's kernels read. It is empty if they need none. */
TN_PACKAGE_API tn_status tn_lay_out_filters(tn_tensor **out, const tn_tensor *weight);

/* With a rank of 1, the first of each pair in `options` is that of a window over one row. */
typedef struct {
    const char *op;
    const tn_tensor *x;
    int rank;
    bool average;
    bool adaptive; /* The kernel's size is then that of the result; see tn_pooling. */
    tn_pooling_options options;
    tn_image_layout layout;
} tn_pool_call;

TN_PACKAGE_API tn_status tn_pool_images(tn_tensor **dst, tn_tensor **indices,
                                        const tn_pool_call *call);

/* The gradient for x, from that of the result. An average reads only the shape of x. */
TN_PACKAGE_API tn_status tn_pooling_gradient(tn_tensor **out, const tn_tensor *g,
                                             const tn_pool_call *call);

/* Borrows t as (N, C, H, W), for a rank of 1 or 2. */
static inline void tn_borrow_images(tn_tensor *view, const tn_tensor *t, int rank) {
    tn_tensor_borrow(view, t);
    if (t->ndim == rank + 1) tn_insert_axis(view, 0, 1, 0);
    if (rank == 1) tn_insert_axis(view, 2, 1, 0);
}

static inline int tn_channel_axis(const tn_tensor *t, int rank) { return t->ndim - rank - 1; }

/* Whether a new result of this dtype is to have its channels last. */
static inline bool tn_puts_channels_last(tn_image_layout layout, const tn_tensor *x, int rank,
                                         tn_dtype dtype) {
    tn_tensor images;
    tn_borrow_images(&images, x, rank);
    return (layout == TN_LAYOUT_CHANNELS_LAST ||
            (layout == TN_LAYOUT_AS_INPUT && tn_channels_are_last(&images))) &&
           tn_backend_of(x)->windows->likes_channels_last(dtype);
}

/* New images on the device of `like`, and with as many axes. */
static inline tn_status tn_new_images(tn_tensor **out, const tn_tensor *like, tn_dtype dtype,
                                      const int64_t *sizes, int rank, bool channels_last) {
    const int channels = tn_channel_axis(like, rank);
    int order[TN_MOST_RANK + 2];
    for (int d = 0; d < like->ndim; d++)
        order[d] = d < channels ? d : d + 1 < like->ndim ? d + 1 : channels;
    return tn_tensor_new_beside(out, like, dtype, like->ndim, sizes, channels_last ? order : NULL);
}

static inline const char *tn_axis_name(int rank, int axis) {
    return rank == 1 ? "length" : (const char *[]){"width", "height", "depth"}[rank - 1 - axis];
}

/* With these bounds, no position in an image overflows. */
static inline tn_status tn_check_images(const char *op, const tn_tensor *x, int rank) {
    const char *axes = (const char *[]){"L", "H, W", "D, H, W"}[rank - 1];
    if (x->ndim != rank + 1 && x->ndim != rank + 2)
        return tn_fail(TN_ERR_VALUE, "%s: x must be (N, C, %s) or (C, %s), not %s", op, axes, axes,
                       TN_SHAPE_TEXT(x));
    for (int d = x->ndim - rank; d < x->ndim; d++)
        if (x->sizes[d] > INT64_C(1) << 60)
            return tn_fail(TN_ERR_VALUE, "%s: x %s is too large", op, TN_SHAPE_TEXT(x));
    return TN_OK;
}

static inline tn_status tn_check_each(const char *op, const char *name, int rank,
                                      const int64_t *values, int64_t least) {
    for (int axis = 0; axis < rank; axis++)
        if (values[axis] < least || values[axis] > 1 << 30)
            return tn_fail(TN_ERR_VALUE, "%s: %s must be from %lld to 2**30, not %s", op, name,
                           (long long)least, TN_SIZES_TEXT(rank, values));
    return TN_OK;
}

static inline tn_status tn_check_window(const char *op, int rank, const int64_t *kernel,
                                        const int64_t *stride, const int64_t *padding,
                                        const int64_t *dilation) {
    TN_TRY(tn_check_each(op, "the kernel size", rank, kernel, 1));
    TN_TRY(tn_check_each(op, "stride", rank, stride, 1));
    TN_TRY(tn_check_each(op, "padding", rank, padding, 0));
    return tn_check_each(op, "dilation", rank, dilation, 1);
}

/* From a window's first cell to its last, inclusive. */
static inline int64_t tn_window_span(int64_t taps, int64_t dilation) {
    return (taps - 1) * dilation + 1;
}

static inline tn_status tn_fail_window_too_large(const char *op, const tn_tensor *x,
                                                 const char *axis, int64_t span, int64_t padded) {
    return tn_fail(TN_ERR_VALUE,
                   "%s: the kernel spans a %s of %lld, but x %s has %lld with padding", op, axis,
                   (long long)span, TN_SHAPE_TEXT(x), (long long)padded);
}

#endif
