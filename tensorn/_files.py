"""Loading and saving. The work is done in tensorn.io, whose modules load on first use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from tensorn._core.memory import Device
from tensorn.io._errors import FormatError

if TYPE_CHECKING:
    from tensorn import Tensor, TensorDesc
    from tensorn.io._entries import Contents

__all__ = ["FormatError", "TensorFile", "load", "open", "save"]


class TensorFile(Mapping[str, "Tensor"]):
    """The tensors of a file, by name; `open` returns one.

    Each look-up maps or reads that tensor afresh. Tensors stay valid after the file is closed.
    """

    __module__ = "tensorn"
    # Comparing as a mapping would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, contents: Contents, device: Device | str | None = None) -> None:
        self._contents = contents
        self._device = device

    @property
    def format(self) -> str:
        """The name of the file's format, as `save` takes it."""
        return self._contents.format

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file holds besides tensors."""
        return self._contents.metadata

    def desc(self, name: str) -> TensorDesc:
        """Return the dtype and shape that a tensor will have, without reading it."""
        return self._contents.entry(name).desc()

    def close(self) -> None:
        """Release the file. Names, descriptors and metadata remain available."""
        self._contents.close()

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor = self._contents.read([name], self._device)[name]
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._contents.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.entries)

    def __len__(self) -> int:
        return len(self._contents.entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TensorFile {self._contents.path!r}: {self.format}, {len(self)} tensors>"


def _as_path(op: str, path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        hint = "; for bytes in memory, use Tensor.serialize and Tensor.deserialize"
        raise TypeError(
            f"{op}: the first argument must be a path, got {type(path).__name__}"
            f"{hint if hasattr(path, 'read') else ''}"
        )
    return os.fsdecode(path)


def open(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dtype: Any = None,
    device: Device | str | None = None,
    mmap: bool = True,
    gguf_dims: str = "gguf",
) -> TensorFile:
    """Read a file's header and return a lazy, read-only mapping of its tensors.

    The arguments are those of `load`. Passing the result to `save` converts the file piece by
    piece, so it need not fit in memory. Its metadata goes along, unless `metadata` is given.
    """
    from tensorn.io._reading import read

    device = None if device is None else Device(device)
    return TensorFile(
        read(_as_path("open", path), format, dtype, mmap, gguf_dims, lazy=True), device
    )


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    format: str | None = None,
    dtype: Any = None,
    device: Device | str | None = None,
    mmap: bool = True,
    gguf_dims: str = "gguf",
) -> Any:
    """Return what a file holds: a Tensor, or a dict of them. With `name`, return that one.

    `path` may also be one shard of a set, the shards' base name, an index or a model folder.
    The format comes from the content unless `format` names it. `dtype` casts float tensors, and
    is the dtype of CSV and JSON. With `mmap`, aligned tensors are copy-on-write views of the
    file; writing to a result never changes the file. `gguf_dims="tensorn"` takes GGUF dimensions
    unreversed, as the C++ TensorN writes them.

    Raises FormatError for a file that is truncated, inconsistent or of no known format.
    """
    from tensorn.io._reading import read

    contents = read(_as_path("load", path), format, dtype, mmap, gguf_dims, lazy=name is not None)
    try:
        tensors = contents.read(contents.entries if name is None else [name], device)
    finally:
        contents.close()
    return tensors if name is None and not contents.is_single() else tensors.popitem()[1]


def save(
    path: str | os.PathLike[str],
    tensors: Any,
    *,
    format: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    max_shard_size: int | str | None = None,
    shard_names: str = "huggingface",
    gguf_dims: str = "gguf",
    compress: bool = False,
) -> None:
    """Write a tensor, or a mapping of names to tensors, in the format of the path's suffix.

    `max_shard_size` (bytes, or text such as "2GB") splits safetensors and PyTorch files, with
    Hugging Face's names and index, or the C++ TensorN's under `shard_names="tensorn"`.
    `gguf_dims` is as in `load`. `compress` deflates the members of an npz file.

    What the format cannot hold raises FormatError. A failed save changes nothing; a good one
    replaces the old file, shards and index of that name.
    """
    from tensorn.io._writing import format_for, gather, write

    path = _as_path("save", path)
    format = format_for(path, format)
    given = tensors._contents if isinstance(tensors, TensorFile) else tensors
    contents = gather(given, metadata, format)
    write(path, contents, format, max_shard_size, shard_names, gguf_dims, compress)
