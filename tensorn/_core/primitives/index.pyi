from typing import Any

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

NEXT_OPERAND: object

def scatter_add(target: Any, key: Any, value: ArrayLike, /) -> None: ...
def try_take_along(x: Tensor, indices: Tensor, axis: int, /) -> Tensor | None: ...
def flatnonzero(x: ArrayLike, /) -> Tensor: ...
