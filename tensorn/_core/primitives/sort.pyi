from typing import Any, NamedTuple, SupportsIndex

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

class TopK(NamedTuple):
    values: Tensor
    indices: Tensor

def sort_real(
    x: ArrayLike, axis: SupportsIndex, descending: bool, want_values: bool, want_indices: bool
) -> tuple[Tensor | Any, Tensor | Any]: ...
def search_real(table: ArrayLike, wanted: ArrayLike, right: bool) -> Tensor: ...
def topk(x: Any, k: SupportsIndex, axis: SupportsIndex = -1) -> TopK: ...
