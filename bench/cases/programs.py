"""NPBench's programs, with only their import changed, and tensors for arrays.

NPBENCH names a checkout of github.com/spcl/npbench, whose code this runs. What a program returns
and what it writes are compared first, within NPBench's tolerances. A time is the best of several
runs on fresh arguments.
"""

import json
import os
import re
import runpy
import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.case import OURS
from bench.harness.table import Table, duration
from bench.harness.timing import best_in_turns, elapsed, samples
from bench.harness.worker import Failed, Worker
from bench.report.targets import FLOORS, MOST_FOR_A_ROW

SIZE, ROUNDS, ROUND_SECONDS = "S", 7, 0.08
IMPORT = re.compile(r"^import numpy as np$", re.MULTILINE)


class Program:
    """One of NPBench's programs in one library, with its arguments."""

    def __init__(self, location: str, library: str) -> None:
        description = Path(location)
        self.info = info = json.loads(description.read_text())["benchmark"]
        folder = description.parent.parent / "npbench/benchmarks" / info["relative_path"]
        path = folder / f"{info['module_name']}_numpy.py"
        source, count = IMPORT.subn(f"import {library} as np", path.read_text())
        if count != 1:
            raise ValueError(f"{path} does not import NumPy as expected")
        names: dict[str, Any] = {}
        exec(compile(source, path, "exec"), names)
        self.function: Callable[..., Any] = names[info["func_name"]]
        self.xp, values = import_module(library), dict(info["parameters"][SIZE])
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

    def seconds(self) -> float:
        return min(samples(partial(elapsed, self.call), ROUND_SECONDS, before=self.prepare))


def check(description: Path, got: dict[str, Any], want: dict[str, Any]) -> None:
    info, op = json.loads(description.read_text())["benchmark"], description.stem
    if got.keys() != want.keys():
        raise Failed(f"{op} gave {', '.join(got)}, not {', '.join(want)}")
    rtol, atol = info.get("rtol", 1e-5), info.get("atol", 1e-8)
    for name, theirs in want.items():
        ours = got[name]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise Failed(f"{op}: {name} is {ours.dtype} {ours.shape}, unlike NumPy's")
        if not np.allclose(ours, theirs, rtol, atol, equal_nan=True):
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            if not error < info.get("norm_error", 1e-5):
                raise Failed(f"{op}: {name} has a relative error of {error:.2g}")


def times_of(description: Path, workers: list[Worker]) -> dict[str, float]:
    answers = []
    for worker in workers:
        load = f"program = Program({str(description)!r}, {worker.library!r})"
        worker.call("execute", f"from {__name__} import Program; {load}")
        answers.append(worker.call("evaluate", "program.results()"))
    check(description, *answers)
    timers = {each.library: partial(each.call, "evaluate", "program.seconds()") for each in workers}
    return best_in_turns(timers, ROUNDS)


def programs() -> Table:
    if not (checkout := os.environ.get("NPBENCH")):
        return [["programs"], ["Not measured: set NPBENCH to a checkout of NPBench."]]
    if not (descriptions := sorted(Path(checkout).glob("bench_info/*.json"))):
        raise Failed(f"{checkout} has no programs in bench_info/")
    table, ratios = [["programs", "numpy", OURS, "ratio", "note"]], []
    with closing(Worker(OURS)) as ours, closing(Worker("numpy")) as theirs:
        for description in descriptions:
            times = times_of(description, [ours, theirs])
            ratios.append(ratio := times["numpy"] / times[OURS])
            note = f"under the floor of {FLOORS['cpu']}" if ratio < FLOORS["cpu"] else ""
            shown = duration(times["numpy"]), duration(times[OURS]), f"{ratio:.2f}"
            table.append([description.stem, *shown, note])
    mean = statistics.geometric_mean(min(ratio, MOST_FOR_A_ROW) for ratio in ratios)
    return [*table, [f"geometric mean of {len(ratios)}", "", "", f"{mean:.2f}", ""]]
