#define S f32
#define T float
#define M vi32
#include "cpu/kernels/float_loops.h"

const tn_loop_tables TN_ISA_NAME(tn_float32_loops) = {{loops}};
