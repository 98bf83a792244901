from typing import Any, SupportsFloat

from tensorn._core.tensor import Tensor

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
