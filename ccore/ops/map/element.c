#include "ops/map/element.h"

static inline tn_tensor *truth(bool value) {
    tn_tensor *t = tn_spare_element(TN_BOOL);
    if (t) *t->data = value;
    return t;
}

#define COMPARISONS(x, y)                        \
    case TN_OP_equal: return truth(x == y);      \
    case TN_OP_not_equal: return truth(x != y);  \
    case TN_OP_less: return truth(x < y);        \
    case TN_OP_less_equal: return truth(x <= y); \
    case TN_OP_greater: return truth(x > y);     \
    case TN_OP_greater_equal: return truth(x >= y)

/* A double has more than twice the bits of a float, so rounding its sum, product or quotient of
 * floats again gives what float arithmetic gives. */
static inline tn_tensor *real_op(tn_op op, tn_dtype dtype, double x, double y) {
    double value;
    switch (op) {
        COMPARISONS(x, y);
    case TN_OP_add: value = x + y; break;
    case TN_OP_subtract: value = x - y; break;
    case TN_OP_multiply: value = x * y; break;
    case TN_OP_divide: value = x / y; break;
    default: return NULL;
    }
    if (value != value) return NULL; /* Which NaN it is depends on the instructions. */
    tn_tensor *t = tn_spare_element(dtype);
    if (t && dtype == TN_FLOAT64)
        *(double *)t->data = value;
    else if (t)
        *(float *)t->data = (float)value;
    return t;
}

static inline tn_tensor *integer_op(tn_op op, tn_dtype dtype, int64_t x, int64_t y) {
    const bool shifts = (uint64_t)y < 8 * (uint64_t)tn_itemsize(dtype);
    uint64_t value;
    switch (op) {
        COMPARISONS(x, y);
    case TN_OP_add: value = (uint64_t)x + (uint64_t)y; break;
    case TN_OP_subtract: value = (uint64_t)x - (uint64_t)y; break;
    case TN_OP_multiply: value = (uint64_t)x * (uint64_t)y; break;
    case TN_OP_bitwise_and: value = (uint64_t)(x & y); break;
    case TN_OP_bitwise_or: value = (uint64_t)(x | y); break;
    case TN_OP_bitwise_xor: value = (uint64_t)(x ^ y); break;
    case TN_OP_bitwise_left_shift: value = shifts ? (uint64_t)x << y : 0; break;
    case TN_OP_bitwise_right_shift: value = (uint64_t)(x >> (shifts ? y : 63)); break;
    case TN_OP_divide: return real_op(op, TN_FLOAT64, (double)x, (double)y);
    case TN_OP_floor_divide:
    case TN_OP_remainder:
        if (y <= 0) return NULL;
        value =
            (uint64_t)(op == TN_OP_remainder ? x % y + (x % y < 0 ? y : 0) : x / y - (x % y < 0));
        break;
    default: return NULL;
    }
    tn_tensor *t = tn_spare_element(dtype);
    if (!t) return NULL;
    switch (tn_itemsize(dtype)) {
    case 1: *(uint8_t *)t->data = (uint8_t)value; break;
    case 2: *(uint16_t *)t->data = (uint16_t)value; break;
    case 4: *(uint32_t *)t->data = (uint32_t)value; break;
    default: *(uint64_t *)t->data = value;
    }
    return t;
}

static inline double as_real(const tn_element *e, tn_dtype dtype) {
    const bool is_float = tn_is_inexact(e->dtype);
    if (dtype == TN_FLOAT64) return is_float ? e->f : (double)e->i;
    return is_float ? (float)e->f : (float)e->i;
}

static inline bool holds(tn_dtype dtype, int64_t value) {
    const int bits = 8 * (int)tn_itemsize(dtype);
    if (tn_kind_of(dtype) == TN_KIND_UINT) return !(value >> (bits - 1) >> 1);
    return (uint64_t)(value >> (bits - 1)) + 1 <= 1;
}

tn_tensor *tn_element_op(tn_op op, const tn_element *x, const tn_element *y) {
    tn_dtype dtype = x->dtype;
    if (x->weak || y->weak) {
        const tn_element *number = x->weak ? x : y;
        dtype = x->weak ? y->dtype : x->dtype;
        if (!tn_is_inexact(dtype)) {
            if (number->dtype == TN_FLOAT64 || dtype == TN_BOOL)
                dtype = number->dtype;
            else if (!holds(dtype, number->i))
                return NULL;
        }
    } else if (y->dtype != dtype) {
        dtype = tn_dtype_promote(dtype, y->dtype);
    }
    if (op == TN_OP_pow && y->weak && as_real(y, TN_FLOAT64) == 2) op = TN_OP_multiply, y = x;
    if (tn_is_inexact(dtype)) return real_op(op, dtype, as_real(x, dtype), as_real(y, dtype));
    return dtype == TN_BOOL ? NULL : integer_op(op, dtype, x->i, y->i);
}
