"""`transform`, and saving a lazy mapping a tensor at a time."""

import weakref
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from file_support import NAMED, assert_same, snapshot
from support import ROOT

import tensorn as tn
from tensorn._cli import main

pytestmark = pytest.mark.once
X = np.arange(12, dtype="f").reshape(4, 3)
WEIGHTS = {name: X + number for number, name in enumerate(["keep", "edit", "drop", "old", "qk"])}
QUANTISED = ROOT / "tests" / "data" / "quantised.gguf"


class Lazy(Mapping[str, Any]):
    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self.count, self.make = count, make

    def __getitem__(self, name: str) -> Any:
        return self.make(int(name))

    def __iter__(self) -> Iterator[str]:
        return map(str, range(self.count))

    def __len__(self) -> int:
        return self.count


@pytest.mark.parametrize("given", ["dict", "open", "mapped", "looked up"])
@pytest.mark.parametrize("suffix", NAMED)
def test_keeping_editing_dropping_renaming_and_splitting(
    suffix: str, given: str, tmp_path: Path
) -> None:
    tn.save(path := tmp_path / f"x{suffix}", WEIGHTS)
    source = tn.open(path, mmap=given == "mapped")
    source = {"dict": dict(tn.load(path)), "looked up": dict(source)}.get(given, source)
    calls = []

    def transform(name: str, t: tn.Tensor) -> Any:
        calls.append(name)
        if name == "edit":
            t[-1, -1] = 99
        split = {"q": t[:2].T, "k": np.asarray(t[2:], "d")}
        return {"drop": None, "old": {"new": t}, "qk": split}.get(name, t)

    tn.save(path, source, transform=transform)
    edited, qk = WEIGHTS["edit"].copy(), WEIGHTS["qk"]
    edited[-1, -1] = 99
    want = {"keep": X, "edit": edited, "new": X + 3, "q": qk[:2].T, "k": qk[2:].astype("d")}
    assert_same(tn.load(path), want)
    assert calls == list(WEIGHTS) and list(snapshot(tmp_path)) == [path.name]


def test_a_transform_of_a_set_keeps_its_metadata(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "m.safetensors", WEIGHTS, metadata={"k": "v"}, max_shard_size=50)
    tn.save(path, tn.open(path), transform=lambda name, t: t.astype("float16"), max_shard_size=50)
    assert_same(got := tn.load(path), {name: x.astype("e") for name, x in WEIGHTS.items()})
    assert got.metadata["k"] == "v" and len(snapshot(tmp_path)) == 4


def test_a_transform_of_one_tensor(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "x.npy", X, transform=lambda name, t: -t)
    tn.save(tmp_path / "x.csv", tn.open(path), transform=lambda name, t: t * 2)
    assert np.loadtxt(tmp_path / "x.csv", delimiter=",").tolist() == (-2 * X).tolist()


@pytest.mark.parametrize(
    ("transform", "error", "words"),
    [
        (lambda name, t: {"same": t}, tn.FormatError, "two tensors would be named 'same'"),
        (lambda name, t: {1: t}, TypeError, "name must be a string"),
        (lambda name, t: (name, t), TypeError, "transform gave for 'keep'"),
        (lambda name, t: object(), TypeError, "transform gave for 'keep'"),
        (lambda name, t: {}[name] if name == "qk" else -t, KeyError, "transform of 'qk'"),
        (lambda name, t: t.astype("complex128"), tn.FormatError, "cannot hold complex128"),
        ("upper", TypeError, "must be a function"),
    ],
)
def test_a_failed_transform_changes_nothing(
    transform: Any, error: type[Exception], words: str, tmp_path: Path
) -> None:
    tn.save(path := tmp_path / "x.safetensors", WEIGHTS)
    before = snapshot(tmp_path)
    with pytest.raises(error, match=words):
        tn.save(path, tn.open(path), transform=transform)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("options", [{"metadata": {"k": 1}}, {"max_shard_size": "x"}], ids=str)
def test_bad_arguments_are_found_before_the_transform_runs(options: Any, tmp_path: Path) -> None:
    with pytest.raises(ValueError):
        tn.save(tmp_path / "x.safetensors", WEIGHTS, transform=pytest.fail, **options)


@pytest.mark.parametrize("transforms", [False, True])
@pytest.mark.parametrize("suffix", NAMED)
def test_one_tensor_of_a_lazy_mapping_is_held_at_a_time(
    suffix: str, transforms: bool, tmp_path: Path
) -> None:
    made: list[weakref.ref[Any]] = []

    def make(number: int) -> Any:
        assert all(ref() is None for ref in made)
        made.append(weakref.ref(x := np.full(300_000, number, "f")))
        return x

    transform = (lambda name, t: t) if transforms else None
    tn.save(path := tmp_path / f"x{suffix}", Lazy(3, make), transform=transform)
    assert len(made) == 3
    assert_same(tn.load(path), {str(n): np.full(300_000, n, "f") for n in range(3)})


def test_a_lazy_mapping_may_reuse_its_memory(tmp_path: Path) -> None:
    scratch = tn.zeros(3)
    tn.save(path := tmp_path / "x.pth", Lazy(3, scratch.fill_))
    assert [t[0].item() for t in tn.load(path).values()] == [0, 1, 2]


def test_only_weights_that_were_tied_are_tied(tmp_path: Path) -> None:
    def is_tied(tensors: Any, **options: Any) -> bool:
        tn.save(tmp_path / "y.safetensors", tensors, **options)
        assert all(t.sum() == t.size for t in tn.load(tmp_path / "y.safetensors").values())
        tn.save(tmp_path / "y.pth", tensors, **options)
        a, b = tn.load(tmp_path / "y.pth").values()
        return np.shares_memory(a.numpy(), b.numpy())

    tied = dict.fromkeys("ab", tn.ones(300_000))
    tn.save(path := tmp_path / "x.pth", tied)
    for tensors in (tied, MappingProxyType(tied), tn.open(path)):
        assert is_tied(tensors) and is_tied(tensors, transform=lambda name, t: t)
    assert not is_tied(Lazy(2, lambda number: tn.ones(300_000)))


@pytest.mark.parametrize("pairs", [(("a", X),), [["a", tn.ones(2)], ["b", 1]], WEIGHTS.items()])
def test_pairs_are_not_a_mapping(pairs: Any, tmp_path: Path) -> None:
    with pytest.raises(TypeError, match=r"pairs of names and tensors.*dict\(pairs\)"):
        tn.save(tmp_path / "x.npz", pairs)


def stored_types(path: Path) -> list[str]:
    return [entry.stored()[0] for entry in tn.open(path)._contents.entries.values()]


def test_gguf_to_gguf_copies_blocks(tmp_path: Path) -> None:
    types, want = stored_types(QUANTISED), dict(tn.load(QUANTISED))
    tn.save(path := tmp_path / "x.gguf", tn.open(QUANTISED))
    assert main(["convert", str(path), str(path)]) == 0
    assert stored_types(path) == types
    assert_same(tn.load(path), want)
    first = next(iter(want))

    def transform(name: str, t: tn.Tensor) -> Any:
        return t.fill_(1) if name == first else {f"new.{name}": t}

    tn.save(path, tn.open(path), transform=transform)
    assert stored_types(path) == ["float32", *types[1:]] and tn.load(path, first).min() == 1
    for tensors in (tn.load(QUANTISED), tn.open(QUANTISED, dtype="float32")):
        with pytest.warns(UserWarning, match="quantisation of .* tensors is not kept"):
            tn.save(path, tensors)
        assert set(stored_types(path)) == {"float32"}


@pytest.mark.parametrize("kind", [dict, UserDict, MappingProxyType])
def test_tied_weights_are_each_edited_once(kind: Any, tmp_path: Path) -> None:
    def edit(name: str, tensor: tn.Tensor) -> tn.Tensor:
        return tensor if name == "kept" else tensor.mul_(2)

    t = tn.array(X)
    tn.save(tmp_path / "a.safetensors", kind({"kept": t, "same": t, "turned": t.T}), transform=edit)
    assert_same(tn.load(tmp_path / "a.safetensors"), {"kept": X, "same": 2 * X, "turned": 2 * X.T})
    assert np.array_equal(t, X)
