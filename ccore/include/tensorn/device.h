/* Where a storage lives, and how the CPU is used. */
#ifndef TENSORN_DEVICE_H
#define TENSORN_DEVICE_H

#include "tensorn/status.h"

typedef enum { TN_DEVICE_CPU, TN_DEVICE_CUDA } tn_device_type;

typedef struct {
    tn_device_type type;
    int index;
} tn_device;

/* The most threads that one call uses. The default is TENSORN_NUM_THREADS, else OMP_NUM_THREADS,
 * else the CPUs that this process may use, by its affinity and its cgroup's quota. */
TN_API int tn_get_num_threads(void);
TN_API tn_status tn_set_num_threads(int count);

/* "baseline", "avx2" or "avx512": the best that the CPU has, capped by TENSORN_ISA. */
TN_API const char *tn_isa_name(void);

#endif
