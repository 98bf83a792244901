"""Times examples/llama.py as llama-bench times its own model, and prints the figures as JSON.

The arguments are a GGUF file, the threads, the tokens of the prompt, those to decode, and the
number of repetitions.
"""

import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorn as tn

sys.path.append(str(Path(__file__).parents[2] / "examples"))


def check(model: Any, logits: tn.Tensor) -> None:
    """The scores are finite, and the first layer's products are near the exact ones."""
    if not tn.isfinite(logits).all():
        raise SystemExit("the scores are not finite")
    for name, weight in model.weights.items():
        if name.startswith("blk.0.") and weight.ndim == 2:
            for rows in (1, 16):
                x = np.random.default_rng(0).standard_normal((rows, weight.shape[1]), np.float32)
                exact = x @ np.asarray(weight[:64].dequantize()).T
                error = np.asarray(tn.linear(x, weight))[:, :64] - exact
                if not np.linalg.norm(error) < 0.02 * np.linalg.norm(exact):
                    raise SystemExit(f"the product with {name} is wrong")


def best_rate(run: Callable[[], object], tokens: int, repetitions: int) -> float:
    rates = []
    for _ in range(repetitions):
        began = time.perf_counter()
        run()
        rates.append(tokens / (time.perf_counter() - began))
    return max(rates)


def measure(path: str, prompt: int, generated: int, repetitions: int) -> dict[str, float]:
    model = importlib.import_module("llama").Llama(path)
    cache = model.new_cache(prompt)
    ids = np.random.default_rng(0).integers(model.weights["output.weight"].shape[0], size=prompt)

    def read_prompt() -> Any:
        return model.logits(ids.tolist(), cache, 0)

    def decode() -> Any:
        for position in range(generated):
            logits = model.logits([int(ids[position])], cache, position)
        return logits

    figures = {
        "prompt": best_rate(read_prompt, prompt, repetitions),
        "decoding": best_rate(decode, generated, repetitions),
        "weight_bytes": sum(w.nbytes for k, w in model.weights.items() if k != "token_embd.weight"),
    }
    # getrusage would also count the parent's memory at the fork.
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    expected = Path(path).stat().st_size + sum(t.nbytes for layer in cache for t in layer)
    check(model, model.logits(ids[:16].tolist(), cache, 0))
    return figures | {"extra_bytes": peak - expected}


if __name__ == "__main__":
    threads, *sizes = map(int, sys.argv[2:])
    tn.set_num_threads(threads)
    print(json.dumps(measure(sys.argv[1], *sizes)))
