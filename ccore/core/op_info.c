#include "core/op_info.h"

#define HAS_DO(...) true
#define HAS_NO false

const tn_op_info tn_op_infos[TN_OP_COUNT_] = {
#define TN_OP(name, arity, rule, cost, boolean, integer, real, complex, doc) \
    {#name,          doc,                                                    \
     arity,          cost,                                                   \
     TN_RULE_##rule, {HAS_##boolean, HAS_##integer, HAS_##integer, HAS_##real, HAS_##complex}},
#include "tensorn/op_table.h"
};
