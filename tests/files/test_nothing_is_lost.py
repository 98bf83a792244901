"""Saving harms neither loaded tensors nor, if it fails, the old files."""

import itertools
import os
import resource
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from file_support import SUFFIXES, assert_same, snapshot

import tensorn as tn
from tensorn._cli import main

pytestmark = pytest.mark.once
OLD = {name: np.zeros(4, "f") for name in "abc"}
NEW = {name: np.ones(4, "f") for name in "abc"}
SHARDINGS = [(16, 16), (16, 32), (16, None), (None, 16)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_loaded_tensors_and_files_are_independent(suffix: str, tmp_path: Path) -> None:
    tn.save(path := tmp_path / f"x{suffix}", [4.0, 5.0, 6.0])
    loaded = tn.load(path)
    tn.save(path, loaded)
    tn.load(path).fill_(9)
    assert tn.load(path).tolist() == [4, 5, 6]
    tn.save(path, [7.0])
    assert loaded.tolist() == [4, 5, 6]


def test_permissions_and_links_are_kept(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "x.safetensors", OLD)
    (plain := tmp_path / "plain").touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    (link := tmp_path / "latest.safetensors").symlink_to(path.name)
    tn.save(link, NEW)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_same(tn.load(path), NEW)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_changes_nothing(suffix: str, tmp_path: Path) -> None:
    tn.save(path := tmp_path / f"x{suffix}", np.zeros(3))
    before, limits = snapshot(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            tn.save(path, np.ones(1 << 17))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(tmp_path) == before


def before_each_change(patch: pytest.MonkeyPatch, action: Callable[[], object]) -> None:
    def preceded(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **options: (action(), call(*args, **options))[1]

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch.setattr(os, name, preceded(getattr(os, name)))


@pytest.mark.parametrize(("old", "new"), SHARDINGS)
def test_an_interrupted_save_restores_the_old_set(old: Any, new: Any, tmp_path: Path) -> None:
    tn.save(path := tmp_path / "model.safetensors", OLD, max_shard_size=old)
    before = snapshot(tmp_path)
    for step in itertools.count():
        calls = itertools.count()

        def interrupt(step: int = step, calls: Any = calls) -> None:
            if next(calls) == step:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            before_each_change(patch, interrupt)
            tn.save(path, NEW, max_shard_size=new)
        if snapshot(tmp_path) != before:  # It had committed, and was tidying up.
            break
    assert step >= 5
    assert_same(tn.load(path), NEW)


@pytest.mark.parametrize(("old", "new"), SHARDINGS)
def test_a_killed_save_leaves_one_whole_set(old: Any, new: Any, tmp_path: Path) -> None:
    (folder := tmp_path / "live").mkdir()
    tn.save(folder / "model.safetensors", OLD, max_shard_size=old)
    moments: list[Path] = []  # The folder as a kill at each step would leave it.
    with pytest.MonkeyPatch.context() as patch:
        before_each_change(
            patch, lambda: moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
        )
        tn.save(folder / "model.safetensors", NEW, max_shard_size=new)
    seen = []
    for moment in moments:
        for path in (moment, moment / "model.safetensors"):
            got = tn.load(path)
            assert_same(got, NEW if got["a"][0] else OLD)
        seen.append(bool(tn.load(moment)["a"][0]))
        tn.save(moment / "model.safetensors", {"z": 1})
        assert [name for name in os.listdir(moment) if not name.endswith(".tmp")] == [path.name]
    assert seen == sorted(seen) and seen.count(False) >= 5


def test_saving_an_open_file_keeps_its_metadata(tmp_path):
    tn.save(source := tmp_path / "a.pth", {"w": tn.ones(2)}, metadata={"by": "me", "epoch": 3})
    with tn.open(source) as file:
        tn.save(tmp_path / "b.gguf", file)
        tn.save(tmp_path / "c.gguf", file, metadata={})
        with pytest.warns(UserWarning, match="becomes JSON text: 'epoch'"):
            tn.save(tmp_path / "b.safetensors", file)
        with pytest.warns(UserWarning, match="dropped: 'by', 'epoch'"):
            tn.save(tmp_path / "b.npz", file)
    assert tn.open(tmp_path / "b.gguf").metadata["epoch"] == 3
    assert "epoch" not in tn.open(tmp_path / "c.gguf").metadata
    assert tn.open(tmp_path / "b.safetensors").metadata == {
        "format": "pt",
        "by": "me",
        "epoch": "3",
    }


def test_wrong_arguments_are_named(tmp_path):
    path = tmp_path / "a.npz"
    with pytest.raises(
        TypeError, match="save: the first argument must be a path or a binary file, got Tensor"
    ):
        tn.save(tn.ones(2), path)
    with pytest.raises(TypeError, match="'a' is a mapping"):
        tn.save(path, {"a": {"b": tn.ones(2)}})
    with pytest.raises(ValueError, match="'ragged' cannot be read"):
        tn.save(path, {"ragged": [[1], [2, 3]]})
    tn.save(path, tn.ones(2))
    with path.open() as file, pytest.raises(TypeError, match="load: the file is open for text"):
        tn.load(file)
    with pytest.raises(ValueError, match="unknown device"):
        tn.open(path, device="gpu")


def test_a_file_is_not_replaced_by_a_format_that_lacks_its_metadata(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "x.gguf", OLD, metadata={"layers": 3})
    before = snapshot(tmp_path)
    for format in ("npz", "safetensors"):
        with pytest.raises(tn.FormatError, match=r"lose the metadata.*'layers'"):
            tn.save(path, tn.open(path), format=format)
    assert snapshot(tmp_path) == before
    tn.save(path, tn.open(path), format="npz", metadata={})
    assert_same(dict(np.load(path)), OLD)


def test_a_tensor_is_not_saved_over_an_index(tmp_path: Path) -> None:
    tn.save(tmp_path / "x.safetensors", OLD, max_shard_size=16)
    with pytest.raises(tn.FormatError, match="index of a set"):
        tn.save(tmp_path / "x.safetensors.index.json", [1.0])
    assert_same(tn.load(tmp_path), OLD)


@pytest.mark.parametrize("name", ["tensor", "arr_0"])
def test_a_copy_in_the_same_format_keeps_a_stock_name(name: str, tmp_path: Path) -> None:
    np.savez(path := tmp_path / "x.npz", **{name: [1.0]})
    tn.save(path, tn.open(path))
    assert main(["convert", str(path), str(path)]) == 0
    assert list(dict(np.load(path))) == [name]


def test_a_checkpoint_is_not_replaced_by_its_first_tensor(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "x.pt", OLD, format="torch")
    assert main(["torch2pt", str(path), str(path)]) == 1
    assert_same(tn.load(path), OLD)
