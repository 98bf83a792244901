"""Products that training and quantised models lean on, against PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any

from bench.harness.case import OURS, Case, operands, row


def attention_backward(xp: Any, causal: bool, *tensors: Any) -> Callable[[], Any]:
    """The backward pass alone, for (batch, length, heads, width). It gives the keys' gradient."""
    if xp.__name__ == OURS:
        *qkv, g = (t.swapaxes(1, 2) for t in tensors)
        pull_back = xp.vjp(lambda *x: xp.attention(*x, causal=causal), *qkv)[1]
        return lambda: pull_back(g)[1]
    with xp.inference_mode(False):
        *qkv, g = (t.clone().swapaxes(1, 2).requires_grad_() for t in tensors)
        out = xp.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal)
    return lambda: xp.autograd.grad(out, qkv, g, retain_graph=True)[1]


def kernels() -> Iterator[Case]:
    for shape, causal in [
        ((8, 128, 12, 64), False),
        ((1, 1500, 6, 64), False),
        ((16, 64, 4, 32), True),
        ((2, 512, 8, 64), True),
        ((1, 2048, 1, 64), True),
    ]:
        name = f"{'causal ' * causal}attention backward {shape[1]}"
        setup = (
            "from bench.cases.kernels import attention_backward; "
            f"run = attention_backward(xp, {causal}, q, k, v, g)"
        )
        yield row(
            name,
            operands("float32", **dict.fromkeys("qkvg", shape)),
            "run()",
            numpy=None,
            setup=setup,
        )
    for group in (1, 4):
        cache = (1, 8, 2048, 128)
        yield row(
            f"decoding attention, groups of {group}",
            operands(q=(1, 8 * group, 1, 128), k=cache, v=cache),
            "xp.attention(q, k, v)",
            numpy=None,
            torch="F.scaled_dot_product_attention(q, k, v, enable_gqa=True)",
            terms="k.shape[-2]",
        )
    for rows, inputs, outputs in [(64, 64, 64), (64, 512, 512), (1024, 512, 128)]:
        given = operands(x=(rows, inputs), w=(outputs, inputs), g=(rows, outputs))
        for code in ("x @ w.T", "g @ w", "g.T @ x"):
            yield row(f"{code} {rows}x{inputs}x{outputs}", given, code, numpy=None)
    for rows, side in [(1024, 1024), (8, 4096), (1, 4096)]:
        given = operands("int8", x=(rows, side), w=(side, side))
        ours = "xp.matmul(x, w.T, dtype=xp.int32)"
        yield row(f"int8 {rows}x{side}", given, ours, numpy=None, torch="xp._int_mm(x, w.T)")
