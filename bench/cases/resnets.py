"""ResNet-18 and ResNet-50 as they are deployed, with batch norms folded into the convolutions.

One description builds each network for every library, with the same seeded weights. All take
row-major (batch, 3, 224, 224) images and give (batch, 1000) logits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.harness.case import OURS
from bench.harness.recipes import Array

Call = Callable[[], Any]


class Layer(NamedTuple):
    weight: Array
    bias: Array
    stride: int


class Block(NamedTuple):
    branch: list[Layer]
    shortcut: Layer | None


class Network(NamedTuple):
    stem: Layer
    blocks: list[Block]
    head: Layer


def network(depth: int) -> Network:
    rng = np.random.default_rng(depth)

    def layer(outputs: int, *shape: int, stride: int = 1) -> Layer:
        weight = rng.standard_normal((outputs, *shape), np.float32)
        weight *= np.float32(np.prod(shape) ** -0.5)
        return Layer(weight, rng.standard_normal(outputs, np.float32) / 10, stride)

    blocks, inputs = [], 64
    for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        width = 64 << stage
        outputs = width if depth == 18 else 4 * width
        for stride in [2 if stage else 1] + [1] * (count - 1):
            if depth == 18:
                branch = [layer(width, inputs, 3, 3, stride=stride), layer(width, width, 3, 3)]
            else:
                middle = layer(width, width, 3, 3, stride=stride)
                branch = [layer(width, inputs, 1, 1), middle, layer(outputs, width, 1, 1)]
            shortcut = None if inputs == outputs else layer(outputs, inputs, 1, 1, stride=stride)
            blocks.append(Block(branch, shortcut))
            inputs = outputs
    return Network(layer(64, 3, 7, 7, stride=2), blocks, layer(1000, inputs))


def features(net: Network, x: Any, conv: Callable[..., Any], pool: Callable[[Any], Any]) -> Any:
    """The last images, given `conv(x, layer, activation, residual)` and the stem's pooling."""
    x = pool(conv(x, net.stem, "relu", None))
    for branch, shortcut in net.blocks:
        residual = x if shortcut is None else conv(x, shortcut, None, None)
        for layer in branch:
            x = conv(x, layer, "relu", residual if layer is branch[-1] else None)
    return x


def in_tensorn(tn: Any, net: Network, images: Array, device: str) -> Call:
    def packed(layer: Any) -> Any:
        weight, bias = (tn.array(each, device=device) for each in layer[:2])
        return Layer(tn.pack(weight), bias, layer.stride)

    def conv(x: Any, layer: Layer, activation: str | None, residual: Any) -> Any:
        padding = layer.weight.shape[-1] // 2
        return tn.conv2d(x, *layer, padding, activation=activation, residual=residual)

    def logits() -> Any:
        y = features(ours, x, conv, lambda x: tn.max_pool2d(x, 3, 2, 1))
        return tn.linear(y.mean(axis=(2, 3)), ours.head.weight, ours.head.bias)

    blocks = [Block(list(map(packed, b)), s and packed(s)) for b, s in net.blocks]
    ours, x = Network(packed(net.stem), blocks, packed(net.head)), tn.array(images, device=device)
    return logits


def as_onnx(net: Network, shape: tuple[int, ...]) -> bytes:
    """The graph that PyTorch exports for torchvision's model, whose shapes are all known."""
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []
    constants: list[Any] = []

    def node(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in inputs]
        nodes.append(helper.make_node(op, names, [f"value{len(nodes)}"], **attributes))
        return f"value{len(nodes) - 1}"

    def constant(values: Array) -> str:
        constants.append(numpy_helper.from_array(values, f"constant{len(constants)}"))
        return f"constant{len(constants) - 1}"

    def conv(x: str, layer: Layer, activation: str | None, residual: str | None) -> str:
        side = layer.weight.shape[-1]
        window = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4}
        x = node("Conv", x, layer.weight, layer.bias, strides=[layer.stride] * 2, **window)
        x = node("Add", x, residual) if residual else x
        return node("Relu", x) if activation else x

    def pool(x: str) -> str:
        return node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    y = node("Flatten", node("GlobalAveragePool", features(net, "images", conv, pool)))
    y = node("Gemm", y, net.head.weight, net.head.bias, transB=1)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)]
        for name, sizes in (("images", shape), (y, (shape[0], 1000)))
    ]
    graph = helper.make_graph(nodes, "resnet", ends[0], ends[1], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def resnet(depth: int, batch: int) -> Callable[[Any, str], Call]:
    """A workload, as those of `bench.cases.models` are."""

    def workload(xp: Any, device: str) -> Call:
        images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        if xp.__name__ == OURS:
            return in_tensorn(xp, network(depth), images, device)
        model = as_onnx(network(depth), images.shape)
        if xp.__name__ == "openvino":
            core, hints = xp.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
            request = core.compile_model(
                core.read_model(model), "CPU", hints
            ).create_infer_request()
            return lambda: request.infer([images], share_inputs=True)[0]
        session = xp.InferenceSession(model)  # By default it makes all its optimisations.
        return lambda: session.run(None, {"images": images})[0]

    return workload
