/* Convolution with 3 x 3 filters by Winograd's F(2 x 2, 3 x 3), in float32. A tile of 2 x 2 outputs
 * takes 16 multiplications for each channel, not 36: one at each of 16 points. */
#ifndef TN_CPU_WINOGRAD_H
#define TN_CPU_WINOGRAD_H

#include "core/backend/conv_backend.h"
#include "cpu/map/move.h"

enum { TN_POINTS = 16 };

/* Each kernel does `rows` rows of `count` items, and works in whole vectors, so it reads and writes
 * past a row's end. In `points`, a row's items are contiguous and col_stride leads from each point
 * to the next. In `lines`, col_stride leads from each line of the image to the next. */
typedef struct {
    /* From filters of nine contiguous weights. It reads nothing past their end. */
    void (*filters)(tn_block points, tn_block weights, int64_t rows, int64_t count);
    /* From four lines of the input. Tile t starts at element 2t. Where the tiles fit in
     * `most_spaced`, those whose bits are set in `gaps` are left out. */
    void (*inputs)(tn_block points, tn_block lines, int64_t rows, int64_t count, unsigned gaps);
    int64_t most_spaced;
    /* To two lines of the output. Returns whether all of those tiles are finite. */
    bool (*outputs)(tn_block lines, tn_block points, int64_t rows, int64_t count);
} tn_winograd_kernels;

TN_ISA_DECLARE(tn_winograd_kernels, tn_winograd);

/* Whether the method applies, and is the faster. */
bool tn_winograd_pays(const tn_convolution *c);

/* Its sums and differences would turn an infinity into NaN. So where a result is not finite it
 * leaves *done false, and y is to be computed directly. */
tn_status tn_winograd_convolve(bool *done, const tn_convolution *c);

#endif
