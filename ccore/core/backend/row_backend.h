/* A device's operations along one axis, and the others that a network's training needs. Every
 * tensor is row-major, unless it is said otherwise. A call that fails has written nothing. */
#ifndef TN_CORE_ROW_BACKEND_H
#define TN_CORE_ROW_BACKEND_H

#include "core/backend/layer_settings.h"
#include "core/tensor.h"

/* A tensor as `outer` slabs, each of `length` steps along the axis, of `inner` elements each. */
typedef struct {
    int64_t outer, length, inner;
} tn_slabs;

/* A 0-d tensor has one slab of one element. */
static inline tn_slabs tn_slabs_of(const tn_tensor *t, int axis) {
    tn_slabs slabs = {1, 1, 1};
    for (int i = 0; i < t->ndim; i++)
        *(i < axis ? &slabs.outer : i == axis ? &slabs.length : &slabs.inner) *= t->sizes[i];
    return slabs;
}

typedef enum { TN_SOFTMAX, TN_LOG_SOFTMAX, TN_LAYER_NORM, TN_RMS_NORM } tn_normalizer;

static inline bool tn_is_softmax(tn_normalizer kind) { return kind <= TN_LOG_SOFTMAX; }

typedef struct {
    tn_normalizer kind;
    int axis;                       /* The last one, except in a softmax. */
    const tn_tensor *weight, *bias; /* NULL, or of one dtype: see `reads_narrow_weights`. */
    double eps;
} tn_normalization;

struct tn_row_backend {
    /* dst has src's shape and real float dtype, and may be src itself. */
    tn_status (*normalize)(tn_tensor *dst, const tn_tensor *src, const tn_normalization *how);
    /* dst's dtype holds src's. Where dst's axis is one longer, its first step is left alone. */
    tn_status (*scan)(tn_tensor *dst, const tn_tensor *src, int axis, bool product);
    /* k is the length of the results' axis. src is real. */
    tn_status (*topk)(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis);
    /* Whether a norm's weight and bias may have src's dtype. They may always have its compute
     * dtype. */
    bool reads_narrow_weights;

    /* In each of these, the tensors of the input's shape have one real float dtype. */

    /* src has any strides but for its last axis. */
    tn_status (*rotate)(tn_tensor *dst, const tn_tensor *src, const tn_rotation *how);
    tn_status (*drop)(tn_tensor *dst, const tn_tensor *src, const tn_dropping *how);
    /* From the result y of a softmax or of its logarithm, and y's gradient. */
    tn_status (*softmax_gradient)(tn_tensor *dst, const tn_tensor *y, const tn_tensor *g, int axis,
                                  bool log);
    tn_status (*group_norm)(tn_tensor *dst, const tn_tensor *src, const tn_grouping *how);
    /* `sums` is (2, blocks, channels) in the compute dtype: what each block of samples adds to the
     * gradients of the weight and of the bias. It or dst may be NULL. */
    tn_status (*norm_gradient)(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src,
                               const tn_tensor *g, const tn_grouping *how);
    /* May be NULL. As `norm_gradient`, or without g as `group_norm`, for tensors whose channels are
     * their fastest axis, and `run` over 1. Where it is not `done`, what it wrote means nothing. */
    tn_status (*channels_last_norm)(bool *done, tn_tensor *dst, tn_tensor *sums,
                                    const tn_tensor *src, const tn_tensor *g,
                                    const tn_grouping *how);
    /* `notes` has room for a tn_loss_notes. A wrong label fails at once, or else at a later wait.
     */
    tn_status (*cross_entropy)(tn_tensor *loss, tn_tensor *notes, const tn_tensor *logits,
                               const tn_labelling *how);
    /* g has the loss's shape, and the compute dtype. */
    tn_status (*cross_entropy_gradient)(tn_tensor *dst, const tn_tensor *notes,
                                        const tn_tensor *logits, const tn_tensor *g,
                                        const tn_labelling *how);
    /* A GPU that fails may have updated some. */
    tn_status (*update)(int64_t count, const tn_update *updates, const tn_optimizer *how);
};

#endif
