"""Times NumPy's vocabulary beside NumPy, at four sizes: python -m bench.vocabulary [PATTERN].

The calls are those of vocabulary.txt, in float64 and int64. Each library runs in its own process
with its default threads. They take turns, and a time is the best batch of all rounds. Each result's
norm is checked. It prints the calls that fall under the floor, with NumPy's time over tensorn's and
then tensorn's time.
"""

import argparse
import math
import multiprocessing
import re
import statistics
import time
import timeit
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.table import duration

SIZES = (20, 1000, 20_000, 500_000)
FLOOR, CAP, SECONDS, BATCHES = 0.9, 10, 1e-3, 3
REST = 0.3  # Seconds for idle threads to stop spinning.
Measured = dict[str, tuple[float, float]]  # Each call's norm and time.


@cache
def operands(library: str, n: int) -> dict[str, Any]:
    """Vectors have n elements, and matrices k rows and columns, which makes about as many."""
    xp, rng, k = import_module(library), np.random.default_rng(0), math.isqrt(n)
    v, m = rng.random(n), rng.random((k, k))
    vectors = {"v": v, "w": v, "s": np.sort(v), "b": v > 0.5, "z": v + 1j * v[::-1]}
    integers = {
        **{"i": rng.integers(0, n, n * 2 // 5), "j": rng.integers(0, n, n)},
        **{"c": rng.integers(0, 3, n), "u": rng.integers(0, 255, n, "uint8")},
        **{"qi": rng.integers(0, k, k), "mi": np.argsort(m, 1), "si": np.arange(0, n, 5)},
    }
    matrices = {"m": m, "mm": m, "p": m @ m.T + np.eye(k), "t2": m[:2, :2]}
    short = {"q": v[:k], "t": v[:3], "t3": np.linspace(0, 1, 10)}
    arrays = {name: xp.array(x) for name, x in (vectors | integers | matrices | short).items()}
    return arrays | {"xp": xp, "n": n, "k": k, "L": v.tolist()}


def norm(result: Any) -> float:
    """It avoids NumPy's BLAS, whose threads would go on spinning."""
    if isinstance(result, tuple) or (isinstance(result, list) and hasattr(result[0], "shape")):
        return sum(map(norm, result))
    array = np.asarray(result)
    return float(abs(array.astype(complex)).sum()) if array.dtype.kind in "biufc" else 0


def measure(library: str, n: int, calls: list[str]) -> Measured:
    names, measured = operands(library, n), {}
    time.sleep(REST)
    np.seterr(all="ignore")
    for code in calls:
        is_checked = " = " not in code and "empty" not in code
        size = norm(eval(code, names)) if is_checked else 0
        timer = timeit.Timer(code, globals=names)
        count = math.ceil(SECONDS / min(timer.repeat(2, 1)))
        measured[code] = size, min(timer.repeat(BATCHES, count)) / count
    return measured


def compare(n: int, calls: list[str], rounds: int) -> Measured:
    """Each call's ratio and our time."""
    context, compared = multiprocessing.get_context("spawn"), {}
    with context.Pool(1) as first, context.Pool(1) as second:
        pools = {"tensorn": first, "numpy": second}
        turns = [
            [pool.apply(measure, (library, n, calls)) for library, pool in pools.items()]
            for _ in range(rounds)
        ]
    for code in calls:
        if not math.isclose(turns[0][0][code][0], turns[0][1][code][0], rel_tol=1e-6):
            raise SystemExit(f"{code}: the results differ at {n} elements")
        ours, theirs = (min(turn[k][code][1] for turn in turns) for k in (0, 1))
        compared[code] = theirs / ours, ours
    return compared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="print all calls that match it")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()[1:]
    calls = [code for code in "; ".join(lines).split("; ") if re.search(options.pattern, code)]
    if not calls:
        parser.error(f"no call matches {options.pattern!r}")
    columns = [compare(n, calls, options.rounds) for n in SIZES]
    print(f"{'elements':44}", *(f"{n:15}" for n in SIZES))
    for code in calls:
        row = [column[code] for column in columns]
        if options.pattern or min(row)[0] < FLOOR:
            print(f"{code:44}", *(f"{ratio:6.2f}{duration(ours):>9}" for ratio, ours in row))
    ratios = [[min(ratio, CAP) for ratio, _ in column.values()] for column in columns]
    print(f"{'geometric mean':44}", *(f"{statistics.geometric_mean(x):15.2f}" for x in ratios))
    losses = (sum(ratio < FLOOR for ratio in each) for each in ratios)
    print(f"{f'under the floor, of {len(calls)}':44}", *(f"{count:15}" for count in losses))


if __name__ == "__main__":
    main()
