"""Holding every library to AVX2, on a CPU that has more."""

import os
import subprocess
from pathlib import Path

LIBRARY = Path(__file__).parents[2] / "build" / "avx2_only.so"


def hold_children() -> None:
    """From now on, the processes that this one starts see a CPU with only AVX2."""
    LIBRARY.parent.mkdir(exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-O1", "-shared", "-fPIC", source, "-o", LIBRARY], check=True)
    os.environ["LD_PRELOAD"] = str(LIBRARY)


def is_held() -> bool:
    return os.environ.get("LD_PRELOAD") == str(LIBRARY)
