/* Operations. Shapes broadcast and dtypes promote as in NumPy 2.
 *
 * `out` only receives a result. `dst` is read too: if *dst is NULL it receives a new reference, and
 * otherwise the result is written into *dst, cast by NumPy's same_kind rule. A destination may
 * share memory with an operand; the result is as if every operand had been copied first. */
#ifndef TENSORN_OPS_H
#define TENSORN_OPS_H

#include "tensorn/tensor.h"

/* TN_OP_add, TN_OP_exp, ...: one for each row of op_table.h. */
typedef enum {
#define TN_OP(name, ...) TN_OP_##name,
#include "tensorn/op_table.h"
#undef TN_OP
    TN_OP_COUNT_
} tn_op;

typedef enum {
    TN_SCALAR_BOOL,   /* value.i, 0 or 1 */
    TN_SCALAR_INT,    /* value.i */
    TN_SCALAR_UINT,   /* value.u */
    TN_SCALAR_BIGINT, /* An integer beyond 64 bits, rounded to value.f[0]. */
    TN_SCALAR_FLOAT,  /* value.f[0] */
    TN_SCALAR_COMPLEX /* value.f */
} tn_scalar_kind;

/* A tensor or, where that is NULL, a number. A number is weak: beside a tensor of its own kind or a
 * higher one, it takes that tensor's dtype. */
typedef struct {
    const tn_tensor *tensor;
    tn_scalar_kind kind;
    union {
        int64_t i;
        uint64_t u;
        double f[2];
    } value;
} tn_operand;

static inline tn_operand tn_operand_tensor(const tn_tensor *tensor) {
    tn_operand operand = {tensor, TN_SCALAR_BOOL, {0}};
    return operand;
}

static inline tn_operand tn_operand_int(int64_t value) {
    tn_operand operand = {NULL, TN_SCALAR_INT, {value}};
    return operand;
}

static inline tn_operand tn_operand_float(double value) {
    tn_operand operand = {NULL, TN_SCALAR_FLOAT, {0}};
    operand.value.f[0] = value;
    return operand;
}

/* `operands` has as many entries as the operation takes. */
TN_API tn_status tn_elementwise(tn_tensor **dst, tn_op op, const tn_operand *operands);

/* Writes src, broadcast and cast to any dtype, into target. */
TN_API tn_status tn_copy(tn_tensor *target, const tn_tensor *src);
/* Writes a number or a tensor into target. An integer that the dtype cannot hold is an error. */
TN_API tn_status tn_fill(tn_tensor *target, tn_operand value);
/* A copy in another dtype, with src's order of axes in memory. `saturate` clamps to the dtype's
 * finite range first. */
TN_API tn_status tn_cast(tn_tensor **out, const tn_tensor *src, tn_dtype dtype, bool saturate);
/* A row-major copy. */
TN_API tn_status tn_clone(tn_tensor **out, const tn_tensor *src);
/* A view of src if it is row-major, else a copy that is. */
TN_API tn_status tn_contiguous(tn_tensor **out, const tn_tensor *src);
/* As tn_view, but copies where it has to. */
TN_API tn_status tn_reshape(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes);

/* Join tensors along an axis that they have, or along a new one. */
TN_API tn_status tn_concat(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis);
TN_API tn_status tn_stack(tn_tensor **dst, int64_t count, const tn_tensor *const *parts, int axis);

typedef enum {
    TN_REDUCE_SUM,
    TN_REDUCE_PROD,
    TN_REDUCE_MEAN,
    TN_REDUCE_VAR,
    TN_REDUCE_STD,
    TN_REDUCE_MIN,
    TN_REDUCE_MAX,
    TN_REDUCE_ARGMIN, /* Over several axes, the row-major position among them. */
    TN_REDUCE_ARGMAX,
    TN_REDUCE_ANY,
    TN_REDUCE_ALL,
    TN_REDUCE_LOGSUMEXP,
    TN_REDUCE_NORM /* The square root of the sum of squared magnitudes. */
} tn_reduction;

typedef struct {
    int naxes; /* Negative for all axes. */
    const int *axes;
    bool keepdims;
    tn_dtype dtype; /* Of the result, or TN_DTYPE_AUTO. */
    double ddof;    /* The variance divides by the count less this. */
} tn_reduce_options;

/* NULL options reduce every axis. The bits of the result do not depend on the thread count. */
TN_API tn_status tn_reduce(tn_tensor **dst, tn_reduction reduction, const tn_tensor *src,
                           const tn_reduce_options *options);

#endif
