"""How each library is imported, given its inputs and asked for its results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from bench import recipes
from bench.case import OURS
from bench.recipes import Array


@dataclass(frozen=True)
class Library:
    names: dict[str, Any]  # What a case's code sees. `xp` is the library itself.
    copy_in: Callable[[Array], Any]  # Into memory that the library allocated.
    copy_out: Callable[[Any], Array] = np.asarray


def unchanged(function: Any) -> Any:
    return function


def load_tensorn() -> Library:
    import tensorn

    tn: Any = tensorn
    # Looked up late, so that a missing function costs only the rows that use it.
    return Library({"xp": tn, "fuse": lambda f: tn.fuse(f)}, lambda x: tn.Tensor(x))


def load_numpy() -> Library:
    names = {"xp": np, "ml_dtypes": ml_dtypes, "recipes": recipes, "fuse": unchanged}
    return Library(names, np.array)


def load_numexpr() -> Library:
    import numexpr

    return Library({"xp": numexpr, "fuse": unchanged}, np.array)


def load_torch(compiled: bool = False) -> Library:
    import torch

    def copy_in(x: Array) -> Any:
        return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name)).clone()

    def copy_out(t: Any) -> Array:
        dtype = np.dtype(str(t.dtype).removeprefix("torch."))
        raw = t.contiguous().reshape(-1).view(torch.uint8).numpy()
        return np.asarray(raw).view(dtype).reshape(t.shape)

    inference = torch.inference_mode()  # On for as long as `names` keeps it alive.
    inference.__enter__()
    fuse = torch.compile if compiled else unchanged
    names = {"xp": torch, "F": torch.nn.functional, "fuse": fuse, "inference": inference}
    return Library(names, copy_in, copy_out)


LOADERS: dict[str, Callable[[], Library]] = {
    OURS: load_tensorn,
    "numpy": load_numpy,
    "torch": load_torch,
    "numexpr": load_numexpr,
    "compile": lambda: load_torch(compiled=True),
}
