/* The loops over complex numbers that have a vector form. cpu/map/loops_complex.c has them all. */
#include <float.h>

#include "cpu/map/loops.h"
#include "cpu/simd/shuffle.h"

enum { PARTS_BLOCK = 256 };

#define TN_TEMPLATE "cpu/map/kernels/complex_vectors.h"
#include "cpu/simd/each_width.h"

const tn_loop_tables TN_ISA_NAME(tn_complex_vector_loops) = {
    {tn_complex_loops_f32, tn_complex_loops_f64}};
