"""Every family of kernels compiles to cubins in every dtype, for an old, a usual and a new GPU.

With --cases 0 each kernel is compiled for all three. Otherwise they take turns, and a call that
many dtypes share is made in float32, bfloat16 and a fifth of the others.
"""

from functools import cache

import pytest
from support import CASES, DTYPES, ROOT, run_python

pytestmark = pytest.mark.needs_double

ARCHITECTURES = ["75", "90", "120"]


@cache
def compiled_files(dtype):
    arguments = [dtype, *["rotate"] * bool(CASES), *ARCHITECTURES]
    code = f"import dry_run; dry_run.main(*{arguments})"
    paths = [ROOT, ROOT / "tests", ROOT / "tests/cuda"]
    return set(run_python(code, timeout=900, PYTHONPATH=":".join(map(str, paths))).split())


@pytest.mark.parametrize("dtype", DTYPES)
def test_kernels_compile(dtype):
    always = {"map/map.cu", "reduce/reduce.cu", "index/gather.cu", "rows/scan.cu", "gemm/dots.cu"}
    assert compiled_files(dtype) & always if CASES else compiled_files(dtype) >= always


def test_no_file_of_kernels_is_left_out():
    files = {path.relative_to(ROOT / "cuda").as_posix() for path in ROOT.glob("cuda/**/*.cu")}
    assert set().union(*map(compiled_files, ["float32", "bfloat16", "float64"])) == files
