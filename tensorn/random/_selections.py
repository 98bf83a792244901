"""Integers, and what is made of them: choices, permutations and bytes."""

import builtins
import math
import operator
from collections.abc import MutableSequence
from functools import cache
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._core.arguments import as_axis, as_dtype
from tensorn._core.layers.random import INTEGER, UNIFORM
from tensorn._core.memory import Device
from tensorn._core.operands import kind_of
from tensorn._core.primitives.sort import sort_real
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DType
from tensorn.random._request import Drawer, Drawn, Size, real_tensor, shape_for

_FEW = 24  # Up to this many indices are drawn one by one.
_SWAPPED = 1 << 21  # A shorter permutation is made on the host, by swaps.


@cache
def _limits(op: str, dtype: DType) -> tuple[Any, int, int]:
    dtype = as_dtype(tn.int64 if dtype is None else dtype)
    if kind_of(dtype) == "b":
        return dtype, 0, 1
    if kind_of(dtype) not in "iu":
        raise TypeError(f"{op}: draws integers or bools, not {dtype}")
    return dtype, int(tn.iinfo(dtype).min), int(tn.iinfo(dtype).max)


def _bound(value: ArrayLike, device: Device | None) -> Any:
    """A Python integer, or a tensor that has axes."""
    if type(value) is int:
        return value
    t = tn.asarray(value, device=device)
    return t if t.ndim else int(t)


def _extremes(bound: Any) -> tuple[int, int]:
    return (bound, bound) if type(bound) is int else (int(bound.min()), int(bound.max()))


def _wrapped(bound: Any, device: Device | None) -> Tensor:
    if type(bound) is int:
        return tn.asarray(bound % 2**64, tn.uint64, device=device)
    whole: Tensor = bound if bound.dtype == tn.uint64 else bound.astype(tn.int64).view(tn.uint64)
    return whole


def _population(items: ArrayLike, device: Device | None) -> Any:
    """A tensor, or an array if the items are strings or objects, which no tensor holds."""
    if type(items) is not Tensor:
        try:
            items = tn.asarray(items)
        except (TypeError, ValueError, OverflowError):
            return np.asarray(items)
    return items if device is None else tn.asarray(items, device=device)


def _taken(items: Any, indices: Tensor, axis: int) -> Any:
    if type(items) is Tensor:
        return tn.take(items, indices, axis)
    return items.take(indices.to("cpu").numpy(), axis)


def _check_odds(p: ArrayLike, count: int, device: Device | None) -> Tensor:
    given = tn.asarray(p)
    odds = real_tensor("choice", given, device)
    if odds.shape != (count,):
        raise ValueError(f"choice: p has shape {odds.shape}, but there are {count} items")
    if not count:
        return odds
    if not odds.min().item() >= 0:
        raise ValueError("choice: p has a NaN or a negative probability")
    eps = tn.finfo(given.dtype if kind_of(given.dtype) == "f" else tn.float64).eps
    if abs((total := odds.sum().item()) - 1) > math.sqrt(eps):
        raise ValueError(f"choice: p sums to {total}, and not to 1")
    return odds


class Selections(Drawer):
    def _integers(
        self, op: str, low: Any, high: Any, size: Size, dtype: DType, endpoint: bool
    ) -> Tensor:
        dtype, least, most = _limits(op, dtype)
        if high is None:
            low, high = 0, low
        opening, source = not endpoint, self.bit_generator
        if type(low) is int and type(high) is int and least <= low <= high - opening <= most:
            shape = () if size is None else size
            return source.draw(op, INTEGER, high - opening - low, low, shape, dtype, self.device)
        device = self._device_for(low, high)
        low, high = _bound(low, device), _bound(high, device)
        shape = shape_for(op, size, [each.shape for each in (low, high) if type(each) is not int])
        if 0 in shape:
            return tn.empty(shape, dtype, device=device)
        (lowest, highest_low), (lowest_high, highest) = _extremes(low), _extremes(high)
        if lowest < least or highest - opening > most:
            raise ValueError(f"{op}: {'low' if lowest < least else 'high'} does not fit {dtype}")
        disorder = ValueError(f"{op}: low must be {'at most' if endpoint else 'under'} high")
        if highest_low > highest - opening or lowest > lowest_high - opening:
            raise disorder
        if type(low) is int and type(high) is int:
            return source.draw(op, INTEGER, high - opening - low, low, shape, dtype, device)
        first, last = _wrapped(low, device), _wrapped(high, device) - opening
        ordered = tn.uint64 if dtype == tn.uint64 else tn.int64
        if (first.view(ordered) > last.view(ordered)).any():
            raise disorder
        result: Tensor = source.draw(op, INTEGER, last - first, 0, shape, tn.uint64, device) + first
        return result.view(ordered).astype(dtype, copy=False)

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike = None,
        size: Size = None,
        dtype: DType = np.int64,
        endpoint: bool = False,
    ) -> Tensor:
        """Integers from `low` up to `high`, or from 0 up to `low`, each as likely as any other.

        With `endpoint`, the upper bound is among them.
        """
        return self._integers("integers", low, high, size, dtype, endpoint)

    def bytes(self, length: int) -> builtins.bytes:
        """That many random bytes."""
        if (length := operator.index(length)) < 0:
            raise ValueError(f"bytes: length must not be negative, but is {length}")
        words = self.bit_generator.draw("bytes", INTEGER, -1, 0, -(-length // 8), tn.uint64, None)
        return words.numpy().tobytes()[:length]

    def _order(self, op: str, shape: tuple[int, ...], axis: int, device: Device | None) -> Tensor:
        """Permutations along an axis, which are the same on every device."""
        if len(shape) == 1 and shape[0] < _SWAPPED:
            order = self.bit_generator.order_by_swaps(op, shape[0])
            return order if device is None else tn.asarray(order, device=device)
        words = self.bit_generator.draw(op, INTEGER, -1, 0, shape, tn.uint64, device)
        return sort_real(words, axis, False, False, True)[1]

    def _distinct(self, count: int, wanted: int, device: Device | None) -> Tensor:
        """Indices under `count` that differ, in random order."""
        source = self.bit_generator
        if 4 * wanted > count:
            return self._order("choice", (count,), 0, device)[:wanted]
        if wanted <= _FEW:
            seen: dict[int, None] = {}
            while len(seen) < wanted:
                seen[source.number(INTEGER, count - 1, 0)] = None
            return tn.asarray(list(seen), tn.int64, device=device)
        found = tn.empty(0, tn.int64, device=device)
        while len(found) < wanted:  # Draw with replacement, and keep each index's first time.
            batch = wanted - len(found) + wanted * wanted // count + 8
            fresh = source.draw("choice", INTEGER, count - 1, 0, batch, tn.int64, device)
            found = tn.concat([found, fresh])
            found = found[tn.sort(tn.unique_all(found).indices)]
        return found[:wanted]

    def _weighted(self, odds: Tensor, shape: tuple[int, ...], replace: bool) -> Tensor:
        if replace:
            ends = tn.cumsum(odds)
            draws = self.bit_generator.draw("choice", UNIFORM, 0, 1, shape, None, odds.device)
            return tn.searchsorted(ends / ends[-1], draws, "right")
        if (possible := tn.count_nonzero(odds).item()) < math.prod(shape):
            raise ValueError(f"choice: only {possible} items have a probability above 0")
        return tn.multinomial(odds, math.prod(shape), rng=self).reshape(shape)

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Drawn:
        """Items of `a` along an axis, or of `arange(a)`, with probabilities `p` or evenly.

        Without `replace`, none is taken twice. They are in random order, whatever `shuffle` says.
        """
        device = self._device_for(a, p)
        items: Any = a if type(a) is int else _population(a, device)
        if not isinstance(items, int) and not items.ndim:
            if type(items) is not Tensor or kind_of(items.dtype) not in "iub":
                raise ValueError(f"choice: a must be a sequence or an integer, not {a!r:.60}")
            items = int(items)
        if isinstance(items, int):
            count = items
        else:
            axis = as_axis(axis, items.ndim, "choice")
            count = items.shape[axis]
        shape = shape_for("choice", size, [])
        wanted = math.prod(shape)
        if wanted and not 0 < count <= 2**63:
            raise ValueError(f"choice: cannot choose among {count} items")
        if not replace and wanted > max(count, 0):
            raise ValueError(f"choice: cannot take {wanted} of {count} items without replacement")
        odds = None if p is None else _check_odds(p, count, device)
        if not wanted:
            indices = tn.empty(shape, tn.int64, device=device)
        elif odds is not None:
            indices = self._weighted(odds, shape, replace)
        elif replace:
            source = self.bit_generator
            indices = source.draw("choice", INTEGER, count - 1, 0, shape, tn.int64, device)
        else:
            indices = self._distinct(count, wanted, device).reshape(shape)
        if isinstance(items, int):
            return indices.item() if size is None else indices
        return _taken(items, indices, axis)

    def permutation(self, x: ArrayLike, axis: int = 0) -> Drawn:
        """A copy of `x` in random order along an axis, or `arange(x)` in random order."""
        device = self._device_for(x)
        items: Any = x if type(x) is int else _population(x, device)
        if type(items) is Tensor and not items.ndim and kind_of(items.dtype) in "iu":
            items = int(items)
        if isinstance(items, int):
            return self._order("permutation", (max(items, 0),), 0, device)
        axis = as_axis(axis, items.ndim, "permutation")
        return _taken(items, self._order("permutation", (items.shape[axis],), 0, device), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put a tensor, an array or a list in random order along an axis, in place."""
        if isinstance(x, Tensor | np.ndarray):
            if not x.ndim:
                raise TypeError("shuffle: a 0-d tensor has no axis to shuffle")
            axis = as_axis(axis, x.ndim, "shuffle")
            device = x.device if type(x) is Tensor else None
            x[...] = _taken(x, self._order("shuffle", (x.shape[axis],), 0, device), axis)
            return
        if not isinstance(x, MutableSequence):
            raise TypeError(f"shuffle: cannot reorder a {type(x).__name__} in place")
        if axis != 0:
            raise NotImplementedError(f"shuffle: a {type(x).__name__} has only axis 0")
        items, order = list(x), self._order("shuffle", (len(x),), 0, None).tolist()
        if type(x) is list:
            x[:] = [items[index] for index in order]
            return
        for place, index in enumerate(order):
            x[place] = items[index]

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: ArrayLike = None) -> Drawn:
        """`x` with each line along an axis in a random order of its own, or with all mixed."""
        t = tn.asarray(x, device=self._device_for(x))
        if axis is None:
            result = self.permutation(t.reshape(-1)).reshape(t.shape)
        else:
            axis = as_axis(axis, t.ndim, "permuted")
            result = tn.take_along_axis(t, self._order("permuted", t.shape, axis, t.device), axis)
        if out is None:
            return result
        if not isinstance(out, Tensor | np.ndarray):
            raise TypeError(f"permuted: out must be a tensor or an array, not {type(out).__name__}")
        target = tn.asarray(out, copy=False)
        if target.shape != t.shape:
            raise ValueError(f"permuted: out has shape {target.shape}, but x has {t.shape}")
        if not tn.can_cast(t.dtype, target.dtype):
            raise TypeError(f"permuted: out of {target.dtype} cannot hold {t.dtype}")
        target.copy_(result)
        return out
