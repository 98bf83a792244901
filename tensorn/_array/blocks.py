"""Cutting long work into blocks, so that its temporaries are small and stay in the cache."""

from tensorn._core.memory import get_num_threads
from tensorn._core.tensor import Tensor

_FOR_A_THREAD, _FOR_A_GPU = 1 << 17, 1 << 24  # Elements.
_WHOLE = [slice(None)]
LONG_RUN = 1 << 15  # Positions that are worth some calls of their own, to spare their indices.


def blocks_of(t: Tensor, least: int = 0) -> list[slice]:
    """One or more slices that cover a vector, or `t` flattened.

    They vary with the threads, so no result may depend on them.
    """
    if t.size <= _FOR_A_THREAD:
        return _WHOLE
    step = max(_FOR_A_THREAD * get_num_threads() if t.device.type == "cpu" else _FOR_A_GPU, least)
    return [slice(start, start + step) for start in range(0, t.size, step)]
