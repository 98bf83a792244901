/* What convolution and pooling share: images with or without a batch axis, and a window's checks.
 */
#ifndef TN_OPS_WINDOW_H
#define TN_OPS_WINDOW_H

#include "core/backend/conv_backend.h"
#include "ops/gemm/product_rules.h"

/* A convolution with everything that can ride on it. The transpose takes no residual. */
typedef struct {
    const char *op;
    const tn_tensor *x, *weight, *bias, *residual;
    bool transposed;
    tn_dtype dtype; /* Of the result: TN_DTYPE_AUTO, or of the operands' kind or a higher one. */
    tn_conv_options options;
} tn_conv_call;

TN_PACKAGE_API tn_status tn_convolve(tn_tensor **dst, const tn_conv_call *call);

/* Borrows t as (N, C, H, W); t has those axes, or the last three. */
static inline void tn_borrow_images(tn_tensor *view, const tn_tensor *t) {
    tn_tensor_borrow(view, t);
    view->ndim = 4;
    for (int d = 0; d < 4; d++) {
        const int axis = d - 4 + t->ndim;
        view->sizes[d] = axis < 0 ? 1 : t->sizes[axis];
        view->strides[d] = axis < 0 ? 0 : t->strides[axis];
    }
}

/* With these bounds, no position in an image overflows. */
static inline tn_status tn_check_images(const char *op, const tn_tensor *x) {
    if (x->ndim != 3 && x->ndim != 4)
        return tn_fail(TN_ERR_VALUE, "%s: x must be (N, C, H, W) or (C, H, W), not %s", op,
                       TN_SHAPE_TEXT(x));
    if (tn_max(x->sizes[x->ndim - 2], x->sizes[x->ndim - 1]) > INT64_C(1) << 60)
        return tn_fail(TN_ERR_VALUE, "%s: x %s is too large", op, TN_SHAPE_TEXT(x));
    return TN_OK;
}

static inline tn_status tn_check_pair(const char *op, const char *name, const int64_t *pair,
                                      int64_t least) {
    if (tn_min(pair[0], pair[1]) >= least && tn_max(pair[0], pair[1]) <= 1 << 30) return TN_OK;
    return tn_fail(TN_ERR_VALUE, "%s: %s must be from %lld to 2**30, not %s", op, name,
                   (long long)least, TN_SIZES_TEXT(2, pair));
}

static inline tn_status tn_check_window(const char *op, const tn_window *window,
                                        const int64_t *kernel) {
    TN_TRY(tn_check_pair(op, "the kernel size", kernel, 1));
    TN_TRY(tn_check_pair(op, "stride", window->stride, 1));
    TN_TRY(tn_check_pair(op, "padding", window->padding, 0));
    return tn_check_pair(op, "dilation", window->dilation, 1);
}

/* From a window's first cell to its last, inclusive. */
static inline int64_t tn_window_span(const tn_window *window, const int64_t *kernel, int axis) {
    return (kernel[axis] - 1) * window->dilation[axis] + 1;
}

static inline tn_status tn_fail_window_too_large(const char *op, const tn_tensor *x, int axis,
                                                 int64_t span, int64_t padded) {
    return tn_fail(TN_ERR_VALUE,
                   "%s: the kernel spans a %s of %lld, but x %s has %lld with padding", op,
                   axis ? "width" : "height", (long long)span, TN_SHAPE_TEXT(x), (long long)padded);
}

#endif
