"""examples/llama.py on a real model: against transformers, and against llama.cpp's perplexity.

    python checks/language_model.py [MODEL.gguf ...]

It compares the default model's logits with transformers'. For each GGUF file it then compares the
perplexity of the start of docs/architecture.md with that of llama-perplexity, which must be in the
environment's llama.cpp folder or on the PATH.
"""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tensorn as tn

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))

from _llama_files import read_chat  # noqa: E402
from llama import REPO, Llama  # noqa: E402

TEXT = ROOT / "docs" / "architecture.md"
CONTEXT, CHUNKS = 256, 4


def logits_agree() -> bool:
    import torch
    from transformers import AutoModelForCausalLM

    ids = read_chat(REPO).encode([{"role": "user", "content": "What is the capital of France?"}])
    with torch.inference_mode():
        theirs = AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)
        want = theirs(torch.tensor([ids])).logits[0]
    error = float(tn.abs(Llama().all_logits(ids) - tn.asarray(want)).max())
    print(f"{REPO}: logits differ from transformers' by at most {error:.2g}")
    return error < 1e-3


def our_perplexity(path: str) -> float:
    """As llama.cpp measures it: over the second half of each chunk."""
    model, tokenizer, losses = Llama(path), read_chat(path).tokenizer, []
    ids, first = tokenizer.encode(TEXT.read_text("utf-8")).ids, tokenizer.encode("").ids
    for start in range(0, CHUNKS * CONTEXT, CONTEXT):
        chunk = first + ids[start + len(first) : start + CONTEXT]
        logits = model.project(model.states(chunk)[CONTEXT // 2 : -1], "output")
        chosen = logits[tn.arange(len(logits)), chunk[CONTEXT // 2 + 1 :]]
        losses.append(float((tn.logsumexp(logits, -1) - chosen).mean()))
    return math.exp(sum(losses) / CHUNKS)


def their_perplexity(path: str) -> float:
    places = os.pathsep.join([f"{sys.prefix}/llama.cpp/bin", os.environ["PATH"]])
    command: list[object] = [
        shutil.which("llama-perplexity", path=places) or "llama-perplexity",
        "-m",
        path,
    ]
    command += ["-f", TEXT, "--no-escape", "-c", CONTEXT, "-b", CONTEXT, "--chunks", CHUNKS]
    command += ["-t", tn.get_num_threads(), "--no-warmup"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])


def main() -> None:
    good = logits_agree()
    for path in sys.argv[1:]:
        ours, theirs = our_perplexity(path), their_perplexity(path)
        print(f"{path}: perplexity {ours:.3f}, llama.cpp's {theirs:.3f} ({ours / theirs - 1:+.2%})")
        good &= abs(ours / theirs - 1) <= 0.01
    sys.exit(not good)


if __name__ == "__main__":
    main()
