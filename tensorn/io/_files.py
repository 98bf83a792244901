"""Loading and saving. The modules that do the work load on first use, to keep the import short."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np

from tensorn._core.memory import Device

if TYPE_CHECKING:
    from tensorn import Tensor, TensorDesc
    from tensorn.io._entries import Contents


def _prepare_pickling() -> None:
    """Load the module that pickles name. Otherwise cloudpickle would copy its functions' code."""
    import tensorn._serialize  # noqa: F401


class TensorFile(Mapping[str, "Tensor"]):
    """The tensors of a file, by name; `open` returns one.

    Each look-up reads that tensor afresh, and gives it read-only, since an edit would be lost.
    Tensors stay valid after the file is closed, and whatever then happens to it.
    """

    __module__ = "tensorn"
    # Comparing as a mapping would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, contents: Contents, device: Device | str | None = None) -> None:
        self._contents = contents
        self._device = None if device is None else Device(device)

    @property
    def format(self) -> str:
        """The name of the file's format, as `save` takes it."""
        return self._contents.format

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file holds besides tensors."""
        _prepare_pickling()
        return self._contents.metadata

    def desc(self, name: str) -> TensorDesc:
        """Return the dtype and shape that a tensor will have, without reading it."""
        return self._contents.entry(name).desc()

    def close(self) -> None:
        """Release the file. Names, descriptors and metadata remain available."""
        self._contents.close()

    def __getitem__(self, name: str) -> Tensor:
        from tensorn.io._loading import tensors_of

        self._contents.entry(name)  # None is no name.
        tensor: Tensor = tensors_of(self._contents, name, self._device, writable=False)[name]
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


def _flag(op: str, name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        hint = "; a mapping is private, so edits never reach the file" if name == "mmap" else ""
        raise TypeError(f"{op}: {name} must be True or False, not {value!r}{hint}")
    return bool(value)


def _path_and_stream(op: str, path: Any) -> tuple[str, BinaryIO | None]:
    if isinstance(path, str | bytes | os.PathLike):
        return os.fsdecode(path), None
    if not hasattr(path, "write" if op == "save" else "read"):
        raise TypeError(
            f"{op}: the first argument must be a path or a binary file, got {type(path).__name__}"
        )
    from tensorn.io._streams import name_of

    return name_of(op, path), path


def open(
    path: str | os.PathLike[str] | BinaryIO,
    *,
    format: str | None = None,
    dtype: Any = None,
    device: Device | str | None = None,
    mmap: bool = False,
    quantized: bool = False,
    shards: bool = True,
    gguf_dims: str = "gguf",
) -> TensorFile:
    """Read a file's header and return a lazy mapping of its tensors, which are read-only.

    The arguments are those of `load`. Passing the result to `save` converts the file piece by
    piece, so it need not fit in memory. Its metadata goes along, unless `metadata` is given.
    A look-up in a file that has been written to meanwhile raises FormatError.
    """
    from tensorn.io._reading import read, retrying

    file, stream = _path_and_stream("open", path)
    device = None if device is None else Device(device)
    mmap, shards = _flag("open", "mmap", mmap), _flag("open", "shards", shards)
    kept = _flag("open", "quantized", quantized)
    contents = retrying(
        lambda: read(
            file, format, dtype, mmap, gguf_dims, shards=shards, quantized=kept, stream=stream
        )
    )
    for source in contents.sources:
        source.await_tick()
    return TensorFile(contents, device)


def load(
    path: str | os.PathLike[str] | BinaryIO,
    name: str | None = None,
    *,
    format: str | None = None,
    dtype: Any = None,
    device: Device | str | None = None,
    mmap: bool = False,
    quantized: bool = False,
    shards: bool = True,
    gguf_dims: str = "gguf",
    mmap_mode: str | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Return what a file holds: a Tensor, or a dict of them. With `name`, return that one.

    The dict also has `.metadata`, which `save` writes back. `path` may also be one shard of a set,
    the shards' base name, an index or a model folder; `shards=False` reads one shard by itself.
    The format comes from the content unless `format` names it. `dtype` casts float tensors, and
    is the dtype of CSV and JSON. The tensors own their memory; with `mmap=True`, aligned ones are
    copy-on-write views of the file. GGUF's quantised tensors become float32, or with
    `quantized=True` stay as they are, as QuantizedTensors. `gguf_dims="tensorn"` takes GGUF
    dimensions unreversed, as the C++ TensorN writes them.

    A binary file object is read from its position to its end, or in npy format for one array.
    At its end, it raises EOFError.

    For NumPy's programs, `mmap_mode` "r" and "c" mean `mmap=True`. `allow_pickle` changes nothing,
    since no object is ever unpickled.

    Raises FormatError for a file that is truncated, inconsistent or of no known format, and for a
    cast that would destroy a tensor. Raises MemoryError if the tensors cannot fit.
    """
    from tensorn.io._loaded import Loaded
    from tensorn.io._loading import tensors_of
    from tensorn.io._reading import read, retrying

    file, stream = _path_and_stream("load", path)
    place = None if device is None else Device(device)
    mmap, shards = _flag("load", "mmap", mmap), _flag("load", "shards", shards)
    kept = _flag("load", "quantized", quantized)
    if mmap_mode not in (None, "r", "c"):
        raise ValueError(
            f'load: mmap_mode is "r" or "c", not {mmap_mode!r}, since edits never reach the file'
        )
    mmap = mmap or mmap_mode is not None

    def attempt() -> Any:
        lazy = name is not None
        contents = read(
            file,
            format,
            dtype,
            mmap,
            gguf_dims,
            lazy=lazy,
            shards=shards,
            quantized=kept,
            wanted=name,
            stream=stream,
        )
        try:
            tensors = tensors_of(contents, name, place)
        finally:
            contents.close()
        if name is not None or contents.is_single():
            return tensors.popitem()[1]
        _prepare_pickling()
        loaded = Loaded(tensors)
        loaded.metadata, loaded._origin = contents.metadata, contents.origin
        return loaded

    return retrying(attempt)


def save(
    path: str | os.PathLike[str] | BinaryIO,
    tensors: Any,
    *,
    format: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    transform: Callable[[str, Tensor], Any] | None = None,
    max_shard_size: int | str | None = None,
    shard_names: str = "huggingface",
    gguf_dims: str = "gguf",
    compress: bool = False,
    allow_pickle: bool = False,
) -> None:
    """Write a tensor, or a mapping of names to tensors, in the format of the path's suffix.

    For a file that `torch.load` reads, use `.pth` or `.bin`, or pass `format="torch"`: a `.pt`
    file is otherwise the C++ TensorN's TENSORPT. What `load` or `open` gave brings its metadata,
    unless `metadata` is given.

    `transform(name, tensor)` returns the tensor to write, None to drop it, or a dict to rename or
    split it. It is called once for each, in order, and may edit the tensor in place. Only one
    tensor of an open file or another lazy mapping is held at a time.

    `max_shard_size` (bytes, or text such as "2GB") splits safetensors and PyTorch files, with
    Hugging Face's names and index, or the C++ TensorN's under `shard_names="tensorn"`.
    `gguf_dims` is as in `load`. `compress` deflates the members of an npz file.

    As in NumPy, one tensor under a name with no suffix gets `.npy`, and in a binary file object it
    is npy unless the file's name says otherwise. `allow_pickle` changes nothing.

    What the format cannot hold raises FormatError, as does a save that would break a set of shards
    or delete its own source. A failed save to a path changes nothing; a good one is on the disk,
    and has replaced the old file, shards and index of that name.
    """
    from dataclasses import replace

    from tensorn.io import _writing
    from tensorn.io._loaded import Loaded
    from tensorn.io.formats._registry import by_suffix

    (file, stream), origin, device = _path_and_stream("save", path), None, None
    if format is None and not isinstance(tensors, Mapping):
        if stream is not None:
            format = by_suffix(file) or "npy"
        elif (name := os.path.basename(file)) and "." not in name:
            file += ".npy"
    if isinstance(tensors, TensorFile):
        contents, device = tensors._contents, tensors._device
        origin = contents.origin
        bare = contents.is_nameless_in(_writing.format_for(file, format, origin))
        tensors = replace(contents, bare=bare)
    elif isinstance(tensors, Loaded):
        origin = tensors._origin
    request = _writing.Request(
        format, metadata, max_shard_size, shard_names, gguf_dims, compress, transform, device
    )
    _writing.save(file, tensors, origin, request, stream)
