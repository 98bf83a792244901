"""The names of the Array API standard that no other family brings, and images."""

from math import e, inf, nan, pi

from tensorn._images import from_image, to_image
from tensorn._inspection import VERSIONS, NamespaceInfo as __array_namespace_info__
from tensorn._selection import count_nonzero, diff, nonzero, take, take_along_axis
from tensorn._sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from tensorn._sorting import argsort, searchsorted, sort
from tensorn._tiling import meshgrid, repeat, roll, tile, tril, triu

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "argsort", "count_nonzero", "diff", "e",
    "from_image", "inf", "isin", "meshgrid", "nan", "newaxis", "nonzero", "pi", "repeat", "roll",
    "searchsorted", "sort", "take", "take_along_axis", "tile", "to_image", "tril", "triu",
    "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

__array_api_version__ = VERSIONS[-1]
newaxis = None
