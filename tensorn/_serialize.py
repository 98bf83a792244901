"""A tensor as bytes, and in a pickle. docs/formats.md gives the layout.

Pickles name the `rebuild` functions here, so those names and their arguments can never change.
"""

import json
import pickle
import struct
from typing import Any

import tensorn as tn
from tensorn import Tensor
from tensorn._core.arguments import as_dtype
from tensorn._core.files import raw_bytes
from tensorn._core.handle import is_differentiated, is_scalar
from tensorn.io import _limits
from tensorn.io._entries import Held
from tensorn.io._errors import Refusal, naming
from tensorn.io._gguf_metadata import (
    rebuild_metadata as rebuild_metadata,
    rebuild_value as rebuild_value,
)
from tensorn.io._loaded import rebuild_mapping as rebuild_mapping
from tensorn.io.formats._parts._text import REALS, parse_json

_MAGIC = b"TENSORN\0"
_VERSION = 1
_PREFIX = struct.Struct("<8sII")
_DTYPES = {*REALS, "complex64", "complex128"}


def _header(tensor: Tensor) -> bytes:
    if is_differentiated(tensor):
        raise TypeError(
            "grad: a tensor that is being differentiated would lose its gradient if it were "
            "pickled or serialised; pass stop_gradient(x)"
        )
    fields = {
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "name": tensor.name,
        "layout": tensor.layout,
    }
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 16)
    return _PREFIX.pack(_MAGIC, _VERSION, len(text)) + text


def _header_end(data: memoryview) -> int:
    if not _MAGIC.startswith(data[:8].tobytes()):
        raise Refusal(f"not a serialised tensor: it starts {data[:8].tobytes()!r}")
    if len(data) < _PREFIX.size:
        raise Refusal("truncated in the header")
    _, version, length = _PREFIX.unpack_from(data)
    if version != _VERSION:
        raise Refusal(f"the layout has version {version}, and this release reads {_VERSION}")
    _limits.check(length, _limits.HEADER_BYTES, "the header's size in bytes")
    if len(data) < _PREFIX.size + length:
        raise Refusal("truncated in the header")
    return int(_PREFIX.size + length)


def _assemble(header: memoryview, elements: memoryview, share: bool) -> Tensor:
    text = str(header[_PREFIX.size : _header_end(header)], "utf-8", "replace")
    match parse_json(text, "the header"):
        case {
            "dtype": str(kind),
            "shape": list(shape),
            "name": str() | None as name,
            "layout": str() | None as layout,
        } if kind in _DTYPES:
            dtype = as_dtype(kind)
        case _:
            raise Refusal("the header needs a known dtype, a shape, a name and a layout")
    nbytes = _limits.count_elements(shape, "the tensor") * dtype.itemsize
    if len(elements) != nbytes:
        fault = "truncated" if len(elements) < nbytes else "too long"
        raise Refusal(f"{fault}: the elements take {nbytes:,} bytes, and {len(elements):,} follow")
    tensor = None
    if share and nbytes:
        try:
            tensor = Tensor.from_storage(tn.Storage.from_buffer(elements), dtype, shape)
        except ValueError:  # The buffer is not aligned for the dtype.
            tensor = None
    if tensor is None:
        tensor = tn.empty(shape, dtype=dtype)
        raw_bytes(tensor)[:] = elements
    try:
        tensor.name, tensor.layout = name, layout
    except ValueError as error:
        raise Refusal(str(error)) from None
    return tensor


def _bytes_of(data: Any) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.nbytes and view.c_contiguous else memoryview(view.tobytes())


def serialize(tensor: Tensor) -> bytes:
    """Return the dtype, shape, name, layout and elements of a tensor."""
    return b"".join([_header(tensor), *Held(tensor).buffers()])


def deserialize(data: Any) -> Tensor:
    """Return a new CPU tensor from what `serialize` gave."""
    view = _bytes_of(data)
    with naming("deserialize"):
        end = _header_end(view)
        return _assemble(view[:end], view[end:], share=False)


def rebuild(header: bytes, elements: Any) -> Tensor:
    """Return a pickled tensor. It shares a buffer that came out of band, and copies `bytes`."""
    with naming("unpickling a tensor"):
        return _assemble(memoryview(header), _bytes_of(elements), not isinstance(elements, bytes))


def rebuild_scalar(header: bytes, elements: Any) -> Tensor:
    """Return a pickled scalar, on which operators go on rebinding."""
    source = rebuild(header, elements)
    scalar = source[()]
    scalar.name, scalar.layout = source.name, source.layout
    return scalar


def reduce(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    """Return what `Tensor.__reduce_ex__` does."""
    elements = raw_bytes(tensor.to("cpu").contiguous())
    if is_scalar(tensor):
        return rebuild_scalar, (_header(tensor), elements.tobytes())
    if protocol < 5:
        return rebuild, (_header(tensor), elements.tobytes())
    return rebuild, (_header(tensor), pickle.PickleBuffer(elements))
