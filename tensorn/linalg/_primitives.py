"""The factorisations as primitives, on LAPACK or a GPU's likeness of it.

Each takes a stack of matrices in single or double precision. LAPACK's matrices are column-major, so
it is given `x.mT.clone()` to overwrite, and what it returns is the transpose of ours.
"""

from collections.abc import Callable

from numpy.linalg import LinAlgError

from tensorn._array.creation import arange, eye
from tensorn._array.dtypes import complex64, int32
from tensorn._array.selection import nonzero
from tensorn._array.shaping import broadcast_shapes
from tensorn._array.tiling import roll, tril, triu
from tensorn._core.dispatch import Primitive
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.map import abs, conj, exp, isfinite, log, sign, where
from tensorn._core.primitives.views import diagonal
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._typing import DType, Shape
from tensorn.linalg._lapack import condense, expand, run as run_on_cpu, suits_tiles

_NO_WORKSPACE = -1010


def _finite(op: str, t: Tensor) -> Tensor:
    """Iterations do not converge on other numbers, and LAPACK would print a complaint."""
    if not isfinite(t).all():
        raise LinAlgError(f"{op}: the input has an infinity or a NaN")
    return t


def _run(op: str, name: str, fault: str, *arrays: Tensor, job: str = "N", k: int = 0) -> None:
    """`fault` describes a matrix that LAPACK reports on; with none, its report is ignored."""
    if arrays[0].device.type == "cpu":
        infos = run_on_cpu(op, name, *arrays, job=job, k=k)
    else:
        from tensorn.cuda import _solver

        infos = _solver.run(op, name, *arrays, job=job, k=k)
    if not (infos.any() if infos.ndim else infos):
        return
    if (infos == _NO_WORKSPACE).any():
        raise MemoryError(f"{op}: no memory for LAPACK's workspace")
    if fault or (infos < 0).any():
        at = tuple(int(index[0]) for index in nonzero(infos)) if infos.ndim else ()
        matrix = f"the matrix at {at}" if at else "the matrix"
        raise LinAlgError(f"{op}: {matrix} {fault or 'was refused by LAPACK'}")


def _new(beside: Tensor, shape: Shape, dtype: DType = None) -> Tensor:
    return empty(shape, beside.dtype if dtype is None else dtype, device=beside.device)


def _real_dtype(t: Tensor) -> DType:
    return t.real.dtype


def _cholesky(x: Tensor, upper: bool) -> Tensor:
    a = x.clone()  # To LAPACK it is the transpose, whose factor is the transpose of the other one.
    _run("cholesky", "potrf", "is not positive definite", a, job="L" if upper else "U")
    return (triu if upper else tril)(a).contiguous()


def _lu_diagonal(op: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The pivots of the LU factors, and whether they took an odd number of row exchanges."""
    a = x.mT.clone()
    rows = _new(a, a.shape[:-1], int32)
    _run(op, "getrf", "", a, rows)
    exchanged = rows != arange(1, a.shape[-1] + 1, device=a.device)
    return diagonal(a, 0, -2, -1), exchanged.sum(-1) % 2 == 1


def _det(x: Tensor) -> Tensor:
    pivots, odd = _lu_diagonal("det", x)
    product = pivots.prod(-1)
    # A partial product can leave the range though the whole does not.
    lost = ~isfinite(product) | (product == 0)
    if lost.any():
        from_logs = sign(pivots).prod(-1) * exp(log(abs(pivots)).sum(-1))
        product = where(lost, from_logs, product)
    return where(odd, 0 - product, product)[()]


def _slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    pivots, odd = _lu_diagonal("slogdet", x)
    signs = sign(pivots).prod(-1)
    return where(odd, 0 - signs, signs)[()], log(abs(pivots)).sum(-1)


def _solve(a: Tensor, b: Tensor, op: str) -> Tensor:
    batch, dtype = broadcast_shapes(a.shape[:-2], b.shape[:-2]), result_type(a, b)
    size, count = b.shape[-2:]
    if a.ndim == 2 and batch and b.size:  # One factorisation serves every right-hand side.
        return _solve(a, b.mT.reshape(-1, size).T, op).T.reshape(*batch, count, size).mT
    factors = _new(a, (*batch, size, size), dtype).copy_(a.mT)
    solutions = _new(a, (*batch, count, size), dtype).copy_(b.mT)
    _run(op, "gesv", "is singular", factors, _new(a, (*batch, size), int32), solutions, k=count)
    return solutions.mT


def _is_worth_condensing(x: Tensor) -> bool:
    """The wider a matrix, the better tiles do, and the taller it has to be."""
    m, n = x.shape[-2:]
    if x.size < 8000 or m * n < 1500 or m < n * (4 if n <= 100 else max(8, n // 32)):
        return False
    return x.device.type == "cpu" and kind_of(x.dtype) == "f"


def _condensed(op: str, x: Tensor, keeps: bool) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """Short matrices with the R of tall ones, and what turns their Q or U into that of those.

    Unless it `keeps` the reflectors, the latter has no columns. None if `x` is better left to
    LAPACK, as it is if it has an infinity or a NaN, or one would arise.
    """
    if not _is_worth_condensing(x):
        return None
    *batch, m, n = x.shape
    stack, reflectors = condense(op, x.reshape(-1, m, n), keeps)

    def restored(q: Tensor) -> Tensor:
        if not keeps:
            return _new(x, (*batch, m, 0))
        return expand(op, q.reshape(stack.shape), reflectors, m).reshape(x.shape)

    return (stack.reshape(*batch, -1, n), restored) if isfinite(stack).all() else None


def _qr(x: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    if mode != "complete" and (found := _condensed("qr", x, mode != "r")):
        q, r = _qr(found[0], mode)
        return found[1](q), r
    a = x.mT.clone()
    *batch, n, m = a.shape
    k = min(m, n)
    width = m if mode == "complete" else k
    scales = _new(a, (*batch, k))
    _run("qr", "geqrf", "", a, scales)
    r, q = triu(a.mT[..., :width, :].clone()), a
    if mode == "r":
        return _new(a, (*batch, m, 0)), r.contiguous()
    if width != n:
        q = _new(a, (*batch, width, m)).zero_()
        q[..., :k, :] = a[..., :k, :]
    _run("qr", "orgqr", "", q, scales, k=k)
    return q.mT.contiguous(), r.contiguous()


def _svd(x: Tensor, op: str, job: str) -> tuple[Tensor, Tensor, Tensor]:
    """`job` is LAPACK's: "A" for all the vectors, "S" for as many as there are values, or "N"."""
    if x.device.type == "cpu" and x.shape[-2] < x.shape[-1] and suits_tiles(*x.mT.shape[-2:]):
        v, values, uh = _svd(x.mT, op, job)  # Only a tall matrix is cut into tiles.
        return uh.mT.contiguous(), values, v.mT.contiguous()
    if job != "A" and (found := _condensed(op, x, job == "S")):
        u, values, vh = _svd(found[0], op, job)
        return found[1](u), values, vh
    a = _finite(op, x.mT.clone())
    *batch, n, m = a.shape
    k = min(m, n)
    left, right = {"A": (m, n), "S": (k, k), "N": (0, 0)}[job]
    u, vh = _new(a, (*batch, left, m)), _new(a, (*batch, n, right))
    values = _new(a, (*batch, k), _real_dtype(a))
    if k == 0:
        u[...], vh[...] = eye(left, m), eye(n, right)
    _run(op, "gesdd", "did not converge", a, values, u, vh, job=job, k=max(right, 1))
    return u.mT.contiguous(), values, vh.mT.contiguous()


def _hermitian(x: Tensor, op: str, job: str) -> tuple[Tensor, Tensor]:
    a = x.mT.clone()
    if not isfinite(a).all():
        a = _finite(op, triu(a).contiguous())
    values = _new(a, a.shape[:-1], _real_dtype(a))
    _run(op, "syevd", "did not converge", a, values, job=job)
    return values, a.mT


def _complex(real: Tensor, imag: Tensor) -> Tensor:
    result = real.astype(result_type(real, complex64))
    result.imag[...] = imag
    return result


def _general(x: Tensor, op: str, job: str) -> tuple[Tensor, Tensor]:
    a = _finite(op, x.mT.clone())
    values, imag = _new(a, a.shape[:-1]), _new(a, a.shape[:-1])
    vectors = _new(a, a.shape if job == "V" else (*a.shape[:-1], 0))
    _run(op, "geev", "did not converge", a, values, imag, vectors, job=job)
    if kind_of(a.dtype) == "c":
        return values, vectors.mT
    if job == "V":
        # The two rows of a conjugate pair hold the real and imaginary parts of its first vector.
        side = imag[..., None]
        firsts = _complex(vectors, where(side > 0, roll(vectors, -1, -2), 0))
        vectors = where(side < 0, conj(roll(firsts, 1, -2)), firsts)
    return _complex(values, imag), vectors.mT


CHOLESKY = Primitive("cholesky", _cholesky, "x", "upper")
DET = Primitive("det", _det, "x")
SLOGDET = Primitive("slogdet", _slogdet, "x")
SOLVE = Primitive("solve", _solve, "a b", "op")
QR = Primitive("qr", _qr, "x", "mode")
SVD = Primitive("svd", _svd, "x", "op job")
EIGH = Primitive("eigh", _hermitian, "x", "op job")
EIG = Primitive("eig", _general, "x", "op job")
