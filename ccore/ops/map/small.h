/* What the short ways for small vectors and matrices ask of their operands. */
#ifndef TN_OPS_SMALL_H
#define TN_OPS_SMALL_H

#include "ops/shared/build.h"
#include "ops/shared/scalar.h"

/* A vector may have any stride. A matrix is not transposed, so that a result is row-major. */
static inline bool tn_is_small_block(const tn_tensor *t) {
    if (t->storage->device.type != TN_DEVICE_CPU || tn_is_narrow(t->dtype) || t->ndim > 2)
        return false;
    return t->ndim < 2 || t->sizes[0] == 1 || t->sizes[1] == 1 || !t->strides[0] ||
           tn_abs(t->strides[1]) <= tn_abs(t->strides[0]);
}

/* Many short rows are left to a plan, which packs them. */
static inline bool tn_is_small_work(int ndim, const int64_t *sizes, int cost) {
    const int64_t rows = ndim == 2 ? sizes[0] : 1, cols = ndim ? sizes[ndim - 1] : 1;
    return rows > 0 && cols > 0 && rows <= TN_SMALL_WORK && cols <= TN_SMALL_WORK &&
           rows * cols * cost <= TN_SMALL_WORK && (rows <= 16 || cols >= 16);
}

/* A number as a 0-d tensor without a storage, for a back end's `small` entries alone. */
typedef struct {
    double element[2];
    tn_tensor tensor;
} tn_held_number;

/* NULL if the dtype cannot hold the number. */
static inline const tn_tensor *tn_hold_number(tn_held_number *held, tn_dtype dtype,
                                              const tn_operand *number) {
    held->tensor.dtype = dtype;
    held->tensor.ndim = 0;
    held->tensor.data = (char *)held->element;
    return tn_scalar_store(held->element, dtype, number, "") == TN_OK ? &held->tensor : NULL;
}

#endif
