from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

@disjoint_base
class FusedCall:
    def __init__(self, f: Callable[..., Any]) -> None: ...
    def __call__(self, /, *args: Any, **keywords: Any) -> Any: ...

def call_fused(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    log: list[Any] | None = None,
) -> Any: ...
def apply_in_place(t: Tensor, f: Callable[[Any], ArrayLike], /) -> Tensor: ...
def set_eager_count(count: int) -> int: ...
