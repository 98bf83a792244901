from typing import Any, Literal, SupportsIndex

from tensorn._core.dispatch import Primitive
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

SOFTMAX_GRADIENT: Primitive
NORM_GRADIENTS: Primitive
CROSS_ENTROPY_GRADIENT: Primitive

def rope(
    x: ArrayLike,
    positions: ArrayLike,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    frequencies: ArrayLike = None,
) -> Tensor: ...
def dropout(x: ArrayLike, p: float = 0.5, *, rng: Any = None) -> Tensor: ...
def group_norm(
    x: ArrayLike,
    num_groups: SupportsIndex,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: float = 1e-5,
) -> Tensor: ...
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    ignore_index: SupportsIndex = -100,
    label_smoothing: float = 0.0,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor: ...
