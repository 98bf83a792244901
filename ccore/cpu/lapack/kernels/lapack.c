#include "cpu/lapack/routines.h"

#define TN_TEMPLATE "cpu/lapack/kernels/symmetric.h"
#include "cpu/simd/each_width.h"

#define TN_TEMPLATE "cpu/lapack/kernels/stacked.h"
#include "cpu/simd/each_width.h"

const tn_lapack_kernels TN_ISA_NAME(tn_lapacks) = {
    {tn_symmetric_f32, tn_symmetric_f64},
    {tn_solve_stacked_f32, tn_solve_stacked_f64},
    {tn_cholesky_stacked_f32, tn_cholesky_stacked_f64},
    TN_LANES(float)};
