"""A small, fast tensor library for arrays and model weights."""

from typing import TYPE_CHECKING

from tensorn._config import show_config as show_config
from tensorn._core.functions import *
from tensorn._core.functions import concat, negative, pow
from tensorn._core.memory import (
    Device as Device,
    MemoryPool as MemoryPool,
    Storage as Storage,
    default_pool as default_pool,
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from tensorn._core.tensor import (
    Tensor as Tensor,
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    asarray as asarray,
    astype as astype,
    broadcast_to as broadcast_to,
    clip as clip,
    empty as empty,
    from_dlpack as from_dlpack,
    from_pool as from_pool,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    reshape as reshape,
    squeeze as squeeze,
    std as std,
    sum as sum,
    swapaxes as swapaxes,
    transpose as transpose,
    var as var,
    zeros as zeros,
)
from tensorn._creation import *
from tensorn._desc import TensorDesc as TensorDesc
from tensorn._dtypes import *
from tensorn._elementwise import *
from tensorn._files import *
from tensorn._fusion import fuse as fuse
from tensorn._products import *
from tensorn._rows import *
from tensorn._shaping import *
from tensorn._standard import *

if TYPE_CHECKING:
    from tensorn import cuda as cuda, fft as fft, io as io, linalg as linalg

__version__ = "0.1.0"

concatenate = concat
negate = negative
power = pow
stddev = std

if not TYPE_CHECKING:  # Type checkers follow the imports instead.
    __all__ = [name for name in dir() if not name.startswith("_") and name != "TYPE_CHECKING"]
    del TYPE_CHECKING


def __getattr__(name: str) -> object:
    """Load a submodule on first use, which keeps the import short."""
    if name in ("cuda", "dask", "fft", "io", "linalg"):
        return __import__(f"tensorn.{name}", fromlist=[name])
    raise AttributeError(f"module 'tensorn' has no attribute {name!r}")
