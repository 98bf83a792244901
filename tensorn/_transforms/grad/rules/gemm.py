"""Matrix products and contractions. Their gradients are products too."""

import math
from collections.abc import Callable
from typing import Any

from tensorn._core.dispatch import apply
from tensorn._core.layers.packing import joined
from tensorn._core.operands import result_type
from tensorn._core.primitives.gemm import matmul
from tensorn._core.primitives.map import where
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, Part, wide
from tensorn._transforms.grad.places import Place
from tensorn._transforms.grad.rules.map import activated, relu_gradient
from tensorn._transforms.grad.steps import Ruled, Step, rule


def as_rows(t: Tensor) -> Tensor:
    """A matrix of all the rows along the last axis."""
    return t if t.ndim == 2 else t.reshape(math.prod(t.shape[:-1]), t.shape[-1])


def without_dead(t: Tensor, live: Tensor | None, axis: int) -> Tensor:
    """An operand with zeros where no element of the result along this axis is live."""
    return t if live is None else where(live.any(axis, keepdims=True), t, 0)


def _product(a: Tensor, b: Tensor, scale: Any, by_columns: bool) -> Tensor:
    """a @ b, laid out as the operand whose gradient it is, which spares that a copy."""
    return matmul(b.mT, a.mT, scale=scale).mT if by_columns else matmul(a, b, scale=scale)


def _is_by_columns(t: Tensor) -> bool:
    return t.ndim > 1 and abs(t.strides[-2]) < abs(t.strides[-1])


@rule("matmul")
def _matmul(step: Step, a: Tensor, b: Tensor, op: str, dtype: Any, scale: Any, relu: Any) -> Ruled:
    result, needs = step.run(), step.needs
    left, right = step.save(a, needs[1]), step.save(b, needs[0])
    output = step.save(result, relu is not None)
    a_is_vector, b_is_vector, b_is_matrix = a.ndim == 1, b.ndim == 1, b.ndim <= 2
    by_columns = _is_by_columns(a), _is_by_columns(b)
    # Summing over the batch takes copies, which should be smaller than a gradient for each item.
    folds_batch = a.ndim == 2 < b.ndim and b.shape[-1] * sum(a.shape) < a.size

    def as_matrices(t: Tensor) -> Tensor:
        t = t[..., None] if b_is_vector else t
        return t[..., None, :] if a_is_vector else t

    def shaped(of_a: Any, of_b: Any) -> list[Any]:
        return [of_a, of_b[..., 0] if b_is_vector and of_b is not None else of_b]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        g = as_matrices(g if relu is None else relu_gradient(g, output()))
        live = live if live is None else as_matrices(live)
        of_a = of_b = None
        if needs[0]:
            b = without_dead(right()[:, None] if b_is_vector else right(), live, -2)
            if folds_batch:
                of_a = _product(as_rows(g.mT).mT, as_rows(b.mT), scale, by_columns[0])
            else:
                of_a = _product(g, b.mT, scale, by_columns[0])
        if needs[1]:
            a = without_dead(left()[None] if a_is_vector else left(), live, -1)
            if b_is_matrix:
                a, g = as_rows(a), as_rows(g)
            of_b = _product(a.mT, g, scale, by_columns[1])
        return shaped(of_a, of_b)

    def reach(live: Tensor) -> list[Any]:
        live = as_matrices(live)
        columns = (as_rows(live) if b_is_matrix else live).sum(-2, keepdims=True)
        rows = as_rows(live.mT).sum(0)[:, None] if folds_batch else live.sum(-1, keepdims=True)
        return shaped(rows, columns)

    step.guard(reach, NOT_FINITE, wants_live=True)
    return result, backward


def _activated_apart(step: Step) -> Ruled | None:
    """A linear layer and then its activation, which gets sums that have not been rounded."""
    primitive, operands, (activation, dtype, *rest) = step.primitive, step.operands, step.parameters
    own = result_type(*(t.dtype for t in operands if t is not None))
    final, rounded = own if dtype is None else result_type(dtype), None
    if final.itemsize < 4 and final.kind in "fV":
        dtype, rounded = wide(own), final
    return activated(
        step, activation, lambda: apply(primitive, operands, (None, dtype, *rest)), rounded
    )


def linear_rule(step: Step, times_weight: Callable[[Tensor], Tensor] | None = None) -> Ruled:
    """The rule of a primitive with the operands of linear, and parameters that start as its own.

    If the weight is a constant in a layout of its own, `times_weight(g)` gives g @ weight.
    """
    operands, activation = step.operands, step.parameters[0]
    if activation is not None and (composed := _activated_apart(step)):
        return composed
    result, needs = step.run(), step.needs
    source = step.save(operands[0], needs[1])
    weights = step.save(operands[1], needs[0] and times_weight is None)
    output = step.save(result, activation is not None)

    def of_x(g: Tensor, live: Tensor | None) -> Tensor:
        if times_weight is not None:
            return times_weight(g)
        return matmul(g, weights() if live is None else without_dead(weights().T, live, 0).T)

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        g = g if activation is None else relu_gradient(g, output())
        rows, live = as_rows(g), live if live is None else as_rows(live)
        return [
            of_x(g, live) if needs[0] else None,
            matmul(rows.T, without_dead(as_rows(source()), live, 1)) if needs[1] else None,
            rows.sum(0, wide(g.dtype)) if needs[2] else None,
            g if needs[3] else None,
        ]

    def reach(live: Tensor) -> list[Tensor]:
        columns = as_rows(live).sum(0)
        return [live.sum(-1, keepdims=True), columns[:, None], columns, live]

    step.guard(reach, NOT_FINITE, wants_live=True)
    return result, backward


@rule("linear")
def _linear(step: Step, *arguments: Any) -> Ruled:
    return linear_rule(step)


@rule("packed_linear")
def _packed_linear(step: Step, x: Tensor, panels: Tensor, *rest: Any) -> Ruled:
    outputs = rest[-1]
    return linear_rule(step, lambda g: matmul(g, joined(panels, outputs)))


class _Operand:
    """One side of a contraction. A label may repeat in it, or have size 1 and broadcast."""

    def __init__(self, t: Tensor, labels: bytes) -> None:
        self.labels, self.shape = labels, t.shape
        self.sizes = dict(zip(labels, t.shape, strict=True))

    def kept(self, available: bytes) -> bytes:
        """Its labels that the gradient gets from other factors. It is constant along the rest."""
        return bytes(each for each, size in self.sizes.items() if size != 1 and each in available)

    def spread(self, g: Tensor, kept: bytes, is_whole: bool = True) -> Any:
        """A tensor with the kept labels, as one for the operand."""
        sizes = dict(zip(kept, g.shape, strict=True))
        if not is_whole or len(self.sizes) == len(self.labels):
            first = [self.labels.index(each) == i for i, each in enumerate(self.labels)]
            shape = [
                sizes.get(each, 1) if f else 1 for each, f in zip(self.labels, first, strict=True)
            ]
            return g.reshape(shape)
        g = g.reshape([sizes.get(each, 1) for each in self.sizes])
        strides = dict.fromkeys(self.sizes, 0)
        for i, each in enumerate(self.labels):
            strides[each] += math.prod(self.shape[i + 1 :])
        place = Place(tuple(self.sizes.values()), tuple(strides.values()), 0)
        return Part(
            broadcast_to(g, place.shape), lambda total, values: place.add_to(total.ravel(), values)
        )


@rule("contraction")
def _contraction(
    step: Step, a: Tensor, b: Any, op: str, a_labels: bytes, b_labels: Any, labels: bytes, _: Any
) -> Ruled:
    result, needs, primitive = step.run(), step.needs, step.primitive
    sides = [_Operand(a, a_labels)] + ([] if b is None else [_Operand(b, b_labels)])
    others = step.save(b, needs[0]), step.save(a, needs[1])

    def contract(t: Tensor, other: Any, other_labels: bytes, kept: bytes) -> Tensor:
        product: Tensor = apply(primitive, (t, other), (op, labels, other_labels, kept, t.dtype))
        return product

    def reach(live: Tensor) -> list[Any]:
        kept = [side.kept(labels) for side in sides]
        return [
            side.spread(contract(live, None, b"", own), own, False)
            for side, own in zip(sides, kept, strict=True)
        ]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        grads: list[Any] = [None, None]
        for k, side in enumerate(sides):
            if needs[k]:
                other, other_labels = others[k](), b"" if len(sides) == 1 else sides[1 - k].labels
                if live is not None and other is not None:
                    other = where(reach(live)[1 - k], other, 0)
                kept = side.kept(labels + other_labels)
                grads[k] = side.spread(contract(g, other, other_labels, kept), kept)
        return grads

    step.guard(reach, NOT_FINITE, wants_live=True)
    return result, backward
