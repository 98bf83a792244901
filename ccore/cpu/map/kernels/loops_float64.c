#define S f64
#define T double
#define M vi64
#include "cpu/map/kernels/float_loops.h"

#define OWN_DTYPE TN_FLOAT64
#include "cpu/map/kernels/float_links.h"

const tn_loop_tables TN_ISA_NAME(tn_float64_loops) = {{loops}};
const tn_link_kernels TN_ISA_NAME(tn_float64_links) = LINK_KERNELS();
