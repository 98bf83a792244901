"""The part of `numpy.lib` that makes views."""

from tensorn.lib import stride_tricks

__all__ = ["stride_tricks"]
