"""Quantised tensors in and out of files, and on the command line."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from file_support import assert_same, gguf_bytes, names_in, refused
from support import DEVICE, ROOT

import tensorn as tn
from tensorn._cli import main

pytestmark = pytest.mark.once

BLOCKS = ROOT / "tests" / "data" / "quantised.gguf"


def widened(tensors):
    return {name: w.to("cpu").dequantize() for name, w in tensors.items()}


def run(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return "".join(capsys.readouterr())


def types_in(capsys, path):
    return {row["name"]: row["dtype"] for row in json.loads(run(capsys, "ls", path, "--json"))}


@pytest.mark.any_device
@pytest.mark.parametrize("mmap", [False, True])
def test_blocks_load_and_save_unchanged(mmap, tmp_path):
    want, options = dict(tn.load(BLOCKS)), {"quantized": True, "mmap": mmap, "device": DEVICE}
    tn.save(plain := tmp_path / "plain.gguf", tn.open(BLOCKS))
    for tensors in (tn.load(BLOCKS, **options), tn.open(BLOCKS, **options)):
        assert {w.device for w in tensors.values()} == {tn.Device(DEVICE)}
        assert_same(widened(tensors), want)
        for transform in (None, lambda name, w: w, lambda name, w: w[:]):
            tn.save(path := tmp_path / "x.gguf", tensors, transform=transform)
            assert path.read_bytes() == plain.read_bytes()
    name = next(iter(want))
    assert tn.load(BLOCKS, name, **options)._blocks.storage.is_external == (
        mmap and DEVICE == "cpu"
    )


def test_a_cast_leaves_blocks_alone_and_a_transform_makes_them(tmp_path, rng):
    x = rng.standard_normal((2, 4, 32), "f")
    path, w = tmp_path / "x.gguf", tn.quantize(x, "q5_0")
    tn.save(path, {"w": w, "part": w[1, ::2], "x": x}, metadata={"general.file_type": 0})
    got = tn.load(path, quantized=True, dtype="float16")
    assert (got["w"].qtype, got.pop("x").dtype) == ("q5_0", np.float16)
    assert_same(widened(got), widened({"w": w, "part": w[1, ::2]}))
    tn.save(path, {"x": x}, metadata={"general.file_type": 0})
    tn.save(path, tn.open(path), transform=lambda name, x: tn.quantize(x, "q5_0"))
    assert_same(tn.load(path, "x"), w.dequantize())
    assert "general.file_type" not in tn.open(path).metadata
    tn.save(path, w)
    assert tn.load(path, quantized=True).shape == (2, 4, 32)
    with pytest.raises(tn.FormatError, match=r"cannot hold q5_0.*'w'.*dequantize"):
        tn.save(tmp_path / "x.safetensors", {"w": w})
    with pytest.raises(TypeError, match="quantized must be True or False"):
        tn.load(path, quantized="q4_0")


def test_errors_name_the_tensor(tmp_path):
    path, whole = tmp_path / "x.gguf", ("whole", [32], 8, 0)
    for row, words in [
        (("cut", [64], 8, 64), "truncated.*'cut'"),
        (("odd", [48, 2], 8, 64), "rows of 'odd' are not whole Q8_0 blocks"),
        (("new", [32], 99, 64), "'new' has type 'GGUF type 99'"),
    ]:
        refused(path, words, gguf_bytes([whole, row], bytes(100)), quantized=True)
    data = gguf_bytes([("turned", [32, 3], 8, 0)], bytes(102))
    refused(path, "rows of 'turned'", data, quantized=True, gguf_dims="tensorn")


@pytest.fixture
def source(tmp_path: Path, rng: np.random.Generator) -> Path:
    shapes = {"wide": (2100, 256), "narrow": (3, 96), "odd": (4, 5), "norm": (256,)}
    tensors = {
        name: tn.asarray(rng.standard_normal(shape), "float16") for name, shape in shapes.items()
    }
    tn.save(path := tmp_path / "m.safetensors", tensors | {"ids": tn.arange(512).reshape(2, 256)})
    return path


def test_convert_quantizes_what_fits_and_lists_the_rest(source, capsys):
    target = source.with_suffix(".gguf")
    text = run(capsys, "convert", source, target, "--quantize", "Q4_K")
    assert re.search(r"narrow +\(3, 96\) +q5_0\n", text) and re.search(r"odd .* float16\n", text)
    assert "wide" not in text and "warning" not in text
    want = {"wide": "Q4_K", "narrow": "Q5_0", "odd": "float16", "norm": "float32", "ids": "int64"}
    assert types_in(capsys, target) == want
    assert tn.open(target).metadata["general.file_type"] == 14
    assert_same(tn.load(target, "wide"), tn.quantize(tn.load(source, "wide"), "q4_k").dequantize())
    before = target.read_bytes()
    assert "warning" not in run(capsys, "convert", target, target, "--quantize", "q4_k")
    assert target.read_bytes() == before
    assert "2 tensors a second time" in run(capsys, "convert", target, target, "--quantize", "q8_0")


def test_convert_refuses_what_it_cannot_quantize(tmp_path, capsys):
    tn.save(source := tmp_path / "m.npz", {"bad": tn.full((2, 32), np.nan)})
    for target, extra, words in [
        ("x.gguf", [], "'bad'.*NaN"),
        ("x.npz", [], "npz cannot hold"),
        ("x.gguf", ["--dtype", "float16"], "no --dtype"),
    ]:
        arguments = [
            "convert",
            source,
            os.path.join(tmp_path, target),
            "--quantize",
            "q4_0",
            *extra,
        ]
        assert re.search(words, run(capsys, *arguments, status=1))
    assert names_in(tmp_path) == ["m.npz"]


def test_convert_destroys_no_tensor(tmp_path, capsys):
    for shape, value, words in [
        ((2, 32), 1e-9, "'w' is too small for q8_0"),
        ((2, 5), 1e6, "'w' .* overflows float16; its rows are not whole blocks"),
    ]:
        tensors = {"zeros": tn.zeros((2, 32)), "w": tn.full(shape, value)}
        tn.save(path := tmp_path / "x.gguf", tensors)
        assert re.search(words, run(capsys, "convert", path, path, "--quantize", "q8_0", status=1))
        assert_same(tn.load(path), tensors)


def test_convert_leaves_what_llama_cpp_needs_as_floats(tmp_path, capsys):
    kept = ["blk.0.ssm_a", "blk.0.ffn_up_exps.bias", "blk.0.attn_q_norm.weight"]
    tensors = {name: tn.ones((2, 32), "float32") for name in [*kept, "blk.0.attn_q.weight"]}
    tn.save(path := tmp_path / "x.gguf", tensors, metadata={"general.architecture": "jamba"})
    text = run(capsys, "convert", path, path, "--quantize", "q8_0")
    assert list(types_in(capsys, path).values()) == [*["float32"] * 3, "Q8_0"]
    assert all(name in text for name in kept)


def test_diff_and_stats_show_the_cost(source, capsys):
    run(capsys, "convert", source, target := source.with_suffix(".gguf"), "--quantize", "q4_0")
    x, y = (tn.load(path, "wide").numpy().astype("d") for path in (source, target))
    share = f"{100 * np.linalg.norm(x - y) / np.linalg.norm(x):.3g}%"
    text = run(capsys, "diff", target, source, status=1)
    assert re.search(f"wide: .* rms error {share}, Q4_0 against float16", text)
    rows = run(capsys, "stats", target, "--against", source).splitlines()
    assert re.search(
        f"Q4_0 .* 4.5 +{share} +{np.abs(x - y).max():.6g} ", next(r for r in rows if "wide" in r)
    )
    assert re.search(" 32 +0% +0 ", next(row for row in rows if "norm" in row))
