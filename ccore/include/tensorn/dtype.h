/* Element types, and NumPy 2's rules for combining them. */
#ifndef TENSORN_DTYPE_H
#define TENSORN_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensorn/status.h"

/* In the order of NumPy's same_kind rule: a cast to a later kind is allowed, to an earlier not. */
typedef enum { TN_KIND_BOOL, TN_KIND_UINT, TN_KIND_INT, TN_KIND_FLOAT, TN_KIND_COMPLEX } tn_kind;

/* X(constant, name, kind, bytes). New dtypes go at the end. */
#define TN_DTYPES(X)                                     \
    X(TN_BOOL, bool, TN_KIND_BOOL, 1)                    \
    X(TN_INT8, int8, TN_KIND_INT, 1)                     \
    X(TN_INT16, int16, TN_KIND_INT, 2)                   \
    X(TN_INT32, int32, TN_KIND_INT, 4)                   \
    X(TN_INT64, int64, TN_KIND_INT, 8)                   \
    X(TN_UINT8, uint8, TN_KIND_UINT, 1)                  \
    X(TN_UINT16, uint16, TN_KIND_UINT, 2)                \
    X(TN_UINT32, uint32, TN_KIND_UINT, 4)                \
    X(TN_UINT64, uint64, TN_KIND_UINT, 8)                \
    X(TN_FLOAT32, float32, TN_KIND_FLOAT, 4)             \
    X(TN_FLOAT64, float64, TN_KIND_FLOAT, 8)             \
    X(TN_COMPLEX64, complex64, TN_KIND_COMPLEX, 8)       \
    X(TN_COMPLEX128, complex128, TN_KIND_COMPLEX, 16)    \
    X(TN_FLOAT16, float16, TN_KIND_FLOAT, 2)             \
    X(TN_BFLOAT16, bfloat16, TN_KIND_FLOAT, 2)           \
    X(TN_FLOAT8_E4M3FN, float8_e4m3fn, TN_KIND_FLOAT, 1) \
    X(TN_FLOAT8_E5M2, float8_e5m2, TN_KIND_FLOAT, 1)     \
    X(TN_TF32, tf32, TN_KIND_FLOAT, 4)

#define TN_DTYPE_CONSTANT_(constant, name, kind, bytes) constant,
typedef enum {
    TN_DTYPE_AUTO = -1, /* Where a call takes a result dtype: let the operands decide. */
    TN_DTYPES(TN_DTYPE_CONSTANT_) TN_DTYPE_COUNT_
} tn_dtype;

/* For a value that is no dtype, these give "invalid" and 0. */
TN_API const char *tn_dtype_name(tn_dtype dtype);
TN_API size_t tn_dtype_size(tn_dtype dtype);

/* The dtype of a + b, or TN_DTYPE_AUTO if either is no dtype. */
TN_API tn_dtype tn_dtype_promote(tn_dtype a, tn_dtype b);

#endif
