/* The CPU's entries of tn_program_backend. */
#ifndef TN_CPU_PROGRAMS_H
#define TN_CPU_PROGRAMS_H

#include "core/program.h"

tn_status tn_cpu_map(const tn_program *program, int count, tn_tensor *const *outputs,
                     const int *results);
tn_status tn_cpu_reduce(const tn_program *program, int result, tn_axes axes, tn_fold fold,
                        double divisor, tn_tensor *output);
tn_status tn_cpu_variance(bool *done, const tn_tensor *x, tn_axes axes, tn_spread how,
                          tn_tensor *output);
void tn_cpu_flat(tn_op op, tn_dtype dtype, void *out, const void *const *in, int64_t n,
                 unsigned uniform);
void tn_cpu_flat_narrow(tn_op op, void *out, tn_dtype out_dtype, const void *const *in,
                        const tn_dtype *dtypes, int64_t n, unsigned uniform);
/* The short way of `map`. It returns false, having done nothing, for what needs a plan. */
bool tn_cpu_map_flat(tn_status *status, const tn_program *program, int count,
                     tn_tensor *const *outputs, const int *results);
void tn_cpu_small(tn_op op, tn_dtype dtype, tn_tensor *out, const tn_tensor *const *in);
void tn_cpu_small_copy(tn_tensor *out, const tn_tensor *in);
void tn_cpu_small_fold(tn_fold fold, tn_tensor *out, const tn_tensor *in);
void tn_cpu_interleave(const tn_tensor *out, int64_t count, const tn_tensor *const *parts);

#endif
