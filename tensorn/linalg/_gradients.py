"""The gradients of the factorisations.

The formulas are for the conjugates of the gradients, in which they are usually written.
"""

from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from tensorn._array.creation import eye, zeros_like
from tensorn._array.dtypes import finfo
from tensorn._array.tiling import tril, triu
from tensorn._core.dispatch import apply, concat
from tensorn._core.primitives.map import where
from tensorn._core.primitives.views import diagonal
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import Backward
from tensorn._transforms.grad.rules.reduce import products_of_others
from tensorn._transforms.grad.steps import Ruled, Step, rule
from tensorn.linalg._matrices import PINV, pseudo_inverse
from tensorn.linalg._primitives import DET, SOLVE, SVD


def _adjoint(t: Tensor) -> Tensor:
    return t.mT.conj()


def _identity(t: Tensor, size: int) -> Tensor:
    return eye(size, dtype=t.dtype, device=t.device)


def _solved(op: str, a: Tensor, b: Tensor | None = None) -> Tensor:
    b = _identity(a, a.shape[-1]) if b is None else b
    solution: Tensor = apply(SOLVE, (a, b), (f"grad of {op}",))
    return solution


def _diagonals(t: Tensor) -> Tensor:
    return diagonal(t, 0, -2, -1)


def _as_diagonal(v: Tensor) -> Tensor:
    return where(eye(v.shape[-1], dtype=bool, device=v.device), v[..., None], 0)


def _conjugated(formula: Callable[..., Tensor]) -> Backward:
    def backward(given: Any) -> list[Any]:
        gs = given if isinstance(given, list) else [given]
        return [formula(*(g if g is None else g.conj() for g in gs)).conj(), None]

    return backward


def _onto_lower(g: Tensor) -> Tensor:
    """The gradient of a Hermitian matrix, given to the lower triangle, which alone is read."""
    return tril(g + _adjoint(g), -1) + _as_diagonal(_diagonals(g).real)


def _over_gaps(op: str, numerators: Tensor, values: Tensor, *of_vectors: Tensor) -> Tensor:
    """Each element off the diagonal, over its column's value less its row's."""
    size = values.shape[-1]
    gaps = values[..., None, :] - values[..., None]
    largest = abs(values).max(-1, keepdims=True) if size else abs(values)
    # Rounding parts equal values by up to some 15 epsilons of the largest, at any size.
    equal = abs(gaps) <= largest[..., None] * (min(4 * size, 32 + size**0.5) * finfo(values).eps)
    for g in of_vectors:
        if (g.any(-2) & (equal.sum(-2) > 1)).any():
            raise LinAlgError(f"grad of {op}: the vectors of a repeated value have no derivative")
    return where(equal, 0, numerators / gaps)


def _check_phase(op: str, turning: Tensor, scale: Tensor) -> None:
    """A complex vector is defined only up to a factor of size 1, so nothing may depend on that."""
    if turning.size and (abs(turning) > finfo(scale).eps ** 0.5 * (abs(scale).max() + 1e-3)).any():
        raise LinAlgError(f"grad of {op}: the result depends on the arbitrary phase of a vector")


def _leading(op: str, g: Tensor | None, count: int) -> Any:
    """The gradient of the columns that the matrix determines."""
    if g is not None and g[..., count:].any():
        raise LinAlgError(f"grad of {op}: the vectors beyond the first {count} have no derivative")
    return g if g is None else g[..., :count]


@rule("solve")
def _solve(step: Step, a: Tensor, b: Tensor, op: str) -> Ruled:
    x, needs = step.run(), step.needs
    matrix, solution = step.save(a), step.save(x, needs[0])

    def backward(g: Tensor) -> list[Any]:
        of_b = _solved(op, matrix().mT, g)
        return [-(of_b @ solution().mT) if needs[0] else None, of_b]

    return x, backward


@rule("det")
def _det(step: Step, x: Tensor) -> Ruled:
    result = step.run()
    matrix, saved = step.save(x), step.save(result)

    def backward(g: Tensor) -> list[Tensor]:
        if (saved() != 0).all():
            return [(g * saved())[..., None, None] * _solved("det", matrix()).mT]
        u, values, vh = apply(SVD, (matrix(),), ("grad of det", "S"))
        turn = g * apply(DET, (u,)) * apply(DET, (vh,))
        return [
            turn[..., None, None] * ((u * products_of_others(values)[..., None, :]) @ vh).conj()
        ]

    return result, backward


@rule("slogdet")
def _slogdet(step: Step, x: Tensor) -> Ruled:
    result = step.run()
    matrix, sign = step.save(x), step.save(result[0])

    def backward(gs: list[Any]) -> list[Any]:
        scale = gs[1]
        if gs[0] is not None and sign().dtype.kind == "c":
            scale = (gs[0] * sign()).imag * 1j + (0 if scale is None else scale)
        return [None if scale is None else scale[..., None, None] * _solved("slogdet", matrix()).mT]

    return result, backward


@rule("cholesky")
def _cholesky(step: Step, x: Tensor, upper: bool) -> Ruled:
    result = step.run()
    saved = step.save(result)

    def formula(g: Tensor) -> Tensor:
        transposed, g = (saved(), _adjoint(g)) if upper else (_adjoint(saved()), g)
        inner = tril(transposed @ tril(g))
        inner = inner - 0.5 * _as_diagonal(_diagonals(inner))
        half = _solved("cholesky", transposed, inner)
        lower = _onto_lower(_solved("cholesky", transposed, _adjoint(half)))
        return _adjoint(lower) if upper else lower

    return result, _conjugated(formula)


def _square_qr(q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor) -> Tensor:
    lower = tril(r @ _adjoint(triu(of_r)) - _adjoint(of_q) @ q)
    hermitian = lower + _adjoint(lower) - _as_diagonal(_diagonals(lower).real)
    return _adjoint(_solved("qr", r, _adjoint(of_q + q @ hermitian)))


@rule("qr")
def _qr(step: Step, x: Tensor, mode: str) -> Ruled:
    result = apply(step.primitive, (x,), ("reduced",)) if mode == "r" else step.run()
    count = min(x.shape[-2:])
    saved, matrix = [step.save(each) for each in result], step.save(x, x.shape[-1] > count)

    def formula(of_q: Any, of_r: Any) -> Tensor:
        q, r = saved[0]()[..., :count], saved[1]()[..., :count, :]
        of_q = zeros_like(q) if of_q is None else _leading("qr", of_q, count)
        of_r = zeros_like(r) if of_r is None else of_r[..., :count, :]
        if r.shape[-1] == count:
            return _square_qr(q, r, of_q, of_r)
        of_rest = of_r[..., count:]
        of_q = of_q + matrix()[..., count:] @ _adjoint(of_rest)
        return concat([_square_qr(q, r[..., :count], of_q, of_r[..., :count]), q @ of_rest], -1)

    return result, _conjugated(formula)


@rule("eigh")
def _eigh(step: Step, x: Tensor, op: str, job: str) -> Ruled:
    result = apply(step.primitive, (x,), (op, "V"))
    values, vectors = (step.save(each) for each in result)

    def formula(of_values: Any, of_vectors: Any) -> Tensor:
        v = vectors()
        inner = 0 if of_values is None else _as_diagonal(of_values)
        if of_vectors is not None:
            turned = _adjoint(v) @ of_vectors
            _check_phase(op, _diagonals(turned).imag, turned)
            inner = inner + _over_gaps(op, turned, values(), of_vectors)
        return _onto_lower(v @ inner @ _adjoint(v))

    return result, _conjugated(formula)


@rule("eig")
def _eig(step: Step, x: Tensor, op: str, job: str) -> Ruled:
    result = apply(step.primitive, (x,), (op, "V"))
    values, vectors = (step.save(each) for each in result)

    def formula(of_values: Any, of_vectors: Any) -> Tensor:
        left = _adjoint(vectors())
        inner = 0 if of_values is None else _as_diagonal(of_values)
        if of_vectors is not None:
            turned = left @ of_vectors
            _check_phase(op, _diagonals(turned).imag, turned)
            turned = turned - (left @ vectors()) * _diagonals(turned).real[..., None, :]
            inner = inner + _over_gaps(op, turned, values().conj(), of_vectors)
        return _solved(op, left, inner @ left)

    return result, _conjugated(formula)


@rule("svd")
def _svd(step: Step, x: Tensor, op: str, job: str) -> Ruled:
    result, count = apply(SVD, (x,), (op, "S" if job == "N" else job)), min(x.shape[-2:])
    saved = [step.save(each) for each in result]

    def formula(of_u: Any, of_values: Any, of_vh: Any) -> Tensor:
        u, values, vh = saved[0]()[..., :count], saved[1](), saved[2]()[..., :count, :]
        of_u = _leading(op, of_u, count)
        of_v = _leading(op, of_vh if of_vh is None else _adjoint(of_vh), count)
        if of_u is None and of_v is None:
            plain: Tensor = (u * of_values[..., None, :]) @ vh
            return plain
        of_u = zeros_like(u) if of_u is None else of_u
        of_v = zeros_like(vh.mT) if of_v is None else of_v
        left, right = _adjoint(u) @ of_u, vh @ of_v
        columns, rows = values[..., None, :], values[..., None]
        skew = (left - _adjoint(left)) * columns + rows * (right - _adjoint(right))
        inner = _over_gaps(op, skew, values, of_u, of_v)
        inner = where(columns + rows == 0, 0, inner / (columns + rows))
        if of_values is not None:
            inner = inner + _as_diagonal(of_values)
        if u.dtype.kind == "c":
            turning = _diagonals(left).imag
            _check_phase(op, turning + _diagonals(right).imag, abs(left) + abs(right))
            inner = inner + _as_diagonal(turning / values * 1j)
        g: Tensor = u @ inner @ vh
        if u.shape[-2] > count:
            g = g + ((of_u - u @ left) / columns) @ vh
        if vh.shape[-1] > count:
            g = g + u @ (_adjoint(of_v - _adjoint(vh) @ right) / rows)
        return g

    return result, _conjugated(formula)


@rule(PINV.name)
def _pinv(step: Step, x: Tensor, rtol: Any) -> Ruled:
    """Its own rule holds at repeated singular values too, while the rank stays as it is."""
    result = step.run()
    if rtol is not None and x.size:  # It does not hold if a value that is cut is more than noise.
        lost = abs(x @ result @ x - x).max((-2, -1))
        if (lost > abs(x).max((-2, -1)) * finfo(x).eps ** 0.5).any():
            return step.through(pseudo_inverse, x, rtol)
    matrix, inverse = step.save(x), step.save(result)

    def formula(g: Tensor) -> Tensor:
        a: Tensor = matrix()
        p: Tensor = inverse()
        first, last = _adjoint(g) @ p @ _adjoint(p), _adjoint(p) @ p @ _adjoint(g)
        return first - a @ (p @ first) + last - (last @ p) @ a - _adjoint(p) @ g @ _adjoint(p)

    return result, _conjugated(formula)
