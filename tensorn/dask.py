"""Dask arrays whose chunks are tensors. Loading this module registers Tensor with Dask."""

import functools
import itertools
import os
from typing import Any

try:
    import dask.array as da
    from dask.array.core import normalize_chunks
    from dask.base import tokenize
    from dask.sizeof import sizeof
except ImportError as error:
    raise ImportError("tensorn.dask needs Dask: pip install 'tensorn[dask]'") from error

import tensorn as tn
from tensorn import Tensor

__all__ = ["from_file"]

da.register_chunk_type(Tensor)
sizeof.register(Tensor, lambda t: t.nbytes)


def _read_chunk(path: str, name: str, desc: tn.TensorDesc, index: tuple[slice, ...]) -> Tensor:
    with tn.open(path) as file:
        if name not in file or file.desc(name) != desc:
            raise tn.FormatError(f"{path}: {name!r} has changed since from_file read the header")
        if not index:
            return file[name][...]
        part: Tensor = file._contents.entry(name).rows(index[0].start, index[0].stop)
    part = part[(slice(None), *index[1:])]
    # A view of memory that was read, not mapped, would keep all of it alive.
    wasteful = not part.storage.is_external and part.storage.nbytes > part.nbytes
    return part.clone() if wasteful else part


def from_file(path: str | os.PathLike[str], name: str | None = None, chunks: Any = "auto") -> Any:
    """A Dask array of one tensor of a file. Each chunk is read by the worker that needs it.

    `path` is as in `tensorn.open`, and must be the same on every worker. `name` may be left out if
    the file has one tensor. `chunks` is as in `dask.array.from_array`. A worker maps only the rows
    of its chunk, unless the format makes it read the whole tensor, as text and compression do.
    """
    path = os.path.abspath(path)
    with tn.open(path) as file:
        if name is None and len(file) != 1:
            raise ValueError(f"from_file: {path} has {len(file)} tensors, so give a name")
        name = next(iter(file)) if name is None else name
        desc = file.desc(name)
        versions = [os.fstat(source.fileno()).st_mtime_ns for source in file._contents.sources]
    if desc.dtype is tn.tf32:
        raise TypeError("from_file: Dask needs a NumPy dtype, and tf32 is none")
    sizes = normalize_chunks(chunks, desc.shape, dtype=desc.dtype)
    key = f"from-file-{tokenize(path, name, desc.shape, desc.dtype.name, sizes, versions)}"
    ranges = [
        list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(axis, initial=0))))
        for axis in sizes
    ]
    places = itertools.product(*(range(len(axis)) for axis in sizes))
    graph = {
        (key, *place): (functools.partial(_read_chunk, path, name, desc, index),)
        for place, index in zip(places, itertools.product(*ranges), strict=True)
    }
    return da.Array(graph, key, sizes, meta=tn.empty((0,) * len(desc.shape), desc.dtype))


def __dir__() -> list[str]:
    return __all__
