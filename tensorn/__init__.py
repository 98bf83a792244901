"""A small, fast tensor library for arrays and model weights."""

from tensorn._config import show_config
from tensorn._core.functions import *
from tensorn._core.functions import concat, negative, pow
from tensorn._core.memory import (
    Device,
    MemoryPool,
    Storage,
    default_pool,
    get_num_threads,
    set_num_threads,
)
from tensorn._core.tensor import (
    Tensor,
    all,
    any,
    argmax,
    argmin,
    asarray,
    astype,
    broadcast_to,
    clip,
    empty,
    from_dlpack,
    from_pool,
    logsumexp,
    max,
    mean,
    min,
    prod,
    reshape,
    squeeze,
    std,
    sum,
    swapaxes,
    transpose,
    var,
    zeros,
)
from tensorn._creation import *
from tensorn._desc import TensorDesc
from tensorn._dtypes import *
from tensorn._elementwise import *
from tensorn._files import *
from tensorn._fusion import fuse
from tensorn._products import *
from tensorn._rows import *
from tensorn._shaping import *
from tensorn._standard import *

__version__ = "0.1.0"

concatenate = concat
negate = negative
power = pow
stddev = std

__all__ = [name for name in dir() if not name.startswith("_")]


def __getattr__(name: str) -> object:
    """Load a submodule on first use, which keeps the import short."""
    if name in ("dask", "fft", "io", "linalg"):
        return __import__(f"tensorn.{name}", fromlist=[name])
    raise AttributeError(f"module 'tensorn' has no attribute {name!r}")
