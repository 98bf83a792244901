"""Calls every family of kernels in one dtype on the double, and compiles each kernel to cubins.

    python tests/double tests/cuda/dry_run.py DTYPE ARCHITECTURE...

It prints the file of each kernel. With the word "rotate" before the architectures, each kernel is
compiled for one of them, in turn, and all dtypes but float32 and bfloat16 take turns at the calls
that they share. The double gets empty kernels, so the results mean nothing.
"""

import os
import re
import sys
from unittest import mock

import double
import numpy as np
import pytest
from oracles import ORACLES, ours, result_dtype
from support import COMPLEX, DTYPES, FLOATS, ROOT

import tensorn as tn
from tensorn._core.dispatch import apply
from tensorn._core.layers.training import SOFTMAX_GRADIENT
from tensorn.cuda import _compiler

REALS = [dtype for dtype in DTYPES if dtype not in COMPLEX]


class Compiler:
    def __init__(self, architectures, rotate, turn):
        self.architectures, self.rotate, self.turn = architectures, rotate, turn
        self.cubin = _compiler.cubin
        self.turns = {}
        self.runnable = False

    def __call__(self, file, definitions, capability):
        turn = self.turns[file] = self.turns.get(file, self.turn) + 1
        chosen = [self.architectures[turn % len(self.architectures)]]
        cache = {"TENSORN_CACHE_DIR": str(double.FOLDER / "cubins")}
        with double.settings(real_cubins=1), mock.patch.dict(os.environ, cache):
            for architecture in chosen if self.rotate else self.architectures:
                if file.endswith("_cores.cu"):
                    architecture = max(architecture, 80)
                assert self.cubin(file, definitions, architecture).startswith(b"\x7fELF")
        print(file)
        if self.runnable:
            return self.cubin(file, definitions, capability)
        names = set(re.findall(r"\b(tn_\w+)\(", (ROOT / "cuda" / file).read_text()))
        entries = "".join(f".entry {name}() {{ ret; }}\n" for name in names)
        return f"//\n.target sm_{capability}\n{entries}\0".encode()


def families(dtype):
    """Lists of calls, each with the dtypes that they take. They must refuse the others."""

    def x(*shape, dtype=dtype):
        return tn.empty(shape, dtype=dtype, device="cuda")

    def every_operation(*operands):
        arities = {name: oracle.arity for name, oracle in ORACLES.items()}
        taken = [name for name, n in arities.items() if result_dtype(name, [dtype] * n)]
        # A negative power of integers is looked for first, which needs a kernel that runs.
        taken = [name for name in taken if name != "pow" or "int" not in dtype]
        return [ours(name)(*operands[: arities[name]]) for name in taken]

    def product_in_our_kernels():
        with double.settings(cublas_refuses=2):
            return x(70, 70) @ x(70, 70)

    rows = tn.zeros(3, dtype=tn.int64, device="cuda")
    of_any = [
        lambda: tn.fuse(every_operation)(*(x(5000, 2)[:, 0] for _ in "abc")),
        lambda: x(64, 64).T * x(64, 64),
        lambda: x(5000).astype("float64").astype(dtype),
        lambda: x(9, 300).sum(axis=1),
        lambda: x(300, 64).argmax(axis=0),
        lambda: x(9, 300).var(axis=1),
        lambda: x(9, 9)[rows],
        lambda: x(9, 9).__setitem__(rows, x(3, 9)),
        lambda: tn.index_add(x(9, 9), 0, rows[:1], x(1, 9)),
        lambda: tn.cumsum(x(9, 300), 1),
        lambda: tn.sort(x(9000)),
        lambda: tn.argsort(x(70_000)),
        lambda: tn.concat([x(9), x(9)]),
        lambda: x(1, 70) @ x(70, 70),
        product_in_our_kernels,
        lambda: tn.conv2d(x(1, 3, 16, 16), x(16, 3, 3, 3)),
        lambda: tn.conv2d(x(1, 4, 16, 16), x(4, 1, 3, 3), groups=4),
        lambda: tn.conv2d(x(1, 128, 16, 16), x(128, 128, 3, 3)),
        lambda: tn.conv_transpose2d(x(1, 3, 16, 16), x(3, 16, 1, 1)),
    ]
    of_reals = [
        lambda: tn.searchsorted(x(9), x(9)),
        lambda: tn.max_pool2d(x(1, 3, 8, 8), 2),
        lambda: tn.interpolate(x(1, 3, 8, 8), 5),
        lambda: tn.softmax(x(9, 300)),
        lambda: tn.layer_norm(x(9, 300)),
        lambda: tn.rope(x(3, 8), rows),
        lambda: tn.dropout(x(9)),
        lambda: tn.group_norm(x(2, 4, 9), 2),
        lambda: tn.cross_entropy(x(3, 9), rows),
        lambda: apply(SOFTMAX_GRADIENT, (x(3, 9), x(3, 9)), (1, False)),
        lambda: tn.attention(x(70, 32), x(70, 32), x(70, 32)),
        lambda: tn.attention(x(1, 32), x(70, 32), x(70, 32)),
    ]
    of_this = []
    if dtype in ("bfloat16", "float64"):
        of_this.append(lambda: tn.vjp(tn.attention, *[x(70, 32)] * 3)[1](x(70, 32)))
    rng = tn.random.default_rng(0, device="cuda")
    if dtype == "float64":
        of_this += [lambda: rng.gamma(2, size=9), lambda: rng.binomial(3, 0.5, 9)]
    if dtype in ("int8", "int64"):
        of_this.append(lambda: rng.integers(np.iinfo(dtype).max, size=9, dtype=dtype))
    of_inexact = [
        lambda: tn.randn(9, dtype=dtype, device="cuda"),
        lambda: tn.optim.Adam(x(9)).step(x(9)),
        lambda: tn.grad(lambda w: tn.conv2d(x(1, 3, 8, 8), w).real.sum())(x(2, 3, 3, 3)),
    ]
    weight = tn.quantize(np.ones((4, 256), "f"), "q4_k" if dtype == "float32" else "iq4_nl").to(
        "cuda"
    )
    of_floats = [
        lambda: weight.dequantize(dtype),
        lambda: tn.grad(lambda a: tn.max_pool2d(a, 2).sum())(x(1, 3, 8, 8)),
    ]
    of_reals += [lambda: tn.linear(x(1, 256), weight)]
    return [
        ([dtype], of_this),
        (FLOATS, of_floats),
        (DTYPES, of_any),
        (REALS, of_reals),
        (FLOATS + COMPLEX, of_inexact),
    ]


def main(dtype, *words):
    architectures = [int(word) for word in words if word != "rotate"]
    _compiler.cubin = compiler = Compiler(architectures, "rotate" in words, DTYPES.index(dtype))
    if dtype == "bool":  # The shape of this result depends on what its kernels find.
        compiler.runnable = True
        mask = tn.asarray(np.ones(9, bool), device="cuda")
        mask[mask]
        compiler.runnable = False
    turns = 5 if "rotate" in words and dtype not in ("float32", "bfloat16") else 1
    for taken, calls in families(dtype):
        for turn, call in enumerate(calls, DTYPES.index(dtype)):
            if dtype not in taken:
                with pytest.raises(TypeError):
                    call()
            elif turn % turns == 0 or len(taken) == 1:
                call()


if __name__ == "__main__":
    main(*sys.argv[1:])
