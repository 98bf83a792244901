/* Running a transposed convolution that has been checked. */
#ifndef TN_OPS_CONV_TRANSPOSED_H
#define TN_OPS_CONV_TRANSPOSED_H

#include "core/backend/conv_backend.h"

/* `c` is as core/backend/phases.h takes it, and `weight` as the caller gave it. */
tn_status tn_convolve_transposed(const tn_convolution *c, const tn_tensor *weight);

#endif
