from collections.abc import Sequence
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, overload

from tensorn._core.tensor import Tensor

_Pair: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

def matmul(
    a: Any,
    b: Any,
    /,
    *,
    dtype: Any = None,
    scale: SupportsFloat | None = None,
    out: Any = None,
) -> Tensor: ...
def batched_matmul(a: Any, b: Any, *, out: Any = None) -> Tensor: ...
def fused_matmul_relu(a: Any, b: Any, *, out: Any = None) -> Tensor: ...
def dot(a: Any, b: Any, out: Any = None) -> Tensor: ...
def outer(a: Any, b: Any, out: Any = None) -> Tensor: ...
def gram(x: Any, *, out: Any = None) -> Tensor: ...
def bilinear(x: Any, a: Any, y: Any) -> Tensor: ...
def linear(
    x: Any, weight: Any, bias: Any = None, *, activation: str | None = None, out: Any = None
) -> Tensor: ...
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: SupportsFloat | None = None,
    out: Any = None,
) -> Tensor: ...
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Pair = 1,
    padding: _Pair | str = 0,
    dilation: _Pair = 1,
    groups: SupportsIndex = 1,
    *,
    activation: str | None = None,
    out: Any = None,
) -> Tensor: ...
def fused_conv_relu(
    x: Any, weight: Any, bias: Any = None, stride: _Pair = 1, padding: _Pair | str = 0
) -> Tensor: ...
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Pair = 1,
    padding: _Pair = 0,
    output_padding: _Pair = 0,
    groups: SupportsIndex = 1,
    dilation: _Pair = 1,
    *,
    out: Any = None,
) -> Tensor: ...
def fused_residual_block(x: Any, w1: Any, w2: Any, b1: Any = None, b2: Any = None) -> Tensor: ...
@overload
def max_pool2d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool2d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def avg_pool2d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
) -> Tensor: ...
def set_backend(name: str) -> None: ...
def get_backend() -> str: ...
def set_openblas_path(path: bytes) -> None: ...
def describe_openblas() -> str: ...
def set_blas_limit(limit: int) -> int: ...
