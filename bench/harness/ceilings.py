"""The machine's limits, and the share of them that a row reaches."""

import json
import math
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import avx2_only
from bench.harness.case import Case
from bench.harness.digest import Digest

Ceilings = dict[str, Any]  # What ceilings.c prints; empty if it could not be built.


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def measure() -> Ceilings:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "ceilings"
        target = "-march=haswell" if avx2_only.is_held() else "-march=native"
        flags = ["-O2", target, "-ffp-contract=fast", "-fopenmp", "-o", str(program)]
        try:
            unheld = os.environ | {"LD_PRELOAD": ""}  # GCC handles the same signal itself.
            source = Path(__file__).with_suffix(".c")
            subprocess.run([os.environ.get("CC", "cc"), source, *flags], check=True, env=unheld)
            pinned = os.environ | {"OMP_PROC_BIND": "true"}
            return dict(
                json.loads(subprocess.check_output([program, str(cpu_count())], env=pinned))
            )
        except (OSError, subprocess.CalledProcessError):
            return {}


def best_of(first: Ceilings, second: Ceilings) -> Ceilings:
    """Other users of a machine can only lower a measurement, so the better one is the truer."""
    if not first or not second or len(first["bandwidth"]) != len(second["bandwidth"]):
        return second or first
    levels = zip(first["bandwidth"], second["bandwidth"], strict=True)
    return {
        "flops": max(first["flops"], second["flops"]),
        "region_seconds": min(first["region_seconds"], second["region_seconds"]),
        "bandwidth": [{key: max(a[key], b[key]) for key in a} for a, b in levels],
    }


def work_of(case: Case, result: Digest) -> dict[str, float]:
    """The bytes that a row must read and write, and its FLOPs, counting float64's twice."""
    count, itemsize = math.prod(result.shape), np.dtype(result.dtype).itemsize
    read = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in case.inputs.values())
    terms = eval(case.terms or "0", dict(case.inputs))
    flops = 2 * count * terms * max(itemsize // 4, 1)
    return {"read": read, "written": count * itemsize, "flops": flops}


def least_seconds(work: dict[str, float], ceilings: Ceilings) -> float:
    """The time that the slower of memory and arithmetic allows, at this size of working set."""
    moved = work["read"] + work["written"]
    levels = ceilings["bandwidth"]
    level = next((x for x in reversed(levels) if x["bytes"] <= moved), levels[0])
    rate = max(level["read"], level["copy"]) if 4 * work["written"] > moved else level["read"]
    return float(max(moved / rate, work["flops"] / ceilings["flops"]))


def describe(ceilings: Ceilings) -> str:
    levels = ceilings["bandwidth"]
    cached = min(levels, key=lambda level: abs(level["bytes"] - 2**22))
    return (
        f"{ceilings['flops'] / 1e9:.0f} GFLOP/s in float32; copying moves "
        f"{cached['copy'] / 1e9:.0f} GB/s within {cached['bytes'] >> 20} MiB and "
        f"{levels[-1]['copy'] / 1e9:.0f} GB/s within {levels[-1]['bytes'] >> 20} MiB; "
        f"a parallel region takes {ceilings['region_seconds'] * 1e6:.1f} µs"
    )
