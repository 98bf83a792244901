/* The methods of NumPy's commonest ufuncs. Other devices and functions compose them.
 *
 * Every tensor is row-major. Values are float32, float64 or int64, and places are int64. An extreme
 * of anything with a NaN is NaN. */
#ifndef TN_CPU_FOLDS_H
#define TN_CPU_FOLDS_H

#include "core/tensor.h"

typedef enum {
    TN_FOLD_SUM,
    TN_FOLD_MAXIMUM,
    TN_FOLD_MINIMUM,
    /* The rest take the values strictly in order. */
    TN_FOLD_MULTIPLY,
    TN_FOLD_SUBTRACT,
    TN_FOLD_DIVIDE, /* Of floats. */
    TN_FOLD_AND,    /* Of integers' bits, as are the next two. */
    TN_FOLD_OR,
    TN_FOLD_XOR
} tn_fold_kind;

/* Folds each value, or the only one, into the vector `totals` at its place; a negative place counts
 * from the end. It returns how many places come before the first that is outside. If there is such
 * a place, the totals are left in any state. */
TN_PACKAGE_API int64_t tn_cpu_fold_at(tn_fold_kind kind, const tn_tensor *totals,
                                      const tn_tensor *places, const tn_tensor *values);

/* The fold of each run of each row, up to the next start or the end, and of at least one value. The
 * starts are within the rows. */
TN_PACKAGE_API void tn_cpu_fold_runs(tn_fold_kind kind, const tn_tensor *totals,
                                     const tn_tensor *starts, const tn_tensor *values);

/* The running fold of each row. */
TN_PACKAGE_API void tn_cpu_fold_along(tn_fold_kind kind, const tn_tensor *totals,
                                      const tn_tensor *values);

#endif
