"""The tensorn namespace as the operation tests see it: on the device that --device chose.

On the CPU it is tensorn itself. Otherwise new tensors are made on the device by default, and the
NumPy arrays given to a function are put there first, with their strides.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np
from support import DEVICE, tensor

import tensorn

TAKE_A_DEVICE = """arange array asarray default_pool empty eye full linspace ones rand randn zeros
    fftfreq rfftfreq identity indices tri""".split()  # noqa: SIM905
TAKE_NO_OPERANDS = """backend can_cast finfo frombuffer from_dlpack fuse iinfo isdtype result_type
    broadcast_shapes einsum_path""".split()  # noqa: SIM905


def placed(value: Any) -> Any:
    is_operand = isinstance(value, np.ndarray) and value.dtype.kind not in "OUSMm"
    return tensor(value) if is_operand else value


def holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_tensor, value))
    return isinstance(value, tensorn.Tensor)


def on_device(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def create(*args: Any, **options: Any) -> Any:
        given = name == "default_pool" and args
        return function(*args, **(options if given else {"device": DEVICE} | options))

    @wraps(function)
    def operate(*args: Any, **options: Any) -> Any:
        args, options = [*map(placed, args)], {key: placed(x) for key, x in options.items()}
        if args and isinstance(args[0], list) and not holds_tensor([*args, *options.values()]):
            joins = name in ("concat", "concatenate", "stack")
            args[0] = [*map(placed, args[0])] if joins else tensor(np.array(args[0]))
        return function(*args, **options)

    return create if name in TAKE_A_DEVICE else operate


class Namespace:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if name in ("linalg", "fft") and isinstance(value, ModuleType):
            return Namespace(value)
        if (
            callable(value)
            and not isinstance(value, type | tensorn.dtype)
            and name not in TAKE_NO_OPERANDS
        ):
            return on_device(name, value)
        return value


tn: Any = tensorn if DEVICE == "cpu" else Namespace(tensorn)
