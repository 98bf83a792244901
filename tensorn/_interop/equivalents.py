"""For each NumPy function that tensorn has, a function that takes NumPy's arguments.

Each must mean what NumPy's means, or raise TypeError. Positional arguments are passed as they come.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._numpy import HOMES

Function = Callable[..., Any]

# These always run ours. Libraries call the rest, such as `atleast_1d`, in order to get an array.
_FUNCTIONS = """
    all allclose amax amin any arange argmax argmin argsort around array array_equal asanyarray
    asarray astype broadcast_arrays broadcast_to clip concatenate copy count_nonzero cumprod cumsum
    cumulative_prod cumulative_sum diag diff divmod dot einsum empty empty_like expand_dims eye
    flatnonzero flip full full_like imag isclose isin matrix_transpose max mean meshgrid min
    moveaxis ndim nonzero ones ones_like outer pad prod ravel real repeat reshape result_type roll
    round searchsorted shape size sort split squeeze stack std sum swapaxes take take_along_axis
    tensordot tile trace transpose tril triu unique_all unique_counts unique_inverse unique_values
    unstack var where zeros zeros_like
"""
_ALWAYS = {getattr(np, name) for name in _FUNCTIONS.split()} | {
    found
    for name in dir(tn)
    if name not in HOMES and isinstance(found := vars(np).get(name), np.ufunc)
}
_FOLDS = {
    "accumulate": (np.add, np.multiply),
    "reduce": (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or),
}
_BEYOND_THE_STANDARD = "cond fft2 ifft2 irfft2 lstsq multi_dot rfft2 tensorinv tensorsolve"


def always_runs_ours(func: Any, method: str = "__call__") -> bool:
    """Whether a function that has an equivalent gives way to it even where NumPy could run."""
    if method != "__call__":
        return func in _FOLDS.get(method, ())
    if func in _ALWAYS:
        return True
    in_extension = getattr(func, "__module__", None) in ("numpy.fft", "numpy.linalg")
    return in_extension and func.__name__ not in _BEYOND_THE_STANDARD.split()


def _strong(ours: Function) -> Function:
    """Makes arrays of Python's numbers, which the standard takes as weak and NumPy does not."""

    def function(*args: Any, **options: Any) -> Any:
        return ours(*(np.asarray(x) if type(x) in (float, complex) else x for x in args), **options)

    return function


def _with_nan_last(ours: Function) -> Function:
    """NumPy keeps NaN at the end of a descending sort, where ours takes it for the greatest."""

    def function(a: Any, *args: Any, descending: bool | None = None, **options: Any) -> Any:
        if not (
            descending and tn.isdtype(tn.result_type(a), ("real floating", "complex floating"))
        ):
            return ours(a, *args, descending=bool(descending), **options)
        result = ours(tn.negative(a), *args, **options)
        return -result if ours is tn.sort else result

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
    np.argsort: _with_nan_last(tn.argsort),
    np.can_cast: None,
    np.imag: lambda val: val.imag,
    np.isin: _strong(tn.isin),
    np.linalg.eig: _numpy_itself,  # Its eigenvalues are real where they can be.
    np.linalg.eigvals: _numpy_itself,
    np.linalg.pinv: _pinv,
    np.real: lambda val: val.real,
    np.result_type: _result_type,
    np.save: None,
    np.sort: _with_nan_last(tn.sort),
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
