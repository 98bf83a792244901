"""Stands in until the index family has its kernel for scatter-add."""

from typing import Any

import numpy as np

from tensorn._core.dispatch import asarray
from tensorn._core.tensor import Tensor


def scatter_add(target: Tensor, key: Any, values: Tensor) -> None:
    parts = key if type(key) is tuple else (key,)
    total = np.zeros(target.shape, target.dtype)
    key = tuple(part.to("cpu").numpy() if type(part) is Tensor else part for part in parts)
    np.add.at(total, key, values.to("cpu", target.dtype).numpy())
    target.add_(asarray(total, device=target.device))
