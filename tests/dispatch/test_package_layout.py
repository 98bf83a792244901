"""The Python package keeps its shape: small folders, and imports that go one way."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from support import ROOT

PACKAGE = ROOT / "tensorn"
pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(not (PACKAGE / "_core/tensor.pyx").exists(), reason="needs the sources"),
]

SOURCES = [p for p in PACKAGE.rglob("*") if p.suffix in (".py", ".pyi", ".pyx", ".pxd", ".pxi")]
STATEMENT = re.compile(
    r"^( *)(?:from ([\w.]+) c?import (\([^)]*\)|.*)|c?import ([\w.]+))", re.MULTILINE
)
# Each of these may import only itself and those that are listed with it.
LAYERS = {
    "_core": set(),
    "_array": {"_core", "_typing"},
    "_numpy": {"_core", "_typing", "_array", "_transforms", ""},  # The last is the package.
    "_layers": {"_core", "_typing", "_array"},
    "_transforms": {"_core", "_typing", "_array", "_layers"},
}


def module_of(path: Path) -> str:
    if path.suffix == ".pxi":
        (path,) = (p for p in path.parent.glob("*.pyx") if f'"{path.name}"' in p.read_text())
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = set(map(module_of, SOURCES))


def imports(path: Path, on_loading: bool = False) -> set[str]:
    """Our modules that a file imports: anywhere, or as it is loaded."""
    text = path.read_text("utf-8")
    found = set() if on_loading else set(re.findall(r'import_module\("([\w.]+)"', text))
    for indent, source, names, plain in STATEMENT.findall(text):
        assert not source.startswith("."), f"{path} has a relative import"
        if not (indent and on_loading):
            parts = [f"{source}.{name}" for name in re.findall(r"(?<!as )\b\w+", names)]
            found |= {part if part in MODULES else source for part in parts if part[-3:] != ".as"}
            found.add(plain)
    return {name for name in found if name.split(".")[0] == "tensorn"} - {module_of(path)}


def test_no_folder_is_crowded() -> None:
    counts = Counter(path.parent for path in SOURCES)
    assert not {str(folder): count for folder, count in counts.items() if count > 30}


def test_few_files_are_included() -> None:
    assert sum(path.suffix == ".pxi" for path in SOURCES) <= 4


def test_there_are_no_star_imports() -> None:
    found = [re.findall(r"(\S+) import \*", path.read_text("utf-8")) for path in SOURCES]
    assert set().union(*found) <= {"tensorn._numpy.exports"}  # Only type checkers follow it.


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_nothing_above_it(layer: str) -> None:
    paths = [p for p in SOURCES if p.is_relative_to(PACKAGE / layer) and p.suffix != ".pyi"]
    used = {(name + ".").split(".")[1] for path in paths for name in imports(path)}
    assert "_core" in used
    assert used - {layer} <= LAYERS[layer]


def test_only_pickles_use_the_paths_of_earlier_releases() -> None:
    used = {name for path in SOURCES for name in imports(path)}
    assert used <= MODULES


def test_imports_form_no_cycle() -> None:
    uses: dict[str, set[str]] = {module: set() for module in MODULES}
    for path in SOURCES:
        if path.suffix != ".pyi":
            uses[module_of(path)] |= imports(path, on_loading=True)
    assert "tensorn._core.dispatch" in uses["tensorn._core.tensor"]
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        pytest.fail(f"each is imported by the next: {error.args[1]}", pytrace=False)


def test_the_hooks_are_those_that_the_core_uses() -> None:
    from tensorn._core.hooks import above
    from tensorn._hooks import _PLACES

    core = "".join(p.read_text("utf-8") for p in SOURCES if p.is_relative_to(PACKAGE / "_core"))
    assert set(re.findall(r"(?<!`)\babove\.(\w+)", core)) == set(_PLACES)
    assert all(callable(getattr(above, name)) for name in _PLACES)
