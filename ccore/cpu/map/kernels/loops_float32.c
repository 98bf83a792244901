#include "cpu/simd/narrow.h"

#define S f32
#define T float
#define M vi32
#include "cpu/map/kernels/float_loops.h"

#define OWN_DTYPE TN_FLOAT32
#include "cpu/map/kernels/float_links.h"
#include "cpu/map/kernels/narrow_links.h"

const tn_loop_tables TN_ISA_NAME(tn_float32_loops) = {{loops}};
const tn_link_kernels TN_ISA_NAME(tn_float32_links) = LINK_KERNELS(NARROW_ACCESS);
