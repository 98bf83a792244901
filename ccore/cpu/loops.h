/* The op table's loops over contiguous elements. */
#ifndef TN_CPU_LOOPS_H
#define TN_CPU_LOOPS_H

#include "core/op_info.h"

/* out[i] = op(in[0][i], ...) for n >= 1 elements. Where bit k of `uniform` is set, in[k] points to
 * one value that stands for all. `out` may equal an input of the same item size. */
typedef void (*tn_loop)(void *out, const void *const *in, int64_t n, unsigned uniform);

/* The loop over a compute dtype, or NULL if the table has no form for its kind. */
tn_loop tn_cpu_loop(tn_op op, tn_dtype compute);

#endif
