"""For each NumPy function that tensorn has, a function that takes NumPy's arguments.

Each must mean what NumPy's means, or raise TypeError. Positional arguments are passed as they come.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

import tensorn as tn

Function = Callable[..., Any]


def _strong(ours: Function) -> Function:
    """Makes arrays of Python's numbers, which the standard takes as weak and NumPy does not."""

    def function(*args: Any, **options: Any) -> Any:
        return ours(*(np.asarray(x) if type(x) in (float, complex) else x for x in args), **options)

    return function


def _result_type(*arrays_and_dtypes: Any) -> Any:
    dtype = tn.result_type(*arrays_and_dtypes)
    return np.dtype("float32") if dtype is tn.tf32 else dtype


def _numpy_itself(*args: Any, **kwargs: Any) -> Any:
    raise TypeError("NumPy's rules differ from the standard's")


def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, **options: Any) -> Any:
    if rcond is None and not options:
        rcond = 1e-15  # NumPy's default does not grow with the size.
    return import_module("tensorn.linalg").pinv(a, rcond, hermitian, **options)


# Where our function of the same name means something else. None leaves the call to NumPy.
_DIFFERENT: dict[Any, Function | None] = {
    np.can_cast: None,
    np.imag: lambda val: val.imag,
    np.isin: _strong(tn.isin),
    np.linalg.eig: _numpy_itself,  # Its eigenvalues are real where they can be.
    np.linalg.eigvals: _numpy_itself,
    np.linalg.pinv: _pinv,
    np.real: lambda val: val.real,
    np.result_type: _result_type,
    np.save: None,
    np.searchsorted: _strong(tn.searchsorted),
}


@lru_cache(maxsize=1024)  # Other libraries may make ufuncs without end.
def equivalent(func: Any) -> Function | None:
    """Ours for a function or a ufunc of NumPy's. It loads the module that has it."""
    if func in _DIFFERENT:
        return _DIFFERENT[func]
    name = getattr(func, "__name__", "")
    if getattr(np, name, None) is func:
        ours = getattr(tn, name, None)
        return None if ours is func else ours
    package, _, extension = (getattr(func, "__module__", None) or "").partition(".")
    if package != "numpy" or extension not in ("fft", "linalg", "lib.stride_tricks"):
        return None
    return getattr(import_module(f"tensorn.{extension}"), name, None)
