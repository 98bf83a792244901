/* Headers and one-element tensors that are kept for their next use, without a lock or an atomic
 * update. They are the package's alone, and it holds Python's global lock around every call. */
#ifndef TN_CORE_SPARES_H
#define TN_CORE_SPARES_H

#include "core/tensor.h"

/* A 0-d tensor of the CPU's default pool, as tn_tensor_new gives it; NULL without memory. */
TN_PACKAGE_API tn_tensor *tn_spare_element(tn_dtype dtype);

/* As tn_tensor_own, for a view that is refreshed; NULL without memory. */
TN_PACKAGE_API tn_tensor *tn_spare_view(const tn_tensor *view);

/* As tn_tensor_release. */
TN_PACKAGE_API void tn_spare_release(tn_tensor *t);

/* Gives back all that is kept. The pool has counted the elements as in use. */
TN_PACKAGE_API void tn_spare_return_all(void);

#endif
