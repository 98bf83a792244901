/* Operations that carry state along one axis. `dst` is as in ops.h. Low-precision floats are
 * computed in float32 or wider and rounded once. The bits of a result do not depend on the thread
 * count. */
#ifndef TENSORN_ROWS_H
#define TENSORN_ROWS_H

#include "tensorn/ops.h"

/* exp(x) / sum(exp(x)) and its logarithm. Integers become floats as they do in exp. A row that
 * holds NaN or +inf, or nothing but -inf, gives NaNs. */
TN_API tn_status tn_softmax(tn_tensor **dst, const tn_tensor *src, int axis);
TN_API tn_status tn_log_softmax(tn_tensor **dst, const tn_tensor *src, int axis);

/* Along the last axis: (x - mean) / sqrt(variance + eps) * weight + bias, and
 * x / sqrt(mean(x^2) + eps) * weight. `weight` and `bias` are NULL, or vectors as long as that
 * axis; their dtypes do not change the result's, which is that of tn_softmax. */
TN_API tn_status tn_layer_norm(tn_tensor **dst, const tn_tensor *src, const tn_tensor *weight,
                               const tn_tensor *bias, double eps);
TN_API tn_status tn_rms_norm(tn_tensor **dst, const tn_tensor *src, const tn_tensor *weight,
                             double eps);

/* Running sums and products, of src cast to `dtype`. TN_DTYPE_AUTO widens bool and integers to 64
 * bits, unless there is a destination, whose dtype is then promoted with src's. `include_initial`
 * puts 0 or 1 first, which makes the axis one longer. A 0-d src counts as a vector of one element.
 */
TN_API tn_status tn_cumsum(tn_tensor **dst, const tn_tensor *src, int axis, tn_dtype dtype,
                           bool include_initial);
TN_API tn_status tn_cumprod(tn_tensor **dst, const tn_tensor *src, int axis, tn_dtype dtype,
                            bool include_initial);

/* The k largest elements along an axis, largest first, and their int64 indices, as two new
 * references. NaN is greatest; of equal elements the first comes first. */
TN_API tn_status tn_topk(tn_tensor **values, tn_tensor **indices, const tn_tensor *src, int64_t k,
                         int axis);

#endif
