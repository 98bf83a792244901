/* Numbers as operands: how they promote, and how they become elements. */
#ifndef TN_OPS_SCALAR_H
#define TN_OPS_SCALAR_H

#include "core/dtype.h"
#include "tensorn/ops.h"

static inline bool tn_scalar_is_integer(tn_scalar_kind kind) {
    return kind != TN_SCALAR_BOOL && kind < TN_SCALAR_FLOAT;
}

/* The dtype of a tensor and a weak number together; with TN_DTYPE_AUTO, of the number alone. */
TN_PACKAGE_API tn_dtype tn_promote_scalar(tn_dtype dtype, tn_scalar_kind kind);

/* For an integer number and dtype: -1 if it is below the dtype's range, 1 if above, else 0. */
int tn_scalar_outside(const tn_operand *number, tn_dtype dtype);

/* The lowest (side -1) or highest (side 1) value of an integer dtype. */
static inline tn_operand tn_integer_limit(tn_dtype dtype, int side) {
    if (side < 0) return tn_operand_int(tn_integer_min(dtype));
    return (tn_operand){.kind = TN_SCALAR_UINT, .value.u = tn_integer_max(dtype)};
}

/* A real number, rounded to a narrow dtype. One that would overflow it is left as it is. */
tn_operand tn_scalar_rounded(const tn_operand *number, tn_dtype narrow);

/* Whether a number is a real power of two, whose inverse any float dtype that we compute in holds.
 * Multiplying by that gives a division's bits, in less time. */
bool tn_scalar_invert(tn_operand *inverse, const tn_operand *number);

/* Writes a number as one element of a dtype that is not narrow, truncating a float to an integer.
 * Fails if an integer dtype cannot hold it, or a real one is given a complex number. */
tn_status tn_scalar_store(void *element, tn_dtype dtype, const tn_operand *number, const char *op);

#endif
