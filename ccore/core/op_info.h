/* What the op table says of each operation, apart from its expressions. */
#ifndef TN_CORE_OP_INFO_H
#define TN_CORE_OP_INFO_H

#include "core/dtype.h"
#include "tensorn/ops.h"

/* How an operation's dtypes follow from P, its operands' promoted dtype. */
typedef enum {
    TN_RULE_SAME,    /* Computes in P and gives P. */
    TN_RULE_NUMBER,  /* As SAME, but bool becomes int8. */
    TN_RULE_FLOAT,   /* Integers become the smallest float that NumPy would choose. */
    TN_RULE_DIVIDE,  /* Integers become float64. */
    TN_RULE_REAL,    /* Computes in P; gives a real result for complex P. */
    TN_RULE_COMPARE, /* Computes in P and gives bool. */
    TN_RULE_TEST,    /* Computes as FLOAT and gives bool. */
    TN_RULE_LOGIC,   /* Casts each operand to bool. */
    TN_RULE_SELECT   /* The first operand is cast to bool, then to P, which it has no part in. */
} tn_rule;

enum { TN_MAX_ARITY = 3 };

typedef struct {
    const char *name, *doc;
    int arity, cost;
    tn_rule rule;
    bool has_form[TN_KIND_COMPLEX + 1]; /* By tn_kind. */
} tn_op_info;

TN_PACKAGE_API const tn_op_info tn_op_infos[TN_OP_COUNT_];

/* The dtype that an operation's loop over `compute` writes. */
static inline tn_dtype tn_op_output_dtype(tn_op op, tn_dtype compute) {
    const tn_rule rule = tn_op_infos[op].rule;
    if (rule == TN_RULE_COMPARE || rule == TN_RULE_TEST) return TN_BOOL;
    return rule == TN_RULE_REAL ? tn_real_dtype(compute) : compute;
}

#endif
