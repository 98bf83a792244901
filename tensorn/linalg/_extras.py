"""What `numpy.linalg` has beyond the Array API standard."""

import math
from collections.abc import Sequence

from numpy.linalg import LinAlgError

import tensorn as tn
from tensorn import Tensor, asarray
from tensorn._array.operands import delivered
from tensorn._array.widening import widened
from tensorn._core.arguments import as_axes
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among, cast, pair
from tensorn._typing import ArrayLike, Axes, Out
from tensorn.linalg._decompositions import check_matrices, inv, qr, singular, slogdet, solve
from tensorn.linalg._matrices import matrix_norm, pinv, significant, vector_norm

_LEAST_REDUCED = 400  # Elements. With fewer, `lstsq` is quicker by the singular vectors.


def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two. By default, Euclidean over all."""
    t = asarray(x)
    if ord is None and axis is None:
        return tn.norm(t, keepdims=keepdims)
    axes = as_axes(axis, t.ndim, "norm")
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(t, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: there is no norm {ord!r} over {len(axes)} axes")
    norms = matrix_norm(tn.moveaxis(t, axes, (-2, -1)), ord="fro" if ord in (None, "f") else ord)
    return tn.expand_dims(norms, axes) if keepdims else norms


def cond(x: ArrayLike, p: float | str | None = None) -> Tensor:
    """The condition number in a `matrix_norm`, by default 2. A singular matrix's is infinite."""
    t = check_matrices("cond", widened(x), square=p not in (None, 2, -2))
    if not t.shape[-1] * t.shape[-2]:
        raise LinAlgError(f"cond: the matrices of shape {t.shape} are empty")
    if p is None or p in (2, -2):
        values = singular("cond", t, "N").S
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return delivered(tn.where(tn.isnan(ratio), math.inf, ratio))
    is_singular = slogdet(t).sign == 0
    unit = tn.eye(t.shape[-1], dtype=t.dtype, device=t.device)
    inverse = inv(tn.where(is_singular[..., None, None], unit, t))
    ratio = matrix_norm(t, ord=p) * matrix_norm(inverse, ord=p)
    return delivered(tn.where(is_singular, math.inf, ratio))


def _least_squares(a: Tensor, b: Tensor, rcond: float | None) -> tuple[Tensor, Tensor, Tensor]:
    """The solutions in b's dtype; the singular values; and at full rank, what is left of b.

    That may have been rotated, which keeps the lengths of its columns.
    """
    shape, width, left = a.shape, a.shape[1], None
    is_plain = not (is_differentiated(a) or is_differentiated(b)) and b.shape[1] <= width <= len(a)
    if is_plain and a.size >= _LEAST_REDUCED and tn.isfinite(b).all():
        # The triangular factor of [a b] holds a square problem with the same answer.
        r = qr(tn.concat([a, b], 1), "r")
        a, b, left = r[:width, :width], r[:width, width:], r[width:, width:]
        values = singular("lstsq", a, "N").S
        if all(significant(values, shape, each)[-1] for each in (rcond, None)):
            return solve(a, b), values, left
    a = cast(a, b.dtype)
    if is_differentiated(a):  # Singular vectors have no gradient where values are equal.
        x, values = pinv(a, rtol=rcond) @ b, singular("lstsq", a, "N").S
    else:
        u, values, vh = singular("lstsq", a, "S")
        inverses = tn.where(significant(values, shape, rcond), 1 / values, 0)
        x = vh.conj().T @ (inverses[:, None] * (u.conj().T @ b))
    return x, values, a @ x - b if left is None else left


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest x that makes `a @ x - b` least; its squared residuals; a's rank; its `svdvals`.

    The residuals are empty unless `a` is tall and of full rank. `rcond` is `matrix_rank`'s `rtol`.
    As in NumPy, it computes in double precision, whose epsilon gives the default `rcond`.
    """
    matrix, given = map(widened, pair(among(a, b, rcond), b))
    if matrix.ndim != 2 or given.ndim not in (1, 2) or len(given) != len(matrix):
        raise LinAlgError(f"lstsq: shapes {matrix.shape} and {given.shape} do not fit")
    dtype = tn.result_type(matrix, given)
    given = cast(given, tn.result_type(dtype, "float64"))
    columns = given[:, None] if given.ndim == 1 else given
    if rcond is not None and rcond < 0:
        rcond = tn.finfo(given).eps / 2
    x, values, left = _least_squares(matrix, columns, rcond)
    rank, residuals = significant(values, matrix.shape, rcond).sum(dtype="int32"), values[:0]
    if len(matrix) > rank == matrix.shape[1]:
        residuals = (abs(left) ** 2).sum(0)
    real = tn.finfo(dtype).dtype
    x = cast(x[:, 0] if given.ndim == 1 else x, dtype)
    return x, residuals.astype(real), rank, cast(values, real)


def multi_dot(arrays: Sequence[ArrayLike], *, out: Out = None) -> Tensor:
    """The product of some matrices, in the cheapest order. The first and last may be vectors."""
    factors = [among(each, *arrays) for each in arrays]
    if len(factors) < 2:
        raise ValueError(f"multi_dot: needs two or more operands, got {len(factors)}")
    if len(factors) == 2:
        return tn.dot(factors[0], factors[1], out)
    first, last = factors[0], factors[-1]
    factors[0] = first[None] if first.ndim == 1 else first
    factors[-1] = last[:, None] if last.ndim == 1 else last
    if any(t.ndim != 2 for t in factors):
        raise LinAlgError(f"multi_dot: needs matrices, got shapes {[t.shape for t in factors]}")
    sizes, count = [len(t) for t in factors] + [factors[-1].shape[1]], len(factors)
    best = {(i, i + 1): (0, i) for i in range(count)}  # The cost of factors[i:j], and where to cut.
    for length in range(2, count + 1):
        for i, j in zip(range(count), range(length, count + 1), strict=False):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Tensor:
        return factors[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return delivered(product(0, count).reshape(first.shape[:-1] + last.shape[1:]), out)


def _as_square(op: str, t: Tensor, rows: int) -> Tensor:
    size = math.prod(t.shape[:rows])
    if size != math.prod(t.shape[rows:]):
        raise LinAlgError(f"{op}: the first {rows} axes of {t.shape} must be as large as the rest")
    return t.reshape(size, size)


def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor:
    """The inverse with respect to `tensordot(..., ind)`."""
    t = asarray(a)
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    return inv(_as_square("tensorinv", t, ind)).reshape(t.shape[ind:] + t.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """The x with `tensordot(a, x, x.ndim) == b`, once some `axes` of `a` are moved to its end."""
    t, given = pair(a, b)
    if axes is not None:
        t = tn.moveaxis(t, axes, range(-len(axes), 0))
    x = solve(_as_square("tensorsolve", t, given.ndim), given.reshape(-1))
    return x.reshape(t.shape[given.ndim :])
