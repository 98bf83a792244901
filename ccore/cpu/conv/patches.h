/* Convolution as a GEMM of the weights with patches that are never built.
 *
 * The input under a tile of the output is staged in planes: widened, padded with zeros, and split
 * so that every tap reads consecutive elements for consecutive outputs. A tap's row of the patch
 * matrix is then a plane, read from an offset, and the `tapped` kernel takes a table of those.
 *
 * OpenBLAS, integers and complex numbers need an ordinary matrix. Giving each tap a plane of its
 * own makes one, for the tile alone. */
#ifndef TN_CPU_PATCHES_H
#define TN_CPU_PATCHES_H

#include "core/backend/conv_backend.h"
#include "cpu/gemm/blas.h"

/* It takes any layer that is not empty. With a NULL `blas` its products are native. */
tn_status tn_patches_convolve(const tn_convolution *c, const tn_blas *blas);

/* Whether few outputs meet so many small planes, or such wide strides, that even half-empty lanes
 * of channels are quicker than staging those. */
bool tn_staging_dominates(const tn_convolution *c);

#endif
