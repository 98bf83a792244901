/* Both extremes of one real type. The including file defines S, T, M, LOWEST and HIGHEST, and
 * for floats FLOATS. This file undefines them. It has no include guard. */
#define SIDE min
#define BEATS <
#define WORST HIGHEST
#include "cpu/reduce/kernels/extreme_loops.h"

#define SIDE max
#define BEATS >
#define WORST LOWEST
#include "cpu/reduce/kernels/extreme_loops.h"

#undef FLOATS
#undef HIGHEST
#undef LOWEST
#undef M
#undef T
#undef S
