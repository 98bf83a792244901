from typing import Any, final

from numpy.random import SeedSequence

from tensorn._core.tensor import Tensor
from tensorn._typing import DeviceLike, DType

UNIFORM: int
NORMAL: int
EXPONENTIAL: int
INTEGER: int
GAMMA: int
LOG_GAMMA: int
POISSON: int
BINOMIAL: int

@final
class Source:
    state: dict[str, Any]
    def __init__(self, seed: Any = None) -> None: ...
    @property
    def seed_seq(self) -> SeedSequence: ...
    def seed(self, seed: Any = None) -> None: ...
    def spawn(self, n_children: int) -> list[Source]: ...
    def draw(
        self,
        op: str,
        law: int,
        first: Any,
        second: Any,
        shape: Any,
        dtype: DType,
        device: DeviceLike,
        out: Tensor | None = None,
    ) -> Tensor: ...
    def order_by_swaps(self, op: str, count: int) -> Tensor: ...
    def number(self, law: int, first: float, second: float, is_single: bool = False) -> Any: ...
    def new_key(self) -> tuple[int, int]: ...

shared: Source

def source_of(rng: Any) -> Source | None: ...
