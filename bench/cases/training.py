"""Whole training steps: forward, backward and AdamW, from the same weights in both libraries."""

import importlib
import itertools
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bench.harness.case import OURS, Case
from bench.harness.recipes import Array
from bench.harness.table import Table

Params = dict[str, Any]


class Job(NamedTuple):
    """`logits(layers, params, inputs)` is written once, on either library's layers."""

    logits: Callable[[Any, Params, Any], Any]
    weights: dict[str, Array]
    inputs: Array
    labels: Array


def _normal(*shape: int, scale: float = 1) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def _layer(name: str, *shape: int) -> dict[str, Array]:
    weight = _normal(*shape, scale=np.prod(shape[1:]) ** -0.5)
    return {f"{name}.w": weight, f"{name}.b": np.zeros(shape[0], np.float32)}


def _norm(name: str, width: int) -> dict[str, Array]:
    return {f"{name}.w": np.ones(width, np.float32), f"{name}.b": np.zeros(width, np.float32)}


def _integers(below: int, *shape: int) -> Array:
    return np.random.default_rng(below).integers(below, size=shape)


def mlp() -> Job:
    """784, 256, 256 and 10 wide, on a batch of 64."""

    def logits(layers: Any, p: Params, x: Any) -> Any:
        for k in range(3):
            x = layers.linear(x, p[f"{k}.w"], p[f"{k}.b"], activation="relu" if k < 2 else None)
        return x

    weights = _layer("0", 256, 784) | _layer("1", 256, 256) | _layer("2", 10, 256)
    return Job(logits, weights, _normal(64, 784), _integers(10, 64))


def cnn() -> Job:
    """Three 3x3 convolutions to 32, 64 and 128 channels, each pooled, on 64 images of 32x32."""

    def logits(layers: Any, p: Params, x: Any) -> Any:
        for k in range(3):
            x = layers.conv2d(x, p[f"{k}.w"], p[f"{k}.b"], padding=1, activation="relu")
            x = layers.max_pool2d(x, 2)
        return layers.linear(x.reshape(len(x), -1), p["head.w"], p["head.b"])

    weights = _layer("head", 10, 128 * 16)
    for k, (before, after) in enumerate(itertools.pairwise((3, 32, 64, 128))):
        weights |= _layer(str(k), after, before, 3, 3)
    return Job(logits, weights, _normal(64, 3, 32, 32), _integers(10, 64))


def transformer() -> Job:
    """Four causal blocks, 128 wide with four heads and 4,096 words, on 8 sequences of 128."""
    width, heads, words, length = 128, 4, 4096, 128

    def logits(layers: Any, p: Params, tokens: Any) -> Any:
        def dense(x: Any, name: str, **options: Any) -> Any:
            return layers.linear(x, p[f"{name}.w"], p[f"{name}.b"], **options)

        def norm(x: Any, name: str) -> Any:
            return layers.layer_norm(x, p[f"{name}.w"], p[f"{name}.b"])

        x = p["words"][tokens] + p["places"]
        for k in range(4):
            h = norm(x, f"{k}.first")
            split = [
                dense(h, f"{k}.{name}").reshape(len(x), length, heads, -1).swapaxes(1, 2)
                for name in "qkv"
            ]
            mixed = layers.attention(*split, causal=True).swapaxes(1, 2).reshape(x.shape)
            x = dense(mixed, f"{k}.out", residual=x)
            h = dense(norm(x, f"{k}.second"), f"{k}.up", activation="gelu")
            x = dense(h, f"{k}.down", residual=x)
        return dense(norm(x, "last"), "head")

    weights = {"words": _normal(words, width), "places": _normal(length, width)}
    weights |= _norm("last", width) | _layer("head", words, width)
    for k in range(4):
        weights |= _norm(f"{k}.first", width) | _norm(f"{k}.second", width)
        weights |= _layer(f"{k}.up", 4 * width, width) | _layer(f"{k}.down", width, 4 * width)
        for name in ("q", "k", "v", "out"):
            weights |= _layer(f"{k}.{name}", width, width)
    tokens = _integers(words, 8, length + 1)
    return Job(logits, weights, tokens[:, :-1].copy(), tokens[:, 1:].copy())


JOBS = {job.__name__: job for job in (mlp, cnn, transformer)}


def _ours(tn: Any, job: Job, device: str) -> Callable[[], Any]:
    params = {name: tn.array(x, device=device) for name, x in job.weights.items()}
    inputs, labels = tn.array(job.inputs, device=device), tn.array(job.labels, device=device)
    optimiser = tn.optim.AdamW(params)
    both = tn.value_and_grad(lambda p: tn.cross_entropy(job.logits(tn, p, inputs), labels))

    def step() -> Any:
        loss, grads = both(params)
        optimiser.step(grads)
        return loss

    return step


def _torch_layers(functional: Any) -> Any:
    def finished(y: Any, activation: str | None, residual: Any) -> Any:
        y = y if residual is None else y + residual
        if activation == "relu":
            return y.relu_()
        return y if activation is None else getattr(functional, activation)(y)

    def with_epilogue(layer: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, activation=None, residual=None, **options: finished(
            layer(*args, **options), activation, residual
        )

    return SimpleNamespace(
        linear=with_epilogue(functional.linear),
        conv2d=with_epilogue(functional.conv2d),
        max_pool2d=functional.max_pool2d,
        layer_norm=lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        attention=lambda *qkv, causal: functional.scaled_dot_product_attention(
            *qkv, is_causal=causal
        ),
    )


def _theirs(torch: Any, job: Job, device: str) -> Callable[[], Any]:
    def with_gradients() -> AbstractContextManager[Any]:
        """The harness runs PyTorch in its inference mode."""
        return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()

    layers = _torch_layers(torch.nn.functional)
    with with_gradients():
        params = {
            name: torch.tensor(x, device=device, requires_grad=True)
            for name, x in job.weights.items()
        }
        inputs, labels = (torch.tensor(x, device=device) for x in (job.inputs, job.labels))
    optimiser = torch.optim.AdamW(params.values(), fused=True)

    def step() -> Any:
        with with_gradients():
            logits = job.logits(layers, params, inputs)
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
            del logits
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            return loss.detach()

    return step


def load(name: str, xp: Any, device: str, steps: int = 2) -> Callable[[], Any]:
    """A step that gives its loss. Some are taken first, so that the loss shows the updates too."""
    step = (_ours if xp.__name__ == OURS else _theirs)(xp, JOBS[name](), device)
    for _ in range(steps):
        step()
    return step


def training() -> Iterator[Case]:
    for name in JOBS:
        setup = f"from bench.cases import training; step = training.load({name!r}, xp, device)"
        yield Case("", name, {}, dict.fromkeys((OURS, "torch"), "step()"), setup, tolerance=1e-3)


def training_memory() -> Table:
    """How far five steps raise a process's peak memory, once the library and model are loaded."""
    table = [["training", OURS, "torch"]]
    for name in JOBS:
        table.append([name])
        for library in table[0][1:]:
            code = f"from {__name__} import print_growth; print_growth({library!r}, {name!r})"
            command = [sys.executable, "-c", code]
            printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
            table[-1].append(f"{int(printed) / 1024:.0f} MiB")
    return table


def _status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def print_growth(library: str, name: str) -> None:
    """In KiB."""
    run = load(name, importlib.import_module(library), "cpu", steps=0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = _status("VmRSS")
    for _ in range(5):
        run()
    print(_status("VmHWM") - before)
