"""Linear algebra: the `linalg` extension of the Array API standard, and NumPy's others.

A function of a matrix also takes a stack of them, in the last two axes. Factorisations run on
LAPACK, or on a GPU on cuSOLVER; integers become float64 in them, and low-precision floats float32.
"""

from numpy.linalg import LinAlgError

from tensorn import matmul, matrix_transpose, tensordot, vecdot
from tensorn.linalg import _gradients  # noqa: F401
from tensorn.linalg._decompositions import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from tensorn.linalg._extras import cond, lstsq, multi_dot, norm, tensorinv, tensorsolve
from tensorn.linalg._matrices import (
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    matrix_rank,
    outer,
    pinv,
    trace,
    vector_norm,
)

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
