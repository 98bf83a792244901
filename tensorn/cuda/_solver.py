"""LAPACK's routines on a GPU, with the arguments of `tensorn.linalg._lapack.run`.

cuSOLVER takes one matrix at a time, and batched routines take stacks of small ones. A call waits
for its work, so its handles and its memory on the host are free again when it returns.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorn._array.creation import eye
from tensorn._array.dtypes import complex64, finfo, int32, int64, uint8
from tensorn._array.tiling import tril, triu
from tensorn._core.cuda import Work, address, current_stream
from tensorn._core.dispatch import asarray
from tensorn._core.memory import Device
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.map import abs, conj, maximum, where
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor
from tensorn.cuda._libraries import Library, Nvidia, cublas, cusolver, with_room

_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_TYPES = {
    "float32": Nvidia.CUDA_R_32F,
    "float64": Nvidia.CUDA_R_64F,
    "complex64": Nvidia.CUDA_C_32F,
    "complex128": Nvidia.CUDA_C_64F,
}
_MOST_MATRICES = 1 << 15  # In one batched call, whose workspace is counted in an int.
_MOST_ELEMENTS = 1 << 24
_MOST_TRIDIAGONALS = 256  # XsyevBatched takes much workspace for each.
_LONGEST_BATCHED = 512
_LONGEST_JACOBI = 32  # The limit of gesvdjBatched.

# For each GPU, the sets of handles that no thread is using, by the functions that made them.
_idle: dict[Device, list[dict[str, int]]] = defaultdict(list)


def _type(t: Tensor) -> int:
    return _TYPES[t.dtype.name]


def _mode(job: str) -> int:
    return Nvidia.CUSOLVER_EIG_MODE_NOVECTOR if job == "N" else Nvidia.CUSOLVER_EIG_MODE_VECTOR


def _are_many(a: Tensor) -> bool:
    """Whether a batched routine suits: it gives each matrix only a little of the GPU."""
    return len(a) > 1 and max(a.shape[1:]) <= min(16 * len(a), _LONGEST_BATCHED)


def _suit_jacobi(a: Tensor) -> bool:
    return len(a) > 1 and max(a.shape[1:]) <= _LONGEST_JACOBI


def _normalise(a: Tensor) -> Tensor:
    """Divide each matrix by a power of two, so that its squares are in range, and give those."""
    info = finfo(a)
    parts = a.reshape(len(a), -1).view(info.dtype)
    greatest = maximum(abs(parts).max(-1, keepdims=True), float(info.smallest_normal))
    exponents = greatest.view(f"int{info.bits}") & -round(1 / float(info.eps))
    scales = exponents.view(info.dtype)
    parts /= scales
    return scales


def _make_diagonal_real(a: Tensor) -> None:
    """LAPACK ignores these imaginary parts, and NVIDIA's manual does not say that it does."""
    if kind_of(a.dtype) == "c":
        a.reshape(len(a), -1)[:, :: a.shape[-1] + 1].imag[...] = 0


class _Solver:
    """The routines. Each tensor is a contiguous stack along its first axis."""

    def __init__(self, op: str, a: Tensor, handles: dict[str, int]) -> None:
        self.op, self.device, self.letter = op, a.device, _LETTERS[a.dtype.name]
        self.handles, self.beside = handles, a
        self.on_host: list[object] = []  # What queued work may still use.

    # Calls

    def made(self, create: str, library: Library = cusolver) -> int:
        def make() -> int:
            handle = ctypes.c_void_p()
            with Work(self.beside):
                library.call(self.op, create, ctypes.byref(handle))
            return handle.value or 0

        if create not in self.handles:
            self.handles[create] = with_room(self.device, make)
        return self.handles[create]

    def call(
        self,
        name: str,
        *arguments: Any,
        library: Library = cusolver,
        count: int = 1,
        uses: tuple[Tensor, ...] = (),
    ) -> None:
        """Call a function `count` times, each time on the next matrix of its tensors.

        `uses` are the tensors that it reaches through other arguments.
        """
        suffix = "_v2" if library is cublas else ""
        handle = self.made("Create" + suffix, library)
        stacks = {at: t for at, t in enumerate(arguments) if isinstance(t, Tensor)}
        places = {at: (address(t), t.nbytes // count) for at, t in stacks.items()}
        values = list(arguments)
        with Work(self.beside, *stacks.values(), *uses) as work:
            library.call(self.op, "SetStream" + suffix, handle, work.stream)
            for i in range(count):
                for at, (start, step) in places.items():
                    values[at] = start + i * step if step else None
                library.call(self.op, name, handle, *values, letter=self.letter)

    def generic(
        self, name: str, infos: Tensor, *arguments: Any, query: Any = None, batched: bool = False
    ) -> None:
        """A routine of the 64-bit interface. `query` replaces the arguments for its sizes."""
        params, last = self.made("CreateParams"), [len(infos)] * batched
        sizes = ctypes.c_size_t(), ctypes.c_size_t()
        asked = (*(query or arguments), *map(ctypes.byref, sizes), *last)
        self.call(name + "_bufferSize", params, *asked)
        device = empty(max(sizes[0].value, 1), uint8, device=self.device)
        host = np.empty(max(sizes[1].value, 1), np.uint8)
        self.on_host.append(host)
        spaces = address(device), sizes[0].value, host.ctypes.data, sizes[1].value
        count = 1 if batched else len(infos)
        self.call(name, params, *arguments, *spaces, infos, *last, count=count, uses=(device,))

    def typed(
        self, name: str, infos: Tensor, *arguments: Any, last: tuple[int, ...] = (), count: int = 1
    ) -> None:
        """A routine with a name for each dtype. `last` follows its workspace and its `info`."""
        size = ctypes.c_int()
        self.call(name + "_bufferSize", *arguments, ctypes.byref(size), *last)
        space = empty(max(size.value, 1), self.beside.dtype, device=self.device)
        self.call(
            name, *arguments, address(space), size.value, infos, *last, count=count, uses=(space,)
        )

    def pointers(self, stack: Tensor) -> Tensor:
        steps = np.arange(len(stack), dtype=np.int64) * (stack.nbytes // len(stack))
        return asarray(address(stack) + steps, device=self.device)

    def batched_blas(self, name: str, *arguments: Any, uses: tuple[Tensor, ...]) -> None:
        """One whose `info` is on the host, and tells only of bad arguments, as its status does."""
        info = ctypes.c_int()
        self.on_host.append(info)
        self.call(name, *arguments, ctypes.byref(info), len(uses[0]), library=cublas, uses=uses)

    # Routines

    def factor(self, infos: Tensor, a: Tensor, rows: Tensor) -> Tensor:
        """Gives the row exchanges, in the dtype of the routine that found them."""
        n, kind = a.shape[-1], _type(a)
        if _are_many(a):
            arguments = n, self.pointers(a), n, rows, infos, len(a)
            self.call("?getrfBatched", *arguments, library=cublas, uses=(a,))
            return rows
        wide, matrix = empty(rows.shape, int64, device=self.device), (n, n, kind, a, n)
        self.generic("Xgetrf", infos, *matrix, wide, kind, query=(*matrix, kind))
        return wide

    def getrf(self, infos: Tensor, a: Tensor, rows: Tensor, *, job: str, k: int) -> None:
        # Past a zero pivot the factors may hold anything. They become 0, or NaN if the matrix is
        # not finite, so that the determinant is LAPACK's.
        blank = (a * 0).sum((1, 2), keepdims=True)
        rows[...] = self.factor(infos, a, rows)
        where((infos > 0)[:, None, None], blank, a, out=a)

    def gesv(self, infos: Tensor, a: Tensor, rows: Tensor, b: Tensor, *, job: str, k: int) -> None:
        rows, n, kind = self.factor(infos, a, rows), a.shape[-1], _type(a)
        sizes = Nvidia.CUBLAS_OP_N, n, k
        if k and _are_many(a) and k <= _MOST_MATRICES:
            arguments = *sizes, self.pointers(a), n, rows, self.pointers(b), n
            self.batched_blas("?getrsBatched", *arguments, uses=(a, b))
        elif k:
            system = kind, a, n, rows.astype(int64, copy=False), kind, b, n
            params = self.made("CreateParams")
            self.call("Xgetrs", params, *sizes, *system, infos.clone(), count=len(a))

    def potrf(self, infos: Tensor, a: Tensor, *, job: str, k: int) -> None:
        n, kind = a.shape[-1], _type(a)
        side = Nvidia.CUBLAS_FILL_MODE_UPPER if job == "U" else Nvidia.CUBLAS_FILL_MODE_LOWER
        _make_diagonal_real(a)
        if _are_many(a):
            a[...] = (tril if job == "U" else triu)(a)  # It computes in the other triangle too.
            self.call("?potrfBatched", side, n, self.pointers(a), n, infos, len(a), uses=(a,))
        else:
            self.generic("Xpotrf", infos, side, n, kind, a, n, kind)

    def geqrf(self, infos: Tensor, a: Tensor, scales: Tensor, *, job: str, k: int) -> None:
        (n, m), kind = a.shape[1:], _type(a)
        if _are_many(a):
            arguments = m, n, self.pointers(a), m, self.pointers(scales)
            self.batched_blas("?geqrfBatched", *arguments, uses=(a, scales))
        else:
            self.generic("Xgeqrf", infos, m, n, kind, a, m, kind, scales, kind)

    def orgqr(self, infos: Tensor, q: Tensor, scales: Tensor, *, job: str, k: int) -> None:
        n, m = q.shape[1:]
        if len(q) <= k or max(m, n) > _LONGEST_JACOBI:
            self.typed("?orgqr", infos, m, n, k, q, m, scales, count=len(q))
            return
        # There is no batched routine, so each reflection is applied to the whole stack.
        identity = eye(n, m, dtype=q.dtype, device=self.device)
        normals = triu(q[:, :k], 1) + identity[:k]
        facing, scaled = conj(normals), normals * scales[..., None]
        q[...] = identity
        for j in reversed(range(k)):
            q -= (q * facing[:, j, None]).sum(-1, keepdims=True) * scaled[:, j, None]

    def converged(self, infos: Tensor) -> bool:
        """Whether Jacobi's method did. If not, another starts afresh."""
        stalled = bool(infos.any())
        if stalled:
            infos.zero_()
        return not stalled

    def gesdd(
        self, infos: Tensor, a: Tensor, values: Tensor, u: Tensor, vh: Tensor, *, job: str, k: int
    ) -> None:
        scales = _normalise(a)
        if not (_suit_jacobi(a) and self.gesvdj(infos, a, values, u, vh, job)):
            self.gesvd(infos, a, values, u, vh, job)
        values *= scales

    def gesvdj(
        self, infos: Tensor, a: Tensor, values: Tensor, u: Tensor, vh: Tensor, job: str
    ) -> bool:
        """It writes all the vectors, whatever the job, and V in the place of its adjoint."""
        n, m = a.shape[1:]
        left, right = (empty((len(a), size, size), a.dtype, device=a.device) for size in (m, n))
        arguments = _mode(job), m, n, a.clone(), m, values, left, m, right, n
        self.typed(
            "?gesvdjBatched", infos, *arguments, last=(self.made("CreateGesvdjInfo"), len(a))
        )
        u[...], vh[...] = left[:, : u.shape[1]], conj(right[:, : vh.shape[2]].mT)
        return self.converged(infos)

    def gesvd(
        self, infos: Tensor, a: Tensor, values: Tensor, u: Tensor, vh: Tensor, job: str
    ) -> None:
        (n, m), kind = a.shape[1:], _type(a)
        if m < n:  # cuSOLVER takes only the transpose, whose factors are ours, transposed.
            left, right = (empty(t.mT.shape, a.dtype, device=a.device) for t in (vh, u))
            self.gesvd(infos, a.mT.contiguous(), values, left, right, job)
            u[...], vh[...] = right.mT, left.mT
            return
        results = _type(values), values, kind, u, m, kind, vh, n
        self.generic("Xgesvd", infos, ord(job), ord(job), m, n, kind, a, m, *results, kind)

    def syevd(self, infos: Tensor, a: Tensor, values: Tensor, *, job: str, k: int) -> None:
        n, kind = a.shape[-1], _type(a)
        problem = _mode(job), Nvidia.CUBLAS_FILL_MODE_LOWER, n
        a[...] = triu(a) + conj(triu(a, 1).mT)  # The other triangle would count in the scale.
        _make_diagonal_real(a)
        scales = _normalise(a)
        if _suit_jacobi(a):
            vectors, last = a.clone(), (self.made("CreateSyevjInfo"), len(a))
            self.typed("?syevjBatched", infos, *problem, vectors, n, values, last=last)
        if _suit_jacobi(a) and self.converged(infos):
            a[...] = vectors
        else:
            batched = len(a) > 1 and _LONGEST_JACOBI < n <= _LONGEST_BATCHED
            name = "XsyevBatched" if batched else "Xsyevd"
            for start in range(0, len(a), _MOST_TRIDIAGONALS):
                part = slice(start, start + _MOST_TRIDIAGONALS)
                arguments = *problem, kind, a[part], n, _type(values), values[part], kind
                self.generic(name, infos[part], *arguments, batched=batched)
        values *= scales

    def geev(
        self, infos: Tensor, a: Tensor, values: Tensor, imag: Tensor, v: Tensor, *, job: str, k: int
    ) -> None:
        n, kind, real = a.shape[-1], _type(a), kind_of(a.dtype) == "f"
        both = empty(values.shape, result_type(a, complex64), device=a.device) if real else values
        problem = Nvidia.CUSOLVER_EIG_MODE_NOVECTOR, _mode(job), n, kind, a, n
        self.generic("Xgeev", infos, *problem, _type(both), both, kind, None, n, kind, v, n, kind)
        if real:
            values[...], imag[...] = both.real, both.imag


def run(op: str, name: str, *arrays: Tensor, job: str = "N", k: int = 0) -> Tensor:
    """Apply a routine to each matrix, and return the `info` values as int32 on the CPU."""
    a = arrays[0]
    *batch, columns, rows = a.shape
    if not a.size:
        return zeros(batch, int32)
    if rows * columns >= 1 << 31:
        raise ValueError(f"{op}: a matrix of {rows} by {columns} is too large for cuSOLVER")
    with Work(a) as work:
        if work.capturing:
            raise RuntimeError(f"{op}: it waits for the GPU, and so cannot be captured in a Graph")
    count, step = math.prod(batch), min(_MOST_MATRICES, -(-_MOST_ELEMENTS // (rows * columns)))
    infos = zeros(count, int32, device=a.device)
    stacks = [infos, *(t.reshape(count, *t.shape[len(batch) :]) for t in arrays)]
    idle = _idle[a.device]
    try:
        handles = idle.pop()
    except IndexError:
        handles = {}
    solver = _Solver(op, a, handles)
    routine: Callable[..., None] = getattr(solver, name)
    try:
        for start in range(0, count, step):
            routine(*(t[start : start + step] for t in stacks), job=job, k=k)
        return infos.to("cpu").reshape(batch)
    except BaseException:
        current_stream(a.device).synchronize()
        raise
    finally:
        idle.append(handles)
