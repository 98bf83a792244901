#define S f64
#define T double
#define M vi64
#include "cpu/kernels/float_loops.h"

const tn_loop_tables TN_ISA_NAME(tn_float64_loops) = {{loops}};
