/* The op table for bool and the integers. */
#define TRY_WHOLE(op, out, in, n, uniform) (uniform == 2 && F(try_by_one)(op, out, in[0], in[1], n))

#include "cpu/map/kernels/divisors.h"
#include "cpu/map/kernels/vector_loop.h"

/* The narrowest lanes that are best left to the compiler to shift, each by its own count. */
#if defined(__AVX512F__)
enum { LEAST_SHIFTED_BITS = 16 };
#elif defined(__SSE2__)
enum { LEAST_SHIFTED_BITS = 32 };
#else
enum { LEAST_SHIFTED_BITS = 8 };
#endif

/* The floor of a quotient of int64 values under 2^50 in size, which float64 finds exactly. */
TN_INLINE vu64 divide_small(vu64 x, vu64 y) {
    return (vu64)tn_small_to_i64(tn_floor_f64(tn_small_to_f64((vi64)x) / tn_small_to_f64((vi64)y)));
}

#define FORM(boolean, integer, real, complex) integer
#define TIDY(v) (v)

#define BITS 8
#define SIGNED 1
#include "cpu/map/kernels/integer_loops.h"

#define BITS 16
#define SIGNED 1
#include "cpu/map/kernels/integer_loops.h"

#define BITS 32
#define SIGNED 1
#include "cpu/map/kernels/integer_loops.h"

#define BITS 64
#define SIGNED 1
#include "cpu/map/kernels/integer_loops.h"

#define BITS 8
#define SIGNED 0
#include "cpu/map/kernels/integer_loops.h"

#define BITS 16
#define SIGNED 0
#include "cpu/map/kernels/integer_loops.h"

#define BITS 32
#define SIGNED 0
#include "cpu/map/kernels/integer_loops.h"

#define BITS 64
#define SIGNED 0
#include "cpu/map/kernels/integer_loops.h"

/* Foreign memory may hold any nonzero byte for true. */
#undef FORM
#undef TIDY
#define FORM(boolean, integer, real, complex) boolean
#define TIDY(v) ((vu8)((v) != 0) & 1)
#define S u8
#define T uint8_t
#define NAMED(name) name##_bool
#include "cpu/map/loop_forms.h"

const tn_loop_tables TN_ISA_NAME(tn_integer_loops) = {{loops_bool, loops_i8, loops_i16, loops_i32,
                                                       loops_i64, loops_u8, loops_u16, loops_u32,
                                                       loops_u64}};
