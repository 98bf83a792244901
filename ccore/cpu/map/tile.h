/* Running a program on one tile: a two-dimensional piece of its shape, small enough for every value
 * that is not read in place to stay in the first-level cache. Steps run one after another over the
 * whole tile, each as a loop of the op table or a cast. Where it pays, those that differ in every
 * element come last, together, as a chain. */
#ifndef TN_CPU_TILE_H
#define TN_CPU_TILE_H

#include "cpu/map/chain.h"

enum {
    TN_ARENA_BYTES = 32768,    /* Each thread's buffers. */
    TN_SHORT_ROW = 16,         /* Rows shorter than this leave vectors too empty. */
    TN_LONG_RUN = 65536,       /* Beside this many elements, what their ends cost is nothing. */
    TN_MEMORY_BYTES = 32 << 20 /* Operands this large do not stay in the last cache. */
};

typedef struct {
    int count;   /* Of the steps that the results need. */
    bool packed; /* Whether a tile's rows are put end to end, so that one call does them all. */
    int64_t capacity; /* The most elements in a tile. */
    int64_t widest;   /* The largest item size among the values that pass through the arena. */
    bool chained;
    unsigned fetched; /* The inputs that are fetched ahead, as a bit set. */
    double cost;      /* Nanoseconds for one element on one thread, roughly. */
    struct {
        uint8_t step;
        int8_t target; /* The result that this step may write in place, or -1. */
        bool steady;   /* The same in every row: kept from tile to tile while its inputs stay. */
        bool linked;   /* A result of the chain. */
        int offset;    /* Of its buffer, in bytes for each element of capacity; -1 for none. */
    } order[TN_MAX_STEPS];
    /* The program's. An operation of a low-precision dtype here means a tn_cpu_narrow_loop. */
    tn_step steps[TN_MAX_STEPS];
    tn_chain chain;
} tn_tile_plan;

/* The size of the fewest even pieces of at most `most`: whole turns of a chain, or else whole
 * vectors, where that fits. */
static inline int64_t tn_even_piece(int64_t size, int64_t most) {
    if (size <= most) return size;
    const int64_t unit = most >= 512 ? TN_LONGEST_TURN : most >= 64 ? 64 : 1;
    most &= -unit;
    return tn_min(most, (tn_ceil_div(size, tn_ceil_div(size, most)) + unit - 1) & -unit);
}

/* The size of a pass over so many elements, for tn_threads_for_pass. A broadcast input counts as it
 * lies, and results as `itemsize` each. */
static inline int64_t tn_pass_bytes(const tn_program *program, int64_t count, int64_t itemsize) {
    int64_t most = count * itemsize;
    for (int k = 0; k < program->input_count; k++)
        most = tn_max(most, program->inputs[k]->count * tn_itemsize(program->inputs[k]->dtype));
    return most;
}

/* Whether packing the rows of these operands costs less than a call for each row. */
bool tn_tile_packs(const tn_block *layout, int count, int64_t rows, int64_t cols);

/* Whether the loops can work on a block where it is. */
static inline bool tn_tile_takes(tn_block block, int64_t itemsize, int64_t cols, bool packed) {
    if (packed && block.row_stride != cols * block.col_stride) return false;
    return block.col_stride == itemsize || !block.col_stride;
}

/* What the tiles will be cut from, and where their results go. */
typedef struct {
    const tn_block *layout; /* Each input's strides along two axes, */
    int64_t rows, cols;     /* of these sizes. */
    bool packed;
    bool narrow; /* The tiles' rows will be much shorter than `cols`. */
    bool onward; /* Each tile will start where the last one's row ended. */
    int count;
    const int *results;
    unsigned in_place; /* The results, as a bit set, that will have targets which the loops take. */
    bool overwrites;   /* A target is the very elements of an input. */
    bool streams;      /* Stores to those targets should go round the cache. Only a chain's can. */
} tn_tiling;

void tn_tile_prepare(tn_tile_plan *plan, const tn_program *program, const tn_tiling *tiling);

/* A step as it is run on tiles of one size: an operation, a cast, or else a move. */
typedef struct {
    tn_loop loop;
    tn_block_loop block_loop; /* If there is one, it does all the rows of `loop` in one call. */
    tn_cast_loop cast;
    const tn_block *to, *args[TN_MAX_ARITY];
    int64_t rows, cols;
    unsigned uniform;
    tn_step_kind kind;
    tn_dtype dtype, from;
    bool steady, plain; /* Plain: one call of `loop` or `cast` does it all. */
    bool spreads;       /* Each row of a target is to be filled with its first element. */
} tn_tile_call;

/* One thread's state, which is too large for its stack. For each tile the caller sets `inputs` and
 * `targets`, whose strides stay the same. */
typedef struct {
    tn_block *inputs, *targets;
    /* By step, after a run. The column stride is one element or 0. A value is in its target if it
     * was computed there; otherwise in the arena or in an input. */
    const tn_block *values[TN_MAX_STEPS];

    const tn_tile_plan *plan;
    int64_t rows, cols;
    int call_count, steady_count;
    struct {
        const tn_block *input;
        const char *data;
    } steady[TN_MAX_STEPS];
    tn_block held[TN_MAX_STEPS];
    tn_tile_call calls[TN_MAX_STEPS];
    _Alignas(64) char arena[TN_ARENA_BYTES];
} tn_tile;

static inline void tn_tile_begin(tn_tile *tile, const tn_tile_plan *plan, tn_block *inputs,
                                 tn_block *targets) {
    tile->plan = plan;
    tile->inputs = inputs;
    tile->targets = targets;
    tile->rows = tile->cols = 0;
}

void tn_tile_run(tn_tile *tile, int64_t rows, int64_t cols);

/* Step i; or, where a narrow loop does them all, one step for that rounding, the operation before
 * it and the widening of its inputs. `varying` has a bit for each input that changes along a row.
 */
tn_step tn_join_narrow(const tn_step *steps, int i, unsigned varying);

#endif
