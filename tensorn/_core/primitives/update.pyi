from typing import Any

from tensorn._core.tensor import Tensor

def update(
    parameters: list[Tensor],
    gradients: list[Any],
    slots: list[Any],
    lr: float,
    settings: tuple[float, ...],
) -> None: ...
def overlaps(tensors: list[Tensor]) -> list[tuple[int, int, bool]]: ...
