"""The manual's examples run as they stand, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import ROOT

pytestmark = pytest.mark.once

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def output_of(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_examples():
    """The CUDA page also runs under --device, whose driver a child process inherits."""
    for page in PAGES:
        if blocks(page, "python"):
            yield pytest.param(page, marks=[pytest.mark.any_device] * (page == "cuda.md"))


@pytest.mark.parametrize("page", list(with_examples()))
def test_python_examples_run_in_order(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    needed = set(re.findall(r"^\s*(?:import|from) (\w+)", code, re.M))
    needed |= set(re.findall(r"tensorn\.(dask)", code))
    if missing := [name for name in needed if not find_spec(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    (tmp_path / "examples.py").write_text(code, "utf-8")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output_of([sys.executable, "examples.py"], cwd=tmp_path, env=env)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", PAGES[page].read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", text)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="another library is preloaded")
def test_the_c_program_builds_against_the_installed_library(tmp_path):
    output_of(["make", "-s", "-C", ROOT / "ccore", "install", f"PREFIX={tmp_path}"])
    (program,), (printed,) = blocks("c-api.md", "c"), blocks("c-api.md", "text")
    (tmp_path / "layer.c").write_text(program)
    env = os.environ | {"PREFIX": str(tmp_path)}
    commands = blocks("c-api.md", "sh")[-1]
    assert output_of(["sh", "-ec", commands], cwd=tmp_path, env=env) == printed
