/* Running a transposed convolution that has been checked. */
#ifndef TN_OPS_CONV_TRANSPOSED_H
#define TN_OPS_CONV_TRANSPOSED_H

#include "core/backend/conv_backend.h"

/* `c` is as core/backend/phases.h takes it, and `weight` as the caller gave it. */
tn_status tn_convolve_transposed(const tn_convolution *c, const tn_tensor *weight);

/* The way by one matrix product, for the same arguments, and whether it is the faster. */
bool tn_overlap_add_pays(const tn_convolution *c, const tn_tensor *weight);
tn_status tn_overlap_add(const tn_convolution *c, const tn_tensor *weight);

/* Places [first, end) along an axis of `t`, which may be NULL. */
static inline tn_tensor *tn_borrow_some(tn_tensor *view, const tn_tensor *t, int axis,
                                        int64_t first, int64_t end) {
    if (!t) return NULL;
    tn_tensor_borrow(view, t);
    view->data += first * tn_byte_stride(t, axis);
    view->sizes[axis] = end - first;
    tn_tensor_refresh(view);
    return view;
}

#endif
