"""Names for the kinds of argument that many functions take."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    from tensorn._core.tensor import Tensor

# A tensor, an array, a number, or nested lists of numbers.
ArrayLike: TypeAlias = Any
# A NumPy dtype or tf32; as an argument, also a name or a Python type.
DType: TypeAlias = Any
# A Device or its name.
DeviceLike: TypeAlias = Any
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
# Where a result is to be written: a tensor, a NumPy array, or None for a new tensor.
Out: TypeAlias = Any


class Ufunc(Protocol):
    """An elementwise function, with the members of NumPy's."""

    __name__: str
    nin: int
    nout: int
    accumulate: Callable[..., "Tensor"]
    at: Callable[..., None]
    outer: Callable[..., "Tensor"]
    reduce: Callable[..., "Tensor"]
    reduceat: Callable[..., "Tensor"]


class Unary(Ufunc, Protocol):
    def __call__(
        self,
        x: ArrayLike,
        /,
        out: Out = None,
        *,
        where: ArrayLike = True,
        dtype: DType = None,
        casting: str | None = None,
        order: str | None = None,
    ) -> "Tensor": ...


class Binary(Ufunc, Protocol):
    def __call__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        /,
        out: Out = None,
        *,
        where: ArrayLike = True,
        dtype: DType = None,
        casting: str | None = None,
        order: str | None = None,
    ) -> "Tensor": ...
