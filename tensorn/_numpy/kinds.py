"""NumPy's functions of dtypes, which here also know the floats that NumPy lacks."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorn._core.arguments import NumberType, as_dtype
from tensorn._core.operands import result_type
from tensorn._typing import DType

_ADDED = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "tf32")


def _added_float(value: object) -> DType:
    """The dtype that a name, a dtype or a type stands for if NumPy lacks it, or else None."""
    name = value.__name__ if isinstance(value, type) else getattr(value, "name", value)
    return as_dtype(name) if isinstance(name, str) and name in _ADDED else None


if TYPE_CHECKING:
    dtype = np.dtype
else:

    class _DTypeType(type):
        def __instancecheck__(cls, value):
            return isinstance(value, np.dtype | NumberType)

        def __subclasscheck__(cls, other):
            return other is cls or issubclass(other, np.dtype)

    class dtype(metaclass=_DTypeType):
        """Gives the dtype that a name or a type stands for. All of NumPy's count as instances."""

        __class_getitem__ = classmethod(GenericAlias)

        def __new__(cls, dtype, *arguments, **options):
            found = _added_float(dtype)
            return np.dtype(dtype, *arguments, **options) if found is None else found


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether a dtype is another, or of a kind such as `floating`."""
    first, second = _added_float(arg1), _added_float(arg2)
    if first is None and second is None:
        return np.issubdtype(arg1, arg2)
    kinds = (np.floating, np.inexact, np.number, np.generic)
    return first is second or (first is not None and any(arg2 is each for each in kinds))


def promote_types(type1: DType, type2: DType, /) -> DType:
    """The least dtype that holds the values of both."""
    if _added_float(type1) is None and _added_float(type2) is None:
        return np.promote_types(type1, type2)
    return result_type(type1, type2)
