/* One step of an optimiser, over all its parameters. */
#ifndef TN_OPS_ROWS_UPDATE_H
#define TN_OPS_ROWS_UPDATE_H

#include "core/backend/layer_settings.h"

/* The tensors of one parameter, in any layouts, and the number of this step, from 1. The gradient
 * may have any dtype that casts to the parameter's by the same_kind rule. */
typedef struct {
    tn_tensor *tensors[TN_ROLES];
    int64_t step;
} tn_stepped;

/* Everything is checked and allocated before anything is written; if one parameter is at fault,
 * *culprit is its position, and else -1. No tensor that is written may overlap another of the call.
 * A complex gradient is conjugated. */
TN_PACKAGE_API tn_status tn_optimize(int64_t *culprit, int64_t count, const tn_stepped *parameters,
                                     const tn_optimizer *how);

#endif
