"""The .pyi files, against the modules that were built."""

import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.once

CONFIG = """
[mypy]
ignore_errors = True
ignore_missing_imports = True
[mypy-dask.*]
follow_imports = skip
"""
# What Cython adds, the C library, modules without stubs, a protocol that Python 3.11 hides, and a
# method whose parameter stubtest wants under two names.
ALLOWED = r"""
.*\.__(test|pyx_capi)__
.*\.libtensorn
.*\.einsum_plan\..*
.*\.grad\.(conversions|graph|steps|tape)\..*
.*\.__(release_)?buffer__
.*\.__class_getitem__
"""


def test_stubs_are_true(tmp_path):
    config, allowed = tmp_path / "mypy.ini", tmp_path / "allowed.txt"
    config.write_text(CONFIG)
    allowed.write_text(ALLOWED)
    command = [sys.executable, "-m", "mypy.stubtest", "tensorn._core", "tensorn._transforms"]
    command += ["tensorn.linalg._lapack", "--concise"]
    command += ["--mypy-config-file", config, "--allowlist", allowed, "--ignore-unused-allowlist"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
