"""Factorisations and solvers. Each takes a stack of matrices."""

from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from tensorn._array.creation import eye
from tensorn._array.hosting import on_host
from tensorn._array.tiling import tril, triu
from tensorn._array.widening import widened
from tensorn._core.dispatch import Primitive, apply
from tensorn._core.operands import among
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike
from tensorn.linalg._lapack import det_small, solve_small
from tensorn.linalg._primitives import CHOLESKY, DET, EIG, EIGH, QR, SLOGDET, SOLVE, SVD


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def check_matrices(op: str, t: Tensor, square: bool = False) -> Tensor:
    if t.ndim < 2 or (square and t.shape[-1] != t.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise LinAlgError(f"{op}: needs {kind}, got shape {t.shape}")
    return t


def _apply(primitive: Primitive, op: str, x: ArrayLike, *parameters: object) -> Any:
    square = primitive not in (QR, SVD)
    return apply(primitive, (check_matrices(op, widened(x), square),), parameters)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ conj(L).mT == x`, or with `upper` its conjugate transpose.

    Only that triangle of `x` is read. Raises LinAlgError unless `x` is positive definite.
    """
    factor: Tensor = _apply(CHOLESKY, "cholesky", x, upper)
    return factor


def det(x: ArrayLike, /) -> Tensor:
    """The determinant."""
    if (found := det_small(x)) is not None:
        return found
    determinant: Tensor = _apply(DET, "det", x)
    return determinant


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The determinant's `sign`, and `logabsdet`, the logarithm of its absolute value."""
    return SlogdetResult(*_apply(SLOGDET, "slogdet", x))


def _solve(op: str, a: Tensor, b: Tensor) -> Tensor:
    solution: Tensor = apply(SOLVE, (a, b), (op,))
    return solution


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The X with `x1 @ X == x2`, where `x2` is one vector or a stack of matrices.

    Raises LinAlgError if `x1` is singular.
    """
    if x2 is not None and (found := solve_small("solve", x1, x2)) is not None:
        return found
    a, b = check_matrices("solve", widened(among(x1, x2)), square=True), widened(among(x2, x1))
    if a.device != b.device:
        raise ValueError(f"solve: operands are on different devices, {a.device} and {b.device}")
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: matrices of shape {a.shape} do not fit shape {b.shape}")
    result = _solve("solve", a, b[:, None])[..., 0] if b.ndim == 1 else _solve("solve", a, b)
    return result.contiguous()


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse. Raises LinAlgError if `x` is singular."""
    if (found := solve_small("inv", x, None)) is not None:
        return found
    a = check_matrices("inv", widened(x), square=True)
    return _solve("inv", a, eye(a.shape[-1], dtype=a.dtype, device=a.device).T).contiguous()


@overload
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: ArrayLike, /, mode: str) -> Any: ...
def qr(x: ArrayLike, /, mode: str = "reduced") -> Any:
    """`Q`, with orthonormal columns, and the upper triangular `R` with `Q @ R == x`.

    With `mode="complete"`, Q is square; with "reduced", it has no more columns than `x`.
    "r" gives R alone. NumPy computes "raw", on the CPU and without a gradient.
    """
    if mode == "r":
        return _apply(QR, "qr", x, mode)[1]
    if mode == "raw":
        return on_host(np.linalg.qr, widened(x), mode)
    if mode not in ("reduced", "complete"):
        raise ValueError(f'qr: mode must be "reduced", "complete", "r" or "raw", got {mode!r}')
    return QRResult(*_apply(QR, "qr", x, mode))


def from_lower(op: str, x: ArrayLike) -> Tensor:
    """The Hermitian matrices that have the lower triangles of `x`."""
    t = check_matrices(op, widened(x), square=True)
    below = tril(t, -1)
    return below + below.mT.conj() + triu(tril(t)).real


def singular(op: str, x: ArrayLike, job: str) -> SVDResult:
    """`job` is LAPACK's: "A" for all the vectors, "S" for as many as there are values, or "N"."""
    return SVDResult(*_apply(SVD, op, x, op, job))


@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, *, hermitian: bool = False) -> SVDResult: ...
@overload
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any: ...
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, the descending singular values `S`, and `Vh`, with `U @ diag(S) @ Vh == x`.

    With `full_matrices`, U and Vh are square; otherwise they have a vector for each value.
    Without `compute_uv` the result is S alone. With `hermitian` only the lower triangle is read.
    """
    x = from_lower("svd", x) if hermitian else x
    if not compute_uv:
        return singular("svd", x, "N").S
    return singular("svd", x, "A" if full_matrices else "S")


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values, descending."""
    return singular("svdvals", x, "N").S


def _eigen(primitive: Primitive, op: str, x: ArrayLike, job: str) -> EigResult:
    return EigResult(*_apply(primitive, op, x, op, job))


def _triangle(op: str, x: ArrayLike, uplo: str) -> ArrayLike:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f'{op}: UPLO must be "L" or "U", got {uplo!r}')
    return x if uplo in "Ll" else check_matrices(op, widened(x), square=True).mT.conj()


def eigh(x: ArrayLike, /, UPLO: str = "L") -> EigResult:
    """The ascending `eigenvalues` of a Hermitian matrix, and its `eigenvectors` as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper.
    """
    values, vectors = _eigen(EIGH, "eigh", _triangle("eigh", x, UPLO), "V")
    return EigResult(values, vectors.contiguous())


def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, as `eigh` gives them."""
    return _eigen(EIGH, "eigvalsh", _triangle("eigvalsh", x, UPLO), "N").eigenvalues


def eig(x: ArrayLike, /) -> EigResult:
    """The `eigenvalues` of a square matrix, and its `eigenvectors` as columns. Both are complex."""
    values, vectors = _eigen(EIG, "eig", x, "V")
    return EigResult(values, vectors.contiguous())


def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of a square matrix, as complex numbers."""
    return _eigen(EIG, "eigvals", x, "N").eigenvalues
