/* The vector kernels of random numbers. */
#ifndef TN_CPU_RANDOM_KERNELS_H
#define TN_CPU_RANDOM_KERNELS_H

#include "core/backend/random_backend.h"
#include "cpu/shared/isa.h"

/* Each writes `count` results from how->position on, which is a multiple of 4. */
typedef struct {
    void (*floats_f32)(void *dst, int64_t count, const tn_drawing *how);
    void (*floats_f64)(void *dst, int64_t count, const tn_drawing *how);
    void (*integers)(void *dst, int64_t count, const tn_drawing *how, int64_t itemsize);
} tn_random_kernels;

TN_ISA_DECLARE(tn_random_kernels, tn_random);

#endif
