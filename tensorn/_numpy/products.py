"""Products that are other arrangements of `matmul` and `multiply`."""

from collections.abc import Sequence

import tensorn as tn
from tensorn._array.operands import delivered
from tensorn._core.operands import kind, together
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Out


def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sums of products over the last axes."""
    x, y = together(a, b)
    if not (x.ndim and y.ndim):
        return x * y
    return x @ y if y.ndim == 1 else tn.tensordot(x, y, (-1, -1))


def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sum of `conj(a) * b` over all elements."""
    x, y = together(a, b)
    if x.size != y.size:
        raise ValueError(f"vdot: shapes {x.shape} and {y.shape} have different numbers of elements")
    if x.ndim != 1 or y.ndim != 1:
        x, y = x.reshape(-1), y.reshape(-1)
    return tn.vecdot(x, y) if kind(x) == "c" else x @ y


def _checked(op: str, matrix: Tensor, vector: Tensor) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError(f"{op}: needs matrices and vectors, got {matrix.shape} and {vector.shape}")


def matvec(x1: ArrayLike, x2: ArrayLike, /, out: Out = None) -> Tensor:
    """Each matrix of a stack times its vector."""
    matrix, vector = together(x1, x2)
    _checked("matvec", matrix, vector)
    return delivered((matrix @ vector[..., None])[..., 0], out)


def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Out = None) -> Tensor:
    """The conjugate of each vector of a stack times its matrix."""
    vector, matrix = together(x1, x2)
    _checked("vecmat", matrix, vector)
    return delivered((vector.conj()[..., None, :] @ matrix)[..., 0, :], out)


def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    x, y = together(a, b)
    x, y = (t[(None,) * (max(x.ndim, y.ndim) - t.ndim) + (...,)] for t in (x, y))
    blocks = x[(slice(None), None) * x.ndim] * y[(None, slice(None)) * y.ndim]
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@tn.fuse
def crossed(u: Sequence[Tensor], v: Sequence[Tensor]) -> list[Tensor]:
    """The three components of cross products, from those of the vectors."""
    return [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross products of vectors. One of two elements has 0 for its third."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = together(a, b)
    u, v = list(tn.unstack(x, axis=axisa)), list(tn.unstack(y, axis=axisb))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: the vectors have {len(u)} and {len(v)} elements, not 2 or 3")
    if len(u) == len(v) == 2:
        return tn.asarray(u[0] * v[1] - u[1] * v[0])
    u, v = (parts if len(parts) == 3 else [*parts, tn.zeros_like(parts[0])] for parts in (u, v))
    return tn.stack(crossed(u, v), axisc)
