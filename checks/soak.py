"""Makes a million mixed calls, failing ones included, and checks that memory stays flat."""

import contextlib
import itertools
import resource
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import workload

MOST_GROWTH = 256  # KiB: less than a byte for every three calls.


def main() -> None:
    lines = workload.WORKING + workload.FAILING
    calls = itertools.cycle(workload.calls(lines, workload.operands()).values())
    peaks = []
    for done in range(100_000, 1_000_001, 100_000):
        for call in itertools.islice(calls, 100_000):
            with contextlib.suppress(*workload.ERRORS):
                call()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peaks.append(peak // 1024 if sys.platform == "darwin" else peak)
        print(f"{done:>9,} calls: {peaks[-1]:,} KiB at the peak")
    if peaks[-1] - peaks[0] > MOST_GROWTH:
        sys.exit("Memory grew.")


if __name__ == "__main__":
    main()
