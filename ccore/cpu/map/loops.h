/* The op table's loops over contiguous elements. */
#ifndef TN_CPU_LOOPS_H
#define TN_CPU_LOOPS_H

#include "core/program.h"
#include "cpu/map/move.h"
#include "cpu/shared/isa.h"

/* out[i] = op(in[0][i], ...) for n >= 1 elements. Where bit k of `uniform` is set, in[k] points to
 * one value that stands for all; a unary loop ignores it. `out` may equal an input of the same item
 * size. */
typedef void (*tn_loop)(void *out, const void *const *in, int64_t n, unsigned uniform);

/* By tn_op, for the dtypes of one file in kernels/, in the order of tn_dtype. */
typedef struct {
    const tn_loop *of_dtype[TN_UINT64 + 1];
} tn_loop_tables;
TN_ISA_DECLARE(tn_loop_tables, tn_integer_loops);
TN_ISA_DECLARE(tn_loop_tables, tn_float32_loops);
TN_ISA_DECLARE(tn_loop_tables, tn_float64_loops);
TN_ISA_DECLARE(tn_loop_tables, tn_narrow_loops);
TN_ISA_DECLARE(tn_loop_tables, tn_complex_vector_loops);
extern const tn_loop_tables tn_complex_loops;

/* The loop over a compute dtype, or NULL if the table has no form for its kind. */
static inline tn_loop tn_cpu_loop(tn_op op, tn_dtype compute) {
    if (compute == TN_FLOAT32) return TN_ISA_PICK(tn_float32_loops)->of_dtype[0][op];
    if (compute == TN_FLOAT64) return TN_ISA_PICK(tn_float64_loops)->of_dtype[0][op];
    if (compute <= TN_UINT64) return TN_ISA_PICK(tn_integer_loops)->of_dtype[compute][op];
    const tn_loop quick =
        TN_ISA_PICK(tn_complex_vector_loops)->of_dtype[compute - TN_COMPLEX64][op];
    return quick ? quick : tn_complex_loops.of_dtype[compute - TN_COMPLEX64][op];
}

/* out = op(a, b) over a block that is not empty, with any strides. `out` may be the very elements
 * of an input. It spares short or strided rows a call and a buffer each. */
typedef void (*tn_block_loop)(const tn_block *out, const tn_block *a, const tn_block *b,
                              int64_t rows, int64_t cols);
typedef struct {
    tn_block_loop of_op[TN_OP_divide + 1][2]; /* For float32 and float64. */
} tn_block_loop_table;
TN_ISA_DECLARE(tn_block_loop_table, tn_block_loops);

/* NULL except for the four basic operations on floats. */
static inline tn_block_loop tn_cpu_block_loop(tn_op op, tn_dtype dtype) {
    if (op > TN_OP_divide || (dtype != TN_FLOAT32 && dtype != TN_FLOAT64)) return NULL;
    return TN_ISA_PICK(tn_block_loops)->of_op[op][dtype == TN_FLOAT64];
}

/* A loop that widens its operands from a low-precision dtype, computes in float32 and rounds back;
 * NULL for most. One of its operands may be uniform, and is then a float32. */
static inline tn_loop tn_cpu_narrow_loop(tn_op op, tn_dtype dtype) {
    if (dtype != TN_FLOAT16 && dtype != TN_BFLOAT16) return NULL;
    return TN_ISA_PICK(tn_narrow_loops)->of_dtype[dtype == TN_BFLOAT16][op];
}

/* Likewise, where further bits of `uniform` say which of the operands and the result are float32.
 */
#define TN_WIDE_OPERAND(k) (1u << (TN_MAX_ARITY + (k)))
#define TN_WIDE_RESULT TN_WIDE_OPERAND(TN_MAX_ARITY)
static inline tn_loop tn_cpu_mixed_loop(tn_op op, tn_dtype dtype) {
    if (dtype != TN_FLOAT16 && dtype != TN_BFLOAT16) return NULL;
    return TN_ISA_PICK(tn_narrow_loops)->of_dtype[2 + (dtype == TN_BFLOAT16)][op];
}

/* Nanoseconds for one element on one thread, roughly. A cache delivers about 80 bytes in a
 * nanosecond, and a loop that costs 1 keeps up with it. Dearer ones have their costs given for
 * AVX-512. */
static inline double tn_access_cost(int64_t bytes) { return (double)bytes / 128; }

static inline double tn_loop_cost(int units, tn_dtype from, tn_dtype to) {
    if (units > 1) units <<= TN_ISA_AVX512 - tn_isa_level;
    if (tn_is_complex(from)) units *= 3;
    return units * (double)tn_max(tn_itemsize(from), tn_itemsize(to)) / 96;
}

/* The loop of an operation on `from`. A low-precision step means a narrow loop. */
static inline tn_loop tn_cpu_step_loop(const tn_step *step, tn_dtype from) {
    return tn_is_narrow(step->dtype) ? tn_cpu_narrow_loop(step->op, step->dtype)
                                     : tn_cpu_loop(step->op, from);
}

#endif
