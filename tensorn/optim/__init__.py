"""Optimisers, with PyTorch's arithmetic, for parameters in any nest of dicts, lists and tuples."""

from tensorn.optim._clipping import clip_by_global_norm
from tensorn.optim._optimizers import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "clip_by_global_norm"]
