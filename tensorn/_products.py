"""Matrix products and what is built on them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tensorn._core import products as _products
from tensorn._core.algebra import (
    axpy,
    contract,
    diag,
    diag_matrix,
    einsum,
    frobenius_norm,
    fused_add_relu,
    fused_batchnorm_inference,
    fused_mul_add,
    hadamard,
    norm,
    tensordot,
    trace,
    vecdot,
)
from tensorn._core.products import (
    attention,
    avg_pool2d,
    batched_matmul,
    bilinear,
    conv2d,
    conv_transpose2d,
    dot,
    fused_conv_relu,
    fused_matmul_relu,
    fused_residual_block,
    gram,
    linear,
    matmul,
    max_pool2d,
    outer,
    set_backend,
)
from tensorn._linear_attention import linear_attention
from tensorn._openblas import find_library
from tensorn._padding import pad

__all__ = [
    "attention",
    "avg_pool2d",
    "axpy",
    "backend",
    "batched_matmul",
    "bilinear",
    "contract",
    "conv2d",
    "conv_transpose2d",
    "diag",
    "diag_matrix",
    "dot",
    "einsum",
    "frobenius_norm",
    "fused_add_relu",
    "fused_batchnorm_inference",
    "fused_conv_relu",
    "fused_matmul_relu",
    "fused_mul_add",
    "fused_residual_block",
    "gram",
    "hadamard",
    "linear",
    "linear_attention",
    "matmul",
    "max_pool2d",
    "norm",
    "outer",
    "pad",
    "set_backend",
    "tensordot",
    "trace",
    "vecdot",
]

_products.set_openblas_path(os.fsencode(find_library() or ""))


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Call `set_backend(name)` for a `with` block, and restore the back end afterwards."""
    previous = _products.get_backend()
    set_backend(name)
    try:
        yield
    finally:
        set_backend(previous)


def _backend_config() -> dict[str, str]:
    """The lines of `show_config` on matrix products."""
    return {"backend": _products.get_backend(), "OpenBLAS": _products.describe_openblas()}
