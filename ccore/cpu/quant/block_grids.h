/* The grids of GGUF's IQ1, IQ2 and IQ3 types. A point has a level for each coordinate, from the
 * lowest bits up: eight levels of 2 bits, or for IQ3 four of 4 bits. Its type says which number
 * each level stands for. */
#ifndef TN_CPU_BLOCK_GRIDS_H
#define TN_CPU_BLOCK_GRIDS_H

#include <stdint.h>

/* What the nibbles of IQ4_NL and IQ4_XS stand for. */
#define TN_NONLINEAR_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

extern __attribute__((visibility("hidden"))) const uint16_t tn_grid_iq1[2048], tn_grid_iq2_xxs[256],
    tn_grid_iq2_xs[512], tn_grid_iq2_s[1024], tn_grid_iq3_xxs[256], tn_grid_iq3_s[512];

#endif
