"""PyTorch checkpoints: the zip archive, and for reading also the older stream of pickles."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, BinaryIO

from tensorn.io import _limits
from tensorn.io._entries import ITEMSIZES, Contents, Entry, Shape
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Source, Span
from tensorn.io.formats._parts import _checkpoint, _pickle, _zip
from tensorn.io.formats._parts._checkpoint import STORAGE_CLASSES, UNTYPED, Flattener, StorageRef
from tensorn.io.formats._parts._contract import Options
from tensorn.io.formats._parts._pickle import BLANK, Call, Filled, Global, Machine, Persistent

DTYPES = {*STORAGE_CLASSES, *UNTYPED, "tf32"}
_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_SPELLED_MAGIC = b"L%dL\n" % _STREAM_MAGIC  # In protocol 1.
_ORDERED_DICT = Global("collections.OrderedDict")


def _storage_refs(machine: Machine) -> dict[str, StorageRef]:
    refs: dict[str, StorageRef] = {}
    for ref in filter(None, map(_checkpoint.storage_ref, machine.references)):
        if refs.setdefault(ref.key, ref).nbytes != ref.nbytes:
            raise Refusal(f"the storage {quote(ref.key)} is given two sizes")
    return refs


def _read_archive(source: Source) -> Contents:
    members = _zip.members_of(source)
    main = _zip.pickle_name(members)
    if main is None:
        raise Refusal("the zip archive has no data.pkl, so it is not a PyTorch checkpoint")
    folder = main.removesuffix("data.pkl")
    if f"{folder}constants.pkl" in members:
        raise Refusal("this is a TorchScript program; save its state_dict() instead")
    size = members[main].nbytes
    _limits.check(size, _limits.HEADER_BYTES, "the pickle's size in bytes")
    machine = Machine(members[main].head(size))
    try:
        root = machine.load()
    except EOFError:
        raise Refusal("the pickle is truncated") from None
    storages = {}
    for key, ref in _storage_refs(machine).items():
        member = members.get(f"{folder}data/{key}")
        if member is None:
            raise Refusal(f"the storage {quote(key)} is missing")
        if member.nbytes < ref.nbytes:
            raise Refusal(f"the storage {quote(key)} is truncated to {member.nbytes:,} bytes")
        storages[key] = member.unchecked()
    order = members.get(f"{folder}byteorder")
    return Flattener(storages, order is not None and order.head(8) == b"big", size).flatten(root)


def _read_stream_header(source: Source) -> tuple[Machine, Any, Any]:
    """Return the machine after the five pickles, the checkpoint, and the keys of its storages."""
    size = 1 << 20
    while True:  # Only running the pickles tells where they end.
        size = min(size, source.size, _limits.HEADER_BYTES)
        machine = Machine(source.read(0, size))
        try:
            if (first := machine.load()) != _STREAM_MAGIC:
                of = f" of {quote(first.name)}" if isinstance(first, Call) else ""
                raise Refusal(f"this is an ordinary pickle{of}, not a PyTorch checkpoint")
            _version, _platform, root, keys = (machine.load() for _ in range(4))
            return machine, root, keys
        except EOFError:
            source.require(size + 1, "the pickle")
            _limits.check(size + 1, _limits.HEADER_BYTES, "the pickle's size in bytes")
            size *= 10


def _read_stream(source: Source) -> Contents:
    machine, root, keys = _read_stream_header(source)
    refs = _storage_refs(machine)
    if type(keys) is not list or any(type(key) is not str for key in keys):
        raise Refusal("the list of storages is malformed")
    if sorted(keys) != sorted(refs):
        raise Refusal("the list of storages does not match those that the pickle uses")
    storages, position = {}, machine.position
    for key in keys:
        count = int.from_bytes(source.read(position, 8, "a storage"), "little")
        if count * ITEMSIZES[refs[key].dtype] != refs[key].nbytes:
            raise Refusal(f"the storage {quote(key)} is given two sizes")
        storages[key] = Span(source, position + 8, refs[key].nbytes)
        position += 8 + refs[key].nbytes
    source.require_end(position)
    return Flattener(storages, False, machine.position).flatten(root)


def read(source: Source, options: Options) -> Contents:
    if source.path.endswith(".distcp"):  # Even a lone archive there may be a part of a tensor.
        raise Refusal(
            "this is a part of a distributed checkpoint, without names or whole tensors; join it"
            " with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER FILE`"
        )
    head = source.read(0, min(len(_SPELLED_MAGIC), source.size))
    if head.startswith((b"\x80", _SPELLED_MAGIC)):
        return _read_stream(source)
    if not b"PK".startswith(head[:2]):
        raise Refusal(f"not a PyTorch checkpoint: it starts {head[:8]!r}")
    return _read_archive(source)


def check_metadata(key: str, value: Any) -> None:
    try:
        _pickle.dumps([[value]])  # As deep as it will lie.
    except TypeError as error:
        raise Refusal(f"the metadata {quote(key)} is not plain data: it holds {error}") from None
    except UnicodeEncodeError:
        raise Refusal(f"the metadata {quote(key)} is not valid Unicode") from None


def _rebuild_call(kind: str, shape: Shape) -> Call:
    """Return the call that makes a tensor, with a blank for the key of its storage."""
    kind = "float32" if kind == "tf32" else kind
    sizes = (max(size, 1) for size in shape[:0:-1])
    steps = tuple(itertools.accumulate(sizes, operator.mul, initial=1))[::-1] if shape else ()
    count = math.prod(shape)
    view = (0, shape, steps, False, Call(_ORDERED_DICT, ()))
    if kind in STORAGE_CLASSES:
        stored = Persistent(("storage", Global(STORAGE_CLASSES[kind]), BLANK, "cpu", count))
        return Call(Global("torch._utils._rebuild_tensor_v2"), (stored, *view))
    nbytes = count * ITEMSIZES[kind]
    stored = Persistent(("storage", Global(_checkpoint.UNTYPED_CLASS), BLANK, "cpu", nbytes))
    return Call(Global("torch._utils._rebuild_tensor_v3"), (stored, *view, Global(f"torch.{kind}")))


def _members(pickled: bytes, storages: Iterable[tuple[str, Entry]]) -> Iterator[_zip.Content]:
    yield "archive/data.pkl", len(pickled), [pickled]
    yield "archive/byteorder", 6, [b"little"]
    for key, entry in storages:
        yield f"archive/data/{key}", entry.nbytes, entry.buffers()
    yield "archive/version", 2, [b"3\n"]


def write(out: BinaryIO, contents: Contents, options: Options) -> None:
    # Tied weights are written once, and stay tied.
    storages: dict[object, tuple[str, Entry]] = {}
    root, form_for = Call(_ORDERED_DICT, ()), cache(_rebuild_call)
    for name, entry in contents.entries.items():
        key, _ = storages.setdefault(entry.identity(), (str(len(storages)), entry))
        root.items += [name, Filled(form_for(entry.kind, entry.shape), key)]
    # As attributes, they stay out of the keys, which load_state_dict checks.
    attributes = {
        _checkpoint.METADATA_ATTRIBUTE: contents.metadata,
        _checkpoint.VERSIONS_ATTRIBUTE: contents.versions,
    }
    root.state = {name: value for name, value in attributes.items() if value} or None
    data = _pickle.dumps(root.items[1] if contents.bare and not contents.metadata else root)
    _limits.check(len(data), _limits.HEADER_BYTES, "the pickle's size in bytes")
    _zip.write(out, _members(data, storages.values()), trailed=True)
