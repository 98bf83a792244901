"""NumPy's protocols for overriding its functions, and the standard's for finding the namespace.

A common function runs ours. Where ours refuses an option or a dtype, which it does with a TypeError
before it writes anything, NumPy does the work and the result is still a tensor. Any other function
runs on `numpy()` and gives what NumPy gives, unless an operand is one that NumPy may not read.
"""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

import tensorn
from tensorn._array.hosting import is_beyond_numpy, lacks_dtype, unwrapped, wrapped
from tensorn._core.tensor import Tensor
from tensorn._interop.equivalents import always_runs_ours, equivalent
from tensorn._interop.inspection import VERSIONS

_PLAIN = frozenset({Tensor, np.ndarray, np.memmap, bool, int, float, complex, list, tuple})
_NOT_GIVEN = np._NoValue
# NumPy would round each step of their sums of bfloat16 or fp8.
_SUMMING = {"average", "nancumsum", "nanmean", "nanstd", "nansum", "nanvar", "pad", "trapezoid"}


def array_namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(
            f"the Array API has no version {api_version!r} that tensorn knows; "
            f"it knows {', '.join(VERSIONS)}"
        )
    return tensorn


def _run_numpy(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    wrap: bool,
) -> Any:
    options = {key: unwrapped(name, each, key == "out") for key, each in kwargs.items()}
    result = function(*unwrapped(name, args), **options)
    given, passed = kwargs.get("out"), options.get("out")
    if given is None:
        return wrapped(result) if wrap else result
    if type(given) is not tuple:
        return given if result is passed else result
    return _as_given(given, result)


def _as_given(given: tuple[Any, ...], result: Any) -> Any:
    """The destinations themselves, and a new result for each that was None."""
    if type(result) is not tuple:
        return given[0]
    return tuple(new if old is None else old for old, new in zip(given, result, strict=True))


def _others(kinds: Iterable[type]) -> list[type]:
    return [kind for kind in kinds if kind not in _PLAIN and not issubclass(kind, np.generic)]


def _overrides(kind: type, protocol: str) -> bool:
    inherited = getattr(np.ndarray, protocol)
    return getattr(kind, protocol, inherited) is not inherited


def _is_on_gpu(value: Any) -> bool:
    return type(value) is Tensor and value.device.type != "cpu"


def _ours(func: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = (args, *kwargs.values())
    would_round = getattr(func, "__name__", "") in _SUMMING and lacks_dtype(given)
    if not (always_runs_ours(func, method) or is_beyond_numpy(given) or would_round):
        return None
    return equivalent(func) if method == "__call__" else getattr(equivalent(func), method, None)


def _is_numpys_case(error: Exception, args: tuple[Any, ...]) -> bool:
    """Whether NumPy may take what ours refused. It lets a 0-d array have an axis 0 or -1."""
    if str(error).startswith("grad: "):  # NumPy has no gradients at all.
        return False
    return isinstance(error, TypeError) or (bool(args) and getattr(args[0], "ndim", None) == 0)


def array_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ours = _ours(ufunc, method, inputs, kwargs)
    outputs = kwargs.get("out", ())
    others = _others(map(type, (*inputs, *outputs)))
    if any(_overrides(kind, "__array_ufunc__") for kind in others):
        return NotImplemented
    # A subclass of ndarray may mean more than its elements, so NumPy decides wherever it can.
    has_subclass = any(issubclass(kind, np.ndarray) for kind in others)
    if ours is not None and (not has_subclass or any(map(_is_on_gpu, (*inputs, *outputs)))):
        options = {**kwargs, "out": outputs[0]} if len(outputs) == 1 else kwargs
        try:
            result = ours(*inputs, **options)
        except (TypeError, AxisError) as error:
            if not _is_numpys_case(error, inputs):
                raise
        else:
            return _as_given(outputs, result) if outputs else result
    name = f"numpy.{ufunc.__name__}.{method}".removesuffix(".__call__")
    return _run_numpy(name, getattr(ufunc, method), inputs, kwargs, ours is not None)


def array_function(
    func: Any, types: Iterable[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    others = _others(types)
    if any(_overrides(kind, "__array_function__") for kind in others):
        return NotImplemented
    if func is np.empty_like and isinstance(kwargs.get("dtype"), list):
        return NotImplemented  # Dask asks for records, and keeps to tensors only if it is refused.
    ours = _ours(func, "__call__", args, kwargs)
    if ours is not None and not others:
        try:
            result = ours(*args, **{key: v for key, v in kwargs.items() if v is not _NOT_GIVEN})
        except (TypeError, AxisError) as error:
            if not _is_numpys_case(error, args):
                raise
        else:
            return result if kwargs.get("out") is None else kwargs["out"]
    name = f"{getattr(func, '__module__', 'numpy')}.{func.__name__}"
    # The undispatched form cannot come back here through a container that was not unwrapped.
    return _run_numpy(name, getattr(func, "_implementation", func), args, kwargs, ours is not None)
