/* A device's part in indexing by tensors. Indices first become offsets, in elements, as a row-major
 * int64 tensor; then one gather or scatter serves every form of index. A device may add short ways
 * for the commonest forms. */
#ifndef TN_CORE_INDEX_BACKEND_H
#define TN_CORE_INDEX_BACKEND_H

#include "core/tensor.h"

/* What a scatter-add adds: for each k, the elements at &values + order[k] * step. */
typedef struct {
    const tn_tensor *offsets; /* Row-major. */
    const tn_tensor *order;   /* If the offsets have been sorted, where each was; else NULL. */
    const tn_tensor *values;  /* In the destination's shape and compute dtype. */
    int64_t step;
} tn_addends;

struct tn_index_backend {
    /* offsets[i] = indices[i] * stride, a negative index counting from `size`. Both are row-major
     * int64 and may be the same tensor. An index outside the axis fails as tn_check_index does,
     * or else gets an offset that gathers 0 and scatters nothing, and a later wait fails. */
    tn_status (*index_offsets)(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride);

    /* For each true element of the mask, in row-major order, the sum of its indices times
     * `strides`. `offsets` has room for just that many. */
    tn_status (*mask_offsets)(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides);

    /* Element by element over the shape of `base`, to which the others broadcast:
     * dst = *(&base + offsets), or *(&base + offsets) = values. Of repeats, the last is kept;
     * `distinct` promises that there are none. */
    tn_status (*gather)(tn_tensor *dst, const tn_tensor *base, const tn_tensor *offsets);
    tn_status (*scatter)(tn_tensor *base, const tn_tensor *offsets, const tn_tensor *values,
                         bool distinct);

    /* Short ways that make no offsets. Each may be NULL, and no tensor is empty. */

    /* As `gather` and `scatter`, with int64 indices into an axis of this size and stride. False if
     * one is outside it; `put`, whose indices are row-major, has then written nothing. `take` may
     * instead leave that to a later wait, as `index_offsets` does. */
    bool (*take)(tn_tensor *dst, const tn_tensor *base, const tn_tensor *indices, int axis,
                 int64_t size, int64_t stride);
    bool (*put)(tn_tensor *base, const tn_tensor *indices, const tn_tensor *values, int64_t size,
                int64_t stride);
    /* dst = src[mask], for a row-major src whose first axes are the mask's. */
    void (*compress)(tn_tensor *dst, const tn_tensor *src, const tn_tensor *mask);
    /* dst[mask] = values, for a dst of the mask's shape whose rows are contiguous. The values are
     * row-major and of its dtype: one, or one for each true element. Neither they nor the mask
     * overlap dst. */
    void (*place)(tn_tensor *dst, const tn_tensor *mask, const tn_tensor *values);

    /* For each offset in turn, adds its values to the elements at &base + offset. Equal offsets
     * are neighbours if base has low precision, or if the device `sorts_addends`. */
    tn_status (*scatter_add)(tn_tensor *base, const tn_addends *addends);
    bool sorts_addends;
};

#endif
