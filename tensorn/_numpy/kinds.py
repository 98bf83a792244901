"""NumPy's functions of dtypes, which here also know the floats that NumPy lacks."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorn._core.arguments import NumberType, as_dtype
from tensorn._core.handle import is_scalar
from tensorn._core.operands import result_type
from tensorn._core.tensor import Tensor
from tensorn._typing import DType

_ADDED = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "tf32")


def _added_float(value: object) -> DType:
    """The dtype that a name, a dtype or a type stands for if NumPy lacks it, or else None."""
    name = value.__name__ if isinstance(value, type) else getattr(value, "name", value)
    return as_dtype(name) if isinstance(name, str) and name in _ADDED else None


if TYPE_CHECKING:
    dtype = np.dtype
    complexfloating, floating, generic = np.complexfloating, np.floating, np.generic
    inexact, integer, number = np.inexact, np.integer, np.number
    signedinteger, unsignedinteger = np.signedinteger, np.unsignedinteger
else:

    class _Kind(type):
        """A class that stands for its base in NumPy, and also has our scalars as instances."""

        def __instancecheck__(cls, value):
            if type(value) is Tensor:
                return is_scalar(value) and issubdtype(value.dtype, cls)
            return isinstance(value, cls.__base__)

        def __subclasscheck__(cls, other):
            return issubclass(other, cls.__base__)

        def __eq__(cls, other):
            return other is cls or other is cls.__base__

        def __hash__(cls):
            return hash(cls.__base__)

    def _kind(name):
        doc = f"`numpy.{name}`, of which tensorn's scalars can be instances."
        return _Kind(name, (getattr(np, name),), {"__module__": __name__, "__doc__": doc})

    generic, number, integer, inexact = map(_kind, ("generic", "number", "integer", "inexact"))
    signedinteger, unsignedinteger = map(_kind, ("signedinteger", "unsignedinteger"))
    floating, complexfloating = map(_kind, ("floating", "complexfloating"))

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
    return first is second or (first is not None and isinstance(arg2, type) and arg2 in kinds)


def promote_types(type1: DType, type2: DType, /) -> DType:
    """The least dtype that holds the values of both."""
    if _added_float(type1) is None and _added_float(type2) is None:
        return np.promote_types(type1, type2)
    return result_type(type1, type2)
