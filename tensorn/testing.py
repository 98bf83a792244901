"""The names of numpy.testing. Its assertions are given tensors as arrays, from any device."""

import functools
from typing import Any

import numpy as np

from tensorn._array.hosting import on_host

__all__ = np.testing.__all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tensorn.testing' has no attribute {name!r}")
    theirs = getattr(np.testing, name)
    if not name.startswith("assert_") or any(each in name for each in ("raises", "warn", "gc")):
        return theirs
    return functools.wraps(theirs)(functools.partial(on_host, theirs))
