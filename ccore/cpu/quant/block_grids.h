/* The CPU's one copy of the grids in cuda/quant/block_grids.h. */
#ifndef TN_CPU_BLOCK_GRIDS_H
#define TN_CPU_BLOCK_GRIDS_H

#include <stdint.h>

extern __attribute__((visibility("hidden"))) const uint16_t tn_grid_iq1[2048], tn_grid_iq2_xxs[256],
    tn_grid_iq2_xs[512], tn_grid_iq2_s[1024], tn_grid_iq3_xxs[256], tn_grid_iq3_s[512];

#include "quant/block_grids.h"

#endif
