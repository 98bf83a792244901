"""File formats. `tensorn.load`, `save` and `open` reach them all; `codec` also works on streams."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

__all__ = ["codec"]


def __getattr__(name: str) -> _ModuleType:
    if name in __all__:
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
