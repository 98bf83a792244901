from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias, overload

from tensorn._core.layers.filters import PackedFilters
from tensorn._core.tensor import Tensor

_Pair: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Pair = 1,
    padding: _Pair | str = 0,
    dilation: _Pair = 1,
    groups: SupportsIndex = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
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
    residual: Any = None,
    out: Any = None,
) -> Tensor: ...
def fused_conv_relu(
    x: Any, weight: Any, bias: Any = None, stride: _Pair = 1, padding: _Pair | str = 0
) -> Tensor: ...
def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Pair = 1,
    padding: _Pair = 0,
    output_padding: _Pair = 0,
    groups: SupportsIndex = 1,
    dilation: _Pair = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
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
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
) -> Tensor: ...
def fused_residual_block(x: Any, w1: Any, w2: Any, b1: Any = None, b2: Any = None) -> Tensor: ...
@overload
def max_pool1d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool1d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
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
def avg_pool1d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor: ...
def avg_pool2d(
    x: Any,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
) -> Tensor: ...
def adaptive_avg_pool2d(
    x: Any, output_size: SupportsIndex | Sequence[SupportsIndex | None]
) -> Tensor: ...
def pack_convolution(weight: Tensor) -> PackedFilters: ...
def checked_layer(
    operands: tuple[Any, ...], parameters: tuple[Any, ...]
) -> tuple[tuple[int, ...], ...]: ...
