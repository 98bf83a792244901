"""llama.cpp's programs, and the metadata of a tiny Llama that they accept."""

import os
import shutil
import subprocess
import sys

import pytest

SEARCHED = os.pathsep.join([f"{sys.prefix}/llama.cpp/bin", os.environ.get("PATH", "")])
needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-simple", path=SEARCHED), reason="needs llama.cpp; see the Makefile"
)

WIDTH, HEADS = 256, 4
SPECIAL = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
WORDS = [f"▁{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
METADATA = {
    "general.architecture": "llama",
    "general.file_type": 0,
    "llama.context_length": 64,
    "llama.embedding_length": WIDTH,
    "llama.block_count": 1,
    "llama.feed_forward_length": WIDTH,
    "llama.attention.head_count": HEADS,
    "llama.attention.layer_norm_rms_epsilon": 1e-6,
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": SPECIAL + WORDS,
    "tokenizer.ggml.scores": [-0.1] * (len(SPECIAL) + len(WORDS)),
    "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(WORDS),
}


def llama(program: str, *arguments: object) -> str:
    command = [shutil.which(f"llama-{program}", path=SEARCHED), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout
