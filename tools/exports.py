"""Writes the stubs and exports of the op table's functions and NumPy's names. It needs no build."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent
TABLE = ROOT / "ccore/include/tensorn/op_table.h"
STUBS = ROOT / "tensorn/_core/primitives/map.pyi"
PACKAGE = ROOT / "tensorn/__init__.py"
LATE_NAMES = ROOT / "tensorn/_numpy/__init__.py"
LATE_STUBS = ROOT / "tensorn/_numpy/exports.pyi"
UFUNC_TYPES = {1: "Unary", 2: "Binary"}
MARK = "# The rows of the op table. `make generate` writes these lines.\n"


def functions(table: str) -> dict[str, int]:
    """The arity of each row that has a docstring, in the order that ruff sorts imports."""
    rows = re.findall(r'^TN_OP\((\w+), (\d),[^"]*"(.*)"\)$', table, re.MULTILINE)
    rows.sort(key=lambda row: re.sub(r"\d+", lambda digits: digits[0].zfill(3), row[0]))
    return {name: int(arity) for name, arity, doc in rows if doc}


def late_stubs() -> str:
    """NumPy's names that load on first use, as imports for type checkers."""
    homes = runpy.run_path(str(LATE_NAMES))["HOMES"]
    lines = [f"from {home} import {name} as {name}\n" for name, home in homes.items()]
    return "# `make generate` writes this file.\n# ruff: noqa: I001\n" + "".join(lines)


def texts(table: str) -> dict[Path, str]:
    """What the files hold for the text of an op table."""
    stubs, names = "", ""
    for name, arity in functions(table).items():
        operands = "".join(f"{letter}: ArrayLike, " for letter in "xyz"[:arity])
        plain = f"def {name}({operands}/, out: Out = None) -> Tensor: ...\n"
        stubs += f"{name}: {UFUNC_TYPES[arity]}\n" if arity in UFUNC_TYPES else plain
        names += f"    {name} as {name},\n"
    before, _, after = PACKAGE.read_text("utf-8").partition(MARK)
    statement = f"from tensorn._core.primitives.map import (\n{names}"
    return {
        STUBS: STUBS.read_text("utf-8").partition(MARK)[0] + MARK + stubs,
        PACKAGE: before + MARK + statement + after[after.index(")") :],
        LATE_STUBS: late_stubs(),
    }


if __name__ == "__main__":
    for path, text in texts(TABLE.read_text("utf-8")).items():
        path.write_text(text, "utf-8")
