/* The softmax inside attention. */
#include <math.h>

#include "cpu/attention/attention_kernels.h"
#include "cpu/gemm/kernels/gemm_lanes.h"
#include "cpu/math/math.h"

#define T float
#define S f32
#define MASK vi32
#include "cpu/attention/kernels/attention_template.h"

#define T double
#define S f64
#define MASK vi64
#include "cpu/attention/kernels/attention_template.h"
