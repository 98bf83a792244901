/* The op table for one float type. The including file defines S, T and M, the mask type. */
#include <math.h>

#if defined(__AVX2__) && !defined(__AVX512F__)
#define TRY_PLAIN try_plain
#endif

#include "cpu/map/kernels/vector_loop.h"
#include "cpu/math/math.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
/* Some functions take care of rare arguments, with steps or a branch for each vector that AVX2 has
 * no time for. So a turn is tested as a whole. The results have the same bits either way. */
TN_INLINE bool try_plain(tn_op op, vu8 *results, const char *p, int vectors) {
    if (op != TN_OP_exp && op != TN_OP_log && op != TN_OP_sin && op != TN_OP_cos) return false;
    const V least = K(sizeof(T) == 4 ? FLT_MIN : DBL_MIN);
    const V limit = K(op == TN_OP_exp ? F(exp_plain_limit) : F(angle_limit));
    V x[8];
    vi32 extreme = tn_splat_i32(op == TN_OP_log ? INT32_MAX : 0);
    /* Sizes are compared as words. As one of those, infinity plus the least wraps round. */
    EACH(i, vectors) {
        x[i] = F(load)(p + i * TN_VBYTES);
        extreme = op == TN_OP_log ? tn_minimum_i32(extreme, (vi32)((vu32)x[i] + (vu32)least))
                                  : tn_maximum_i32(extreme, (vi32)F(abs)(x[i]));
    }
    /* A double's low word is lost in that, so a size that equals the limit may be beyond it. */
    const M plain = op == TN_OP_log ? (M)extreme > (M)(2 * least) : (M)limit > (M)extreme;
    if (TN_UNLIKELY(tn_mask_bits((vi8)plain) != UINT32_MAX)) return false;
    EACH(i, vectors) {
        results[i] = (vu8)(op == TN_OP_exp   ? F(exp_plain)(x[i])
                           : op == TN_OP_log ? F(log_of_parts)(F(log_of_normal)(x[i]))
                           : op == TN_OP_sin ? F(sin_plain)(x[i])
                                             : F(cos_plain)(x[i]));
    }
    return true;
}
#endif

#define TIDY(v) (v)
#define NAMED(name) name
#define FORM(boolean, integer, real, complex) real

TN_INLINE M F(isinf)(V x) { return (M)(F(abs)(x) == INFINITY); }
TN_INLINE M F(isfinite)(V x) { return (M)(F(abs)(x) < INFINITY); }
TN_INLINE M F(signbit)(V x) { return (M)((M)x < 0); }
TN_INLINE V F(sign)(V x) { return F(select)((M)(F(abs)(x) > 0), F(copysign)(K(1), x), F(abs)(x)); }

#include "cpu/map/loop_forms.h"
