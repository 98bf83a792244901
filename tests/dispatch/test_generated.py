"""What follows from the op table and the docstrings is current. `make generate` writes it."""

import difflib
import runpy
from pathlib import Path

import pytest
from support import ROOT

import tensorn as tn
from tensorn._core.primitives import map as table

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(not (ROOT / "tensorn").is_dir(), reason="needs the sources"),
]


def tool(name: str) -> dict:
    return runpy.run_path(str(ROOT / "tools" / f"{name}.py"))


def assert_current(path: Path, text: str) -> None:
    lines = difflib.unified_diff(path.read_text("utf-8").splitlines(), text.splitlines(), n=0)
    changes = "\n".join(list(lines)[2:])
    assert not changes, f"{path} is out of date; run `make generate`.\n{changes}"


def test_the_stubs_and_exports_are_current() -> None:
    exports = tool("exports")
    rows = exports["TABLE"].read_text("utf-8")
    for path, text in exports["texts"](rows).items():
        assert_current(path, text)
    assert all(getattr(tn, name) is getattr(table, name) for name in exports["functions"](rows))


def test_a_new_row_gets_its_stub_and_export() -> None:
    exports = tool("exports")
    row = 'TN_OP(softsign, 1, FLOAT, 3, NO, NO,\n      DO(x / (K(1) + F(abs)(x))), NO, "Soft.")\n'
    stubs, package, _ = exports["texts"](exports["TABLE"].read_text("utf-8") + row).values()
    assert "softsign: Unary\n" in stubs
    assert "    sinh as sinh,\n    softsign as softsign,\n" in package


def test_the_reference_is_current() -> None:
    reference = tool("reference")
    assert_current(reference["PAGE"], reference["page"]())
