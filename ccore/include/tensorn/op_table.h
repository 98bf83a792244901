/* The elementwise operations. Each row yields a tn_op constant, the loops of every back end and a
 * Python function. New rows go at the end. The columns after the name are private:
 *
 *   arity    The operands are called x, y and z.
 *   rule     How dtypes are chosen: TN_RULE_* in core/op_info.h.
 *   cost     Time per float32 element, in units of an addition; it decides when threads pay.
 *   4 forms  The expression for bool, integer, real and complex operands: DO(expression) or NO.
 *            A back end defines F(name), the function `name` for the type at hand, and K(number), a
 *            constant of that type. Under COMPARE and TEST a form gives a mask.
 *   doc      For the Python function; empty where that is written by hand, or loads on first use.
 *
 * This file has no include guard: define TN_OP and include it. */
/* clang-format off */

/* Arithmetic */
TN_OP(add, 2, SAME, 1, DO(x | y), DO(F(add)(x, y)), DO(x + y), DO(x + y), "x + y.")
TN_OP(subtract, 2, SAME, 1, NO, DO(F(subtract)(x, y)), DO(x - y), DO(x - y), "x - y.")
TN_OP(multiply, 2, SAME, 1, DO(x & y), DO(F(multiply)(x, y)), DO(x * y), DO(F(multiply)(x, y)),
      "x * y.")
TN_OP(divide, 2, DIVIDE, 2, NO, NO, DO(x / y), DO(F(divide)(x, y)),
      "x / y. Integers give float64.")
TN_OP(floor_divide, 2, NUMBER, 30, NO, DO(F(floor_divide)(x, y)), DO(F(floor_divide)(x, y)), NO,
      "x // y, rounded towards minus infinity. An integer divided by 0 gives 0.")
TN_OP(remainder, 2, NUMBER, 30, NO, DO(F(remainder)(x, y)), DO(F(remainder)(x, y)), NO,
      "x % y, with the sign of y. An integer modulo 0 gives 0.")
TN_OP(pow, 2, NUMBER, 20, NO, DO(F(pow)(x, y)), DO(F(pow)(x, y)), DO(F(pow)(x, y)),
      "x ** y. An integer to a negative integer power is a ValueError.")
TN_OP(negative, 1, SAME, 1, NO, DO(F(subtract)(K(0), x)), DO(-x), DO(-x), "-x.")
TN_OP(positive, 1, SAME, 1, NO, DO(x), DO(x), DO(x), "+x, as a new tensor.")
TN_OP(abs, 1, REAL, 1, DO(x), DO(F(abs)(x)), DO(F(abs)(x)), DO(F(abs)(x)),
      "The absolute value, which is real for complex x.")
TN_OP(sign, 1, SAME, 1, NO, DO(F(sign)(x)), DO(F(sign)(x)), DO(F(sign)(x)),
      "-1, 0 or 1; x / abs(x) for complex x. NaN stays NaN.")
TN_OP(square, 1, NUMBER, 1, NO, DO(F(multiply)(x, x)), DO(x * x), DO(F(multiply)(x, x)), "x * x.")
TN_OP(reciprocal, 1, NUMBER, 2, NO, DO(F(reciprocal)(x)), DO(K(1) / x), DO(F(divide)(K(1), x)),
      "1 / x, truncated for integers.")
TN_OP(maximum, 2, SAME, 1, DO(x | y), DO(F(maximum)(x, y)), DO(F(maximum)(x, y)),
      DO(F(maximum)(x, y)), "The greater of x and y; NaN if either is.")
TN_OP(minimum, 2, SAME, 1, DO(x & y), DO(F(minimum)(x, y)), DO(F(minimum)(x, y)),
      DO(F(minimum)(x, y)), "The lesser of x and y; NaN if either is.")
TN_OP(clip, 3, SAME, 1, DO((x | y) & z), DO(F(minimum)(F(maximum)(x, y), z)),
      DO(F(minimum)(F(maximum)(x, y), z)), DO(F(minimum)(F(maximum)(x, y), z)), "")
TN_OP(where, 3, SELECT, 1, DO(F(select)(x != K(0), y, z)), DO(F(select)(x != K(0), y, z)),
      DO(F(select)(x != K(0), y, z)), DO(F(select)(x != K(0), y, z)), "")
TN_OP(copysign, 2, FLOAT, 1, NO, NO, DO(F(copysign)(x, y)), NO,
      "The magnitude of x with the sign of y.")
TN_OP(conj, 1, NUMBER, 1, NO, DO(x), DO(x), DO(F(conj)(x)), "The complex conjugate.")

/* Rounding */
TN_OP(floor, 1, SAME, 1, DO(x), DO(x), DO(F(floor)(x)), NO, "x rounded down.")
TN_OP(ceil, 1, SAME, 1, DO(x), DO(x), DO(F(ceil)(x)), NO, "x rounded up.")
TN_OP(trunc, 1, SAME, 1, DO(x), DO(x), DO(F(trunc)(x)), NO, "x rounded towards zero.")
TN_OP(round, 1, SAME, 1, DO(x), DO(x), DO(F(round)(x)), DO(F(round)(x)), "")

/* Comparisons. Complex numbers are ordered by real part, then imaginary part. */
TN_OP(equal, 2, COMPARE, 1, DO(x == y), DO(x == y), DO(x == y), DO(x == y), "x == y.")
TN_OP(not_equal, 2, COMPARE, 1, DO(x != y), DO(x != y), DO(x != y), DO(x != y), "x != y.")
TN_OP(less, 2, COMPARE, 1, DO(x < y), DO(x < y), DO(x < y), DO(F(less)(x, y)), "x < y.")
TN_OP(less_equal, 2, COMPARE, 1, DO(x <= y), DO(x <= y), DO(x <= y), DO(F(less)(x, y) || x == y),
      "x <= y.")
TN_OP(greater, 2, COMPARE, 1, DO(x > y), DO(x > y), DO(x > y), DO(F(less)(y, x)), "x > y.")
TN_OP(greater_equal, 2, COMPARE, 1, DO(x >= y), DO(x >= y), DO(x >= y),
      DO(F(less)(y, x) || x == y), "x >= y.")
TN_OP(isnan, 1, TEST, 1, NO, NO, DO(x != x), DO(x != x), "Whether x is NaN.")
TN_OP(isinf, 1, TEST, 1, NO, NO, DO(F(isinf)(x)), DO(F(isinf)(x)), "Whether x is infinite.")
TN_OP(isfinite, 1, TEST, 1, NO, NO, DO(F(isfinite)(x)), DO(F(isfinite)(x)),
      "Whether x is neither infinite nor NaN.")
TN_OP(signbit, 1, TEST, 1, NO, NO, DO(F(signbit)(x)), NO, "Whether the sign bit of x is set.")

/* Logic and bits */
TN_OP(logical_and, 2, LOGIC, 1, DO(x & y), NO, NO, NO, "Whether both x and y are nonzero.")
TN_OP(logical_or, 2, LOGIC, 1, DO(x | y), NO, NO, NO, "Whether x or y is nonzero.")
TN_OP(logical_xor, 2, LOGIC, 1, DO(x ^ y), NO, NO, NO, "Whether just one of x and y is nonzero.")
TN_OP(logical_not, 1, LOGIC, 1, DO(x ^ K(1)), NO, NO, NO, "Whether x is zero.")
TN_OP(bitwise_and, 2, SAME, 1, DO(x & y), DO(x & y), NO, NO, "x & y.")
TN_OP(bitwise_or, 2, SAME, 1, DO(x | y), DO(x | y), NO, NO, "x | y.")
TN_OP(bitwise_xor, 2, SAME, 1, DO(x ^ y), DO(x ^ y), NO, NO, "x ^ y.")
TN_OP(bitwise_invert, 1, SAME, 1, DO(x ^ K(1)), DO(~x), NO, NO, "~x.")
TN_OP(bitwise_left_shift, 2, NUMBER, 2, NO, DO(F(shift_left)(x, y)), NO, NO,
      "x << y. A count outside the dtype's width gives 0.")
TN_OP(bitwise_right_shift, 2, NUMBER, 2, NO, DO(F(shift_right)(x, y)), NO, NO,
      "x >> y. A count outside the dtype's width gives 0, or -1 for negative x.")

/* Mathematical functions */
TN_OP(sqrt, 1, FLOAT, 3, NO, NO, DO(F(sqrt)(x)), DO(F(sqrt)(x)), "The square root.")
TN_OP(rsqrt, 1, FLOAT, 4, NO, NO, DO(K(1) / F(sqrt)(x)), DO(F(divide)(K(1), F(sqrt)(x))),
      "1 / sqrt(x).")
TN_OP(exp, 1, FLOAT, 3, NO, NO, DO(F(exp)(x)), DO(F(exp)(x)), "e to the power x.")
TN_OP(expm1, 1, FLOAT, 4, NO, NO, DO(F(expm1)(x)), DO(F(expm1)(x)),
      "exp(x) - 1, accurate near 0.")
TN_OP(log, 1, FLOAT, 4, NO, NO, DO(F(log)(x)), DO(F(log)(x)), "The natural logarithm.")
TN_OP(log1p, 1, FLOAT, 5, NO, NO, DO(F(log1p)(x)), DO(F(log1p)(x)),
      "log(1 + x), accurate near 0.")
TN_OP(log2, 1, FLOAT, 4, NO, NO, DO(F(log2)(x)), DO(F(log2)(x)), "The logarithm to base 2.")
TN_OP(log10, 1, FLOAT, 4, NO, NO, DO(F(log10)(x)), DO(F(log10)(x)), "The logarithm to base 10.")
TN_OP(logaddexp, 2, FLOAT, 10, NO, NO, DO(F(logaddexp)(x, y)), NO,
      "log(exp(x) + exp(y)), without overflow.")
TN_OP(sin, 1, FLOAT, 5, NO, NO, DO(F(sin)(x)), DO(F(sin)(x)), "The sine of x radians.")
TN_OP(cos, 1, FLOAT, 5, NO, NO, DO(F(cos)(x)), DO(F(cos)(x)), "The cosine of x radians.")
TN_OP(tan, 1, FLOAT, 8, NO, NO, DO(F(tan)(x)), DO(F(tan)(x)), "The tangent of x radians.")
TN_OP(asin, 1, FLOAT, 8, NO, NO, DO(F(asin)(x)), DO(F(asin)(x)), "The inverse sine.")
TN_OP(acos, 1, FLOAT, 8, NO, NO, DO(F(acos)(x)), DO(F(acos)(x)), "The inverse cosine.")
TN_OP(atan, 1, FLOAT, 8, NO, NO, DO(F(atan)(x)), DO(F(atan)(x)), "The inverse tangent.")
TN_OP(atan2, 2, FLOAT, 10, NO, NO, DO(F(atan2)(x, y)), NO,
      "The inverse tangent of x / y, in the quadrant that their signs give.")
TN_OP(hypot, 2, FLOAT, 8, NO, NO, DO(F(hypot)(x, y)), NO, "sqrt(x**2 + y**2), without overflow.")
TN_OP(sinh, 1, FLOAT, 8, NO, NO, DO(F(sinh)(x)), DO(F(sinh)(x)), "The hyperbolic sine.")
TN_OP(cosh, 1, FLOAT, 8, NO, NO, DO(F(cosh)(x)), DO(F(cosh)(x)), "The hyperbolic cosine.")
TN_OP(tanh, 1, FLOAT, 5, NO, NO, DO(F(tanh)(x)), DO(F(tanh)(x)), "The hyperbolic tangent.")
TN_OP(asinh, 1, FLOAT, 10, NO, NO, DO(F(asinh)(x)), DO(F(asinh)(x)),
      "The inverse hyperbolic sine.")
TN_OP(acosh, 1, FLOAT, 10, NO, NO, DO(F(acosh)(x)), DO(F(acosh)(x)),
      "The inverse hyperbolic cosine.")
TN_OP(atanh, 1, FLOAT, 10, NO, NO, DO(F(atanh)(x)), DO(F(atanh)(x)),
      "The inverse hyperbolic tangent.")
TN_OP(erf, 1, FLOAT, 6, NO, NO, DO(F(erf)(x)), NO, "The error function.")

/* Activations */
TN_OP(relu, 1, SAME, 1, DO(x), DO(F(maximum)(x, K(0))), DO(F(maximum)(x, K(0))), NO,
      "x where it is positive, else 0. NaN stays NaN.")
TN_OP(leaky_relu, 2, FLOAT, 1, NO, NO, DO(F(select)(x > K(0), x, x * y)), NO, "")
TN_OP(elu, 2, FLOAT, 5, NO, NO, DO(F(select)(x > K(0), x, y * F(expm1)(x))), NO, "")
TN_OP(gelu, 1, FLOAT, 7, NO, NO, DO(F(gelu)(x)), NO, "")
TN_OP(gelu_tanh, 1, FLOAT, 6, NO, NO, DO(F(gelu_tanh)(x)), NO, "")
TN_OP(sigmoid, 1, FLOAT, 5, NO, NO, DO(F(sigmoid)(x)), NO, "1 / (1 + exp(-x)).")
TN_OP(silu, 1, FLOAT, 5, NO, NO, DO(F(silu)(x)), NO, "x * sigmoid(x).")

/* Complex parts */
TN_OP(real, 1, REAL, 1, DO(x), DO(x), DO(x), DO(F(real)(x)), "The real part, as a new tensor.")
TN_OP(imag, 1, REAL, 1, DO(K(0)), DO(K(0)), DO(K(0)), DO(F(imag)(x)),
      "The imaginary part, as a new tensor.")

/* Those of NumPy's names that load on first use */
TN_OP(exp2, 1, FLOAT, 3, NO, NO, DO(F(exp2)(x)), DO(F(pow)(K(2), x)), "")
TN_OP(cbrt, 1, FLOAT, 6, NO, NO, DO(F(cbrt)(x)), NO, "")
TN_OP(fmax, 2, SAME, 1, DO(x | y), DO(F(maximum)(x, y)),
      DO(F(select)(y != y, x, F(select)(x != x, y, F(maximum)(x, y)))),
      DO(F(select)(y != y, x, F(select)(x != x, y, F(maximum)(x, y)))), "")
TN_OP(fmin, 2, SAME, 1, DO(x & y), DO(F(minimum)(x, y)),
      DO(F(select)(y != y, x, F(select)(x != x, y, F(minimum)(x, y)))),
      DO(F(select)(y != y, x, F(select)(x != x, y, F(minimum)(x, y)))), "")
TN_OP(fabs, 1, FLOAT, 1, NO, NO, DO(F(abs)(x)), NO, "")
TN_OP(heaviside, 2, FLOAT, 1, NO, NO, DO(F(select)(x == K(0), y, F(maximum)(F(sign)(x), K(0)))), NO, "")
TN_OP(deg2rad, 1, FLOAT, 1, NO, NO, DO(x * K(0.017453292519943295)), NO, "")
TN_OP(rad2deg, 1, FLOAT, 1, NO, NO, DO(x * K(57.29577951308232)), NO, "")

/* x to the decimal place that the factor y brings before the point, or x if that overflows */
TN_OP(round_scaled, 2, FLOAT, 3, NO, NO,
      DO(F(select)(F(isfinite)(F(round)(x * y) / y), F(round)(x * y) / y, x)), NO, "")

TN_OP(fmod, 2, NUMBER, 30, NO, DO(F(fmod)(x, y)), DO(F(fmod)(x, y)), NO, "")
TN_OP(gcd, 2, SAME, 60, NO, DO(F(gcd)(x, y)), NO, NO, "")
TN_OP(lcm, 2, SAME, 90, NO, DO(F(multiply)(F(abs)(F(floor_divide)(x, F(gcd)(x, y))), F(abs)(y))),
      NO, NO, "")

/* The parts of numbers, for bitwise_count, modf, frexp and ldexp. Exponents are whole floats. */
TN_OP(count_ones, 1, SAME, 3, DO(x), DO(F(count_ones)(F(abs)(x))), NO, NO, "")
TN_OP(fraction, 1, FLOAT, 2, NO, NO,
      DO(F(copysign)(F(select)(F(isinf)(x), K(0), x - F(trunc)(x)), x)), NO, "")
TN_OP(exponent, 1, FLOAT, 2, NO, NO, DO(F(exponent)(x)), NO, "")
TN_OP(times_exp2, 2, FLOAT, 2, NO, NO, DO(F(times_exp2)(x, y)), NO, "")

/* x, or y in place of a NaN */
TN_OP(number_or, 2, FLOAT, 1, NO, NO, DO(F(select)(x != x, y, x)), DO(F(select)(x != x, y, x)), "")

/* x ** -2 and x ** -0.5 */
TN_OP(inverse_square, 1, FLOAT, 3, NO, NO, DO(F(inverse_square)(x)), NO, "")
TN_OP(inverse_root, 1, FLOAT, 4, NO, NO, DO(F(inverse_root)(x)), NO, "")

TN_OP(logaddexp2, 2, FLOAT, 10, NO, NO, DO(F(logaddexp2)(x, y)), NO, "")
/* For low precision this is a step of float32, so the Python function has another way for it. */
TN_OP(nextafter, 2, FLOAT, 2, NO, NO, DO(F(nextafter)(x, y)), NO, "")

/* As number_or, with other numbers kept between -z and a positive z */
TN_OP(bounded_or, 3, FLOAT, 1, NO, NO,
      DO(F(select)(F(abs)(x) <= z, x, F(select)(x != x, y, F(copysign)(z, x)))), NO, "")
/* The angle of a real number: pi if its sign bit is set, else 0 */
TN_OP(real_angle, 1, FLOAT, 1, NO, NO,
      DO(F(select)(x != x, x, F(select)(F(signbit)(x), K(3.141592653589793), K(0)))), NO, "")
/* clang-format on */
