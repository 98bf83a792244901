"""The GGUF files of the language benchmark. They have no tokenizer, since it needs none."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "examples"))

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensorn-bench")


class Sizes(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    base: float


SMOLLM2 = Sizes(30, 576, 1536, 9, 3, 49152, 1e5)
ONE_BILLION = Sizes(16, 2048, 8192, 32, 8, 128256, 5e5)  # Those of Llama 3.2 1B.

# The float16 factors of a block, by offset, that give random integers a deviation of about 0.02.
FACTORS = {
    "Q8_0": {0: 2.7e-4},
    "Q4_0": {0: 4.3e-3},
    "Q4_K": {0: 8e-5, 2: 6e-4},
    "Q6_K": {208: 1.5e-5},
}


def write(path: Path, sizes: Sizes, tensors: dict[str, tuple[Any, str]]) -> None:
    """`tensors` has an array and the name of its GGUF type for each weight."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(sizes.layers)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    writer.add_vocab_size(sizes.vocabulary)
    writer.add_rope_freq_base(sizes.base)
    writer.add_context_length(8192)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_smollm2(path: Path) -> None:
    """In float16, with the rows of queries and keys in the order that llama.cpp rotates."""
    tensors = {}
    for name, weight in importlib.import_module("llama").Llama().weights.items():
        array = np.asarray(weight.astype("float16" if weight.ndim == 2 else "float32"))
        if "attn_q" in name or "attn_k" in name:
            halves = array.reshape(-1, 2, SMOLLM2.width // SMOLLM2.heads // 2, SMOLLM2.width)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        tensors[name] = array, "F16" if array.ndim == 2 else "F32"
    del tensors["output.weight"]  # It is the embedding.
    write(path, SMOLLM2, tensors)


def random_blocks(kind: str, elements: int) -> Any:
    length, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (elements // length, nbytes), np.uint8)
    signs = rng.choice(np.array([-1, 1], np.float16), (len(blocks), 1))
    for at, factor in FACTORS[kind].items():
        blocks[:, at : at + 2] = (signs * np.float16(factor)).view(np.uint8)
    return blocks.reshape(elements // 256, -1)


def type_of(quantisation: str, part: str, layer: int, layers: int) -> str:
    """llama-quantize keeps more bits in a tied embedding, and for Q4_K_M in some layers."""
    if part == "token_embd":
        return "Q8_0" if quantisation == "Q8_0" else "Q6_K"
    if quantisation != "Q4_K_M":
        return quantisation
    edge = layers // 8
    favoured = not edge <= layer < 7 * layers // 8 or (layer - edge) % 3 == 2
    return "Q6_K" if favoured and part in ("attn_v", "ffn_down") else "Q4_K"


def write_random(path: Path, quantisation: str) -> None:
    """Every matrix of a type starts with the same blocks. The file holds each of them apart."""
    layers, width, hidden, heads, key_heads, vocabulary, _ = ONE_BILLION
    keys, pools = width // heads * key_heads, {}
    shapes = {
        **dict.fromkeys(["attn_q", "attn_output"], (width, width)),
        **dict.fromkeys(["attn_k", "attn_v"], (keys, width)),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width)),
        "ffn_down": (width, hidden),
    }

    def matrix(part: str, layer: int, rows: int, cols: int) -> tuple[Any, str]:
        if (kind := type_of(quantisation, part, layer, layers)) not in pools:
            pools[kind] = random_blocks(kind, (vocabulary if rows > hidden else hidden) * width)
        return pools[kind][: rows * cols // 256].reshape(rows, -1), kind

    ones = np.ones(width, np.float32), "F32"
    tensors = {"token_embd": matrix("token_embd", 0, vocabulary, width), "output_norm": ones}
    for i in range(layers):
        tensors |= {f"blk.{i}.{part}": matrix(part, i, *shape) for part, shape in shapes.items()}
        tensors |= {f"blk.{i}.attn_norm": ones, f"blk.{i}.ffn_norm": ones}
    write(path, ONE_BILLION, {f"{name}.weight": tensor for name, tensor in tensors.items()})


def model_file(model: str, quantisation: str, programs: Path) -> Path:
    path = CACHE / f"{model}-{quantisation}.gguf"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    if model == "random-1B":
        write_random(unfinished, quantisation)
    elif quantisation == "F16":
        write_smollm2(unfinished)
    else:
        source = model_file(model, "F16", programs)
        command: list[Any] = [programs / "llama-quantize", source, unfinished, quantisation]
        subprocess.run(command, check=True, capture_output=True)
    return unfinished.replace(path)
