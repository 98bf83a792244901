"""The model of examples/llama.py beside llama-bench, on the same GGUF files and threads.

LLAMA_CPP names a folder with llama-bench, built for this machine, and llama-quantize. The files
are made on the first run, and take 4.5 GB in ~/.cache/tensorn-bench.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.harness import ceilings
from bench.harness.table import Table

PROMPT, GENERATED = 256, 32
QUANTISATIONS = ("Q8_0", "Q4_0", "Q4_K_M", "Q6_K")
ROUNDS, REPETITIONS = 2, {"SmolLM2-135M": 4, "random-1B": 1}


def output_of(*command: object) -> Any:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(f"{' '.join(words)} failed: {done.stderr.strip()[-400:]}")
    return json.loads(done.stdout)


def their_rates(programs: Path, path: Path, threads: int, repetitions: int) -> list[float]:
    options = "-p", PROMPT, "-n", GENERATED, "-r", repetitions, "-t", threads, "--no-warmup"
    tests = output_of(programs / "llama-bench", "-m", path, *options, "-o", "json")
    return [max(test["samples_ts"]) for test in tests]


def language() -> Table:
    """Tokens a second, for a prompt and for decoding from an empty cache: the best repetition."""
    if not (programs := os.environ.get("LLAMA_CPP")):
        return [["language"], ["Not measured: set LLAMA_CPP to the folder of llama-bench."]]
    from bench.language.files import model_file

    folder, threads = Path(programs).resolve(), ceilings.cpu_count()
    limits, runs = ceilings.measure(), {}
    for model, repetitions in REPETITIONS.items():
        for quantisation in QUANTISATIONS:
            path = model_file(model, quantisation, folder)
            settings = path, threads, PROMPT, GENERATED, repetitions
            turns = [
                (
                    output_of(sys.executable, "-m", "bench.language.run", *settings),
                    their_rates(folder, path, threads, repetitions),
                )
                for _ in range(ROUNDS)
            ]
            ours = {key: max(mine[key] for mine, _ in turns) for key in turns[0][0]}
            theirs = [max(rates[k] for _, rates in turns) for k in range(2)]
            runs[f"{model} {quantisation}"] = ours, theirs
    limits = ceilings.best_of(limits, ceilings.measure())

    columns = "llama.cpp", "tensorn", "ratio"
    rates = (f"{test}: {column}" for test in ("prompt", "decoding") for column in columns)
    table = [["language", *rates, "of bandwidth", "extra memory"]]
    for name, (ours, theirs) in runs.items():
        row = [name]
        for mine, other in zip((ours["prompt"], ours["decoding"]), theirs, strict=True):
            row += [f"{other:.1f}", f"{mine:.1f}", f"{mine / other:.2f}"]
        work = {"read": ours["weight_bytes"], "written": 0, "flops": 0}
        share = f"{ceilings.least_seconds(work, limits) * ours['decoding']:.0%}" if limits else ""
        table.append([*row, share, f"{ours['extra_bytes'] / 2**20:.0f} MiB"])
    return table
