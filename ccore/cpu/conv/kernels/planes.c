/* The kernels of cpu/conv/planes.h. */
#include "cpu/conv/planes.h"

#include "cpu/gemm/kernels/gemm_lanes.h"

#define TN_TEMPLATE "cpu/conv/kernels/planes_template.h"
#include "cpu/simd/each_width.h"

const tn_plane_kernels TN_ISA_NAME(tn_planes) = {TN_VBYTES, tn_sum_plane_f32, tn_sum_plane_f64};
