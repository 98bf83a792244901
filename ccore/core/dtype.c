#include "core/dtype.h"

#include <float.h>

const char *tn_dtype_name(tn_dtype dtype) {
#define TN_ROW(constant, name, kind, bytes) #name,
    static const char *const names[] = {TN_DTYPES(TN_ROW)};
#undef TN_ROW
    return tn_dtype_is_valid(dtype) ? names[dtype] : "invalid";
}

size_t tn_dtype_size(tn_dtype dtype) {
    return tn_dtype_is_valid(dtype) ? (size_t)tn_itemsize(dtype) : 0;
}

static bool needs_double(tn_dtype dtype) {
    return tn_is_inexact(dtype) ? tn_real_dtype(dtype) == TN_FLOAT64 : tn_itemsize(dtype) > 2;
}

tn_dtype tn_dtype_promote(tn_dtype a, tn_dtype b) {
    if (!tn_dtype_is_valid(a) || !tn_dtype_is_valid(b)) return TN_DTYPE_AUTO;
    if (tn_kind_of(a) < tn_kind_of(b)) return tn_dtype_promote(b, a);
    if (a == b || b == TN_BOOL) return a;

    if (tn_is_inexact(a)) {
        if (tn_is_integer(b) && tn_itemsize(b) == 1) return a;
        const bool wide = needs_double(a) || needs_double(b);
        if (tn_is_complex(a)) return wide ? TN_COMPLEX128 : TN_COMPLEX64;
        return wide ? TN_FLOAT64 : TN_FLOAT32;
    }
    if (tn_itemsize(a) > tn_itemsize(b)) return a;
    if (tn_kind_of(a) == tn_kind_of(b)) return b;
    /* a is signed and cannot hold b, which is not. */
    return b == TN_UINT8    ? TN_INT16
           : b == TN_UINT16 ? TN_INT32
           : b == TN_UINT32 ? TN_INT64
                            : TN_FLOAT64;
}

uint64_t tn_integer_max(tn_dtype dtype) {
    return UINT64_MAX >> (64 - 8 * tn_itemsize(dtype) + (tn_kind_of(dtype) == TN_KIND_INT));
}

int64_t tn_integer_min(tn_dtype dtype) {
    return tn_kind_of(dtype) == TN_KIND_INT ? -(int64_t)tn_integer_max(dtype) - 1 : 0;
}

double tn_float_max(tn_dtype dtype) {
    switch (tn_real_dtype(dtype)) {
    case TN_FLOAT16: return 65504;
    case TN_BFLOAT16: return 0x1.FEp127;
    case TN_FLOAT8_E4M3FN: return 448;
    case TN_FLOAT8_E5M2: return 57344;
    case TN_TF32: return 0x1.FFCp127;
    case TN_FLOAT32: return FLT_MAX;
    default: return DBL_MAX;
    }
}
