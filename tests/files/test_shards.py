"""Sets of shards, indexes and model folders."""

import json
from pathlib import Path

import numpy as np
import pytest
from file_support import assert_same, refused

import tensorn as tn

pytestmark = pytest.mark.once
WEIGHTS = {name: np.full(4, index, "f") for index, name in enumerate("cab")}
INDEX = "model.safetensors.index.json"


def shard(number: int, stem: str = "model") -> str:
    return f"{stem}-{number:05}-of-00003.safetensors"


@pytest.fixture
def model(tmp_path: Path) -> Path:
    tn.save(path := tmp_path / "model.safetensors", WEIGHTS, max_shard_size=16, metadata={"k": "v"})
    return path


def names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir())


def test_any_path_to_a_set_loads_all_of_it(model: Path, tmp_path: Path) -> None:
    assert names_in(tmp_path) == [shard(1), shard(2), shard(3), INDEX]
    for path in (model, tmp_path, tmp_path / INDEX, tmp_path / shard(2), tmp_path / "model"):
        assert_same(tn.load(path), WEIGHTS)
        assert tn.open(path).metadata == {"k": "v"}
    (tmp_path / INDEX).unlink()
    tn.save(tmp_path / "model-v2.safetensors", {"x": 1, "y": 2}, max_shard_size=8)
    for path in (model, tmp_path / shard(3)):
        assert_same(tn.load(path), WEIGHTS)


def test_a_save_replaces_every_form_of_its_name(model: Path, tmp_path: Path) -> None:
    others = ["model-v2-00001-of-00001.safetensors", "model.pth"]
    for name in others:
        (tmp_path / name).touch()
    for options, want in (
        (
            {"max_shard_size": 16, "shard_names": "tensorn"},
            [shard(n, model.name) for n in (1, 2, 3)],
        ),
        ({"max_shard_size": "1GB"}, [model.name]),
        (
            {"max_shard_size": "1KiB", "shard_names": "tensorn"},
            [f"{model.name}-00001-of-00001.safetensors"],
        ),
        ({"max_shard_size": 1}, [shard(1), shard(2), shard(3), INDEX]),
        ({}, [model.name]),
    ):
        tn.save(model, tn.open(model), **options)
        assert names_in(tmp_path) == sorted(want + others)
        assert_same(tn.load(model), WEIGHTS)


@pytest.mark.parametrize("indexed", [True, False])
def test_broken_sets(indexed: bool, model: Path, tmp_path: Path) -> None:
    if not indexed:
        (tmp_path / INDEX).unlink()
    second = tmp_path / shard(2)
    second.write_bytes(second.read_bytes()[:-4])
    with pytest.raises(tn.FormatError, match=f"{second.name}: truncated"):
        tn.open(model)
    second.write_bytes((tmp_path / shard(1)).read_bytes())
    refused(model, "'c' is in both")
    second.unlink()
    for path in (model, tmp_path, tmp_path / shard(1)):
        refused(path, f"missing 1 of 3 shards: '{second.name}'")


def test_two_sets_of_one_name_are_not_merged(model: Path, tmp_path: Path) -> None:
    (tmp_path / INDEX).unlink()
    (tmp_path / "model-00001-of-00002.safetensors").touch()
    refused(model, "several sets")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"a": "../outside.safetensors"}, "outside its folder"),
        ({"a": "sub/../../outside.safetensors"}, "outside its folder"),
        ({"a": "/outside.safetensors"}, "outside its folder"),
        ({"a": 3}, "no file name"),
        ({"ghost": shard(1)}, "'ghost'.*lacks it"),
        ({"a": shard(3), "b": shard(2)}, "lacks it"),
    ],
)
def test_bad_indexes(change: dict[str, str], words: str, model: Path, tmp_path: Path) -> None:
    index = json.loads((path := tmp_path / INDEX).read_text())
    index["weight_map"] |= change
    refused(path, words, json.dumps(index).encode())


def test_a_folder_of_links_as_a_download_cache_has(model: Path, tmp_path: Path) -> None:
    files = list(tmp_path.iterdir())
    (folder := tmp_path / "snapshot").mkdir()
    for index, path in enumerate(files):
        (folder / path.name).symlink_to(path.rename(tmp_path / f"blob{index}"))
    for path in (folder, folder / shard(1), folder / INDEX):
        assert_same(tn.load(path), WEIGHTS)


def test_choosing_a_folders_file(tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text("{}")
    refused(tmp_path, "no weight file")
    tn.save(tmp_path / "pytorch_model.bin", WEIGHTS, format="torch", max_shard_size=32)
    assert_same(tn.load(tmp_path / "pytorch_model-00002-of-00002.bin"), WEIGHTS)
    tn.save(tmp_path / "pytorch_model.bin", WEIGHTS, format="torch")
    assert tn.open(tmp_path).format == "torch"
    tn.save(tmp_path / "other.gguf", WEIGHTS)
    refused(tmp_path, "several weight files")
    tn.save(tmp_path / "model.safetensors", WEIGHTS)
    assert tn.open(tmp_path).format == "safetensors"


def test_a_checkpoint_leaves_safetensors_of_the_same_stem_alone(tmp_path: Path) -> None:
    want = {"a": np.zeros(2), "b": np.ones(2)}
    tn.save(path := tmp_path / "model.safetensors", want, max_shard_size=16)
    for name in ("model", "model.pth"):
        tn.save(tmp_path / name, {"c": 1}, format="torch")
    assert_same(tn.load(path), want)
