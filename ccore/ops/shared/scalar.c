#include "ops/shared/scalar.h"

#include <math.h>
#include <string.h>

tn_dtype tn_promote_scalar(tn_dtype dtype, tn_scalar_kind kind) {
    const bool inexact = dtype != TN_DTYPE_AUTO && tn_is_inexact(dtype);
    switch (kind) {
    case TN_SCALAR_BOOL: return dtype == TN_DTYPE_AUTO ? TN_BOOL : dtype;
    case TN_SCALAR_FLOAT: return inexact ? dtype : TN_FLOAT64;
    case TN_SCALAR_COMPLEX: return inexact ? tn_dtype_promote(dtype, TN_COMPLEX64) : TN_COMPLEX128;
    default:
        if (dtype == TN_DTYPE_AUTO) return kind == TN_SCALAR_UINT ? TN_UINT64 : TN_INT64;
        return dtype == TN_BOOL ? TN_INT64 : dtype;
    }
}

static double real_part(const tn_operand *number) {
    if (number->kind <= TN_SCALAR_INT) return (double)number->value.i;
    return number->kind == TN_SCALAR_UINT ? (double)number->value.u : number->value.f[0];
}

int tn_scalar_outside(const tn_operand *number, tn_dtype dtype) {
    if (number->kind == TN_SCALAR_BIGINT) return number->value.f[0] < 0 ? -1 : 1;
    if (number->kind == TN_SCALAR_INT && number->value.i < 0)
        return number->value.i < tn_integer_min(dtype) ? -1 : 0;
    return number->value.u > tn_integer_max(dtype);
}

tn_operand tn_scalar_rounded(const tn_operand *number, tn_dtype narrow) {
    static const struct {
        int digits, least; /* The significant bits, and the exponent of the least subnormal. */
    } formats[TN_DTYPE_COUNT_] = {[TN_FLOAT16] = {11, -24},
                                  [TN_BFLOAT16] = {8, -133},
                                  [TN_FLOAT8_E4M3FN] = {4, -9},
                                  [TN_FLOAT8_E5M2] = {3, -16},
                                  [TN_TF32] = {11, -136}};
    const double value = real_part(number);
    if (!isfinite(value)) return *number;
    int exponent;
    frexp(value, &exponent);
    const int last = (int)tn_max(exponent - formats[narrow].digits, formats[narrow].least);
    const double nearest = ldexp(nearbyint(ldexp(value, -last)), last);
    return fabs(nearest) > tn_float_max(narrow) ? *number : tn_operand_float(nearest);
}

bool tn_scalar_invert(tn_operand *inverse, const tn_operand *number) {
    const double value = real_part(number);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (number->kind == TN_SCALAR_COMPLEX || bits << 12 || fabs(value) < 0x1p-50 ||
        fabs(value) > 0x1p50)
        return false;
    *inverse = tn_operand_float(1 / value);
    return true;
}

static tn_status store_integer(void *element, tn_dtype dtype, tn_operand number, const char *op) {
    if (number.kind == TN_SCALAR_FLOAT) {
        const double whole = trunc(number.value.f[0]);
        if (isnan(whole))
            return tn_fail(TN_ERR_VALUE, "%s: cannot convert NaN to %s", op, tn_dtype_name(dtype));
        if (whole < -0x1p63 || whole >= 0x1p64)
            number.kind = TN_SCALAR_BIGINT;
        else if (whole < 0)
            number = tn_operand_int((int64_t)whole);
        else
            number = (tn_operand){.kind = TN_SCALAR_UINT, .value.u = (uint64_t)whole};
    }
    if (TN_UNLIKELY(tn_scalar_outside(&number, dtype))) {
        const bool exact = number.kind != TN_SCALAR_BIGINT, negative = real_part(&number) < 0;
        if (!exact)
            return tn_fail(TN_ERR_OVERFLOW, "%s: integer %g is out of bounds for %s", op,
                           real_part(&number), tn_dtype_name(dtype));
        return tn_fail(TN_ERR_OVERFLOW, "%s: integer %s%llu is out of bounds for %s", op,
                       negative ? "-" : "",
                       (unsigned long long)(negative ? -number.value.u : number.value.u),
                       tn_dtype_name(dtype));
    }
    switch (tn_itemsize(dtype)) {
    case 1: *(uint8_t *)element = (uint8_t)number.value.u; break;
    case 2: *(uint16_t *)element = (uint16_t)number.value.u; break;
    case 4: *(uint32_t *)element = (uint32_t)number.value.u; break;
    default: *(uint64_t *)element = number.value.u;
    }
    return TN_OK;
}

tn_status tn_scalar_store(void *element, tn_dtype dtype, const tn_operand *number, const char *op) {
    const bool complex_number = number->kind == TN_SCALAR_COMPLEX;
    const double real = real_part(number), imaginary = complex_number ? number->value.f[1] : 0;
    if (complex_number && dtype != TN_BOOL && !tn_is_complex(dtype))
        return tn_fail(TN_ERR_TYPE, "%s: cannot convert a complex number to %s", op,
                       tn_dtype_name(dtype));
    switch (dtype) {
    case TN_BOOL: *(uint8_t *)element = real != 0 || imaginary != 0; return TN_OK;
    case TN_COMPLEX64: ((float *)element)[1] = (float)imaginary; /* fall through */
    case TN_FLOAT32:
        /* Through double, a large integer would be rounded twice. */
        *(float *)element = number->kind == TN_SCALAR_INT    ? (float)number->value.i
                            : number->kind == TN_SCALAR_UINT ? (float)number->value.u
                                                             : (float)real;
        return TN_OK;
    case TN_COMPLEX128: ((double *)element)[1] = imaginary; /* fall through */
    case TN_FLOAT64: *(double *)element = real; return TN_OK;
    default: return store_integer(element, dtype, *number, op);
    }
}
