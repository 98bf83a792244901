from typing import Any, overload

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Binary, Out, Unary

def add_ufunc_members(function: Any, nin: int, nout: int = 1) -> Any: ...
@overload
def where(condition: ArrayLike, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /, *, out: Out = None) -> Tensor: ...
def row_function(module: str, name: str, doc: str, /) -> Any: ...
def rint(x: ArrayLike, /, out: Out = None) -> Tensor: ...
def leaky_relu(x: ArrayLike, /, alpha: ArrayLike = 0.01, *, out: Out = None) -> Tensor: ...
def elu(x: ArrayLike, /, alpha: ArrayLike = 1.0, *, out: Out = None) -> Tensor: ...
def gelu(x: ArrayLike, /, approximate: str = "none", *, out: Out = None) -> Tensor: ...
def clip(
    x: ArrayLike,
    /,
    min: ArrayLike = None,
    max: ArrayLike = None,
    out: Out = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
) -> Tensor: ...
def hadamard(a: ArrayLike, b: ArrayLike, *, out: Any = None) -> Tensor: ...
def axpy(alpha: ArrayLike, x: ArrayLike, y: Any) -> Tensor: ...
def fused_add_relu(a: ArrayLike, b: ArrayLike, *, out: Any = None) -> Tensor: ...
def fused_mul_add(a: ArrayLike, b: ArrayLike, c: ArrayLike, *, out: Any = None) -> Tensor: ...
def fused_batchnorm_inference(
    x: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    eps: float = 1e-5,
    *,
    out: Any = None,
) -> Tensor: ...

# The rows of the op table. `make generate` writes these lines.
abs: Unary
acos: Unary
acosh: Unary
add: Binary
asin: Unary
asinh: Unary
atan: Unary
atan2: Binary
atanh: Unary
bitwise_and: Binary
bitwise_invert: Unary
bitwise_left_shift: Binary
bitwise_or: Binary
bitwise_right_shift: Binary
bitwise_xor: Binary
ceil: Unary
conj: Unary
copysign: Binary
cos: Unary
cosh: Unary
divide: Binary
equal: Binary
erf: Unary
exp: Unary
expm1: Unary
floor: Unary
floor_divide: Binary
greater: Binary
greater_equal: Binary
hypot: Binary
imag: Unary
isfinite: Unary
isinf: Unary
isnan: Unary
less: Binary
less_equal: Binary
log: Unary
log1p: Unary
log2: Unary
log10: Unary
logaddexp: Binary
logical_and: Binary
logical_not: Unary
logical_or: Binary
logical_xor: Binary
maximum: Binary
minimum: Binary
multiply: Binary
negative: Unary
not_equal: Binary
positive: Unary
pow: Binary
real: Unary
reciprocal: Unary
relu: Unary
remainder: Binary
rsqrt: Unary
sigmoid: Unary
sign: Unary
signbit: Unary
silu: Unary
sin: Unary
sinh: Unary
sqrt: Unary
square: Unary
subtract: Binary
tan: Unary
tanh: Unary
trunc: Unary
