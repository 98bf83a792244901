"""Runs the README's quick start, then times a few operations beside NumPy."""

import re
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import tensorn as tn

README = Path(__file__).parent.parent / "README.md"

# What is timed, the side of the square operands, and the code, in which xp is either library.
ROWS = [
    ("add", 3, "a + b"),
    ("mean along an axis", 6, "a.mean(axis=0)"),
    ("exp", 256, "xp.exp(a)"),
    ("variance", 256, "a.var()"),
    ("add, one transposed", 2000, "a + b.T"),
    ("argmax along an axis", 2000, "a.argmax(axis=0)"),
    ("matmul", 512, "a @ b"),
]


def run_readme() -> None:
    code = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[0]
    print(code, "Output:", sep="\n")
    exec(code, {})


def microseconds(xp: Any, side: int, code: str) -> float:
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    names = {"xp": xp, "a": xp.asarray(a), "b": xp.asarray(b)}
    timer = timeit.Timer(code, globals=names)
    calls = 1
    while timer.timeit(calls) < 0.005:
        calls *= 2
    return min(timer.repeat(7, calls)) / calls * 1e6


def main() -> None:
    run_readme()
    time.sleep(0.2)  # Threads spin for a while after their work, and would slow the other library.
    ours = [microseconds(tn, side, code) for _, side, code in ROWS]
    time.sleep(0.2)
    print(f"\n{'float32':<22}{'shape':>12}{'NumPy µs':>12}{'tensorn µs':>12}{'speed-up':>10}")
    for (name, side, code), mine in zip(ROWS, ours, strict=True):
        theirs, shape = microseconds(np, side, code), f"{side}x{side}"
        print(f"{name:<22}{shape:>12}{theirs:>12.2f}{mine:>12.2f}{theirs / mine:>9.1f}x")


if __name__ == "__main__":
    main()
