"""The table of results, and the same as JSON."""

import functools
import os
import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.case import EXTRAS, OURS, PEERS
from bench.cases import CASES, FLOORS, TARGETS
from bench.runner import Row, version


@functools.cache
def cpu_info(key: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def machine() -> str:
    return f"{cpu_info('model name') or platform.machine()}, {os.cpu_count()} CPUs"


def is_under_floor(row: Row) -> bool:
    if row.ratio is None or (row.case.amx and "amx_tile" in cpu_info("flags")):
        return False
    return row.ratio < FLOORS[row.case.group]


def by_group(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = {group: [row for row in rows if row.case.group == group] for group in FLOORS}
    return {group: members for group, members in groups.items() if members}


def summary(group: str, rows: Sequence[Row]) -> dict[str, Any]:
    ratios = [row.ratio for row in rows if row.ratio is not None]
    return {
        "mean": statistics.geometric_mean(ratios) if ratios else None,
        "target": TARGETS.get(group, 1),
        "measured": len(ratios),
        "rows": sum(case.group == group for case in CASES),
    }


def libraries_in(rows: Sequence[Row]) -> list[str]:
    return [name for name in (*EXTRAS, *PEERS, OURS) if any(name in row.seconds for row in rows)]


def as_json(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "machine": machine(),
        "versions": {name: version(name) for name in libraries_in(rows)},
        "groups": {group: summary(group, members) for group, members in by_group(rows).items()},
        "rows": {
            row.case.key: {
                "shapes": [x.shape for x in row.case.inputs.values()],
                "seconds": row.seconds,
                "ratio": row.ratio,
                "under_floor": is_under_floor(row),
                "missing": row.missing,
                "error": row.error,
            }
            for row in rows
        },
    }


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def remarks(row: Row, earlier: Mapping[str, Any]) -> Iterator[str]:
    before = earlier.get(row.case.key)
    shapes = [list(x.shape) for x in row.case.inputs.values()]
    if before and before["shapes"] == shapes and OURS in before["seconds"].keys() & row.seconds:
        was = before["seconds"][OURS]
        yield f"was {duration(was)} ({row.seconds[OURS] / was - 1:+.0%})"
    if is_under_floor(row):
        yield f"UNDER THE FLOOR of {FLOORS[row.case.group]}"
    if row.missing:
        yield f"missing ({row.missing})"
    if row.error:
        yield f"ERROR {row.error}"


def table(rows: Sequence[Row], earlier: Mapping[str, Any]) -> Iterator[str]:
    """The lines of the report. `earlier` holds the rows of another run's JSON, or nothing."""
    yield f"{machine()}. Ratio: the faster of NumPy's and PyTorch's times over tensorn's."
    for group, members in by_group(rows).items():
        libraries = libraries_in(members)
        yield ""
        yield f"{group:<26}{'shape':<14}{''.join(f'{n:>10}' for n in libraries)}{'ratio':>8}"
        for row in members:
            shape = next(("x".join(map(str, x.shape)) for x in row.case.inputs.values()), "")
            times = "".join(f"{duration(row.seconds.get(name)):>10}" for name in libraries)
            ratio = "-" if row.ratio is None else f"{row.ratio:.2f}"
            notes = "; ".join(remarks(row, earlier))
            yield f"  {row.case.name:<24}{shape:<14}{times}{ratio:>8}  {notes}".rstrip()
        figures = summary(group, members)
        if figures["mean"] is not None:
            verdict = "meets" if figures["mean"] >= figures["target"] else "MISSES"
            yield (
                f"  geometric mean {figures['mean']:.2f} over {figures['measured']} of "
                f"{figures['rows']} rows: {verdict} the target of {figures['target']}"
            )
