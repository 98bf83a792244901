"""A few streams, handed out in turn."""

import itertools
import operator

from tensorn._core.cuda import Stream
from tensorn._typing import DeviceLike


class StreamPool:
    """`size` streams on one GPU, which `acquire` hands out in turn. They are shared, not lent."""

    def __init__(self, size: int = 4, *, device: DeviceLike = None) -> None:
        if operator.index(size) < 1:
            raise ValueError(f"StreamPool: the size must be at least 1, got {size}")
        self._streams = [Stream(device) for _ in range(size)]
        self._turns = itertools.count()

    def acquire(self) -> Stream:
        """The next stream."""
        return self._streams[next(self._turns) % len(self._streams)]

    def synchronize_all(self) -> None:
        """Wait for the work on every stream."""
        for stream in self._streams:
            stream.synchronize()
