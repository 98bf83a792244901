"""Times the layers of training beside PyTorch: python -m bench.layers [WORD ...].

A layer is timed forwards, and then forwards and backwards through each library's own gradients.
PyTorch's optimisers are its fused ones. Each library runs in its own process with its default
threads. They take turns, and a time is the best call of all rounds. Each result's norm is checked.
A ratio above 1 means that tensorn is faster.
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.harness.table import duration
from bench.harness.timing import Action, elapsed, samples

Shape = tuple[int, ...]

# tensorn's call, PyTorch's, and the shapes of x. w and b are as long as x's channels, and i has a
# class for each row of x.
LAYERS: dict[str, tuple[str, str, list[Shape]]] = {
    "softmax": ("tn.softmax(x)", "x.softmax(-1)", [(4096, 128), (512, 3001)]),
    "softmax, axis 1": ("tn.softmax(x, 1)", "x.softmax(1)", [(8, 21, 4096)]),
    "log_softmax": ("tn.log_softmax(x)", "x.log_softmax(-1)", [(16384, 10), (512, 3001)]),
    "layer_norm": (
        "tn.layer_norm(x, w, b)",
        "F.layer_norm(x, w.shape, w, b)",
        [(4096, 64), (1024, 256), (2048, 768)],
    ),
    "rms_norm": ("tn.rms_norm(x, w)", "F.rms_norm(x, w.shape, w, 1e-6)", [(2048, 576)]),
    "group_norm": (
        "tn.group_norm(x, 32, w, b)",
        "F.group_norm(x, 32, w, b)",
        [(256, 512), (32, 256, 7, 7), (16, 64, 32, 32), (1, 320, 64, 64)],
    ),
    "group_norm, channels last": (
        "tn.group_norm(x.transpose(0, 3, 1, 2), 32)",
        "F.group_norm(x.permute(0, 3, 1, 2), 32)",
        [(16, 32, 32, 64), (1, 64, 64, 320), (32, 7, 7, 256)],
    ),
    "cross_entropy": (
        "tn.cross_entropy(x, i)",
        "F.cross_entropy(x, i)",
        [(128, 10), (16384, 10), (1024, 1000), (128, 49152)],
    ),
    "dropout": ("tn.dropout(x, 0.1)", "F.dropout(x, 0.1)", [(1024, 768)]),
    "rope": ("tn.rope(x, at)", "x * cos + halves(x) * sin", [(9, 1, 64), (4, 9, 256, 64)]),
    "embedding": ("x[ids]", "F.embedding(ids, x)", [(1000, 64), (8000, 576)]),
    "index_add": (
        "tn.index_add(x, 0, ids, rows)",
        "x.index_add(0, ids, rows)",
        [(1000,), (2000, 256)],
    ),
}
NETWORKS: dict[str, list[Shape]] = {
    "an MLP of 85 thousand": [(256, 64), (256,), (256, 256), (256,), (10, 256), (10,)],
    "a transformer of 4.7 million": [(768, 256), (256, 256), (1024, 256), (256, 1024), (256,)] * 6,
}
IDS = 4096


def seeded(f: Callable[..., Any], g: Any) -> Callable[..., Any]:
    """A loss of f's result that costs nothing, and gives that result the gradient g."""
    dispatch = import_module("tensorn._core.dispatch")
    zero = g.sum() * 0
    seed = dispatch.Primitive(f"seed {len(dispatch.primitives)}", lambda y: zero.view(), "y")
    seed.backward = lambda step, y: (step.run(), lambda _: [g])
    return lambda *arguments: dispatch.apply(seed, (f(*arguments),))


def layer(library: str, code: str, shape: Shape, dtype: str) -> tuple[Action, Action]:
    xp, rng = import_module(library), np.random.default_rng(0)

    def floats(values: Any) -> Any:
        return xp.asarray(values.astype("float32")).to(getattr(xp, dtype)).clone()

    channels, width = shape[1 % len(shape)], shape[-1]
    at = np.arange(shape[-2 % len(shape)] if "rope" in code or "cos" in code else 0)
    angles = np.tile(at[:, None] * 1e4 ** (-np.arange(0, width, 2) / width), 2)
    names = {
        "tn": xp,
        "i": xp.asarray(rng.integers(width, size=shape[:-1])),
        "ids": xp.asarray(rng.integers(shape[0], size=IDS)),
        "rows": floats(rng.random((IDS, *shape[1:]))) if "rows" in code else None,
        "at": xp.asarray(at),
        "cos": floats(np.cos(angles)),
        "sin": floats(np.sin(angles)),
    }
    arguments = [floats(rng.standard_normal(each)) for each in (shape, channels, channels)]
    arguments = arguments[: 1 + (", w" in code) + (", b" in code)]
    f = eval(f"lambda x, w=None, b=None: {code}", names)
    if library == "torch":
        names["F"] = xp.nn.functional
        names["halves"] = lambda x: xp.cat((-x[..., width // 2 :], x[..., : width // 2]), -1)
    g = floats(np.asarray(rng.standard_normal(f(*arguments).shape)))
    if library == "tensorn":
        gradient = xp.grad(seeded(f, g), tuple(range(len(arguments))))
        return partial(f, *arguments), lambda: gradient(*arguments)[0]
    leaves = [x.clone().requires_grad_() for x in arguments]
    return partial(f, *arguments), lambda: xp.autograd.grad(f(*leaves), leaves, g)[0]


def stepper(library: str, name: str, shapes: list[Shape]) -> Action:
    xp, rng = import_module(library), np.random.default_rng(0)
    params, grads = (
        [xp.asarray(rng.standard_normal(s, "float32")).clone() for s in shapes] for _ in "pg"
    )
    options = {"momentum": 0.9} if name == "SGD" else {}
    optimizer = getattr(xp.optim, name)(params, fused=True, **options)
    if library == "tensorn":
        return lambda: (optimizer.step(grads), params[0])[1]
    for x, g in zip(params, grads, strict=True):
        x.grad = g
    return lambda: (optimizer.step(), params[0])[1]


def cases(library: str, dtype: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Action]]:
    for name, (ours, theirs, shapes) in LAYERS.items():
        for shape in shapes if wanted(name) else ():
            forwards, both = layer(library, ours if library == "tensorn" else theirs, shape, dtype)
            yield f"{name} {shape}", forwards
            yield f"{name} {shape}, and backwards", both
    for name in filter(wanted, ("AdamW", "SGD")):
        for network, shapes in NETWORKS.items():
            yield f"{name}, {network}", stepper(library, name, shapes)


@cache
def prepared(library: str, dtype: str, words: tuple[str, ...]) -> dict[str, tuple[float, Action]]:
    """The norm of each case's first result, and its call."""
    results = {}
    for name, call in cases(library, dtype, lambda name: not words or name in words):
        first: Any = call()
        values = np.asarray(first.to(import_module(library).float32), "float64")
        results[name] = math.sqrt((values * values).sum()), call
    return results


def measure(*settings: Any) -> dict[str, tuple[float, float]]:
    """Each case's norm, and its time in one round."""
    return {
        name: (size, min(samples(partial(elapsed, call), 0.03, 3)))
        for name, (size, call) in prepared(*settings).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the layers or optimisers of these names")
    parser.add_argument("--dtype", default="float32", help="of the layers' operands")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    settings, context = (options.dtype, tuple(options.words)), multiprocessing.get_context("spawn")
    with context.Pool(1) as first, context.Pool(1) as second:
        pools = {"tensorn": first, "torch": second}
        rounds = [
            [pool.apply(measure, (library, *settings)) for library, pool in pools.items()]
            for _ in range(options.rounds)
        ]
    print(f"{'':58}{'tensorn':>10}{'torch':>10}{'ratio':>7}")
    for name in rounds[0][0]:
        (size, ours), (their_size, theirs) = (min(each[k][name] for each in rounds) for k in (0, 1))
        bound = 1e-4 if options.dtype == "float32" and "dropout" not in name else 2e-2
        if not abs(size - their_size) <= bound * their_size:
            raise SystemExit(f"{name}: the results differ")
        print(f"{name:58}{duration(ours):>10}{duration(theirs):>10}{theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
