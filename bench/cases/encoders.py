"""Transformer encoders as they are deployed.

BERT-base has seeded weights, and the others their published ones. What takes long to make is kept
in ~/.cache/tensorn-bench.
"""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bench.cases.models import MINILM, Call
from bench.harness.case import OURS
from bench.harness.recipes import Array

HEADS = 12
TOKENS = {"minilm": 32, "bert": 128}


def cached(name: str, make: Callable[[], bytes]) -> str:
    """The path of a file, which is made anew once the code that describes it has changed."""
    sources = Path(__file__), Path(__file__).with_name("onnx_encoders.py")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorn-bench"
    path = folder / f"{digest}-{name}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"*-{name}"):
            stale.unlink()
        path.with_suffix(".part").write_bytes(make())
        path.with_suffix(".part").replace(path)
    return str(path)


def seeded_bert(layers: int = 12, width: int = 768) -> bytes:
    rng, weights = np.random.default_rng(0), {}

    def add(name: str, *shape: int, mean: float = 0) -> None:
        weights[f"{name}.weight"] = (rng.random(shape, np.float32) - 0.5) / 14 + mean
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = (rng.random(shape[0], np.float32) - 0.5) / 14

    for name, count in (("word", 30522), ("position", 512), ("token_type", 2)):
        add(f"embeddings.{name}_embeddings", count, width)
    add("embeddings.LayerNorm", width, mean=1)
    for at in (f"encoder.layer.{i}" for i in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{at}.attention.{part}", width, width)
        add(f"{at}.intermediate.dense", 4 * width, width)
        add(f"{at}.output.dense", width, 4 * width)
        for part in ("attention.output", "output"):
            add(f"{at}.{part}.LayerNorm", width, mean=1)
    return bytes(safetensors.numpy.save(weights))


def weights_of(model: str) -> str:
    from _hub import fetch

    if model == "bert":
        return cached("bert.safetensors", seeded_bert)
    return str(fetch(MINILM if model == "minilm" else "openai/whisper-tiny", "model.safetensors"))


def inputs_of(model: str, batch: int) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    if model == "whisper":
        return {"mel": rng.standard_normal((batch, 80, 3000), np.float32) / 2}
    mask = np.arange(TOKENS[model]) < TOKENS[model] - 2 * np.arange(batch)[:, None]
    return {
        "ids": rng.integers(2000, 20000, mask.shape, np.int32) * mask,
        "mask": mask.astype(np.int32),
    }


def onnx_file(model: str, fused: bool) -> str:
    def make() -> bytes:
        from bench.cases import onnx_encoders

        weights = safetensors.numpy.load_file(weights_of(model))
        if model == "whisper":
            return onnx_encoders.whisper(weights, fused)
        return onnx_encoders.bert(weights, HEADS, TOKENS[model], fused)

    return cached(f"{model}-{'fused' if fused else 'plain'}.onnx", make)


def in_tensorn(tn: Any, model: str, feed: dict[str, Array], device: str) -> Call:
    weights = tn.load(weights_of(model), device=device)
    if model == "whisper":
        from whisper import Encoder

        return partial(Encoder(weights), tn.array(feed["mel"], device=device))
    from minilm import Bert

    inputs = (tn.array(x, device=device) for x in (feed["ids"], feed["mask"] != 0))
    return partial(Bert(weights, HEADS), *inputs)


def encoder(model: str, batch: int) -> Callable[[Any, str], Call]:
    """A workload, as those of `bench.cases.models` are. ONNX Runtime's takes `fused=`."""

    def workload(xp: Any, device: str) -> Call:
        feed = inputs_of(model, batch)
        if xp.__name__ == OURS:
            return in_tensorn(xp, model, feed, device)
        if xp.__name__ == "openvino":
            core, hints = xp.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
            network = core.read_model(onnx_file(model, False))
            network.reshape({name: x.shape for name, x in feed.items()})
            request = core.compile_model(network, "CPU", hints).create_infer_request()
            return lambda: request.infer(feed, share_inputs=True)[0]
        options = xp.SessionOptions()  # By default it makes all its optimisations.
        options.add_free_dimension_override_by_name("batch", batch)
        sessions = [
            xp.InferenceSession(onnx_file(model, fused), options) for fused in (False, True)
        ]

        def run(fused: bool = True) -> Any:
            return sessions[fused].run(None, feed)[0]

        return run

    return workload
