"""Measure the mathematical functions against their documented bounds.

    python ccore/tools/check_accuracy.py [--stride N] [--part K/N] [--samples N] [function ...]

A function of one float32 sees every `stride`-th bit pattern; --stride 1 is all 2^32, which takes
minutes for each function. Functions of two arguments, and float64, see random samples. Set
TENSORN_ISA to choose the instruction set. The exit status is 1 if a bound is broken.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from accuracy import CASES, Array, Case, errors, samples

BLOCK = 1 << 14  # Stays in the cache, and on one thread.


def sweep(stride: int, part: int, parts: int) -> Iterator[list[Array]]:
    """Yield blocks of float32 values, in order of their bits."""
    steps = np.arange(BLOCK, dtype=np.uint32) * np.uint32(stride)
    for first in range((part - 1) * BLOCK * stride, 1 << 32, parts * BLOCK * stride):
        yield [(steps + np.uint32(first)).view(np.float32)]


def draw(case: Case, dtype: type, count: int) -> Iterator[list[Array]]:
    """Yield blocks of random arguments."""
    for block in range(-(-count // BLOCK)):
        yield [samples(case, dtype, BLOCK // 4, 2 * block + k) for k in range(case.arity)]


def misrounded(case: Case, blocks: Iterator[list[Array]]) -> Iterator[list[Array]]:
    """Leave out the float32 arguments whose result is the nearest to the truth, as most are."""
    for (x,) in blocks:
        got = np.asarray(case.ours(x))
        with np.errstate(all="ignore"):
            nearest = case.oracle(x.astype(np.float64)).astype(np.float32)
        wrong = (got != nearest) & ~(np.isnan(got) & np.isnan(nearest))
        if wrong.any():
            yield [x[wrong]]


def report(name: str, blocks: Iterator[list[Array]]) -> bool:
    """Print the worst error, and return whether it is within the bound."""
    case, worst, where = CASES[name], -1.0, []
    for arguments in blocks:
        error = errors(case, *arguments)
        at = error.argmax()
        if error[at] > worst:
            worst, where = float(error[at]), [x[at] for x in arguments]
    if not where:
        return True
    verdict = "within" if worst <= case.bound else "BEYOND"
    place = ", ".join(str(x) for x in where)
    print(f"{name:10} {where[0].dtype} {worst:6.3f} ULP, {verdict} {case.bound}, at {place}")
    return worst <= case.bound


def main() -> int:
    """Run the checks that the command line asks for."""
    parser = argparse.ArgumentParser(description="Measure the errors of mathematical functions.")
    parser.add_argument("functions", nargs="*", help="default: all")
    parser.add_argument("--stride", type=int, default=1021, help="between float32 bit patterns")
    parser.add_argument("--part", default="1/1", help="K/N: the Kth of N shares of the patterns")
    parser.add_argument("--samples", type=int, default=100_000, help="random arguments")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(CASES):
        parser.error(f"no such function: {', '.join(sorted(unknown))}")
    part, parts = map(int, options.part.split("/"))
    passed = True
    for name in options.functions or CASES:
        case = CASES[name]
        if case.arity == 1:
            passed &= report(name, misrounded(case, sweep(options.stride, part, parts)))
        else:
            passed &= report(name, draw(case, np.float32, options.samples))
        passed &= report(name, draw(case, np.float64, options.samples))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
