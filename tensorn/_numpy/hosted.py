"""Rare functions, and those of text and files, which NumPy computes on the CPU."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorn._array.hosting import lacks_dtype, on_host
from tensorn._numpy.ufuncs import ufunc


def _hosted(name: str) -> Callable[..., Any]:
    theirs = getattr(np, name)

    def function(*arguments: Any, **options: Any) -> Any:
        if name.startswith("savez") and lacks_dtype((*arguments, *options.values())):
            raise TypeError(f"{name}: npz has no bfloat16 or fp8; cast it, or save to safetensors")
        return on_host(theirs, *arguments, **options)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, computed on the CPU and without a gradient."
    if isinstance(theirs, np.ufunc):
        ours: Callable[..., Any] = ufunc(theirs.nin, theirs.nout, fusible=False)(function)
        return ours
    # Those that are written in C have a signature only in some versions of NumPy.
    if (
        inspect.isfunction(inner := inspect.unwrap(theirs))
        and "args" not in inner.__code__.co_varnames
    ):
        vars(function)["__signature__"] = inspect.signature(inner)
    return function


array2string = _hosted("array2string")
array_repr = _hosted("array_repr")
array_str = _hosted("array_str")
bartlett = _hosted("bartlett")
blackman = _hosted("blackman")
common_type = _hosted("common_type")
einsum_path = _hosted("einsum_path")
fromfile = _hosted("fromfile")
fromiter = _hosted("fromiter")
fromstring = _hosted("fromstring")
genfromtxt = _hosted("genfromtxt")
hamming = _hosted("hamming")
hanning = _hosted("hanning")
i0 = _hosted("i0")
kaiser = _hosted("kaiser")
loadtxt = _hosted("loadtxt")
min_scalar_type = _hosted("min_scalar_type")
packbits = _hosted("packbits")
poly = _hosted("poly")
polyadd = _hosted("polyadd")
polyder = _hosted("polyder")
polydiv = _hosted("polydiv")
polyfit = _hosted("polyfit")
polyint = _hosted("polyint")
polymul = _hosted("polymul")
polysub = _hosted("polysub")
roots = _hosted("roots")
savetxt = _hosted("savetxt")
savez = _hosted("savez")
savez_compressed = _hosted("savez_compressed")
spacing = _hosted("spacing")
unpackbits = _hosted("unpackbits")
