"""Times tensorn against NumPy and PyTorch, each in its own process with its default threads.

Results are compared first. The libraries then take turns, and a time is the best of all rounds.
The exit status is 1 if a result is wrong or a library fails, whatever the times.

  python -m bench                        everything
  python -m bench tiny classic/exp       a group, and a row of another
  python -m bench -qr 'large/*axis*'     quickly, against the peers' stored times
  python -m bench sharing startup        two of the studies
"""

import argparse
import os
import signal
import sys
from contextlib import closing
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from bench.cases import CASES, CPU_GROUPS, GPU_GROUPS, GROUPS
from bench.cases.studies import STUDIES
from bench.harness import avx2_only, ceilings
from bench.harness.case import BACKENDS, OURS, Case
from bench.harness.runner import Runner
from bench.harness.session import Missing
from bench.harness.worker import Failed
from bench.report import chart, results, tables
from bench.report.results import Results


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, flag = result.add_argument, "store_true"
    add("filters", nargs="*", help="a group, a study, or part of a group/row; * matches anything")
    add("-l", "--list", action=flag, help="name the rows and stop")
    add("-q", "--quick", action=flag, help="fewer and shorter rounds; no ceilings or back ends")
    add("-r", "--reuse", action=flag, help="take a peer's time from its last run, if it had one")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="on cuda, CuPy replaces NumPy")
    add("--no-torch", action=flag, help="leave PyTorch out")
    add("--compile", action=flag, help="also time torch.compile, which needs a C++ compiler")
    add("--odd", action=flag, help="change every long axis to a nearby odd length")
    add("--avx2", action=flag, help="hide AVX-512 from every library, on x86-64 Linux")
    add("--json", type=Path, metavar="FILE", help="add the results to this file")
    add("--chart", type=Path, metavar="FILE", help="draw the results, and those of --json, as SVG")
    add("--compare", type=Path, metavar="FILE", help="show our times beside an earlier --json")
    return result


def matches(case: Case, pattern: str) -> bool:
    whole = pattern in GROUPS or pattern in STUDIES
    return case.group == pattern if whole else fnmatch(case.key, f"*{pattern}*")


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    cases = [case for case in CASES if any(matches(case, p) for p in options.filters or ["*"])]
    if options.device == "cuda":  # Large is ten times larger there.
        cases = [c.resized(lambda n: n * 25 // 8) if c.group == "large" else c for c in cases]
    elsewhere = CPU_GROUPS if options.device == "cuda" else GPU_GROUPS
    cases = [case for case in cases if case.group not in elsewhere]
    return [case.resized(lambda n: n * 15 // 16 | 1) for case in cases] if options.odd else cases


def chosen_libraries(options: argparse.Namespace) -> list[str]:
    libraries = [OURS, "cupy"]
    if options.device == "cpu":
        libraries = [OURS, "numpy", "numexpr", "onnxruntime", "openvino"]
        libraries += () if options.quick else BACKENDS
    return libraries + ["torch"] * (not options.no_torch) + ["compile"] * options.compile


def measure(
    run: Results, cases: list[Case], studies: list[str], options: argparse.Namespace
) -> bool:
    """Fills `run`, and returns whether it got to the end."""
    rounds, seconds = (3, 0.015) if options.quick else (7, 0.04)
    runner = Runner(chosen_libraries(options), rounds, seconds, options.reuse, options.device)
    with tqdm(total=len(cases) + len(studies), leave=False, disable=None, unit="row") as progress:
        try:
            with closing(runner):
                for _, group in groupby(cases, lambda case: case.group):
                    if options.device == "cpu" and not options.quick:
                        run["ceilings"] = ceilings.best_of(run["ceilings"], ceilings.measure())
                    for case in group:
                        progress.set_description(case.key)
                        results.add_row(run, runner.run(case))
                        progress.update()
            for name in studies:
                progress.set_description(name)
                run["studies"][name] = STUDIES[name]()
                progress.update()
        except (KeyboardInterrupt, Missing, Failed) as cause:
            progress.write(f"Stopped at {progress.desc} {cause}", sys.stderr)
            return False
    return True


def main() -> int:
    options = parser().parse_args()
    for pattern in options.filters:
        if pattern not in STUDIES and not any(matches(case, pattern) for case in CASES):
            parser().error(f"no row matches {pattern!r}; --list names them")
    cases = chosen_cases(options)
    everything = not options.filters and options.device == "cpu" and not options.no_torch
    studies = [name for name in STUDIES if everything or name in options.filters]
    if options.list:
        print("\n".join([*(case.key for case in cases), *studies]))
        return 0

    os.environ.pop("OPENBLAS_CORETYPE", None)  # It would hold every library to older kernels.
    if options.avx2:
        avx2_only.hold_children()
    run = results.start(options.device, options.odd)
    stored, earlier, path = run, None, options.compare
    try:
        earlier = results.load(path) if path else None
        if (path := options.json) and path.exists():
            stored = results.merged(results.load(path), run)
    except (OSError, ValueError) as error:
        parser().error(f"cannot use {path} as an earlier --json: {error}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no stopped process behind.
    finished = measure(run, cases, studies, options)
    stored = results.merged(stored, run)
    print(tables.text(run | {"ceilings": stored["ceilings"]}, earlier))
    if options.json:
        results.save(stored, options.json)
    if options.chart:
        options.chart.write_text(chart.svg(stored))
    return int(not finished or any(record["error"] for record in run["rows"].values()))


if __name__ == "__main__":
    sys.exit(main())
