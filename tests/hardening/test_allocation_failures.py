"""Whichever allocation fails, a call raises MemoryError or is right, and leaks nothing."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="replaces glibc's malloc"),
    pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="another library is preloaded"),
]


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    path = tmp_path_factory.mktemp("malloc") / "failing_malloc.so"
    flags = ["-O1", "-shared", "-fPIC", "-o", path]
    subprocess.run(["cc", *flags, HERE / "failing_malloc.c", "-ldl"], check=True)
    return str(path)


@pytest.mark.parametrize(("where", "side"), [("c", 6), ("c", 150), ("python", 6)])
def test_each_allocation_fails_in_turn(preload, where, side):
    if where == "python":
        pytest.importorskip("_testcapi")
    command = [sys.executable, HERE / "fail_allocations.py", where, str(side)]
    env = os.environ | {"LD_PRELOAD": preload, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
    assert done.returncode == 0, done.stderr
    *faults, refusals = done.stdout.splitlines()
    assert faults == []
    assert int(refusals) > 100
