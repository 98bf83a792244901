"""A run as plain data: what --json stores, and what every table and the chart are made from."""

import functools
import json
import platform
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.cases import CASES, GROUPS
from bench.harness import avx2_only, ceilings
from bench.harness.case import EXTRAS, OURS, PEERS
from bench.harness.runner import Row, version
from bench.report.targets import FLOORS, FLOORS_OF_GROUPS, MOST_FOR_A_ROW, TARGETS

Results = dict[str, Any]
Record = dict[str, Any]  # One row.
HELD = " held to AVX2"


@functools.cache
def cpu_info(key: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def gpu_name() -> str:
    ask = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return "{} (driver {})".format(*subprocess.check_output(ask, text=True).strip().split(", "))
    except (OSError, subprocess.CalledProcessError):
        return "A GPU"


def start(device: str, odd: bool) -> Results:
    flags = cpu_info("flags").split()
    vectors = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
    vectors = HELD if avx2_only.is_held() else vectors
    name = cpu_info("model name") or platform.machine()
    host = f"{name}{vectors}, {ceilings.cpu_count()} CPUs"
    return {
        "machine": f"{gpu_name()} beside {host}" if device == "cuda" else host,
        "device": device,
        "odd": odd,
        "versions": {},
        "ceilings": {},
        "rows": {},
        "studies": {},
    }


def load(path: Path) -> Results:
    results = json.loads(path.read_text())
    if not isinstance(results, dict) or results.keys() != start("cpu", False).keys():
        raise ValueError("it holds something else")
    return results


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def add_row(results: Results, row: Row) -> None:
    results["versions"] |= {name: version(name) for name in row.seconds}
    results["rows"][row.case.key] = {
        "shapes": [list(x.shape) for x in row.case.inputs.values()],
        "seconds": {name: float(f"{time:.4g}") for name, time in row.seconds.items()},
        "ratio": row.ratio and round(row.ratio, 3),
        "work": row.work,
        "has_floor": not (row.case.amx and "amx_tile" in cpu_info("flags")),
        "missing": row.missing,
        "error": row.error,
    }


def merged(earlier: Results, later: Results) -> Results:
    """Both runs' rows, the later one's where they share a name."""
    if any(earlier[key] != later[key] for key in ("machine", "device", "odd")):
        raise ValueError("it is of another machine, device or set of shapes")
    both = {key: earlier[key] | later[key] for key in ("versions", "rows", "studies")}
    return later | both | {"ceilings": ceilings.best_of(earlier["ceilings"], later["ceilings"])}


def by_group(results: Results) -> dict[str, dict[str, Record]]:
    """The records by group and name, in the order of the cases."""
    groups: dict[str, dict[str, Record]] = {group: {} for group in GROUPS}
    for case in CASES:
        if case.key in results["rows"]:
            groups[case.group][case.name] = results["rows"][case.key]
    return {group: records for group, records in groups.items() if records}


def libraries_in(records: Sequence[Record]) -> list[str]:
    return [name for name in (*EXTRAS, *PEERS, OURS) if any(name in r["seconds"] for r in records)]


def target(results: Results, group: str) -> float | None:
    return TARGETS[results["device"]].get(group)


def floor(results: Results, group: str) -> float:
    return FLOORS_OF_GROUPS.get(group, FLOORS[results["device"]])


def share(results: Results, record: Record) -> float | None:
    """The least time that the ceilings allow, over ours."""
    if not (results["ceilings"] and record["work"] and OURS in record["seconds"]):
        return None
    least = ceilings.least_seconds(record["work"], results["ceilings"])
    return least / float(record["seconds"][OURS])


def is_under_floor(results: Results, group: str, record: Record) -> bool:
    """A row at nine tenths of its ceiling has met its floor, whatever the peers do."""
    if not record["ratio"] or not record["has_floor"] or (share(results, record) or 0) >= 0.9:
        return False
    return bool(record["ratio"] < floor(results, group))


def ratios(records: dict[str, Record]) -> list[float]:
    return [record["ratio"] for record in records.values() if record["ratio"]]


def mean(records: dict[str, Record]) -> float | None:
    counted = [min(ratio, MOST_FOR_A_ROW) for ratio in ratios(records)]
    return statistics.geometric_mean(counted) if counted else None
