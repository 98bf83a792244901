"""PyTorch checkpoints, in both directions against torch."""

import argparse
import collections
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from file_support import assert_same, refused
from numpy.random import Generator
from support import DTYPES, random_values, run_python

import tensorn as tn
from tensorn._cli import main

both_layouts = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "stream"])


def save(value: Any, path: Path, zipped: bool = True, **options: Any) -> Path:
    torch.save(value, path, _use_new_zipfile_serialization=zipped, **options)
    return path


def as_array(t: torch.Tensor) -> np.ndarray[Any, Any]:
    flat = (
        t.detach()
        .resolve_conj()
        .resolve_neg()
        .reshape(-1)
        .clone(memory_format=torch.contiguous_format)
    )
    data = flat.view(torch.uint8).numpy().tobytes() if t.numel() else b""
    return np.frombuffer(data, str(t.dtype).removeprefix("torch.")).reshape(t.shape)


def as_arrays(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: as_array(t) for name, t in tensors.items()}


@both_layouts
@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_every_dtype_and_view(zipped: bool, protocol: int, tmp_path: Path) -> None:
    base = torch.arange(24.0).reshape(2, 3, 4)
    z = torch.tensor([1 + 2j, 3 - 4j])
    given = {dtype: base.to(getattr(torch, dtype)) for dtype in DTYPES if dtype != "tf32"}
    given |= {
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1, ::2, 1:],
        "row": base[1, 2],
        "expanded": base[0, :, :1].expand(2, 3, 5),
        "scalar": base[1, 1, 1],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(base),
        "conjugate": z.conj(),
        "negated": z.clone().conj().imag,
        "tagged": torch.ones(2),
    }
    given["tagged"].note = "an attribute"
    path = save(given, tmp_path / "x.pth", zipped, pickle_protocol=protocol)
    tn.save(again := tmp_path / "y.pth", tn.open(path))
    for got in (tn.load(path), tn.load(path, mmap=False), dict(tn.open(path)), tn.load(again)):
        assert_same(got, as_arrays(given))
    for name in ("bare.pth", "bare.pt", "bare.bin", "bare"):
        path = save(base.mT, tmp_path / name, zipped, pickle_protocol=protocol)
        assert_same(tn.load(path), base.mT.numpy())


@both_layouts
@pytest.mark.parametrize("mmap", [True, False])
def test_shared_storages_stay_shared(zipped: bool, mmap: bool, tmp_path: Path) -> None:
    weight = torch.zeros(3, 2)
    got = tn.load(
        save({"a": weight, "b": weight, "c": weight[1]}, tmp_path / "x", zipped), mmap=mmap
    )
    got["c"].fill_(5)
    assert got["a"].tolist() == got["b"].tolist() == [[0, 0], [5, 5], [0, 0]]
    tn.save(tmp_path / "y.pth", got)
    back = torch.load(tmp_path / "y.pth", weights_only=True)
    assert back["a"].data_ptr() == back["b"].data_ptr()


@both_layouts
@pytest.mark.parametrize("protocol", [1, 2])
def test_a_training_checkpoint(zipped: bool, protocol: int, tmp_path: Path, capsys: Any) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    model(torch.eye(2)).sum().backward()
    optimizer.step()
    plain = {"epoch": 3, "best": np.float32(0.5), "tag": None, "losses": [1.0, 0.5], "raw": b"\xff"}
    plain |= {"tokens": -(1 << 40), "done": True, "failed": False}
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "history": [torch.ones(1), {"seen": collections.Counter(a=2)}],
        "args": argparse.Namespace(rate=1),
        "sparse": torch.eye(2).to_sparse(),
        "shape": torch.Size([2, 3]),
        **plain,
    }
    path = save(checkpoint, tmp_path / "x.pth", zipped, pickle_protocol=protocol)
    with pytest.warns(UserWarning, match="'args' .*argparse.Namespace.*'sparse'"):
        file = tn.open(path)
    for name, want in model.state_dict().items():
        assert_same(file[f"model.{name}"], want.numpy())
    assert_same(file["optimizer.state.1.exp_avg"], optimizer.state_dict()["state"][1]["exp_avg"])
    assert file["history.0"].tolist() == [1]
    want = plain | {"optimizer.param_groups.0.lr": 0.25, "history.1.seen.a": 2, "shape": (2, 3)}
    assert {key: file.metadata[key] for key in want} == want
    assert main(["info", str(path)]) == 0 and "argparse.Namespace" in capsys.readouterr().out


@both_layouts
def test_what_is_refused(zipped: bool, tmp_path: Path) -> None:
    path = tmp_path / "x.pth"
    refused(
        save(torch.nn.Linear(2, 2), path, zipped), r"torch.nn.modules.linear.Linear.*state_dict"
    )
    refused(save({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, path, zipped), "two tensors")
    refused(save(torch.ones(2).to(torch.float8_e4m3fnuz), path, zipped), "float8_e4m3fnuz")
    refused(path, "truncated", save(torch.ones(8), path, zipped).read_bytes()[:-4])


@both_layouts
def test_checkpoints_end_to_end_are_refused(zipped: bool, tmp_path: Path) -> None:
    with (path := tmp_path / "x.pth").open("wb") as file:
        for value in range(2):
            torch.save(torch.tensor(value), file, _use_new_zipfile_serialization=zipped)
    refused(path, "end to end" if zipped else "follow the last tensor")


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("count", [1, 3])
def test_a_distributed_checkpoint_is_refused_until_joined(count: int, tmp_path: Path) -> None:
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    given = {f"w{index}": torch.full((2,), index) for index in range(count)}
    checkpoint.save(given, checkpoint_id=tmp_path / "ck")
    refused(tmp_path / "ck" / "__0_0.distcp", "dcp_to_torch")
    dcp_to_torch_save(tmp_path / "ck", tmp_path / "x.pth")
    assert_same(tn.load(tmp_path / "x.pth"), as_arrays(given))


def test_repacked_and_big_endian_archives(tmp_path: Path) -> None:
    save({"w": torch.arange(6.0).reshape(2, 3).T}, source := tmp_path / "x.pth")
    with (
        zipfile.ZipFile(source) as old,
        zipfile.ZipFile(path := tmp_path / "y.zip", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        changes = {"x/byteorder": b"big", "x/data/0": np.arange(6, dtype=">f4").tobytes()}
        for name in reversed(old.namelist()):
            new.writestr(name, changes.get(name) or old.read(name))
    assert tn.load(path)["w"].tolist() == torch.load(path)["w"].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("mmap", [True, False])
def test_torch_loads_what_we_write(mmap: bool, tmp_path: Path, rng: Generator) -> None:
    want = {dtype: random_values(rng, (2, 3), dtype).T for dtype in DTYPES}
    want |= {"scalar": np.array(2.0), "empty": np.zeros((3, 0, 2), "f")}
    metadata = {"step": 1 << 40, "nested": {"betas": (0.9, None), 1: [True, b"\xff", 1j, "é"]}}
    tn.save(path := tmp_path / "x.pth", want, metadata=metadata)
    got = torch.load(path, weights_only=True, mmap=mmap)
    assert_same(as_arrays(got), want)
    assert got.metadata == tn.open(path).metadata == metadata
    tn.save(path, want["bfloat16"])
    assert_same(as_array(torch.load(path, weights_only=True, mmap=mmap)), want["bfloat16"])


def test_no_peer_is_imported(tmp_path: Path) -> None:
    path = save({"w": torch.ones(2)}, tmp_path / "x.pth")
    run_python(
        f"""
        import sys, tensorn as tn
        assert "tensorn.io.formats._registry" not in sys.modules
        for suffix in (".pth", ".gguf", ".safetensors"):
            tn.save({str(tmp_path / "y")!r} + suffix, tn.load({str(path)!r}))
        assert not {{"torch", "gguf", "safetensors"}} & set(sys.modules)
        """
    )


@both_layouts
def test_the_versions_of_modules_are_saved_again(tmp_path: Path, zipped: bool) -> None:
    state = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).state_dict()
    path = save(state, tmp_path / "a.pth", zipped)
    tn.save(tmp_path / "b.pth", tn.open(path))
    tn.save(path, tn.load(path))
    for each in (path, tmp_path / "b.pth"):
        assert torch.load(each)._metadata == state._metadata


def test_tied_weights_stay_so_when_they_are_cast(tmp_path: Path) -> None:
    weight = torch.ones(3)
    loaded = tn.load(save({"a": weight, "b": weight}, tmp_path / "a.pth"), dtype="bfloat16")
    assert tn.shares_memory(loaded["a"], loaded["b"])
    assert [t.name for t in loaded.values()] == ["a", "b"]
