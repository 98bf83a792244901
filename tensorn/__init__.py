"""A small, fast tensor library for arrays and model weights."""

from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING

from tensorn import _hooks, _numpy, _pickled_paths
from tensorn._array.creation import (
    arange as arange,
    array as array,
    empty_like as empty_like,
    eye as eye,
    frombuffer as frombuffer,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    rand as rand,
    randn as randn,
    zeros_like as zeros_like,
)
from tensorn._array.dtypes import (
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
)
from tensorn._array.elementwise import (
    allclose as allclose,
    array_equal as array_equal,
    isclose as isclose,
    nextafter as nextafter,
    round as round,
)
from tensorn._array.number_types import (
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    fp16 as fp16,
    half as half,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from tensorn._array.padding import pad as pad
from tensorn._array.selection import (
    count_nonzero as count_nonzero,
    diff as diff,
    nonzero as nonzero,
    take as take,
    take_along_axis as take_along_axis,
)
from tensorn._array.sets import (
    isin as isin,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from tensorn._array.shaping import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    split as split,
    unstack as unstack,
)
from tensorn._array.sorting import argsort as argsort, searchsorted as searchsorted, sort as sort
from tensorn._array.tiling import (
    meshgrid as meshgrid,
    repeat as repeat,
    roll as roll,
    tile as tile,
    tril as tril,
    triu as triu,
)
from tensorn._config import show_config as show_config
from tensorn._core.arguments import number_type as _number_type, tf32 as tf32
from tensorn._core.dispatch import (
    asarray as asarray,
    astype as astype,
    concat as concat,
    from_dlpack as from_dlpack,
    stack as stack,
)
from tensorn._core.layers.attention import attention as attention
from tensorn._core.layers.conv import (
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    conv1d as conv1d,
    conv2d as conv2d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
    fused_conv_relu as fused_conv_relu,
    fused_residual_block as fused_residual_block,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
)
from tensorn._core.memory import (
    Device as Device,
    MemoryPool as MemoryPool,
    Storage as Storage,
    default_pool as default_pool,
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from tensorn._core.operands import result_type as result_type
from tensorn._core.primitives.gemm import (
    batched_matmul as batched_matmul,
    bilinear as bilinear,
    dot as dot,
    einsum as einsum,
    fused_matmul_relu as fused_matmul_relu,
    gram as gram,
    linear as linear,
    matmul as matmul,
    outer as outer,
    set_backend as set_backend,
    tensordot as tensordot,
    vecdot as vecdot,
)
from tensorn._core.primitives.map import (
    axpy as axpy,
    clip as clip,
    elu as elu,
    fused_add_relu as fused_add_relu,
    fused_batchnorm_inference as fused_batchnorm_inference,
    fused_mul_add as fused_mul_add,
    gelu as gelu,
    hadamard as hadamard,
    leaky_relu as leaky_relu,
    where as where,
)
from tensorn._core.primitives.reduce import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    contract as contract,
    frobenius_norm as frobenius_norm,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    norm as norm,
    prod as prod,
    std as std,
    sum as sum,
    trace as trace,
    var as var,
)
from tensorn._core.primitives.rows import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    layer_norm as layer_norm,
    log_softmax as log_softmax,
    rms_norm as rms_norm,
    softmax as softmax,
)
from tensorn._core.primitives.sort import topk as topk
from tensorn._core.primitives.views import (
    broadcast_to as broadcast_to,
    reshape as reshape,
    squeeze as squeeze,
    swapaxes as swapaxes,
    transpose as transpose,
)
from tensorn._core.primitives.writes import (
    diag as diag,
    diag_matrix as diag_matrix,
    empty as empty,
    from_pool as from_pool,
    zeros as zeros,
)
from tensorn._core.tensor import Tensor as Tensor
from tensorn._interop.images import from_image as from_image, to_image as to_image
from tensorn._interop.inspection import VERSIONS as _VERSIONS, NamespaceInfo as _NamespaceInfo
from tensorn._layers.backend import backend as backend
from tensorn._layers.linear_attention import linear_attention as linear_attention
from tensorn._transforms.fusion import fuse as fuse
from tensorn.io._errors import FormatError as FormatError
from tensorn.io._files import (
    TensorFile as TensorFile,
    load as load,
    open as open,
    save as save,
)

# isort: split
# The rows of the op table. `make generate` writes these lines.
from tensorn._core.primitives.map import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    conj as conj,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    imag as imag,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    relu as relu,
    remainder as remainder,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    signbit as signbit,
    silu as silu,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
)

__version__ = "0.1.0"
__array_api_version__ = _VERSIONS[-1]
__array_namespace_info__ = _NamespaceInfo

newaxis = None
concatenate = concat
negate = negative
power = pow
stddev = std

# These load on first use, which keeps the import short.
_SUBMODULES = ("cuda", "dask", "fft", "io", "lib", "linalg", "optim", "random", "testing")
_DTYPES = ("bf16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "fp8_e4m3", "fp8_e5m2")
_NAMES_BY_MODULE = {
    "_array.desc": "TensorDesc",
    "_layers.volumes": "conv3d",
    "_core.layers.packing": "pack",
    "_layers.quantized": "QuantizedTensor quantize",
    "_core.layers.training": "cross_entropy dropout group_norm rope",
    "_layers.index_add": "index_add",
    "_layers.interpolate": "interpolate",
    "_layers.multinomial": "multinomial",
    "fft._stft": "stft",
    "_layers.windows": "bartlett_window blackman_window hamming_window hann_window kaiser_window "
    "sliding_window_view",
    "_transforms.grad.checkpoint": "checkpoint",
    "_transforms.grad.custom": "custom_vjp",
    "_transforms.grad.functions": "grad stop_gradient value_and_grad vjp",
}
_HOMES = {name: home for home, names in _NAMES_BY_MODULE.items() for name in names.split()}
_LATE = (*_DTYPES, *_HOMES, *_numpy.HOMES)

if TYPE_CHECKING:
    from tensorn import (
        cuda as cuda,
        fft as fft,
        io as io,
        lib as lib,
        linalg as linalg,
        optim as optim,
        random as random,
        testing as testing,
    )
    from tensorn._array.desc import TensorDesc as TensorDesc
    from tensorn._core.layers.packing import pack as pack
    from tensorn._core.layers.training import (
        cross_entropy as cross_entropy,
        dropout as dropout,
        group_norm as group_norm,
        rope as rope,
    )
    from tensorn._layers.index_add import index_add as index_add
    from tensorn._layers.interpolate import interpolate as interpolate
    from tensorn._layers.multinomial import multinomial as multinomial
    from tensorn._layers.quantized import QuantizedTensor as QuantizedTensor, quantize as quantize
    from tensorn._layers.volumes import conv3d as conv3d
    from tensorn._layers.windows import (
        bartlett_window as bartlett_window,
        blackman_window as blackman_window,
        hamming_window as hamming_window,
        hann_window as hann_window,
        kaiser_window as kaiser_window,
        sliding_window_view as sliding_window_view,
    )
    from tensorn._numpy.exports import *  # noqa: F403
    from tensorn._transforms.grad.checkpoint import checkpoint as checkpoint
    from tensorn._transforms.grad.custom import custom_vjp as custom_vjp
    from tensorn._transforms.grad.functions import (
        grad as grad,
        stop_gradient as stop_gradient,
        value_and_grad as value_and_grad,
        vjp as vjp,
    )
    from tensorn.fft._stft import stft as stft

    bf16 = bfloat16 = float8_e4m3fn = float8_e5m2 = fp8_e4m3 = fp8_e5m2 = _number_type("bf16")
else:
    del TYPE_CHECKING
    __all__ = sorted({name for name in [*dir(), *_LATE] if name[0] != "_"} - {*_SUBMODULES})

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return __import__(f"tensorn.{name}", fromlist=[name])
        if name in _DTYPES:
            return globals().setdefault(name, _number_type(name))
        if name in _HOMES:
            home = __import__(f"tensorn.{_HOMES[name]}", fromlist=[name])
            return globals().setdefault(name, getattr(home, name))
        if name in _numpy.HOMES:
            return globals().setdefault(name, _numpy.load(name))
        raise AttributeError(f"module 'tensorn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE, *_SUBMODULES} - {"dask"})  # It needs an extra.
