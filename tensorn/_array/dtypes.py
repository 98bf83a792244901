"""The dtype objects, and questions about them."""

import builtins
import math
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from tensorn._core.arguments import as_dtype, tf32 as tf32
from tensorn._core.operands import dtype_of, kind_of, result_type
from tensorn._core.tensor import Tensor
from tensorn._typing import DType

bool = as_dtype("bool")
int8 = as_dtype("int8")
int16 = as_dtype("int16")
int32 = as_dtype("int32")
int64 = as_dtype("int64")
uint8 = as_dtype("uint8")
uint16 = as_dtype("uint16")
uint32 = as_dtype("uint32")
uint64 = as_dtype("uint64")
float16 = as_dtype("float16")
float32 = as_dtype("float32")
float64 = as_dtype("float64")
complex64 = as_dtype("complex64")
complex128 = as_dtype("complex128")

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    nmant: int
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal

    @property
    def epsneg(self) -> float:
        return self.eps / 2

    @property
    def precision(self) -> int:
        return int(-math.log10(self.eps))

    @property
    def resolution(self) -> float:
        return 10.0**-self.precision

    @property
    def minexp(self) -> int:
        return math.frexp(self.smallest_normal)[1] - 1

    @property
    def maxexp(self) -> int:
        return math.frexp(self.max)[1]

    @property
    def nexp(self) -> int:
        return (1 - self.minexp).bit_length() + 1

    @property
    def iexp(self) -> int:
        return self.nexp

    @property
    def machep(self) -> int:
        return -self.nmant

    @property
    def negep(self) -> int:
        return -self.nmant - 1


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """The limits of a float dtype, or of a complex dtype's parts."""
    dtype = result_type(type)
    if kind_of(dtype) not in "fc":
        raise ValueError(f"finfo: {dtype} is not a float dtype")
    if dtype is tf32:
        largest = (2 - 2.0**-10) * 2.0**127
        return FloatInfo(32, 2.0**-10, largest, -largest, 2.0**-126, 2.0**-136, 10, tf32)
    info: Any = (np if issubclass(dtype.type, np.inexact) else import_module("ml_dtypes")).finfo(
        dtype
    )
    limits = (info.eps, info.max, info.min, info.smallest_normal, info.smallest_subnormal)
    # NumPy's float64 is a float, as the standard asks, and is not rounded beside a narrower tensor.
    eps, largest, lowest, normal, subnormal = limits if info.bits == 64 else map(float, limits)
    return FloatInfo(info.bits, eps, largest, lowest, normal, subnormal, info.nmant, info.dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = result_type(type)
    if kind_of(dtype) not in "iu":
        raise ValueError(f"iinfo: {dtype} is not an integer dtype")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    """Whether a dtype is a given one, of a kind such as "real floating", or one of several."""
    dtype = dtype_of(dtype) if isinstance(dtype, np.dtype) else as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return dtype is as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: unknown kind {kind!r}; the kinds are {', '.join(_KINDS)}")
    return kind_of(dtype) in _KINDS[kind]


def can_cast(from_: DType | Tensor, to: DType, casting: str = "safe") -> builtins.bool:
    """Whether promotion takes one dtype to another, or another of NumPy's rules of `casting`."""
    source, target = dtype_of(from_), dtype_of(to)
    if casting == "safe":
        return result_type(source, target) is target
    if casting == "same_kind":
        return "buifc".index(kind_of(source)) <= "buifc".index(kind_of(target))
    if casting not in ("no", "equiv", "unsafe"):
        raise ValueError(
            f'casting must be "no", "equiv", "safe", "same_kind" or "unsafe", got {casting!r}'
        )
    return casting == "unsafe" or source is target


def check_cast(source: DType, target: DType, casting: str | None, op: str) -> None:
    casting = "same_kind" if casting is None else casting
    if source is target and casting == "same_kind":
        return
    if not can_cast(source, target, casting):
        raise TypeError(f"{op}: cannot cast {source} to {as_dtype(target)} by the rule {casting!r}")
