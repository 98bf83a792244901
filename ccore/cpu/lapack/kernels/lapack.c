#include "cpu/lapack/routines.h"

#define TN_TEMPLATE "cpu/lapack/kernels/symmetric.h"
#include "cpu/simd/each_width.h"

const tn_lapack_kernels TN_ISA_NAME(tn_lapacks) = {{tn_symmetric_f32, tn_symmetric_f64}};
