/* Arithmetic on single elements, as a program's loops over scalars do it. */
#ifndef TN_OPS_ELEMENT_H
#define TN_OPS_ELEMENT_H

#include "core/spares.h"
#include "tensorn/ops.h"

/* A real element: a float is held as a double, and an integer with its sign extended. A Python
 * number is weak, and has the dtype float64 or int64. */
typedef struct {
    tn_dtype dtype;
    bool weak;
    union {
        int64_t i;
        double f;
    };
} tn_element;

/* False for a dtype that has no short way. */
static inline bool tn_element_load(tn_element *e, tn_dtype dtype, const void *data) {
    e->dtype = dtype;
    e->weak = false;
    if (dtype == TN_FLOAT64 || dtype == TN_INT64) {
        __builtin_memcpy(&e->i, data, sizeof e->i);
        return true;
    }
    switch (dtype) {
    case TN_FLOAT32: e->f = *(const float *)data; return true;
    case TN_INT32: e->i = *(const int32_t *)data; return true;
    case TN_INT16: e->i = *(const int16_t *)data; return true;
    case TN_INT8: e->i = *(const int8_t *)data; return true;
    case TN_UINT32: e->i = *(const uint32_t *)data; return true;
    case TN_UINT16: e->i = *(const uint16_t *)data; return true;
    case TN_UINT8: e->i = *(const uint8_t *)data; return true;
    case TN_BOOL: e->i = *(const uint8_t *)data != 0; return true;
    default: return false;
    }
}

static inline void tn_element_copy(void *to, const void *from, tn_dtype dtype) {
    const int64_t size = tn_itemsize(dtype);
    if (size == 8)
        __builtin_memmove(to, from, 8);
    else if (size == 4)
        __builtin_memmove(to, from, 4);
    else if (size == 1)
        __builtin_memmove(to, from, 1);
    else
        __builtin_memmove(to, from, (size_t)size);
}

/* What tn_elementwise gives for two 0-d operands of which one at most is weak, in a spare tensor.
 * NULL for the operations, dtypes and values that it leaves to that, which include every error. */
TN_PACKAGE_API tn_tensor *tn_element_op(tn_op op, const tn_element *x, const tn_element *y);

#endif
