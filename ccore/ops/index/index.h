/* NumPy's indexing. */
#ifndef TN_OPS_INDEX_H
#define TN_OPS_INDEX_H

#include "core/tensor.h"
#include "tensorn/ops.h"

typedef enum {
    TN_INDEX_INTEGER, /* `start` */
    TN_INDEX_SLICE,   /* Ends beyond the axis are clamped; the step is not 0 or INT64_MIN. */
    TN_INDEX_NEWAXIS,
    TN_INDEX_ELLIPSIS,
    TN_INDEX_TENSOR /* Integers, or a mask. */
} tn_index_kind;

typedef struct {
    tn_index_kind kind;
    int64_t start, stop, step;
    const tn_tensor *tensor;
} tn_index_item;

enum { TN_MAX_INDEX_ITEMS = 2 * TN_MAX_DIMS + 1 };

/* src[items]. A view, unless an item is a tensor, or integers pick one element. */
TN_PACKAGE_API tn_status tn_index_get(tn_tensor **out, const tn_tensor *src, int count,
                                      const tn_index_item *items);

/* target[items] = value, cast as by tn_fill. Nothing is written unless every index on the host is
 * in range. Of the indices on a GPU, the good ones are written, and a later wait fails. */
TN_PACKAGE_API tn_status tn_index_set(tn_tensor *target, int count, const tn_index_item *items,
                                      tn_operand value);

/* As tn_index_set, but adds the value, as often as the items select an element, and in that order.
 * The value must cast by the same_kind rule. Low precision is summed in float32. */
TN_PACKAGE_API tn_status tn_index_accumulate(tn_tensor *target, int count,
                                             const tn_index_item *items, tn_operand value);

/* NumPy's take_along_axis, for tensors with the same number of axes. NULL where the device has no
 * short way, and for any error: tn_index_get, with a range for each other axis, then does it. */
TN_PACKAGE_API tn_tensor *tn_try_take_along(const tn_tensor *src, const tn_tensor *index, int axis);

/* The row-major positions of a mask's true elements. */
TN_PACKAGE_API tn_status tn_mask_positions(tn_tensor **out, const tn_tensor *mask);

#endif
