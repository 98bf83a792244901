/* What LU, Cholesky and QR share. Each factors a panel of columns and updates those to its right,
 * in tiles. The first tile is the next panel, which its thread factors while the others go on. */
#ifndef TN_CPU_LAPACK_SWEEP_H
#define TN_CPU_LAPACK_SWEEP_H

#include "cpu/lapack/routines.h"

typedef struct tn_sweep tn_sweep;
struct tn_sweep {
    const tn_lapack *lapack;
    tn_columns a;
    int m, n, panel;
    void (*factor)(tn_sweep *s, int first, int width);
    void (*update)(const tn_sweep *s, int first, int width, int slot);
    int at, width, tile; /* The panel that is being applied, and the width of the later tiles. */
    int info;
    int *pivots;
    bool upper;
    char *tau, *block;
    tn_columns triangles, work; /* Of QR: for two panels in turn, and for each thread. */
};

static inline int tn_panel_for(int size) { return size < 1536 ? 64 : size < 4096 ? 128 : 192; }

/* An even number of equal tiles, wide enough to pay for reading a whole matrix for each. */
static inline int tn_tile_for(int count, int widest) {
    return (int)tn_round_up(tn_ceil_div(count, 2 * tn_ceil_div(count, 2 * widest)), 16);
}

/* With `stops`, it ends at the first panel that sets `info`. */
void tn_run_sweep(tn_sweep *s, bool stops);

#endif
