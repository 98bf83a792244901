/* Walks several strided operands together, whatever the device. */
#ifndef TN_CORE_ITER_H
#define TN_CORE_ITER_H

#include "core/tensor.h"

enum { TN_MAX_OPERANDS = 32 };

/* Axis 0 is the fastest. Strides are in bytes. */
typedef struct {
    int ndim, operands;
    int64_t sizes[TN_MAX_DIMS + 1];
    char *data[TN_MAX_OPERANDS];
    int64_t strides[TN_MAX_DIMS + 1][TN_MAX_OPERANDS];
} tn_iter;

/* Broadcasts the operands to a shape that is not empty, and takes those of `axes` that are longer
 * than 1, in row-major order. Pass TN_ALL_AXES for the whole shape. */
#define TN_ALL_AXES (~(tn_axes)0)
void tn_iter_init(tn_iter *iter, int ndim, const int64_t *sizes, tn_axes axes, int operands,
                  const tn_tensor *const *tensors);

/* Orders the axes by stride. Where operands disagree, the earlier one decides. */
void tn_iter_sort(tn_iter *iter);

/* Joins neighbouring axes that every operand steps through evenly, then pads with axes of size 1
 * to at least `least` axes. The order of the walk stays the same. */
void tn_iter_merge(tn_iter *iter, int least);

/* Makes axis `from` axis `to`, shifting those between. */
void tn_iter_move_axis(tn_iter *iter, int to, int from);

/* Makes `part` the walk of `length` steps of one axis of `whole`, from `first` on. */
void tn_iter_narrow(tn_iter *part, const tn_iter *whole, int axis, int64_t first, int64_t length);

/* The product of the sizes from axis `first` on. */
static inline int64_t tn_iter_count(const tn_iter *iter, int first) {
    int64_t count = 1;
    for (int d = first; d < iter->ndim; d++) count *= iter->sizes[d];
    return count;
}

/* A position among the axes from `first` on, with each operand's offset in bytes. */
typedef struct {
    int first;
    int64_t index[TN_MAX_DIMS + 1];
    int64_t offset[TN_MAX_OPERANDS];
} tn_cursor;

void tn_cursor_seek(tn_cursor *cursor, const tn_iter *iter, int first, int64_t position);

/* After the last position it wraps round to the first. */
static inline void tn_cursor_next(tn_cursor *cursor, const tn_iter *iter) {
    for (int d = cursor->first; d < iter->ndim; d++) {
        const bool wraps = ++cursor->index[d] == iter->sizes[d];
        const int64_t steps = wraps ? 1 - iter->sizes[d] : 1;
        for (int k = 0; k < iter->operands; k++) cursor->offset[k] += steps * iter->strides[d][k];
        if (!wraps) return;
        cursor->index[d] = 0;
    }
}

#endif
