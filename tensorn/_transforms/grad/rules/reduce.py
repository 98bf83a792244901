"""Reductions, and running sums and products."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tensorn._array.shaping import along, flip
from tensorn._core.arguments import as_axes
from tensorn._core.dispatch import concat
from tensorn._core.primitives.map import conj, exp, isnan, where
from tensorn._core.primitives.rows import cumsum, cumulative_prod
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, SINGULAR, wide
from tensorn._transforms.grad.rules.map import fused
from tensorn._transforms.grad.steps import Ruled, Step, constant, rule

constant("argmin argmax any all", "its result is no float")


class _Fold:
    """The axes that a reduction folded."""

    def __init__(self, x: Tensor, axis: Any, op: str) -> None:
        self.axes = tuple(as_axes(axis, x.ndim, op)) if x.ndim else ()
        self.shape = tuple([1 if i in self.axes else n for i, n in enumerate(x.shape)])
        self.count = math.prod([x.shape[i] for i in self.axes])

    def kept(self, result: Tensor) -> Tensor:
        """A result with the folded axes put back, so that it broadcasts against the operand."""
        return result.reshape(self.shape)

    def reach(self, live: Tensor) -> list[Tensor]:
        return [self.kept(live)]


def _conj(x: Tensor) -> Tensor:
    return conj(x) if x.dtype.kind == "c" else x


def _widened(t: Tensor) -> Tensor:
    return t.astype(wide(t.dtype), copy=False)


@rule("sum mean")
def _sum(step: Step, x: Tensor, op: str, axis: Any, *options: Any) -> Ruled:
    result, fold = step.run(), _Fold(x, axis, op)
    step.guard(fold.reach)
    if step.primitive.name == "sum":
        return result, fold.reach
    return result, lambda g: [fold.kept(_widened(g)) / fold.count]


@rule("var std")
def _spread(step: Step, x: Tensor, op: str, axis: Any, dtype: Any, keep: bool, ddof: Any) -> Ruled:
    result, fold, is_root = step.run(), _Fold(x, axis, op), step.primitive.name == "std"
    source, root = step.save(x), step.save(result, is_root)

    def backward(g: Tensor) -> list[Tensor]:
        x, scale = source(), _widened(g) / max(fold.count - (ddof or 0), 0)
        scale = where(root() == 0, 0, scale / root()) if is_root else scale * 2
        centre = x.mean(fold.axes, wide(x.dtype), keepdims=True)
        if is_root:  # Where all are equal, a rounding of the mean would be divided by almost 0.
            centre = centre + fused(lambda x, m: (x - m).mean(fold.axes, keepdims=True), x, centre)
        return [fused(lambda x, m, s: _conj(x - m) * s, x, centre, fold.kept(scale))]

    step.guard(fold.reach, NOT_FINITE)
    return result, backward


def _with_result(name: str, gradient: Callable[[Tensor, Tensor, Tensor, _Fold], Tensor]) -> None:
    """Enrols a rule that is a function of the gradient, the operand and the result."""

    @rule(name)
    def reduction(step: Step, x: Tensor, op: str, axis: Any, *options: Any) -> Ruled:
        result, fold = step.run(), _Fold(x, axis, op)
        source, saved = step.save(x), step.save(result)

        def backward(g: Tensor) -> list[Tensor]:
            return [gradient(fold.kept(_widened(g)), source(), fold.kept(saved()), fold)]

        step.guard(fold.reach, NOT_FINITE)
        return result, backward


@rule("min max")
def _extreme(step: Step, x: Tensor, op: str, axis: Any, *options: Any) -> Ruled:
    result, fold, name = step.run(), _Fold(x, axis, op), step.primitive.name
    # Under `fuse`, a view of a narrow result would round it, and values that differ could then tie.
    is_narrow = x.dtype is not wide(x.dtype)
    source, saved = step.save(x), step.save(result, not is_narrow)

    def backward(g: Tensor) -> list[Tensor]:
        x, g = source(), fold.kept(_widened(g))
        r = getattr(x, name)(fold.axes, keepdims=True) if is_narrow else fold.kept(saved())
        ties = fused(lambda x, r: (x == r) | isnan(x), x, r)
        return [where(ties, g / ties.sum(fold.axes, keepdims=True).astype(g.dtype), 0)]

    return step.moves(result, backward, SINGULAR)


def _norm(g: Tensor, x: Tensor, r: Tensor, fold: _Fold) -> Any:
    return fused(lambda x, r, g: where(r == 0, 0, _conj(x) / r * g), x, r, g)


def _log_sum_exp(g: Tensor, x: Tensor, r: Tensor, fold: _Fold) -> Any:
    # The result may be too coarse to subtract: in low precision, or where it is large.
    top = _widened(x).max(fold.axes, keepdims=True) if x.size else r
    weights = fused(lambda x, top: exp(x - top), x, top)
    return weights * (g / weights.sum(fold.axes, keepdims=True))


_with_result("norm", _norm)
_with_result("logsumexp", _log_sum_exp)


def products_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the rest of the last axis. It never divides."""
    before = cumulative_prod(x, axis=-1, include_initial=True)[..., :-1]
    after = cumulative_prod(x[..., ::-1], axis=-1, include_initial=True)[..., :-1]
    return before * after[..., ::-1]


@rule("prod")
def _prod(step: Step, x: Tensor, op: str, axis: Any, *options: Any) -> Ruled:
    result, fold, source = step.run(), _Fold(x, axis, op), step.save(x)
    order = [i for i in range(x.ndim) if i not in fold.axes] + list(fold.axes)

    def backward(g: Tensor) -> list[Tensor]:
        moved = _widened(source()).transpose(order)
        rows = moved.reshape(math.prod(fold.shape), fold.count)
        others = products_of_others(rows).reshape(moved.shape)
        return [others.transpose(sorted(range(len(order)), key=order.__getitem__)) * fold.kept(g)]

    step.guard(fold.reach, NOT_FINITE)
    return result, backward


class _Scan:
    """The axis of a running sum or product. A 0-d operand counts as a vector."""

    def __init__(self, x: Tensor, axis: Any, has_initial: bool) -> None:
        self.axis = operator.index(axis or 0) % max(x.ndim, 1)
        self.shape, self.skipped = x.shape, int(bool(has_initial))

    def cut(self, t: Tensor, start: int | None, stop: int | None = None) -> Tensor:
        return t[along(self.axis, slice(start, stop))]

    def sums_from_end(self, g: Tensor) -> list[Tensor]:
        backwards = flip(self.cut(g, self.skipped), self.axis)
        return [flip(cumsum(backwards, self.axis, wide(g.dtype)), self.axis).reshape(self.shape)]


@rule("cumsum")
def _cumsum(step: Step, x: Tensor, op: str, axis: Any, dtype: Any, initial: bool) -> Ruled:
    return step.moves(step.run(), _Scan(x, axis, initial).sums_from_end)


@rule("cumprod")
def _cumprod(step: Step, x: Tensor, op: str, axis: Any, dtype: Any, initial: bool) -> Ruled:
    result, scan, source = step.run(), _Scan(x, axis, initial), step.save(x)

    def backward(g: Tensor, live: Tensor | None) -> list[Tensor]:
        # The gradient is the product before each element, times s[i] = g[i] + x[i + 1] * s[i + 1].
        # That is solved by doubling, which unlike a division holds at zeros too.
        sums = scan.cut(_widened(g), scan.skipped)
        x = source().astype(sums.dtype, copy=False).reshape(sums.shape)
        if live is not None:
            x = where(scan.sums_from_end(live)[0], x, 1)
        before = scan.cut(cumulative_prod(x, axis=scan.axis, include_initial=True), None, -1)
        links, gap = scan.cut(x, 1), 1
        while gap < x.shape[scan.axis]:
            nearer = scan.cut(sums, None, -gap) + links * scan.cut(sums, gap)
            sums = concat([nearer, scan.cut(sums, -gap)], scan.axis)
            links, gap = scan.cut(links, None, -gap) * scan.cut(links, gap), 2 * gap
        return [(before * sums).reshape(scan.shape)]

    step.guard(scan.sums_from_end, NOT_FINITE, wants_live=True)
    return result, backward
