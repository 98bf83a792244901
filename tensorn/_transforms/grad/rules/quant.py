"""Products with quantised weights, which are constants. The weight is never widened whole."""

from typing import Any

from tensorn._core.primitives.quant import block_linear
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, wide
from tensorn._transforms.grad.rules.gemm import as_rows
from tensorn._transforms.grad.rules.map import activated, relu_gradient
from tensorn._transforms.grad.steps import Ruled, Step, constant, rule

constant("dequantize", "its operand is integers")


@rule("block_linear")
def _block_linear(
    step: Step,
    x: Tensor,
    blocks: Tensor,
    bias: Any,
    residual: Any,
    code: int,
    activation: Any,
    dtype: Any,
    is_backward: bool,
) -> Ruled:
    """The rounding of x counts as the identity. The two directions are each other's gradient."""

    def plain() -> Tensor:
        return block_linear(x, blocks, bias, residual, code, None, dtype, is_backward, None)

    if composed := activated(step, activation, plain):
        return composed
    result, needs = step.run(), step.needs
    weight, output = step.save(blocks, needs[0]), step.save(result, activation is not None)

    def backward(g: Tensor) -> list[Any]:
        g = g if activation is None else relu_gradient(g, output())
        of_x = None
        if needs[0]:
            of_x = block_linear(g, weight(), None, None, code, None, None, not is_backward, None)
        return [of_x, None, as_rows(g).sum(0, wide(g.dtype)) if needs[2] else None, g]

    def reach(live: Tensor) -> list[Any]:
        return [live.sum(-1, keepdims=True), None, as_rows(live).sum(0), live]

    step.guard(reach, NOT_FINITE)
    return result, backward
