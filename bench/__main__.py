"""Times tensorn against NumPy and PyTorch, each in its own process with its default threads.

Results are compared first. The libraries then take turns, and a time is the best of all rounds.
The exit status is 1 if a result is wrong or a library fails, whatever the times.

  python -m bench                        everything
  python -m bench tiny classic/exp       a group, and a row of another
  python -m bench -qr 'large/*axis*'     quickly, against the peers' stored times
"""

import argparse
import json
import signal
import sys
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

from tqdm import tqdm

from bench import report
from bench.case import OURS, PEERS, Case
from bench.cases import CASES, FLOORS
from bench.runner import Runner


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, flag = result.add_argument, "store_true"
    add("filters", nargs="*", help="a group, or part of a group/row name; * matches anything")
    add("-l", "--list", action=flag, help="name the rows and stop")
    add("-q", "--quick", action=flag, help="fewer and shorter rounds")
    add("-r", "--reuse", action=flag, help="take a peer's time from its last run, if it had one")
    add("--no-torch", action=flag, help="leave PyTorch out")
    add("--compile", action=flag, help="also time torch.compile, which needs a C++ compiler")
    add("--odd", action=flag, help="change every long axis to a nearby odd length")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    add("--compare", type=Path, metavar="FILE", help="show our times beside an earlier --json")
    return result


def matches(case: Case, pattern: str) -> bool:
    return case.group == pattern if pattern in FLOORS else fnmatch(case.key, f"*{pattern}*")


def main() -> int:
    options = parser().parse_args()
    for pattern in options.filters:
        if not any(matches(case, pattern) for case in CASES):
            parser().error(f"no row matches {pattern!r}; --list names them")
    cases = [case for case in CASES if any(matches(case, p) for p in options.filters or ["*"])]
    if options.list:
        print("\n".join(case.key for case in cases))
        return 0
    if options.odd:
        cases = [case.with_odd_sizes() for case in cases]
    try:
        earlier = json.loads(options.compare.read_text())["rows"] if options.compare else {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser().error(f"{options.compare} is not an earlier --json: {error}")

    libraries = [OURS, *PEERS, "numexpr"]
    if options.no_torch:
        libraries.remove("torch")
    if options.compile:
        libraries.append("compile")
    rounds, round_seconds = (3, 0.015) if options.quick else (7, 0.04)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no stopped process behind.
    rows = []
    with (
        closing(Runner(libraries, rounds, round_seconds, options.reuse)) as runner,
        tqdm(cases, leave=False, disable=None, unit="row") as progress,
    ):
        try:
            for case in progress:
                progress.set_description(case.key)
                rows.append(runner.run(case))
        except KeyboardInterrupt:
            progress.write(f"Interrupted after {len(rows)} of {len(cases)} rows.", sys.stderr)

    print("\n".join(report.table(rows, earlier)))
    if options.json:
        options.json.write_text(json.dumps(report.as_json(rows), indent=1) + "\n")
    return int(len(rows) < len(cases) or any(row.error for row in rows))


if __name__ == "__main__":
    sys.exit(main())
