"""Operations along one axis."""

from tensorn._core.rows import (
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
    topk,
)

__all__ = [
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "layer_norm",
    "log_softmax",
    "rms_norm",
    "softmax",
    "topk",
]
