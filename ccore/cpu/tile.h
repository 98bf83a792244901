/* Running a program on one tile: a two-dimensional piece of its shape, small enough for every value
 * that is not read in place to stay in the first-level cache. Steps run one after another over the
 * whole tile, each as a loop of the op table or a cast. */
#ifndef TN_CPU_TILE_H
#define TN_CPU_TILE_H

#include "core/program.h"
#include "cpu/loops.h"
#include "cpu/move.h"

enum {
    TN_ARENA_BYTES = 32768, /* Each thread's buffers, on its stack. */
    TN_SHORT_ROW = 16       /* Rows shorter than this are packed together, to fill vectors. */
};

typedef struct {
    const tn_program *program;
    int count; /* Of the steps that the results need. */
    bool packed;
    int64_t capacity; /* The most elements in a tile. Packed rows are never cut. */
    double cost;      /* Nanoseconds for one element on one thread, roughly. */
    struct {
        uint8_t step;
        int8_t target; /* The result that this step may write in place, or -1. */
        int offset;    /* Of its buffer, in bytes for each element of capacity; -1 for none. */
        tn_loop loop;
    } order[TN_MAX_STEPS];
} tn_tile_plan;

/* The size of the fewest even pieces of at most `most`, a multiple of 64 where that fits. */
static inline int64_t tn_even_piece(int64_t size, int64_t most) {
    if (size <= most) return size;
    if (most >= 64) most -= most % 64;
    return tn_min(most,
                  tn_round_up(tn_ceil_div(size, tn_ceil_div(size, most)), most >= 64 ? 64 : 1));
}

/* Whether a tile's rows, of an axis with `cols` elements, are packed together. */
static inline bool tn_tile_packs(int64_t rows, int64_t cols) {
    return cols < TN_SHORT_ROW && rows > 4;
}

/* Whether the loops can work on a block where it is. */
static inline bool tn_tile_takes(tn_block block, int64_t itemsize, int64_t cols, bool packed) {
    if (packed)
        return block.row_stride == cols * block.col_stride &&
               (block.col_stride == itemsize || !block.col_stride);
    return block.col_stride == itemsize || !block.col_stride;
}

/* `layout` has each input's strides along two axes of `rows` and `cols` elements, from which the
 * tiles will be cut. The results in the bit set `in_place` will be given targets that the loops
 * take. */
void tn_tile_prepare(tn_tile_plan *plan, const tn_program *program, const tn_block *layout,
                     int64_t rows, int64_t cols, int count, const int *results, unsigned in_place);

/* Leaves each needed step's value in values[step], with a column stride of one element or 0. It is
 * in its target if it was computed there; otherwise in the arena or in an input. */
void tn_tile_run(tn_block *values, const tn_tile_plan *plan, char *arena, const tn_block *inputs,
                 const tn_block *targets, int64_t rows, int64_t cols);

#endif
