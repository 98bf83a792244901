"""BERT and Whisper's encoder as ONNX graphs, from weights that have transformers' names.

A plain graph has only standard operators, as an export does. A fused one has the operators that
ONNX Runtime's offline optimiser for transformers aims at, which it does not always find itself.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bench.harness.recipes import Array

FUSED = "com.microsoft"


class Graph:
    def __init__(self, weights: Mapping[str, Array], heads: int, eps: float, fused: bool) -> None:
        self.weights, self.heads, self.eps, self.fused = weights, heads, eps, fused
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [f"value{len(self.nodes)}"], **attributes))
        return f"value{len(self.nodes) - 1}"

    def constant(self, values: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, order="C"), name))
        return name

    def pair(self, name: str) -> tuple[Array, Array]:
        weight = self.weights[f"{name}.weight"]
        return weight, self.weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))

    def product(self, x: str, name: str) -> tuple[str, Array]:
        """A linear layer, with its bias still to be added."""
        weight, bias = self.pair(name)
        return self.node("MatMul", x, weight.T), bias

    def gelu(self, x: str, bias: Array | None = None) -> str:
        if self.fused and bias is not None:
            return self.node("BiasGelu", x, bias, domain=FUSED)
        return self.node("Gelu", x if bias is None else self.node("Add", x, bias))

    def norm(self, x: str, name: str) -> str:
        return self.node("LayerNormalization", x, *self.pair(name), epsilon=self.eps)

    def add_and_norm(self, x: str, branch: tuple[str, Array], name: str) -> tuple[str, str]:
        """The sum of x and a product with its bias, and the norm of that sum."""
        if not self.fused:
            total = self.node("Add", self.node("Add", *branch), x)
            return total, self.norm(total, name)
        operands = branch[0], x, *self.pair(name), branch[1]
        y = self.node("SkipLayerNormalization", *operands, epsilon=self.eps, domain=FUSED)
        self.nodes[-1].output.extend(["", "", f"{y}_sum"])
        return f"{y}_sum", y

    def attention(self, x: str, names: list[str], mask: str | None) -> str:
        weights, biases = map(np.concatenate, zip(*map(self.pair, names), strict=True))
        options = {"num_heads": self.heads, "domain": FUSED}
        if self.fused and mask:
            return self.node("Attention", x, weights.T, biases, mask, **options)
        products = [self.product(x, name) for name in names]
        if self.fused:  # Without a mask, this one never holds the scores.
            return self.node("MultiHeadAttention", *(p[0] for p in products), biases, **options)
        width = weights.shape[1] // self.heads
        split = (
            self.node("Reshape", self.node("Add", *p), [0, 0, self.heads, width]) for p in products
        )
        orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        q, k, v = (self.node("Transpose", t, perm=o) for t, o in zip(split, orders, strict=True))
        scores = self.node("Div", self.node("MatMul", q, k), np.float32(width**0.5))
        scores = self.node("Add", scores, mask) if mask else scores
        heads = self.node("MatMul", self.node("Softmax", scores, axis=-1), v)
        return self.node("Reshape", self.node("Transpose", heads, perm=orders[0]), [0, 0, -1])

    def model(self, inputs: Mapping[str, tuple[int, list[Any]]], result: str) -> bytes:
        given = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, [None] * 3)
        graph = helper.make_graph(self.nodes, "encoder", given, [output], self.constants)
        opsets = [helper.make_opsetid("", 20), *[helper.make_opsetid(FUSED, 1)] * self.fused]
        return bytes(
            helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()
        )


def bert(weights: Mapping[str, Array], heads: int, length: int, fused: bool) -> bytes:
    """From `ids` and `mask`, int32 of shape (batch, length), to the last hidden states."""
    g = Graph(weights, heads, 1e-12, fused)
    words, places, kinds = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    x = g.node("Add", g.node("Gather", words, "ids"), places[:length] + kinds[0])
    x, mask = g.norm(x, "embeddings.LayerNorm"), "mask"
    if not fused:
        hidden = g.node("Sub", np.float32(1), g.node("Cast", mask, to=TensorProto.FLOAT))
        mask = g.node("Unsqueeze", g.node("Mul", hidden, np.float32(-1e4)), [1, 2])
    for i in range(sum(name.endswith("intermediate.dense.bias") for name in weights)):
        at = f"encoder.layer.{i}"
        names = [f"{at}.attention.self.{part}" for part in ("query", "key", "value")]
        branch = g.product(g.attention(x, names, mask), f"{at}.attention.output.dense")
        x = g.add_and_norm(x, branch, f"{at}.attention.output.LayerNorm")[1]
        branch = g.product(g.gelu(*g.product(x, f"{at}.intermediate.dense")), f"{at}.output.dense")
        x = g.add_and_norm(x, branch, f"{at}.output.LayerNorm")[1]
    return g.model(dict.fromkeys(("ids", "mask"), (TensorProto.INT32, ["batch", length])), x)


def whisper(weights: Mapping[str, Array], fused: bool) -> bytes:
    """From `mel`, of shape (batch, 80, 3000), to the encoder's states."""
    prefix = "model.encoder."
    own = {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}
    g = Graph(own, len(own["conv1.weight"]) // 64, 1e-5, fused)
    x = g.gelu(g.node("Conv", "mel", *g.pair("conv1"), pads=[1, 1]))
    x = g.gelu(g.node("Conv", x, *g.pair("conv2"), pads=[1, 1], strides=[2]))
    x = g.node("Add", g.node("Transpose", x, perm=[0, 2, 1]), own["embed_positions.weight"])
    layers = [f"layers.{i}" for i in range(sum(name.endswith("fc1.bias") for name in own))]
    norms = [*(f"{at}.self_attn_layer_norm" for at in layers), "layer_norm"]
    y = g.norm(x, norms[0])
    for at, following in zip(layers, norms[1:], strict=True):
        heads = g.attention(y, [f"{at}.self_attn.{part}_proj" for part in "qkv"], None)
        x, y = g.add_and_norm(
            x, g.product(heads, f"{at}.self_attn.out_proj"), f"{at}.final_layer_norm"
        )
        x, y = g.add_and_norm(
            x, g.product(g.gelu(*g.product(y, f"{at}.fc1")), f"{at}.fc2"), following
        )
    return g.model({"mel": (TensorProto.FLOAT, ["batch", 80, 3000])}, y)
