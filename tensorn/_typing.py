"""Names for the kinds of argument that many functions take."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

# A tensor, an array, a number, or nested lists of numbers.
ArrayLike: TypeAlias = Any
# A NumPy dtype or tf32; as an argument, also a name or a Python type.
DType: TypeAlias = Any
# A Device or its name.
DeviceLike: TypeAlias = Any
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
# Where a result is to be written: a tensor, a NumPy array, or None for a new tensor.
Out: TypeAlias = Any
