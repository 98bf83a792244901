"""NumPy's protocols for overriding its functions."""

from types import ModuleType
from typing import Any

import numpy as np

import tensorn


def array_namespace(api_version: str | None) -> ModuleType:
    return tensorn


def array_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = {
        "absolute": "abs",
        "left_shift": "bitwise_left_shift",
        "right_shift": "bitwise_right_shift",
    }
    ours = getattr(tensorn, name.get(ufunc.__name__, ufunc.__name__), None)
    if ours and method == "__call__" and not kwargs:
        return ours(*inputs)
    return getattr(ufunc, method)(*map(np.asarray, inputs), **kwargs)


def array_function(func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return func._implementation(*args, **kwargs)
