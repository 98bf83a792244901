/* Facts about dtypes. Unlike the public functions, these trust their arguments. */
#ifndef TN_CORE_DTYPE_H
#define TN_CORE_DTYPE_H

#include "core/common.h"
#include "tensorn/dtype.h"

static inline bool tn_dtype_is_valid(tn_dtype dtype) { return (unsigned)dtype < TN_DTYPE_COUNT_; }

static inline int64_t tn_itemsize(tn_dtype dtype) {
#define TN_ROW(constant, name, kind, bytes) bytes,
    static const uint8_t sizes[] = {TN_DTYPES(TN_ROW)};
#undef TN_ROW
    return sizes[dtype];
}

static inline tn_kind tn_kind_of(tn_dtype dtype) {
#define TN_ROW(constant, name, kind, bytes) kind,
    static const uint8_t kinds[] = {TN_DTYPES(TN_ROW)};
#undef TN_ROW
    return (tn_kind)kinds[dtype];
}

static inline bool tn_is_complex(tn_dtype dtype) { return tn_kind_of(dtype) == TN_KIND_COMPLEX; }
static inline bool tn_is_inexact(tn_dtype dtype) { return tn_kind_of(dtype) >= TN_KIND_FLOAT; }
static inline bool tn_is_integer(tn_dtype dtype) {
    return dtype != TN_BOOL && !tn_is_inexact(dtype);
}

/* The five low-precision floats, which are stored but never computed in. */
static inline bool tn_is_narrow(tn_dtype dtype) { return dtype >= TN_FLOAT16 && dtype <= TN_TF32; }
static inline tn_dtype tn_compute_dtype(tn_dtype dtype) {
    return tn_is_narrow(dtype) ? TN_FLOAT32 : dtype;
}

/* The dtype of a complex number's parts; any other dtype itself. */
static inline tn_dtype tn_real_dtype(tn_dtype dtype) {
    return dtype == TN_COMPLEX64 ? TN_FLOAT32 : dtype == TN_COMPLEX128 ? TN_FLOAT64 : dtype;
}

static inline int64_t tn_alignment(tn_dtype dtype) { return tn_itemsize(tn_real_dtype(dtype)); }

/* The dtype of exp(x): an integer dtype becomes the smallest float that NumPy would choose. */
static inline tn_dtype tn_float_dtype(tn_dtype dtype) {
    return tn_is_inexact(dtype) ? dtype : tn_dtype_promote(dtype, TN_FLOAT16);
}

/* The dtype of a sum: integers and bool widen to 64 bits. */
static inline tn_dtype tn_sum_dtype(tn_dtype dtype) {
    return tn_is_inexact(dtype) ? dtype : tn_kind_of(dtype) == TN_KIND_UINT ? TN_UINT64 : TN_INT64;
}

static inline bool tn_casts_same_kind(tn_dtype to, tn_dtype from) {
    return tn_kind_of(to) >= tn_kind_of(from);
}

/* The range of an integer dtype, and the largest finite value of a float dtype. */
int64_t tn_integer_min(tn_dtype dtype);
uint64_t tn_integer_max(tn_dtype dtype);
double tn_float_max(tn_dtype dtype);

#endif
