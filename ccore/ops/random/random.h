/* Random numbers. cuda/random/drawing.h describes the laws. */
#ifndef TN_OPS_RANDOM_H
#define TN_OPS_RANDOM_H

#include "core/backend/random_backend.h"

/* Fills `dst`, which is row-major. It is float32 or float64 for the first three laws, float64 for
 * gamma, and int64 for counts. For integers it is bool or any integer dtype, but uint64 if they
 * have an operand. The operands may be NULL, and broadcast to dst: they are float64, or uint64 for
 * spans. The values of the parameters are not checked. */
TN_PACKAGE_API tn_status tn_draw(tn_tensor *dst, const tn_drawing *how, const tn_tensor *firsts,
                                 const tn_tensor *seconds);

/* The first such result, in the host's memory. */
TN_PACKAGE_API tn_status tn_draw_one(void *dst, tn_dtype dtype, const tn_drawing *how);

#endif
