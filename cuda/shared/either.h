// For headers that are C and CUDA at once, so that both devices run the same code.
#pragma once

#ifdef __CUDACC_RTC__
#define TN_ON_EITHER __device__ __forceinline__
#else
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#define TN_ON_EITHER static inline __attribute__((always_inline))
#endif
