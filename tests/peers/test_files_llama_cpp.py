"""GGUF against llama.cpp's own programs, on a tiny Llama whose text transformers foretells."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from file_support import assert_same, held_by, refused, snapshot
from llama_cpp_support import HEADS, METADATA, SPECIAL, WIDTH, WORDS, llama, needs_llama_cpp
from transformers import LlamaConfig, LlamaForCausalLM

import tensorn as tn
from tensorn._cli import main
from tensorn._cli.quantizing import FILE_TYPES

pytestmark = needs_llama_cpp

STEPS = 8
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def text_of(path: Path) -> list[str]:
    return llama("simple", "-m", path, "-ngl", 0, "-n", STEPS, "a").split()[1:]


def hashes_of(path: Path) -> dict[str, str]:
    lines = re.findall(
        r"^sha256 +(\w+) +\S+\.gguf:(.*)$", llama("gguf-hash", "--sha256", path), re.M
    )
    return {name: digest for digest, name in lines}


def for_llama_cpp(name: str, w: tn.Tensor) -> dict[str, tn.Tensor]:
    if "q_proj" in name or "k_proj" in name:  # Its rotary embedding pairs neighbours.
        w = w.reshape(HEADS, 2, -1, WIDTH).swapaxes(1, 2).reshape(WIDTH, WIDTH)
    for old, new in NAMES.items():
        name = name.replace(old, new)
    return {name: w}


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, list[str]]:
    """A GGUF file that we made of transformers' checkpoint, and the text that it must give."""
    torch.manual_seed(0)
    vocabulary = SPECIAL + WORDS
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=HEADS,
        initializer_range=0.1,
    )
    theirs = LlamaForCausalLM(config)
    theirs.lm_head.weight.data[: len(SPECIAL)] = 0
    ids = [1, len(SPECIAL)]
    for _ in range(STEPS):
        ids.append(int(theirs(torch.tensor([ids])).logits[0, -1].argmax()))
    theirs.save_pretrained(folder := tmp_path_factory.mktemp("llama"), max_shard_size="500KB")
    path = folder / "tiny.gguf"
    tn.save(path, tn.open(folder), transform=for_llama_cpp, metadata=METADATA)
    return path, [vocabulary[token][1:] for token in ids[1:]]


def test_a_model_that_we_wrote_runs(model: Any) -> None:
    path, text = model
    assert len(set(text)) > 3 and text_of(path) == text


def test_it_runs_after_a_cast_and_an_edit(model: Any, tmp_path: Path) -> None:
    path, text = model
    half = tmp_path / "x.gguf"
    assert main(["convert", str(path), str(half), "--dtype", "float16"]) == 0
    loaded = tn.load(half)
    assert "general.file_type" not in loaded.metadata
    assert {(t.ndim, t.dtype.name) for t in loaded.values()} == {(1, "float32"), (2, "float16")}
    loaded.metadata["llama.attention.layer_norm_rms_epsilon"] = 1.1e-6
    loaded.metadata["llama.rope.freq_base"] = 10000.1
    tn.save(half, loaded)
    assert text_of(half) == text


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "IQ4_NL"])
def test_its_quantised_models_pass_through_unchanged(kind: str, model: Any, tmp_path: Path) -> None:
    llama("quantize", model[0], theirs := tmp_path / "theirs.gguf", kind, 1)
    assert main(["convert", str(theirs), str(ours := tmp_path / "ours.gguf")]) == 0
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("qtype", FILE_TYPES)
def test_we_quantise_as_well_as_it_does(qtype: str, model: Any, tmp_path: Path) -> None:
    ours, theirs, want = tmp_path / "ours.gguf", tmp_path / "theirs.gguf", tn.load(model[0])
    assert main(["convert", str(model[0]), str(ours), "--quantize", qtype]) == 0
    llama("quantize", "--pure", model[0], theirs, FILE_TYPES[qtype], 1)
    files = [tn.load(path, quantized=True) for path in (ours, theirs)]
    for name in (name for name, w in want.items() if w.ndim == 2):
        assert [file[name].qtype for file in files] == [qtype, qtype]
        errors = [float(tn.norm(file[name].dequantize() - want[name])) for file in files]
        assert errors[0] <= 1.02 * errors[1], name
    assert files[0].metadata == files[1].metadata
    if qtype in ("q8_0", "q6_k", "q4_k"):  # It reads the blocks as we do.
        tn.save(theirs, {name: tn.load(ours, name) for name in want}, metadata=METADATA)
        assert text_of(ours)[:3] == text_of(theirs)[:3]


def test_it_runs_a_mamba_whose_matrices_are_not_all_for_products(tmp_path: Path) -> None:
    sizes = {"conv_kernel": 4, "inner_size": 128, "state_size": 32, "time_step_rank": 32}
    metadata = {key.replace("llama.", "mamba."): value for key, value in METADATA.items()}
    metadata |= {f"mamba.ssm.{key}": value for key, value in sizes.items()}
    metadata |= {"general.architecture": "mamba", "mamba.embedding_length": 64}
    metadata |= {"mamba.feed_forward_length": 0, "mamba.attention.head_count": 0}
    layer = {
        **{"attn_norm.weight": (64,), "ssm_in.weight": (256, 64), "ssm_out.weight": (64, 128)},
        **{"ssm_conv1d.weight": (128, 4), "ssm_conv1d.bias": (128,), "ssm_x.weight": (96, 128)},
        **{"ssm_dt.weight": (128, 32), "ssm_dt.bias": (128,), "ssm_a": (128, 32), "ssm_d": (128,)},
    }
    shapes = {f"blk.0.{name}": shape for name, shape in layer.items()}
    shapes["token_embd.weight"] = (len(METADATA["tokenizer.ggml.tokens"]), 64)
    shapes["output_norm.weight"] = (64,)
    tensors = {name: tn.randn(shape, dtype="float32", rng=0) / 20 for name, shape in shapes.items()}
    tn.save(source := tmp_path / "x.gguf", tensors, metadata=metadata)
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    assert main(["convert", str(source), str(ours), "--quantize", "q8_0"]) == 0
    llama("quantize", "--pure", source, theirs, "Q8_0", 1)
    assert text_of(ours) == text_of(theirs)


def test_surgery_leaves_the_other_blocks_alone(model: Any, tmp_path: Path) -> None:
    llama("quantize", model[0], path := tmp_path / "x.gguf", "Q8_0", 1)
    before, text = hashes_of(path), text_of(path)
    tn.save(path, tn.open(path), transform=lambda name, w: w * 2 if name == "output.weight" else w)
    after = hashes_of(path)
    assert [name for name in before if after[name] != before[name]] == ["output.weight"]
    assert text_of(path) == text


def test_its_split_models(model: Any, tmp_path: Path) -> None:
    path, text = model
    llama("gguf-split", "--split-max-tensors", 7, path, tmp_path / "m")
    first, second = sorted(tmp_path.iterdir())
    assert_same(tn.load(second), tn.load(path))
    before = snapshot(tmp_path)
    assert main(["convert", str(first), str(second)]) == 1
    with pytest.raises(tn.FormatError, match=r"must keep its split\.\* metadata"):
        tn.save(second, dict(tn.load(second, shards=False)))
    assert snapshot(tmp_path) == before
    for shard in (first, second):
        assert main(["convert", str(shard), str(shard), "--no-shards", "--dtype", "float16"]) == 0
    tn.save(whole := tmp_path / "whole.gguf", tn.open(first))
    assert text_of(first) == text_of(whole) == text
    tn.save(part := tmp_path / "part.gguf", tn.open(second, shards=False))
    assert "split.count" not in tn.open(part).metadata
    refused(second.rename(tmp_path / "renamed.gguf"), "one of 2 shards")


@pytest.mark.parametrize("alignment", [1, 32, 4096])
def test_it_reads_the_bytes_of_every_dtype(alignment: int, tmp_path: Path) -> None:
    tensors = {dtype: tn.arange(6).reshape(2, 3).astype(dtype) for dtype in held_by(".gguf")}
    tensors |= {"n" * 63: tn.ones((1, 2, 1, 3)), "é": tn.asarray(2.5), "empty": tn.ones((3, 0))}
    tn.save(path := tmp_path / "x.gguf", tensors, metadata={"general.alignment": alignment})
    want = {
        name: hashlib.sha256(np.asarray(t).tobytes()).hexdigest() for name, t in tensors.items()
    }
    assert hashes_of(path) == want


def test_what_it_would_not_read_is_refused(tmp_path: Path) -> None:
    path = tmp_path / "x.gguf"
    for name in ("n" * 64, "é" * 32, "a\0b"):
        with pytest.raises(tn.FormatError, match=r"63 bytes|zero byte"):
            tn.save(path, {name: 1.0})
    with pytest.raises(tn.FormatError, match="cannot be empty"):
        tn.save(path, {"w": 1.0}, metadata={"": 1})
    for tensors, metadata in (({"w": tn.ones((0, 3))}, {}), ({"w": 1.0}, {"k": [[1]]})):
        with pytest.raises(tn.FormatError, match=r"llama\.cpp cannot open"):
            tn.save(path, tensors, metadata=metadata)
    assert not path.exists()
    tn.save(source := tmp_path / "x.pth", {"w": tn.ones((3, 0))}, metadata={"k": [[1], [2, 3]]})
    with pytest.warns(UserWarning, match="JSON text"):
        tn.save(path, tn.open(source))
    assert list(hashes_of(path)) == ["w"]
