/* The loops that take a whole strided block in one call. */
#include "cpu/map/loops.h"

#define TN_TEMPLATE "cpu/map/kernels/block_loops.h"
#include "cpu/simd/each_width.h"

#define BOTH(name) [TN_OP_##name] = {tn_block_##name##_f32, tn_block_##name##_f64}

const tn_block_loop_table TN_ISA_NAME(tn_block_loops) = {
    {BOTH(add), BOTH(subtract), BOTH(multiply), BOTH(divide)}};
