/* Every function, for one width of float: a template for cpu/simd/each_width.h, as are the files
 * that it includes. Some float32 functions use float64 ones. */
#define AVX512(name) BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)
#define MANTISSA BY_WIDTH(23, 52)
#define BIAS BY_WIDTH(127, 1023)
/* Adding this rounds to an integer, which is left in the low bits of the sum. */
#define SHIFTER BY_WIDTH(0x1.8p23f, 0x1.8p52)

#define TERMS(name) FN(name##_terms)
#define COUNT(name) ((int)(sizeof TERMS(name) / sizeof(REAL)))
#define TERM(name, k) NUM(TERMS(name)[k])
#define POLY_TIMES(name, x, unit) FN(polynomial)(x, TERMS(name), COUNT(name), unit)
#define POLY(name, x) POLY_TIMES(name, x, 1)

/* clang-format off */
#include "cpu/math/basics.h"
#include "cpu/math/exp.h"
#include "cpu/math/log.h"
#include "cpu/math/pow.h"
#include "cpu/math/trig.h"
#include "cpu/math/hyperbolic.h"
#include "cpu/math/erf.h"
#include "cpu/math/divide.h"
/* clang-format on */

#undef AVX512
#undef MANTISSA
#undef BIAS
#undef SHIFTER
#undef TERMS
#undef COUNT
#undef TERM
#undef POLY
#undef POLY_TIMES
#undef PIECE
