"""Functions of vectors and matrices that are composed of products and factorisations."""

import math
import operator

import tensorn as tn
from tensorn import Tensor, asarray
from tensorn._array.widening import widened
from tensorn._core.arguments import as_axes, as_axis
from tensorn._core.dispatch import Primitive, apply
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among, cast, kind_of, pair
from tensorn._core.primitives import views
from tensorn._numpy.products import crossed
from tensorn._typing import ArrayLike, Axes, DType
from tensorn.linalg._decompositions import (
    check_matrices,
    from_lower,
    inv,
    singular,
)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements that lie along an axis."""
    x, y = pair(x1, x2)
    if any(t.shape[as_axis(axis, t.ndim, "cross")] != 3 for t in (x, y)):
        raise ValueError(f"cross: axis {axis} of shapes {x.shape} and {y.shape} must have size 3")
    return tn.stack(crossed(tn.unstack(x, axis=axis), tn.unstack(y, axis=axis)), axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix of `x1[i] * x2[j]`, for two vectors."""
    x, y = pair(x1, x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"outer: needs two vectors, got shapes {x.shape} and {y.shape}")
    return x[:, None] * y


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A view of a diagonal of each matrix; it is above the main one if `offset` is positive."""
    return views.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DType = None) -> Tensor:
    """The sum of `diagonal(x, offset=offset)`."""
    return tn.trace(x, offset, -2, -1, dtype)


def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative.

    As in NumPy, the first power is `x` itself.
    """
    base, n = check_matrices("matrix_power", asarray(x), square=True), operator.index(n)
    if n == 0:
        return tn.empty_like(base).copy_(tn.eye(base.shape[-1], dtype=bool, device=base.device))
    if n < 0:
        base = inv(base)
    result = base
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result if digit == "0" else result @ result @ base
    return result


def _rank_tolerance(shape: tuple[int, ...], t: Tensor) -> float:
    return max(shape[-2:]) * float(tn.finfo(t).eps)


def significant(values: Tensor, shape: tuple[int, ...], rtol: ArrayLike) -> Tensor:
    """Which singular values count as nonzero."""
    if rtol is None:
        rtol = _rank_tolerance(shape, values)
    return values > asarray(among(rtol, values), values.dtype)[..., None] * values[..., :1]


def matrix_rank(
    x: ArrayLike, /, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest.

    `rtol` is by default the dtype's epsilon times the longer side of the matrix.
    """
    t = among(x, tol, rtol)
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    if t.ndim < 2:
        return t.any().astype("int64")
    values = singular("matrix_rank", from_lower("matrix_rank", t) if hermitian else t, "N").S
    if tol is not None:
        return (values > among(tol, values)[..., None]).sum(-1)
    return significant(values, t.shape, rtol).sum(-1)


def pseudo_inverse(t: Tensor, rtol: ArrayLike) -> Tensor:
    if rtol is None:  # What rounding the elements can add, and what the factorisation can.
        short, long = sorted(t.shape[-2:])
        rtol = max(2 * math.sqrt(short) * float(tn.finfo(t).eps), long * math.ulp(1))
    u, values, vh = singular("pinv", cast(t, tn.result_type(t, "float64")), "S")
    inverses = tn.where(significant(values, t.shape, rtol), 1 / values, 0)
    return cast(tn.conj((vh.mT * inverses[..., None, :]) @ u.mT), t.dtype)


PINV = Primitive("pinv", pseudo_inverse, "x rtol?")


def pinv(
    x: ArrayLike, /, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = ...
) -> Tensor:
    """The pseudo-inverse, computed in double precision.

    Singular values up to `rtol`, or `rcond`, times the largest count as zero. By default only those
    do that rounding can explain: the dtype's epsilon times twice the root of the shorter side, or
    float64's times the longer side if that is more. `rtol=None` is the default of `matrix_rank`.
    """
    if rcond is not None and rtol is not ... and rtol is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    x = among(x, rcond, rtol)
    t = check_matrices("pinv", widened(from_lower("pinv", x) if hermitian else x))
    if rcond is None and rtol is not ...:
        rcond = _rank_tolerance(t.shape, t) if rtol is None else rtol
    inverse: Tensor = apply(PINV, (t, rcond))
    return inverse


def _greatest(sizes: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    """The maximum of numbers that are not negative, which is 0 if there are none."""
    return (sizes.max if sizes.size else sizes.sum)(axis, keepdims=keepdims)


def _narrowed(norms: Tensor, t: Tensor) -> Tensor:
    return norms.astype(t.dtype, copy=False) if kind_of(t.dtype) == "f" else norms


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, or over all.

    `ord=0` counts the nonzero elements; `inf` and `-inf` give the greatest and least magnitude.
    """
    t = asarray(x)
    axes = as_axes(axis, t.ndim, "vector_norm")
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}")
    if is_differentiated(ord):
        raise TypeError("grad: vector_norm has no gradient for `ord`")
    if ord == 2:
        return tn.norm(t, axis=axes, keepdims=keepdims)
    sizes = abs(widened(t))
    if ord == math.inf:
        norms = _greatest(sizes, axes, keepdims)
    elif ord == -math.inf:
        norms = sizes.min(axes, keepdims=keepdims)
    elif ord == 0:
        norms = (sizes != 0).sum(axes, sizes.dtype, keepdims=keepdims)
    elif ord == 1:
        norms = sizes.sum(axes, keepdims=keepdims)
    else:
        total = (sizes ** float(ord)).sum(axes, keepdims=keepdims)
        norms = total ** (1 / float(ord))
        if ord > 0:  # The root's slope is infinite at 0.
            norms = tn.where(total == 0, 0, norms)[()]
    return _narrowed(norms, t)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The Frobenius norm ("fro"), or the sum of the singular values ("nuc").

    With `ord` 2 it is the greatest singular value, with 1 the greatest sum of magnitudes in a
    column, and with `inf` in a row. Their negatives give the least.
    """
    t = check_matrices("matrix_norm", asarray(x))
    if ord == "fro":
        return tn.norm(t, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = singular("matrix_norm", t, "N").S
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = abs(widened(t)).sum(-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f'matrix_norm: ord must be "fro", "nuc", ±1, ±2 or ±inf, got {ord!r}')
    if isinstance(ord, str):
        norms = sizes.sum(-1)
    else:
        norms = _greatest(sizes, -1) if ord > 0 else sizes.min(-1)
    return _narrowed(norms[..., None, None] if keepdims else norms, t)
