/* Run a statement on each element of one to three CPU tensors, whatever their strides:
 *
 *     TN_APPLY2(status, float, y, out, const float, x, in, *y = 2 * *x);
 *
 * `status` is a tn_status variable to set. Each operand is a C type, a name for the pointer to its
 * element, and a tensor. The others are broadcast to the shape of the first. Elements are visited
 * in row-major order, on the calling thread. An operand whose type is not const must be writable.
 * Operands that share memory are not copied. */
#ifndef TENSORN_APPLY_H
#define TENSORN_APPLY_H

#include "tensorn/tensor.h"

/* Yields runs of `length` elements; operand k starts at data[k] and advances by step[k] bytes. */
typedef struct {
    char *data[3];
    int64_t step[3], length;
    /* The rest is private. */
    int ndim_;
    int64_t run_, runs_, sizes_[TN_MAX_DIMS], index_[TN_MAX_DIMS], strides_[3][TN_MAX_DIMS];
} tn_apply;

typedef struct {
    const tn_tensor *tensor;
    size_t itemsize; /* Checked against the dtype. */
    bool written;
} tn_apply_operand;

/* After a failure, tn_apply_next yields nothing. */
TN_API tn_status tn_apply_begin(tn_apply *apply, int count, const tn_apply_operand *operands);
TN_API bool tn_apply_next(tn_apply *apply);

/* Beside a void pointer, the conditional operator keeps only the qualifiers of T. */
#define TN_APPLY_OPERAND_(T, tensor) \
    {tensor, sizeof(T), _Generic(1 ? (T *)0 : (void *)&tn_apply_, void *: true, default: false)}
#define TN_APPLY_AT_(T, name, k) \
    T *const name = (T *)(void *)(tn_apply_.data[k] + tn_i_ * tn_apply_.step[k])
#define TN_APPLY_LOOP_(status, count, ...)                    \
    tn_apply tn_apply_;                                       \
    const tn_apply_operand tn_operands_[] = {__VA_ARGS__};    \
    status = tn_apply_begin(&tn_apply_, count, tn_operands_); \
    while (tn_apply_next(&tn_apply_))                         \
        for (int64_t tn_i_ = 0; tn_i_ < tn_apply_.length; tn_i_++)

#define TN_APPLY1(status, A, a, ta, ...)                      \
    do {                                                      \
        TN_APPLY_LOOP_(status, 1, TN_APPLY_OPERAND_(A, ta)) { \
            TN_APPLY_AT_(A, a, 0);                            \
            __VA_ARGS__;                                      \
        }                                                     \
    } while (0)

#define TN_APPLY2(status, A, a, ta, B, b, tb, ...)                                      \
    do {                                                                                \
        TN_APPLY_LOOP_(status, 2, TN_APPLY_OPERAND_(A, ta), TN_APPLY_OPERAND_(B, tb)) { \
            TN_APPLY_AT_(A, a, 0);                                                      \
            TN_APPLY_AT_(B, b, 1);                                                      \
            __VA_ARGS__;                                                                \
        }                                                                               \
    } while (0)

#define TN_APPLY3(status, A, a, ta, B, b, tb, C, c, tc, ...)                          \
    do {                                                                              \
        TN_APPLY_LOOP_(status, 3, TN_APPLY_OPERAND_(A, ta), TN_APPLY_OPERAND_(B, tb), \
                       TN_APPLY_OPERAND_(C, tc)) {                                    \
            TN_APPLY_AT_(A, a, 0);                                                    \
            TN_APPLY_AT_(B, b, 1);                                                    \
            TN_APPLY_AT_(C, c, 2);                                                    \
            __VA_ARGS__;                                                              \
        }                                                                             \
    } while (0)

#endif
