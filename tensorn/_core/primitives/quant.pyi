from typing import Any

from tensorn._core.tensor import Tensor

def block_types() -> dict[int, tuple[str, int, int]]: ...
def dequantize(
    blocks: Tensor, type: int, dtype: Any = None, out: Tensor | None = None
) -> Tensor: ...
def can_quantize(type: int) -> bool: ...
def quantize(x: Tensor, type: int) -> Tensor: ...
def block_linear(
    x: Any,
    blocks: Tensor,
    bias: Any,
    residual: Any,
    activation: str | None,
    dtype: Any,
    type: int,
    backward: bool,
    out: Any,
) -> Tensor: ...
