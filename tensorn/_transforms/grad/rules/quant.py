"""Products with quantised weights, which are constants. The weight is never widened whole."""

from typing import Any

from tensorn._core.primitives.quant import block_linear
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.rules.gemm import linear_rule
from tensorn._transforms.grad.steps import Ruled, Step, constant, refuse, rule

constant("dequantize", "its operand is integers")
refuse("quantize", "quantize has no derivative; give it stop_gradient(x)")


@rule("block_linear")
def _block_linear(step: Step, x: Tensor, blocks: Tensor, *rest: Any) -> Ruled:
    """The rounding of x counts as the identity. The two directions are each other's gradient."""
    code, is_backward = rest[-2:]
    return linear_rule(
        step, lambda g: block_linear(g, blocks, None, None, None, None, code, not is_backward, None)
    )
