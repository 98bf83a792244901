from typing import Any, SupportsIndex

from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, DType, Out, Shape

def sum(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor: ...
def prod(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor: ...
def mean(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor: ...
def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
    where: ArrayLike = True,
    mean: ArrayLike = None,
) -> Tensor: ...
def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
    where: ArrayLike = True,
    mean: ArrayLike = None,
) -> Tensor: ...
def min(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor: ...
def max(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor: ...
def argmin(
    x: ArrayLike, /, axis: SupportsIndex | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor: ...
def argmax(
    x: ArrayLike, /, axis: SupportsIndex | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor: ...
def any(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor: ...
def all(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor: ...
def logsumexp(
    x: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, out: Out = None
) -> Tensor: ...
def contract(x: ArrayLike, axes: Shape) -> Tensor: ...
def norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor: ...
def frobenius_norm(x: ArrayLike, /) -> Tensor: ...
def trace(
    x: ArrayLike,
    /,
    offset: SupportsIndex = 0,
    axis1: SupportsIndex = 0,
    axis2: SupportsIndex = 1,
    dtype: DType = None,
    out: Any = None,
) -> Tensor: ...
