"""Everything that users may depend on, one promise on a line.

`python tests/public_names.py` rewrites public_names.txt and docs/api.md.
"""

import __future__

import argparse
import ast
import inspect
import re
from importlib import import_module
from pathlib import Path
from types import MethodDescriptorType, WrapperDescriptorType

import tensorn
from tensorn._cli import _parser

ROOT = Path(__file__).parent.parent
LIST = ROOT / "tests" / "public_names.txt"
MODULES = [
    "tensorn",
    "tensorn.linalg",
    "tensorn.fft",
    "tensorn.cuda",
    "tensorn.io.codec",
    "tensorn.dask",
]

SLOTS = (MethodDescriptorType, WrapperDescriptorType)  # Their signatures are Python's.

# Python and Cython put these in a class, and differ between their versions.
INCIDENTAL = re.compile(
    r"__(annotat\w+|abstractmethods|(release_)?buffer|dataclass\w+|dict|doc|firstlineno|getnewargs|init|match_args"
    r"|module|new|orig_bases|parameters|pyx\w+|reduce\w*|replace|[gs]etstate\w*|slots|slotnames"
    r"|static_attributes|vectorcalloffset|weakref)__"
)


def signature(function, method=False):
    """The parameters and their defaults, without annotations or a method's own object."""
    try:
        found = inspect.signature(function)
    except ValueError:  # An exception's class.
        return ""
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    if method and parameters and parameters[0].name in ("self", "x"):
        del parameters[0]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def is_ours(value):
    return callable(value) and getattr(value, "__module__", "").startswith("tensorn")


def members(cls):
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    names |= set(getattr(cls, "__dataclass_fields__", ()))
    public = [name for name in names if name[0] != "_" or name.endswith("__")]
    return {name: getattr(cls, name, None) for name in sorted(public) if not INCIDENTAL.match(name)}


def read_functions(path):
    """Stand-ins for the public functions of a file, with their signatures and docstrings."""
    tree, found = ast.parse(path.read_text("utf-8")), {}
    tree.body = [f for f in tree.body if isinstance(f, ast.FunctionDef) and f.name[0] != "_"]
    code = compile(tree, path, "exec", __future__.annotations.compiler_flag)
    exec(code, {"__name__": "tensorn"}, found)
    return found


def exports(module):
    if module == "tensorn.dask":  # Read without importing, because it needs an extra.
        return read_functions(Path(tensorn.__file__).with_name("dask.py"))
    module = import_module(module)
    found = {name: getattr(module, name) for name in sorted(module.__all__)}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def python_promises():
    for module in MODULES:
        for name, value in exports(module).items():
            yield f"{module}.{name}{signature(value) if is_ours(value) else ''}"
            if inspect.isclass(value):
                for member, found in members(value).items():
                    own = callable(found) and not isinstance(found, SLOTS)
                    yield f"{module}.{name}.{member}{signature(found, True) if own else ''}"


def command_promises(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_promises(command)
        else:
            choices = "|".join(action.choices or ())
            words = action.option_strings or [action.dest.upper()]
            yield " ".join([parser.prog, *words, choices]).strip()


def c_promises():
    """Declarations, public macros, and the lists whose order gives constants their values."""
    for header in sorted((ROOT / "ccore/include/tensorn").glob("*.h")):
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL).replace("\\\n", "")
        patterns = [
            r"^TN_API [^;]*;",
            r"^typedef [^;{]*(?:\{.*?\} tn_\w+)?;",
            r"^static inline [^{]*",
            r"^#define TN_(?!API)\w*[A-Z\d](?:\([^)]*\)| \w+$)",
            r"^TN_OP\(\w+",
            r"X\(TN_\w+, \w+",
        ]
        for found in re.findall("|".join(patterns), text, re.MULTILINE | re.DOTALL):
            yield f"{header.name}: {' '.join(found.split())}"


def listing():
    lines = [*python_promises(), *command_promises(_parser()), *c_promises()]
    return "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    import reference

    LIST.write_text(listing(), "utf-8")
    reference.PAGE.write_text(reference.page(), "utf-8")
