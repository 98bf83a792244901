"""How each library is imported, given its inputs and asked for its results."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from bench.harness import recipes
from bench.harness.case import BACKENDS, OURS
from bench.harness.recipes import Array


@dataclass(frozen=True)
class Library:
    names: dict[str, Any]  # What a case's code sees. `xp` is the library itself.
    copy_in: Callable[[Array], Any]  # Into memory that the library allocated.
    copy_out: Callable[[Any], Array] = np.asarray
    wait: Callable[[], object] = lambda: None  # Until the device has done what it was given.


def unchanged(function: Any) -> Any:
    return function


def load_tensorn(device: str, backend: str = "auto") -> Library:
    import tensorn

    tn: Any = tensorn
    tn.set_backend(backend)
    return Library(
        {"xp": tn, "fuse": tn.fuse},
        lambda x: tn.Tensor(x, device=device),
        lambda t: np.asarray(t.to("cpu")),
        tn.cuda.synchronize if device == "cuda" else lambda: None,
    )


def load_numpy(device: str) -> Library:
    names = {"xp": np, "ml_dtypes": ml_dtypes, "recipes": recipes, "fuse": unchanged}
    return Library(names, np.array)


def load_cupy(device: str) -> Library:
    cupy = importlib.import_module("cupy")
    names = {"xp": cupy, "recipes": recipes, "fuse": unchanged}
    return Library(names, cupy.array, cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize)


def load_on_arrays(module: str, device: str) -> Library:
    return Library({"xp": importlib.import_module(module), "fuse": unchanged}, np.array)


def load_openvino(device: str) -> Library:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report its use.
    return load_on_arrays("openvino", device)


def load_torch(device: str, compiled: bool = False) -> Library:
    import torch

    def copy_in(x: Array) -> Any:
        shared = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))
        return shared.to(device, copy=True)

    def copy_out(t: Any) -> Array:
        dtype = np.dtype(str(t.dtype).removeprefix("torch."))
        raw = t.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return np.asarray(raw).view(dtype).reshape(t.shape)

    torch.backends.cudnn.allow_tf32 = False
    inference = torch.inference_mode()  # On for as long as `names` keeps it alive.
    inference.__enter__()
    fuse = torch.compile if compiled else unchanged
    names = {"xp": torch, "F": torch.nn.functional, "fuse": fuse, "inference": inference}
    return Library(
        names, copy_in, copy_out, torch.cuda.synchronize if device == "cuda" else lambda: None
    )


LOADERS: dict[str, Callable[[str], Library]] = {
    OURS: load_tensorn,
    "numpy": load_numpy,
    "cupy": load_cupy,
    "torch": load_torch,
    "compile": partial(load_torch, compiled=True),
    **{name: partial(load_tensorn, backend=name) for name in BACKENDS},
    **{name: partial(load_on_arrays, name) for name in ("numexpr", "onnxruntime")},
    "openvino": load_openvino,
}
