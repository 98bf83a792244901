"""Bad input raises the usual class, says what was wrong, and changes nothing."""

import sys

import numpy as np
import pytest
from numpy.exceptions import AxisError
from on_device import tn
from support import run_python

pytestmark = pytest.mark.any_device

# The code, its exception, and what the message must mention. It sees the names in `operands`.
Row = tuple[str, type[Exception] | tuple[type[Exception], ...], list[str]]

TOO_BIG = (ValueError, OverflowError, MemoryError)
REDUCTIONS = ["sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "logsumexp"]

SHAPES: list[Row] = [
    ("a + v", ValueError, ["add", "(2, 3)", "(4,)"]),
    ("a < v", ValueError, ["less", "(2, 3)", "(4,)"]),
    ("tn.where(a > 0, a, v)", ValueError, ["where", "(4,)"]),
    ("a.add_(v)", ValueError, ["add", "(2, 3)", "(4,)"]),
    ("a[0].mul_(a)", ValueError, ["multiply", "(3,)", "(2, 3)"]),
    ("tn.exp(a, out=v)", ValueError, ["exp", "(2, 3)", "(4,)"]),
    ("tn.sum(a, axis=0, out=v)", ValueError, ["sum", "(3,)", "(4,)"]),
    ("a.copy_(v)", ValueError, ["(2, 3)", "(4,)"]),
    ("a[:] = v", ValueError, ["(2, 3)", "(4,)"]),
    ("a[[0, 1]] = v", ValueError, ["(2, 3)", "(4,)"]),
    ("a[a > 0] = v", ValueError, ["(4,)"]),
    ("a.reshape(4)", ValueError, ["reshape", "(4,)"]),
    ("a.reshape(-1, -1)", ValueError, ["reshape"]),
    ("a.reshape(-2, -3)", ValueError, ["reshape"]),
    ("a[:0].reshape(0, -1)", ValueError, ["reshape"]),
    ("a.reshape(2.0, 3)", TypeError, []),
    ("a.T.view(6)", ValueError, ["view"]),
    ("a.view(tn.float64)", ValueError, ["view"]),
    ("a.T.view(tn.uint8)", ValueError, ["view"]),
    ("a.squeeze(0)", ValueError, ["squeeze"]),
    ("v.mT", ValueError, []),
    ("tn.broadcast_to(a, (3,))", ValueError, ["(2, 3)", "(3,)"]),
    ("tn.broadcast_to(a, (-1, 2, 3))", ValueError, []),
    ("tn.concat([a, v])", ValueError, ["concat", "(2, 3)", "(4,)"]),
    ("tn.concat([a, a.T])", ValueError, ["concat", "(2, 3)", "(3, 2)"]),
    ("tn.concat([])", ValueError, ["concat"]),
    ("tn.concat([v[0], v[1]])", ValueError, ["concat"]),
    ("tn.stack([a, a.T])", ValueError, ["stack", "(2, 3)", "(3, 2)"]),
    ("tn.split(v, 3)", ValueError, ["split"]),
    ("tn.split(v, 0)", ValueError, ["split"]),
    ("tn.zeros((2, -1))", ValueError, ["-1"]),
    ("tn.zeros(2.5)", TypeError, []),
    ("tn.eye(-1)", ValueError, []),
    ("tn.linspace(0, 1, -1)", ValueError, []),
    ("tn.arange(0, 1, 0)", (ValueError, ZeroDivisionError), []),
    ("tn.arange(0, np.nan)", ValueError, []),
    ("tn.asarray([[1, 2], [3]])", ValueError, []),
    ("a.item()", ValueError, []),
    ("bool(a)", ValueError, []),
    ("bool(a[:0])", ValueError, []),
    ("float(a)", TypeError, []),
    ("len(v[0])", TypeError, []),
    ("list(v[0])", TypeError, []),
    *((f"a[:0].{name}()", ValueError, [name]) for name in ("min", "max", "argmin", "argmax")),
]

AXES: list[Row] = [
    *((f"tn.{name}(a, axis=2)", AxisError, [name, "2"]) for name in (*REDUCTIONS, "argmax")),
    ("a.argmin(axis=-3)", AxisError, ["argmin", "-3"]),
    ("a.sum(axis=2**32)", AxisError, []),
    ("a.sum(axis=2**70)", (AxisError, OverflowError), []),
    ("a.sum(axis=(0, -2))", ValueError, ["sum"]),
    ("a.sum(axis=[0] * 99)", ValueError, ["sum"]),
    ("a.sum(axis=1.0)", TypeError, []),
    ("a.transpose(0, 2)", AxisError, []),
    ("a.transpose(0, 0)", ValueError, []),
    ("a.transpose(0)", ValueError, []),
    ("a.squeeze(2)", AxisError, []),
    ("tn.swapaxes(a, 0, 2)", AxisError, []),
    ("tn.expand_dims(a, axis=3)", AxisError, []),
    ("tn.concat([a, a], axis=2)", AxisError, ["concat"]),
    ("tn.stack([a, a], axis=-4)", AxisError, ["stack"]),
    ("tn.split(a, 1, axis=2)", AxisError, []),
    ("tn.zeros((1,) * 33)", ValueError, ["32"]),
    ("tn.asarray(np.zeros((1,) * 33))", ValueError, ["32"]),
    ("tn.from_dlpack(np.zeros((1,) * 33))", (ValueError, BufferError), ["32"]),
    ("tn.stack([tn.zeros((1,) * 32)])", ValueError, ["32"]),
    ("a[(None,) * 31]", (ValueError, IndexError), ["32"]),
    ("a[np.zeros((1,) * 32, int)]", (ValueError, IndexError), ["32"]),
    ("a[(True,) * 99]", (ValueError, IndexError), []),
]

INDICES: list[Row] = [
    ("a[2]", IndexError, ["2"]),
    ("a[0, -4]", IndexError, ["-4", "3"]),
    ("a[2**63]", IndexError, []),
    ("a[-(2**63)]", IndexError, []),
    ("a[0, 0, 0]", IndexError, []),
    ("a[..., ...]", IndexError, []),
    ("a[1.0]", IndexError, []),
    ("a['x']", IndexError, []),
    ("a[v]", IndexError, []),
    ("a[::0]", ValueError, []),
    ("a[0.5:]", TypeError, []),
    ("a[[0, 7]]", IndexError, ["7"]),
    ("a[[0, -3]]", IndexError, ["-3"]),
    ("a[np.uint64([2**64 - 1])]", IndexError, []),
    ("a[:0][[0]]", IndexError, []),
    ("a[[0, 1], [0, 1, 2]]", IndexError, ["(2,)", "(3,)"]),
    ("a[[True, False, True]]", IndexError, []),
    ("a[a.T > 0]", IndexError, []),
    ("a[[0, 1, 7]] = 0", IndexError, ["7"]),
    ("v[np.arange(500_000) // 124_999] = 0", IndexError, ["4"]),
    ("del a[0]", (TypeError, ValueError), []),
    ("[1, 2][v[0]]", TypeError, []),
]

DTYPES: list[Row] = [
    ("a & a", TypeError, ["bitwise_and", "float32"]),
    ("(a > 0) - (a > 0)", TypeError, ["subtract", "bool"]),
    ("n.add_(0.5)", TypeError, ["add", "int8"]),
    ("n /= 2", TypeError, ["divide", "int8"]),
    ("a.mul_(1j)", TypeError, ["multiply", "float32"]),
    ("n.copy_(v[:3])", TypeError, ["int8"]),
    ("tn.mean(a, axis=0, out=n)", TypeError, ["mean", "int8"]),
    ("n **= tn.asarray([2, 2, -1], dtype=tn.int8)", ValueError, ["pow"]),
    ("n ** -1", ValueError, ["pow"]),
    ("n[0] = np.nan", ValueError, ["NaN", "int8"]),
    ("n[:] = 300.5", OverflowError, ["300", "int8"]),
    ("n[0] = np.int64(300)", OverflowError, ["300", "int8"]),
    ("n.fill_(np.inf)", OverflowError, ["int8"]),
    ("a.imag = 0", TypeError, ["imag", "float32"]),
    ("(a * 1j).sum().real = 0", AttributeError, ["real", "scalar"]),
    ("a[0] = 1j", TypeError, []),
    ("tn.full(2, 300, dtype=tn.int8)", OverflowError, ["300", "int8"]),
    ("tn.asarray([300], dtype=tn.int8)", OverflowError, ["300", "int8"]),
    ("n[:] = [1, 2, 300]", OverflowError, ["300", "int8"]),
    ("n[[0]] = 300", OverflowError, ["300", "int8"]),
    ("tn.zeros(2, dtype='float33')", TypeError, ["float33"]),
    ("tn.zeros(2, dtype=object)", TypeError, ["object"]),
    ("tn.asarray(['a'])", TypeError, []),
    ("tn.asarray(None)", TypeError, []),
    ("tn.asarray(np.zeros(2, 'M8[s]'))", TypeError, []),
    ("tn.rand(2, dtype=tn.int32)", TypeError, ["int32"]),
    ("a + 'x'", TypeError, []),
    ("a + None", TypeError, []),
    ("a.add_(object())", TypeError, []),
    ("tn.exp(None)", TypeError, []),
    ("tn.exp(a, out=[0] * 6)", TypeError, []),
    ("tn.concat([a, None])", TypeError, []),
    ("pow(n, 2, 5)", TypeError, []),
    ("hash(a)", TypeError, []),
]

SIZES: list[Row] = [
    ("tn.zeros(2**64)", TOO_BIG, []),
    ("tn.zeros((2**32, 2**32))", TOO_BIG, []),
    ("tn.empty(2**61)", TOO_BIG, []),
    ("tn.empty(2**63 - 1, dtype=tn.uint8)", TOO_BIG, []),
    ("tn.zeros((2**62, 0, 2**62)).sum(axis=1)", TOO_BIG, []),
    ("tn.Storage(2**64 - 1)", TOO_BIG, []),
    ("tn.Storage(-1)", (ValueError, OverflowError), []),
    ("tn.arange(1e30)", TOO_BIG, []),
    ("a.reshape(2**63 // 2 + 3, 2, 2)", ValueError, []),
    ("a[:0].reshape(2**32, 2**32)", ValueError, []),
    ("tn.broadcast_to(v[0], (2**32, 2**32))", TOO_BIG, []),
    ("huge[:, None] + huge", TOO_BIG, []),
    ("tn.concat([huge] * 4096)", TOO_BIG, []),
    ("tn.empty(2**52)", MemoryError, []),
    ("huge + 1", MemoryError, []),
    ("huge.contiguous()", MemoryError, []),
    ("tn.stack([huge, huge])", MemoryError, []),
    ("huge[None][[0, 0]]", MemoryError, []),
]

# Calls as PyTorch spells them, or with a shape or axes spread out.
MISPLACED: list[Row] = [
    ("tn.zeros(2, 3)", TypeError, ["shape", "(2, 3)"]),
    ("tn.ones(2, 3)", TypeError, ["shape", "(2, 3)"]),
    ("tn.full(2, 3, 4)", TypeError, ["shape", "tuple"]),
    ("tn.Tensor(2, 3)", TypeError, ["shape", "tuple"]),
    ("a.mean(-1, True)", TypeError, ["mean", "keepdims=True"]),
    ("a.max(-1, True)", TypeError, ["max", "keepdims=True"]),
    ("a.argmax(0, False)", TypeError, ["argmax", "keepdims=False"]),
    ("a.sum(0, 1)", TypeError, ["sum", "tuple"]),
    ("tn.attention(a, a, a, True)", TypeError, ["attention", "causal="]),
    ("tn.attention(a, a, a, np.True_)", TypeError, ["attention", "causal="]),
    ("tn.attention(a, a, a, 0.125)", TypeError, ["attention", "scale="]),
    ("tn.linear(a, a, True)", ValueError, ["linear", "bias"]),
    ("tn.conv2d(a[None], a[None, None], 2)", ValueError, ["conv2d", "bias"]),
    ("tn.layer_norm(a, (3,))", ValueError, ["layer_norm", "weight"]),
    ("tn.layer_norm(a, 3)", ValueError, ["layer_norm", "weight"]),
    ("tn.rms_norm(a, 1e-5)", ValueError, ["rms_norm", "weight"]),
]

OTHERS: list[Row] = [
    ("tn.gelu(a, approximate='fast')", ValueError, ["fast"]),
    ("tn.var(a, ddof=1, correction=1)", ValueError, []),
    ("tn.zeros(2, device='abacus')", ValueError, ["abacus"]),
    ("tn.set_num_threads(-1)", ValueError, []),
    ("tn.MemoryPool(limit=-1)", (ValueError, OverflowError), []),
    ("tn.Tensor.from_storage(None, tn.float32, (1,))", TypeError, []),
    ("tn.from_dlpack([1, 2])", (TypeError, AttributeError), []),
]

ROWS = SHAPES + AXES + INDICES + DTYPES + SIZES + MISPLACED + OTHERS


def operands() -> dict[str, tn.Tensor]:
    return {
        "a": tn.asarray([[1, 2, 3], [4, 5, 6]], dtype=tn.float32),
        "v": tn.asarray([1.0, 2.0, 3.0, 4.0]),
        "n": tn.asarray([2, 3, 4], dtype=tn.int8),
    }


@pytest.mark.parametrize(("code", "error", "mentions"), ROWS, ids=[row[0] for row in ROWS])
def test_bad_input(code: str, error: type[Exception], mentions: list[str]) -> None:
    tensors, huge = operands(), tn.broadcast_to(tn.ones(()), (2**52,))
    before = [t.tolist() for t in tensors.values()]
    with pytest.raises(error) as caught:
        exec(code, {"tn": tn, "np": np, "huge": huge, **tensors})
    message = str(caught.value)
    assert message and all(word in message for word in mentions), message
    assert [t.tolist() for t in tensors.values()] == before


def test_a_foreign_operand_gets_its_turn() -> None:
    class Unit:
        def __rmul__(self, other: object) -> str:
            return "metres"

    assert tn.ones(2) * Unit() == "metres"


@pytest.mark.once
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a working RLIMIT_AS")
@pytest.mark.cpu_only
def test_running_out_of_memory_is_survivable() -> None:
    code = """
        import resource
        import tensorn as tn

        big = tn.ones((4000, 4000))
        big.sum()  # Starts the threads, whose stacks count too.
        pages = int(open("/proc/self/statm").read().split()[0])
        room = pages * resource.getpagesize() + 100 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        for attempt in (lambda: big + 1, lambda: big.add_(big.T), lambda: big.T.reshape(-1)):
            try:
                attempt()
            except MemoryError:
                print("refused")
        print(big.sum().item())
        for megabytes in (60, 70, 80):  # Fits only if the pool gives back what it has cached.
            tn.empty(megabytes * 2**20, dtype=tn.uint8)
    """
    assert run_python(code).split() == ["refused"] * 3 + ["16000000.0"]


@pytest.mark.parametrize(
    "method", [tn.Tensor.conj, tn.Tensor.copy, tn.MemoryPool.stats, tn.cuda.Stream.query]
)
def test_a_method_refuses_another_object_as_self(method):
    """As in `np.ndarray.copy(a)`, after the import has been changed."""
    with pytest.raises(TypeError, match=r"numpy\.ndarray"):
        method(np.ones(2))
