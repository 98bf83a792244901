"""Everything that the core needs from the layers above it, and where that is."""

from functools import partial
from importlib import import_module
from typing import Any

from tensorn._core.hooks import register

_PLACES = {
    "Flags": "_numpy.arrays.Flags",
    "TensorDesc": "_array.desc.TensorDesc",
    "apply_in_place": "_transforms.lazy.apply_in_place",
    "argpartition": "_numpy.sets.argpartition",
    "argsort": "_array.sorting.argsort",
    "array_function": "_interop.protocols.array_function",
    "array_namespace": "_interop.protocols.array_namespace",
    "array_ufunc": "_interop.protocols.array_ufunc",
    "as_number": "_core.operands.as_number",
    "byteswap": "_numpy.arrays.byteswap",
    "call_with_options": "_numpy.ufuncs.call_with_options",
    "cast_parts": "_array.operands.cast_parts",
    "check_cast": "_array.dtypes.check_cast",
    "check_conversion": "_transforms.grad.conversions.check_conversion",
    "choose": "_numpy.indexing.choose",
    "compress": "_numpy.indexing.compress",
    "deserialize": "_serialize.deserialize",
    "flatiter": "_numpy.arrays.flatiter",
    "fold_where": "_numpy.reductions.fold_where",
    "in_order": "_array.ordering.in_order",
    "is_number": "_numpy.arrays.is_number",
    "is_unheld": "_array.hosting.is_unheld",
    "is_without_repeats": "_numpy.arrays.is_without_repeats",
    "left_to_owner": "_array.hosting.left_to_owner",
    "mean_where": "_numpy.reductions.mean_where",
    "new_in_order": "_array.ordering.new_in_order",
    "nonzero": "_array.selection.nonzero",
    "operate_in_numpy": "_array.hosting.operate_in_numpy",
    "partition": "_numpy.sets.partition",
    "put": "_numpy.indexing.put",
    "read_in_order": "_array.ordering.read_in_order",
    "reduce_for_pickle": "_serialize.reduce",
    "repeat": "_array.tiling.repeat",
    "reshape_in_order": "_array.ordering.reshape_in_order",
    "round": "_array.elementwise.round",
    "save": "io._files.save",
    "searchsorted": "_array.sorting.searchsorted",
    "serialize": "_serialize.serialize",
    "sort": "_array.sorting.sort",
    "spread_where": "_numpy.reductions.spread_where",
    "start_cuda": "cuda._runtime.start",
    "take": "_array.selection.take",
    "to_html": "_interop.display.html",
    "to_repr": "_interop.printing.to_repr",
    "to_str": "_interop.printing.to_str",
    "ufunc_method": "_numpy.ufuncs.ufunc_method",
}


def _load(place: str) -> Any:
    module, _, name = place.rpartition(".")
    return getattr(import_module(f"tensorn.{module}"), name)


register({name: partial(_load, place) for name, place in _PLACES.items()})
