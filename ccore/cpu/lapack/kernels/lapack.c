#include <math.h>

#include "cpu/lapack/routines.h"
#include "cpu/simd/shuffle.h"

#define TN_TEMPLATE "cpu/lapack/kernels/symmetric.h"
#include "cpu/simd/each_width.h"

#define TN_TEMPLATE "cpu/lapack/kernels/stacked.h"
#include "cpu/simd/each_width.h"

enum { WIDEST = 3 }; /* With a group of reflectors, so many columns fill 16 registers. */
#define TN_TEMPLATE "cpu/lapack/kernels/reflect.h"
#include "cpu/simd/each_width.h"

const tn_lapack_kernels TN_ISA_NAME(tn_lapacks) = {
    {tn_symmetric_f32, tn_symmetric_f64},
    {tn_solve_stacked_f32, tn_solve_stacked_f64},
    {tn_cholesky_stacked_f32, tn_cholesky_stacked_f64},
    {tn_factor_block_f32, tn_factor_block_f64},
    {tn_expand_block_f32, tn_expand_block_f64},
    TN_LANES(float)};
