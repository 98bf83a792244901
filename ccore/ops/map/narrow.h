/* The short way for arithmetic on small tensors of low precision. */
#ifndef TN_OPS_NARROW_H
#define TN_OPS_NARROW_H

#include "core/program.h"

/* As tn_elementwise, for operands that promote to the narrow `dtype`. With `unrounded`, a float32
 * operand or destination stands for values of that dtype which have yet to be rounded, and a new
 * result is such a tensor too. Returns false, having done nothing, for any other call, the wrong
 * ones included. */
TN_PACKAGE_API bool tn_try_narrow(tn_status *status, tn_tensor **dst, tn_op op,
                                  const tn_operand *operands, tn_dtype dtype, bool unrounded);

#endif
