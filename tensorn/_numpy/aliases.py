"""NumPy's other spellings of functions and dtypes."""

import tensorn as tn
from tensorn._core.arguments import number_type
from tensorn._core.primitives import index, views

absolute = tn.abs
amax = tn.max
amin = tn.min
arccos = tn.acos
arccosh = tn.acosh
arcsin = tn.asin
arcsinh = tn.asinh
arctan = tn.atan
arctan2 = tn.atan2
arctanh = tn.atanh
around = tn.round
bitwise_not = invert = tn.bitwise_invert
conjugate = tn.conj
diagonal = views.diagonal
fix = tn.trunc
flatnonzero = index.flatnonzero
left_shift = tn.bitwise_left_shift
mod = tn.remainder
right_shift = tn.bitwise_right_shift
true_divide = tn.divide

bool_ = number_type("bool")
byte = number_type("int8")
ubyte = number_type("uint8")
short = number_type("int16")
ushort = number_type("uint16")
intc = number_type("int32")
uintc = number_type("uint32")
int_ = intp = long = longlong = number_type("int64")
uint = uintp = ulong = ulonglong = number_type("uint64")
single = number_type("float32")
double = number_type("float64")
csingle = number_type("complex64")
cdouble = number_type("complex128")
