"""Times NPBench's programs with only their import changed: python -m bench.programs CHECKOUT.

CHECKOUT is a copy of github.com/spcl/npbench, whose code this runs. Each library has its own
process and its default threads, and tensorn's programs get tensors for arrays. What a program
returns and what it writes are compared first, within NPBench's tolerances. A time is the best of
several runs on fresh arguments. A ratio above 1 means that tensorn is faster. The exit status is 1
if a program fails or is wrong, whatever the times.
"""

import argparse
import json
import multiprocessing
import pickle
import re
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.table import duration
from bench.harness.timing import elapsed, samples
from bench.report.targets import FLOORS, MOST_FOR_A_ROW

TARGET = 2
IMPORT = re.compile(r"^import numpy as np$", re.MULTILINE)


class Program:
    """One of NPBench's programs in one library, with its arguments."""

    def __init__(self, description: Path, size: str, library: str) -> None:
        self.info = info = json.loads(description.read_text())["benchmark"]
        folder = description.parent.parent / "npbench/benchmarks" / info["relative_path"]
        path = folder / f"{info['module_name']}_numpy.py"
        source, count = IMPORT.subn(f"import {library} as np", path.read_text())
        if count != 1:
            raise ValueError(f"{path} does not import NumPy as expected")
        names: dict[str, Any] = {}
        exec(compile(source, path, "exec"), names)
        self.function: Callable[..., Any] = names[info["func_name"]]
        self.xp, values = import_module(library), dict(info["parameters"][size])
        if init := info.get("init"):
            make = runpy.run_path(str(folder / f"{info['module_name']}.py"))[init["func_name"]]
            np.random.seed(0)  # Some draw from NumPy's global stream.
            made = make(*(values[name] for name in init["input_args"]))
            outputs = init["output_args"]
            values.update(zip(outputs, made if len(outputs) > 1 else [made], strict=True))
        self.initial = {name: values[name] for name in info["input_args"]}
        self.arguments: dict[str, Any] = {}

    def prepare(self) -> None:
        self.arguments.clear()
        for name, value in self.initial.items():
            self.arguments[name] = self.xp.array(value) if type(value) is np.ndarray else value

    def call(self) -> Any:
        return self.function(*self.arguments.values())

    def results(self) -> dict[str, Any]:
        """What one run returns, and the arguments that it changes."""
        self.prepare()
        returned = self.call()
        parts = returned if type(returned) is tuple else [] if returned is None else [returned]
        found = {f"result {i}": np.asarray(part) for i, part in enumerate(parts)}
        for name, value in self.arguments.items():
            if name in self.info["output_args"] or not np.array_equal(value, self.initial[name]):
                found[name] = np.asarray(value)
        return found

    def check(self, got: dict[str, Any], want: dict[str, Any]) -> None:
        if got.keys() != want.keys():
            raise ValueError(f"gave {', '.join(got)}, not {', '.join(want)}")
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        for name, (ours, theirs) in {key: (got[key], want[key]) for key in want}.items():
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise ValueError(f"{name} is {ours.dtype} {ours.shape}, unlike NumPy's")
            if not np.allclose(ours, theirs, rtol, atol, equal_nan=True):
                error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
                if not error < self.info.get("norm_error", 1e-5):
                    raise ValueError(f"{name} has a relative error of {error:.2g}")


def measure(
    library: str, description: Path, options: argparse.Namespace, answers: Path
) -> float | str:
    """The seconds of a run, or what went wrong. NumPy leaves its answers in a file."""
    try:
        program = Program(description, options.size, library)
        if library == "numpy":
            answers.write_bytes(pickle.dumps(program.results()))
        else:
            program.check(program.results(), pickle.loads(answers.read_bytes()))
        seconds, count = (0.1, 2) if options.quick else (1, 5)
        return min(samples(lambda: elapsed(program.call), seconds, count, program.prepare))
    except Exception as error:
        return f"{library}: {type(error).__name__}: {error}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("filters", nargs="*", help="names of programs; * matches anything")
    parser.add_argument("--size", choices=("S", "M", "L", "paper"), default="S")
    parser.add_argument("-q", "--quick", action="store_true", help="fewer runs of each")
    options = parser.parse_args()
    programs = [
        path
        for path in sorted(options.checkout.glob("bench_info/*.json"))
        if any(fnmatch(path.stem, pattern) for pattern in options.filters or ["*"])
    ]
    if not programs:
        parser.error(f"{options.checkout} has no such programs in bench_info/")

    # One library ends before the other starts, since idle threads spin for a while.
    times: dict[Path, list[float | str]] = {path: [] for path in programs}
    with tempfile.TemporaryDirectory() as folder:
        for library in ("numpy", "tensorn"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                for path in programs:
                    task = (library, path, options, Path(folder, path.stem))
                    times[path].append(pool.apply(measure, task))

    print(f"{'':26}{'tensorn':>10}{'numpy':>10}{'ratio':>8}")
    ratios = []
    for path, (theirs, ours) in times.items():
        if isinstance(theirs, str) or isinstance(ours, str):
            print(f"{path.stem:26}{theirs if isinstance(theirs, str) else ours}")
        else:
            ratios.append(theirs / ours)
            print(f"{path.stem:26}{duration(ours):>10}{duration(theirs):>10}{ratios[-1]:8.2f}")
    print(f"{len(ratios)} of {len(programs)} are right.")
    if ratios:
        mean = statistics.geometric_mean(min(ratio, MOST_FOR_A_ROW) for ratio in ratios)
        slow = sum(ratio < FLOORS["cpu"] for ratio in ratios)
        print(f"Geometric mean {mean:.2f}, for a target of {TARGET}; {slow} under {FLOORS['cpu']}.")
    return int(len(ratios) < len(programs))


if __name__ == "__main__":
    sys.exit(main())
