"""The rules for gradients, one module for each family. Importing this gives them to the primitives.

The rules of `linalg`, `fft` and `convolve` are with those, which load on first use.
"""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
