/* Running a transposed convolution that has been checked. */
#ifndef TN_OPS_CONV_TRANSPOSED_H
#define TN_OPS_CONV_TRANSPOSED_H

#include "core/backend/conv_backend.h"

/* `c` is as core/backend/phases.h takes it, and `weight` as the caller gave it. */
tn_status tn_convolve_transposed(const tn_convolution *c, const tn_tensor *weight);

/* The way by one matrix product: whether it is the faster, and how many images it should be given
 * at a time. */
bool tn_overlap_add_pays(const tn_convolution *c);
int64_t tn_overlap_add_images(const tn_convolution *c);
tn_status tn_overlap_add(const tn_convolution *c);

#endif
