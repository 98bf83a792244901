"""Makes docs/api.md from the docstrings. `make generate` runs this."""

import __future__

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

import tensorn
from tensorn._numpy import HOMES

PAGE = Path(__file__).parent.parent / "docs" / "api.md"

MODULES = [
    "tensorn",
    "tensorn.linalg",
    "tensorn.fft",
    "tensorn.optim",
    "tensorn.random",
    "tensorn.cuda",
    "tensorn.io.codec",
    "tensorn.dask",
]

# A heading, and the modules whose functions go under it.
TOPICS = {
    "Classes": "",
    "Making tensors": "_array.creation _core.dispatch _core.primitives.writes _interop.images",
    "Elementwise functions": "_core.primitives.map _array.elementwise",
    "Reductions": "_core.primitives.reduce",
    "Views and shapes": "_core.primitives.views _array.shaping _array.tiling _array.padding",
    "Selecting and sorting": "_array.selection _array.sets _array.sorting _core.primitives.sort",
    "Along an axis": "_core.primitives.rows _core.layers.training _layers.index_add",
    "Products and layers": "_core.primitives.gemm _core.layers.conv _layers.volumes "
    "_core.layers.attention _layers.linear_attention _core.layers.packing _layers.backend",
    "Quantised weights": "_layers.quantized",
    "Signals, resizing and sampling": "_layers.windows fft._stft _layers.interpolate "
    "_layers.multinomial",
    "Fusion": "_transforms.fusion",
    "Gradients": "_transforms.grad.functions _transforms.grad.checkpoint _transforms.grad.custom",
    "Files": "io._files",
    "Dtypes": "_array.dtypes _core.operands",
    "Settings and inspection": "_config _core.memory",
    "From NumPy": "",
    "Constants": "",
}
TOPIC_OF = {f"tensorn.{part}": topic for topic, parts in TOPICS.items() for part in parts.split()}
TOPIC_OF["tensorn"] = "Products and layers"  # `pack`, whose pickles name the public place.

HEAD = """# API reference

<!-- Made from the docstrings by `make generate`. -->

`import tensorn as tn`. Where this page is silent, the Python Array API standard decides, then
NumPy 2; for layers, `torch.nn.functional` does, with `axis` for `dim`. Names that start with `_`
are private. The [guide](guide.md) is the place to start.
"""


def signature(function: Any, method: bool = False) -> str:
    """The parameters and their defaults, without annotations or a method's own object."""
    try:
        found = inspect.signature(function)
    except ValueError:  # An exception's class.
        return ""
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    if method and parameters and parameters[0].name in ("self", "x"):
        del parameters[0]
    text = str(found.replace(parameters=parameters, return_annotation=found.empty))
    return text.replace("=Ellipsis", "=...")


def is_ours(value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", "").startswith("tensorn")


def members(cls: type) -> dict[str, Any]:
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    if cls.__base__ is tensorn.random.Generator:  # That class has its own entry.
        names = set(vars(cls))
    names |= set(getattr(cls, "__dataclass_fields__", ()))
    public = [name for name in names if name[0] != "_"]
    return {name: getattr(cls, name, None) for name in sorted(public)}


def read_functions(path: Path) -> dict[str, Any]:
    """Stand-ins for the public functions of a file, with their signatures and docstrings."""
    tree = ast.parse(path.read_text("utf-8"))
    found: dict[str, Any] = {}
    tree.body = [f for f in tree.body if isinstance(f, ast.FunctionDef) and f.name[0] != "_"]
    code = compile(tree, path, "exec", __future__.annotations.compiler_flag)
    exec(code, {"__name__": "tensorn"}, found)
    return found


def exports(module: str) -> dict[str, Any]:
    if module == "tensorn.dask":  # Read without importing, because it needs an extra.
        return read_functions(Path(tensorn.__file__).with_name("dask.py"))
    loaded = import_module(module)
    names = set(loaded.__all__) - set(HOMES if module == "tensorn" else ())
    found = {name: getattr(loaded, name) for name in sorted(names)}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def prose(value: Any) -> str:
    """The docstring, with what Markdown would take for markup escaped."""
    parts = re.split(r"(`[^`]*`|(?:^    .*\n?)+)", inspect.getdoc(value) or "", flags=re.MULTILINE)
    parts[::2] = [re.sub(r"([*<]|\b_)", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def entry(name: str, value: Any) -> str:
    if not inspect.isclass(value):
        call = signature(value, method="." in name) if callable(value) else ""
        return f"**`{name}{call}`**: {prose(value)}"
    shown = members(value)
    described = [
        key for key in shown if callable(shown[key]) or inspect.isdatadescriptor(shown[key])
    ]
    fields = ", ".join(f"`{key}`" for key in shown if key not in described)
    parts = [f"### {name}", f"**`{name}{signature(value)}`**: {prose(value)}"]
    parts += [f"Fields: {fields}."] if fields else []
    return "\n\n".join(parts + [entry(f"{name}.{key}", shown[key]) for key in described])


def topic_of(module: str, value: Any) -> str:
    if module != "tensorn":
        return module
    if not is_ours(value):
        return "Constants"
    return "Classes" if inspect.isclass(value) else TOPIC_OF[value.__module__]


def page() -> str:
    sections: dict[str, list[str]] = {topic: [] for topic in [*TOPICS, *MODULES[1:]]}
    for module in MODULES:
        found = exports(module)
        for name, value in found.items():
            section, own_name = sections[topic_of(module, value)], getattr(value, "__name__", name)
            if not is_ours(value) or inspect.ismethod(value):
                section.append(f"`{name}`")
            elif own_name != name and found.get(own_name) is value:
                section.append(f"**`{name}`** is `{own_name}`.")
            else:
                section.append(entry(name, value))
    sections["From NumPy"] = [
        "These follow NumPy; see [NumPy programs](numpy.md).",
        textwrap.fill(", ".join(f"`{name}`" for name in sorted(HOMES)) + ".", 100),
    ]
    sections["Constants"] = [", ".join(sections["Constants"]) + "."]
    links = [
        f"- [{topic}](#{re.sub('[.,]', '', topic).lower().replace(' ', '-')})" for topic in sections
    ]
    body = [text for topic, entries in sections.items() for text in (f"## {topic}", *entries)]
    return "\n\n".join([HEAD.strip(), "\n".join(links), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
