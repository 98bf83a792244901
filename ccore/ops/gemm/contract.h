/* One step of an einsum: a sum of products over labelled axes. */
#ifndef TN_OPS_CONTRACT_H
#define TN_OPS_CONTRACT_H

#include "ops/shared/result.h"

enum { TN_LABELS = 128 };

/* Several dot products that are shorter than this are done by a program, and not as matrices. */
enum { TN_LEAST_BATCHED_DOT = 128 };

/* Each axis has a label under TN_LABELS. The caller has checked that axes with one label have one
 * size, or 1 in a whole operand, and that the result's labels are distinct and among the operands'.
 * A label repeated in an operand takes the diagonal; one that the result lacks is summed over. */
typedef struct {
    const char *op;
    const tn_tensor *operands[2]; /* The second may be NULL. */
    const uint8_t *labels[2];
    int ndim; /* Of the result. */
    const uint8_t *result_labels;
    tn_dtype dtype; /* Of the result; of the operands' kind or a higher one. */
} tn_contraction;

/* A lone operand with nothing to sum or cast gives a view. A new result has its axes in whichever
 * order in memory spares a copy, and is row-major where that does. */
TN_PACKAGE_API tn_status tn_contract(tn_tensor **dst, const tn_contraction *call);

#endif
