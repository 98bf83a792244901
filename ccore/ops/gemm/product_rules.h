/* The rules for dtypes and activations that all products share. */
#ifndef TN_OPS_PRODUCT_RULES_H
#define TN_OPS_PRODUCT_RULES_H

#include "core/backend/product_backend.h"
#include "ops/shared/result.h"

/* The dtype of the sums, where the operands promote to `operands`. */
static inline tn_dtype tn_product_compute_dtype(tn_dtype operands, tn_dtype result) {
    if (!tn_is_inexact(result)) return tn_itemsize(result) == 8 ? TN_UINT64 : TN_UINT32;
    if (operands == result) return tn_compute_dtype(result);
    return tn_dtype_promote(tn_compute_dtype(operands), tn_compute_dtype(result));
}

/* The dtype of a product whose own is `dtype`: widened to hold its destination's, which may be
 * NULL, so that the sums neither wrap nor are rounded on their way there. Real sums stay real. */
static inline tn_dtype tn_widen_for(const tn_tensor *dst, tn_dtype dtype) {
    if (!dst || dst->dtype == dtype || !tn_casts_same_kind(dst->dtype, dtype)) return dtype;
    const tn_dtype held = tn_is_complex(dtype) ? dst->dtype : tn_real_dtype(dst->dtype);
    const tn_dtype wider = tn_dtype_promote(dtype, held);
    return tn_casts_same_kind(dst->dtype, wider) ? wider : dtype;
}

/* `t` may be NULL. */
static inline tn_dtype tn_promote_with(tn_dtype dtype, const tn_tensor *t) {
    return t && t->dtype != dtype ? tn_dtype_promote(dtype, t->dtype) : dtype;
}

static inline tn_status tn_check_activation(const char *op, tn_activation activation,
                                            tn_dtype dtype) {
    if (activation == TN_ACTIVATION_NONE) return TN_OK;
    if ((unsigned)activation >= TN_ACTIVATION_COUNT_)
        return tn_fail(TN_ERR_VALUE, "%s: %d is not an activation", op, (int)activation);
    if (tn_is_complex(dtype) || (!tn_is_inexact(dtype) && activation != TN_ACTIVATION_RELU))
        return tn_fail(TN_ERR_TYPE, "%s: this activation needs real floats, not %s", op,
                       tn_dtype_name(dtype));
    return TN_OK;
}

/* An integer's sign is known only once it has wrapped to its dtype, so its relu is a second pass.
 * These give the part of the activation that a back end applies, and apply the rest. */
static inline tn_activation tn_fused_activation(tn_activation activation, tn_dtype dtype) {
    return tn_is_inexact(dtype) ? activation : TN_ACTIVATION_NONE;
}

static inline tn_status tn_apply_unfused_activation(tn_tensor *result, tn_activation activation) {
    if (tn_fused_activation(activation, result->dtype) == activation) return TN_OK;
    const tn_operand operand = tn_operand_tensor(result);
    return tn_elementwise(&result, TN_OP_relu, &operand);
}

/* A product with everything that can ride on it, under the name `op`. */
typedef struct {
    const char *op;
    const tn_tensor *a, *b;
    const tn_tensor *bias;     /* (n,) or NULL; the caller has checked its shape. */
    const tn_tensor *residual; /* Likewise, with the result's shape. */
    tn_activation activation;
    tn_matmul_options options;
} tn_product_call;

TN_PACKAGE_API tn_status tn_product(tn_tensor **dst, const tn_product_call *call);

/* Checks the shapes in a call of linear whose weight is (outputs, inputs), however that is stored.
 * If there is a residual, `spread` borrows it, broadcast to the result's shape. */
TN_PACKAGE_API tn_status tn_check_linear(tn_tensor *spread, const tn_tensor *x, int64_t outputs,
                                         int64_t inputs, const tn_linear_options *options);

/* How many of a weight's output features go in a panel on its device; 0 if it is best left plain.
 */
TN_PACKAGE_API int64_t tn_panel_width(const tn_tensor *weight);

/* linear with a weight in contiguous panels of shape (count, in, tn_panel_width). */
TN_PACKAGE_API tn_status tn_packed_linear(tn_tensor **dst, const tn_tensor *x,
                                          const tn_tensor *panels, int64_t outputs,
                                          const tn_linear_options *options);

#endif
