"""What an optimiser keeps for each parameter, and how a nest's leaves map to those."""

from typing import Any

import numpy as np

from tensorn._array.dtypes import float32
from tensorn._core.dispatch import asarray
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.update import overlaps
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor
from tensorn._transforms.nests import Path, path_text


def as_parameter(leaf: Any, path: Path, op: str) -> Tensor:
    place = path_text("params", path)
    if not isinstance(leaf, Tensor | np.ndarray):
        hint = "" if path else "; give them in a dict, a list or a tuple"
        if path and isinstance(leaf, int | float):
            hint = "; for groups with settings of their own, make an optimiser for each"
        raise TypeError(
            f"{op}: {place} is a {type(leaf).__name__}, but a parameter must be a tensor or an "
            f"array, which can be changed in place{hint}"
        )
    t = asarray(leaf, copy=False)
    if kind_of(t.dtype) not in "fc":
        raise TypeError(f"{op}: {place} is {t.dtype}, which is no float")
    if not t.writable:
        raise ValueError(f"{op}: {place} is read-only; give a clone of it")
    return t


def owners_of(tensors: list[Tensor], paths: list[Path], op: str) -> list[int]:
    """For each tensor, the position of the first that has the same elements."""
    owners = list(range(len(tensors)))
    for k, earlier, is_same in overlaps(tensors):
        if not is_same:
            first, second = (path_text("params", paths[i]) for i in (earlier, k))
            raise ValueError(
                f"{op}: {first} and {second} share memory, but are not the same tensor; keep one "
                "as the parameter, and take the view within the function"
            )
        owners[k] = earlier
    return owners


class Slot:
    """One parameter's state. Its `tensors` are the master and three moments, or None for each."""

    __slots__ = ("kind", "name", "names", "place", "steps", "tensors")

    def __init__(self, t: Tensor, path: Path, name: str, moments: tuple[str, ...]) -> None:
        self.place, self.name, self.steps = path_text("params", path), name, 0
        self.kind = t.shape, t.dtype, t.device
        wide = result_type(t.dtype, float32)
        self.names = ("" if wide is t.dtype else "master", *moments, "", "", "")[:4]
        order = sorted(range(t.ndim), key=lambda axis: -abs(t.strides[axis]))
        shape, back = [t.shape[axis] for axis in order], [order.index(i) for i in range(t.ndim)]
        self.tensors = tuple(
            zeros(shape, wide, device=t.device).transpose(back) if each else None
            for each in self.names
        )
        if (master := self.tensors[0]) is not None:
            master.copy_(t)

    def entries(self) -> dict[str, Tensor]:
        """The tensors, by their keys in a state dict."""
        pairs = zip(self.names, self.tensors, strict=True)
        return {f"{self.name}.{each}": t for each, t in pairs if t is not None}
