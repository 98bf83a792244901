/* Reads the file that TN_TEMPLATE names twice, with TN_WIDTH 64 and then 32, and with these names
 * for the floats of that width. It has no include guard, and leaves no macro behind. */
#include "cpu/simd/simd.h"

#define BY_WIDTH(single, double_) TN_JOIN(FOR_WIDTH_, TN_WIDTH)(single, double_)
#define FOR_WIDTH_32(single, double_) single
#define FOR_WIDTH_64(single, double_) double_
#define REAL BY_WIDTH(float, double)
#define VEC BY_WIDTH(vf32, vf64)
#define MASK BY_WIDTH(vi32, vi64)
#define BITS BY_WIDTH(vu32, vu64)
#define FN(name) BY_WIDTH(tn_##name##_f32, tn_##name##_f64)
#define NUM(x) FN(splat)((REAL)(x))
#define FMA FN(fma)
#define SELECT(mask, if_set, if_clear) FN(select)((MASK)(mask), if_set, if_clear)

#define TN_WIDTH 64
#include TN_TEMPLATE
#undef TN_WIDTH
#define TN_WIDTH 32
#include TN_TEMPLATE
#undef TN_WIDTH

#undef TN_TEMPLATE
#undef BY_WIDTH
#undef FOR_WIDTH_32
#undef FOR_WIDTH_64
#undef REAL
#undef VEC
#undef MASK
#undef BITS
#undef FN
#undef NUM
#undef FMA
#undef SELECT
