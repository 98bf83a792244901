"""Running one of NumPy's functions on tensors: the one place where NumPy gets to compute."""

import operator
import sys
from collections.abc import Callable
from datetime import timedelta
from numbers import Number
from typing import Any

import numpy as np

from tensorn._core.dispatch import asarray
from tensorn._core.handle import is_differentiated, is_scalar
from tensorn._core.tensor import Tensor
from tensorn._typing import DeviceLike

# Powers are left to the other operand, since a Fraction then gives floats and not objects.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def unwrapped(name: str, value: Any, is_written: bool = False) -> Any:
    """Arrays over the tensors in a nest, for the function with this name."""
    if type(value) in (list, tuple):
        return type(value)(unwrapped(name, each, is_written) for each in value)
    if type(value) is not Tensor:
        return value
    if is_differentiated(value):
        raise TypeError(
            f"grad: {name} has no gradient as it was called, because NumPy would compute it on "
            "bare values; compose it of other functions, or pass stop_gradient(x)"
        )
    try:
        array = value.numpy()
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    return array[()] if is_scalar(value) and not is_written else array


def wrapped(value: Any, device: DeviceLike = None) -> Any:
    """Arrays as tensors, unless they have a dtype or a class that tensors cannot stand for."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        try:
            t = asarray(value, device=device)
        except TypeError:
            return value
        return t if type(value) is np.ndarray else t[()]
    if type(value) in (list, tuple):
        return type(value)(wrapped(each, device) for each in value)
    if hasattr(value, "_make"):
        return value._make(wrapped(each, device) for each in value)
    return value


def _fetched(name: str, value: Any, devices: list[DeviceLike]) -> Any:
    """As `unwrapped`, but from any device. Those other than the CPU are added to the list."""
    if type(value) in (list, tuple):
        return type(value)([_fetched(name, each, devices) for each in value])
    if type(value) is dict:
        return {key: _fetched(name, each, devices) for key, each in value.items()}
    if type(value) is Tensor and value.device.type != "cpu":
        devices.append(value.device)
        value = value.to("cpu")
    return unwrapped(name, value)


@np.errstate(all="ignore")
def quietly(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A call in which NumPy warns of no overflow or NaN, as none of our operations does."""
    return function(*args, **options)


def on_host(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """What a function of NumPy's gives, as tensors on the operands' device. It must not write."""
    name = function.__name__
    devices: list[DeviceLike] = []
    arrays = [_fetched(name, each, devices) for each in args]
    for key, each in options.items():
        options[key] = _fetched(name, each, devices)
    # The undispatched form cannot come back here through a container that was not unwrapped.
    result = quietly(getattr(function, "_implementation", function), *arrays, **options)
    return wrapped(result, devices[0] if devices else None)


def is_beyond_numpy(value: Any) -> bool:
    """Whether a nest has a tensor that is on a GPU, or is being differentiated."""
    if type(value) in (list, tuple):
        return any(map(is_beyond_numpy, value))
    return type(value) is Tensor and (value.device.type != "cpu" or is_differentiated(value))


def lacks_dtype(value: Any) -> bool:
    """Whether a nest has a tensor of bfloat16 or fp8. NumPy would round each step of a sum."""
    if type(value) in (list, tuple):
        return any(map(lacks_dtype, value))
    return type(value) is Tensor and getattr(value.dtype, "isbuiltin", 1) == 2


def left_to_owner(name: str, /, *operands: Any, **options: Any) -> Any:
    """What NumPy's function gives for an array with labels, which a tensor would lose.

    None if NumPy cannot make the call. Options at their defaults are left out, as pandas needs.
    """
    if not hasattr(np, name) or is_beyond_numpy((operands, *options.values())):
        return None
    defaults = {"keepdims": False, "where": True}
    given = {
        key: unwrapped(name, each, key == "out")
        for key, each in options.items()
        if each is not defaults.get(key)
    }
    result = getattr(np, name)(*unwrapped(name, operands), **given)
    return result if options.get("out") is None else options["out"]


def is_unheld(value: Any) -> bool:
    """Whether what is no operand of ours is one of NumPy's, as a date or a fraction is."""
    return type(value) is np.ndarray or isinstance(value, Number | timedelta | np.datetime64)


def operate_in_numpy(name: str, x: Any, y: Any) -> Any:
    """NumPy's operator on a tensor and such a value or a sparse matrix; else NotImplemented."""
    other = y if type(x) is Tensor else x
    sparse = sys.modules.get("scipy.sparse")
    is_numpys = is_unheld(other) or (sparse is not None and sparse.issparse(other))
    if not is_numpys or name not in _OPERATORS or is_beyond_numpy((x, y)):
        return NotImplemented
    return wrapped(quietly(_OPERATORS[name], *unwrapped(name, (x, y))))
