"""Finds OpenBLAS without importing its package, which would load it with global symbols."""

import os
from importlib.util import find_spec


def find_library() -> str | None:
    """Return the path of scipy-openblas32's shared library, or None if it is not installed."""
    try:
        spec = find_spec("scipy_openblas32")
        for package in (spec and spec.submodule_search_locations) or ():
            folder = os.path.join(package, "lib")
            for name in sorted(os.listdir(folder)):
                if name.startswith("libscipy_openblas") and name.endswith((".so", ".dylib")):
                    return os.path.join(folder, name)
    except (ImportError, OSError, ValueError):
        pass
    return None
