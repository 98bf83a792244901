from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, final

from typing_extensions import disjoint_base

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DeviceLike, DType, Out

@final
class Primitive:
    backward: Callable[..., Any] | None
    def __init__(
        self, name: str, function: Callable[..., Any], operands: str, parameters: str = ""
    ) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def operands(self) -> tuple[str, ...]: ...
    @property
    def parameters(self) -> tuple[str, ...]: ...
    @property
    def needs_out(self) -> bool: ...
    @property
    def is_view(self) -> bool: ...
    @property
    def is_elementwise(self) -> bool: ...

@disjoint_base
class Tracer:
    def process(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
    ) -> Any: ...
    def lend(self, tensor: Tensor) -> None: ...
    def borrow(self, tensor: Tensor) -> None: ...

primitives: dict[str, Primitive]
listeners: list[Callable[[], Tracer | None]]

def apply(
    primitive: Primitive,
    operands: tuple[Any, ...],
    parameters: tuple[Any, ...] = (),
    out: Out = None,
) -> Any: ...
def trace(tracer: Tracer, f: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any: ...
def tracers_in_use() -> tuple[Tracer, ...]: ...
def beside(value: ArrayLike, /, *others: object) -> Tensor: ...
def astype(
    x: ArrayLike,
    /,
    dtype: DType,
    order: str | None = None,
    casting: str | None = None,
    *,
    subok: bool = True,
    copy: bool = True,
    saturate: bool = False,
    device: DeviceLike = None,
) -> Tensor: ...
def stack(
    arrays: Iterable[ArrayLike],
    /,
    axis: SupportsIndex = 0,
    out: Out = None,
    *,
    dtype: DType = None,
    casting: str | None = None,
) -> Tensor: ...
def concat(
    arrays: Iterable[ArrayLike],
    /,
    axis: SupportsIndex | None = 0,
    out: Out = None,
    *,
    dtype: DType = None,
    casting: str | None = None,
) -> Tensor: ...
def asarray(
    obj: ArrayLike,
    dtype: DType = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Tensor: ...
def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor: ...
