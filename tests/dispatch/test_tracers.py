"""Every operation reaches its kernel through `apply`, where tracers see it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pytest
import workload
from support import DEVICE

import tensorn as tn
from tensorn._core.dispatch import Primitive, Tracer, apply, primitives, trace
from tensorn._core.handle import write_count
from tensorn._numpy import HOMES

pytestmark = pytest.mark.once
LARGE = 5000  # Elements enough for `fuse` to record an operation.


class Step(NamedTuple):
    primitive: Primitive
    operands: tuple[Any, ...]
    parameters: tuple[Any, ...]
    out: tn.Tensor | None
    result: Any


class Recorder(Tracer):
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def process(self, primitive, operands, parameters, out):
        result = apply(primitive, operands, parameters, out)
        self.steps.append(Step(primitive, operands, parameters, out, result))
        return result

    @property
    def names(self) -> list[str]:
        return [step.primitive.name for step in self.steps]


def names_seen(f, *args) -> list[str]:
    trace(recorder := Recorder(), f, *args)
    return recorder.names


def tensors_in(value) -> list[tn.Tensor]:
    if isinstance(value, tuple | list):
        return [t for each in value for t in tensors_in(each)]
    return [value] if isinstance(value, tn.Tensor) else []


def replayed(steps: list[Step], swapped: dict[int, tn.Tensor], result):
    """What a record makes of other inputs. It is right only if it has missed no kernel."""
    known = dict(swapped)

    def now(value):
        return known.get(id(value), value)

    for step in steps:
        operands = tuple(map(now, step.operands))
        again = apply(step.primitive, operands, step.parameters, now(step.out))
        known.update(zip(map(id, tensors_in(step.result)), tensors_in(again), strict=True))
    return [now(t) for t in tensors_in(result)]


# Each of the inputs a, b (4, 4), v (4,), s (positive definite), im (1, 2, 4, 4) and w (2, 2, 3, 3).
CALLS = (
    """
a + b; 2 - a; -a; a < b; a @ b; divmod(a, b); tn.where(a > 0, a, 0.0); a.clip(-1, 1); tn.round(a, 2)
tn.elu(a); tn.gelu(a); tn.leaky_relu(a); tn.nextafter(a, b); tn.isclose(a, b); tn.hadamard(a, b)
tn.fused_add_relu(a, b); tn.fused_mul_add(a, b, 2); tn.fused_batchnorm_inference(a, v, v, v, v * v)
tn.axpy(2, a, b); a.add_(b); a.sub_(1); a.mul_(v); a.div_(b); a.copy_(v); a.fill_(v[0]); a.zero_()
a.copy_to(b); a.__iadd__(b); a.__imatmul__(b); tn.exp(a, out=b); tn.sum(a, 0, out=v)
a.apply_(lambda x: x * x + 1); (a.__setitem__(1, v), a); (a.__setitem__(b > 0, 1), a)
(a.__setitem__([2, 0], b[:2]), a); (a.T[1].add_(v), a); (setattr(z := a * 1j, "real", b), z)
a.T; a.mT; a.view(); a.view(16); a.view("int32"); a.reshape(2, 8); a.T.reshape(-1)
a.transpose(1, 0)
tn.reshape(a, 16, copy=True); tn.transpose(a); im.squeeze(); tn.swapaxes(im, 1, 3); a.ravel()
a.flatten(); tn.broadcast_to(v, (3, 4)); (a * 1j).imag; (a * 1j).conj(); tn.diag(a); tn.diag(v)
tn.diag_matrix(v); a[1]; a[1, 2]; a[1:, ::2]; a[[0, 2]]; a[b > 0]; a[b.argmax(0)]; a.sum()[None]
a.clone(); a.T.contiguous(); a.astype("float16"); a.astype("float8_e4m3fn", saturate=True)
a.to("float64"); tn.array(a); tn.asarray(a, "float64"); tn.asarray(a.sum()); tn.Tensor(a)
tn.concat([a, b]); tn.concat([a, 2], None); tn.stack([a, b]); tn.split(a, 2); tn.unstack(a)
tn.expand_dims(a); tn.flip(a); tn.moveaxis(im, 1, 3); tn.permute_dims(a, (1, 0)); tn.pad(a, 1)
tn.matrix_transpose(a); tn.broadcast_arrays(a, v); tn.roll(a, 1); tn.tile(a, 2); tn.repeat(a, 2)
tn.meshgrid(v, v); tn.tril(a); tn.triu(a); tn.diff(a); tn.take(a, [1, 5]); tn.full_like(a, v[0])
tn.full((2, 4), v); tn.take_along_axis(a, tn.argsort(b)); tn.nonzero(a > 0); tn.count_nonzero(a > 0)
tn.sort(a); tn.topk(a, 2); tn.searchsorted(tn.sort(v), a); tn.isin(a, a[0]); tn.unique_all(a)
tn.unique_values(a); tn.unique_counts(a); tn.unique_inverse(a); tn.from_image(a)
a.sum(); a.prod(0); a.mean(1); a.var(); a.std(ddof=1); a.min(); a.max(0); a.argmin(); (a > 1).any(0)
(a > -1).all(0); tn.logsumexp(a); tn.norm(a); tn.frobenius_norm(a); tn.contract(a, [0]); tn.trace(a)
tn.linear(z := tn.tile(a, 8), tn.quantize(z, "q4_0"), v); tn.quantize(tn.tile(a, 8), "q8_0")[[1]]
a.cumsum(); tn.cumprod(a, 0); tn.cumulative_sum(v); tn.cumulative_prod(v); tn.softmax(a)
tn.log_softmax(a); tn.layer_norm(a, v, v); tn.rms_norm(a, v); tn.matmul(a, b, scale=2); a.dot(v)
tn.batched_matmul(a[None], b[None]); tn.fused_matmul_relu(a, b); tn.outer(v, v); tn.gram(a)
tn.bilinear(v, a, v); tn.linear(a, b, v, activation="gelu"); tn.einsum("ij,jk,k->i", a, b, v)
tn.linear(a, tn.pack(tn.tile(b, (40, 1))), residual=v[0])
tn.tensordot(a, b); tn.vecdot(a, b); tn.attention(im, im, im); tn.linear_attention(im, im, im)
tn.conv2d(im, w); tn.fused_conv_relu(im, w); tn.conv_transpose2d(im, w); tn.avg_pool2d(im, 2)
tn.fused_residual_block(im, w, w); tn.max_pool2d(im, 2, return_indices=True); np.exp(a); np.sum(a)
tn.conv1d(im[0, :, 0], w[..., 0]); tn.conv_transpose1d(im[0, :, 0], w[0])
tn.conv3d(im, w[:, None], residual=v[:2]); tn.max_pool1d(a, 2); tn.avg_pool1d(a, 2)
tn.adaptive_avg_pool2d(im, 3)
tn.rope(a, v); tn.dropout(a, rng=1); tn.group_norm(a, 2, v, v); tn.cross_entropy(a, b.argmax(1))
tn.index_add(a, 0, b.argmax(1), b)
tn.sliding_window_view(a, 2, 0); tn.interpolate(im, 7, mode="bicubic"); tn.stft(a, 4, window=v)
tn.multinomial(a * a, 2, rng=0); tn.multinomial(a * a, 9, replacement=True, rng=0)
tn.linalg.cholesky(s); tn.linalg.det(a); tn.linalg.slogdet(a); tn.linalg.solve(s, b)
tn.linalg.qr(a); tn.linalg.svd(a); tn.linalg.svdvals(a); tn.linalg.eigh(s); tn.linalg.eigvalsh(s)
tn.linalg.eig(a); tn.linalg.eigvals(a); tn.linalg.pinv(a); tn.linalg.matrix_norm(a, ord=2)
tn.fft.fft(a); tn.fft.irfft(a); tn.fft.rfftn(a); tn.fft.fftshift(a); tn.linalg.inv(s)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)
TABLE = [each for each in [*primitives.values()] if each.is_elementwise and hasattr(tn, each.name)]
CALLS += [
    f"tn.{each.name}({', '.join([operand] * len(each.operands))})"
    for each in TABLE
    for operand in [
        "(a * 3).astype(int)" if each.name.startswith(("bitwise", "gcd", "lcm")) else "a"
    ]
]
# These make tensors of no tensor, or compute nothing.
NO_OPERANDS = """
bartlett_window blackman_window hamming_window hann_window kaiser_window
allclose arange array_equal backend broadcast_shapes can_cast default_pool empty empty_like eye
finfo from_dlpack from_pool frombuffer fuse get_num_threads iinfo isdtype linspace load ones
ones_like open rand randn result_type save set_backend set_num_threads show_config to_image zeros
zeros_like checkpoint custom_vjp grad stop_gradient value_and_grad vjp
"""


def inputs(seed: int) -> dict[str, tn.Tensor]:
    shapes = {"a": (4, 4), "b": (4, 4), "v": 4, "im": (1, 2, 4, 4), "w": (2, 2, 3, 3)}
    rng = np.random.default_rng(seed)
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["s"] = arrays["a"] @ arrays["a"].T + np.eye(4, dtype=np.float32)
    return {name: tn.Tensor(array, device=DEVICE) for name, array in arrays.items()}


def as_function(line: str, names: dict[str, tn.Tensor]):
    return eval(f"lambda: {line}", {"tn": tn, "np": np, **names})


def test_the_calls_cover_the_public_functions():
    text = " ".join(CALLS)
    # NumPy's other names are composed of these, and their own tests differentiate each.
    named = [getattr(tn, name) for name in tn.__all__ if name.islower() and name not in HOMES]
    functions = {each for each in named if not isinstance(each, tn.dtype)}
    missed = {f.__name__ for f in functions if callable(f) and f".{f.__name__}(" not in text}
    assert missed == set(NO_OPERANDS.split())


@pytest.mark.parametrize("nesting", ["alone", "inside fuse", "outside fuse"])
@pytest.mark.parametrize("line", CALLS)
def test_a_record_repeats_the_call_on_other_inputs(line, nesting):
    first, second, recorder = inputs(1), inputs(2), Recorder()
    call = as_function(line, first)
    results = []
    if nesting == "alone":
        results.append(trace(recorder, call))
    elif nesting == "inside fuse":  # Explaining makes even small tensors lazy.
        tn.fuse(lambda: results.append(trace(recorder, call))).explain()
    else:
        trace(recorder, tn.fuse(lambda: results.append(call())).explain)
    if "unique" in line:  # Their sizes depend on the values, unless the order is the same.
        second = {name: t * 2 for name, t in inputs(1).items()}
    want = tensors_in(as_function(line, {name: t.clone() for name, t in second.items()})())
    got = replayed(recorder.steps, {id(first[name]): second[name] for name in first}, results)
    assert recorder.steps and len(got) == len(want) > 0
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours.to("cpu").tolist(), theirs.to("cpu").tolist())


def test_a_tracer_changes_no_result():
    for line, call in workload.calls(workload.WORKING, workload.operands()).items():
        assert workload.bits(trace(Recorder(), call)) == workload.bits(call()), line


def test_new_tensors_come_from_primitives():
    assert names_seen(lambda: (tn.empty(2), tn.zeros(2), tn.arange(3), tn.ones(2))) == [
        *("empty", "zeros", "range", "empty", "assign")
    ]


@pytest.mark.any_device
def test_operands_are_taken_in_before_a_tracer_sees_them():
    t, recorder = tn.ones((2, 2), device=DEVICE), Recorder()
    trace(recorder, lambda: (tn.where([True, False], 2.5, t), tn.linear(np.eye(2), t)))
    where, linear = (step for step in recorder.steps if step.primitive.name != "transfer")
    assert [type(each) for each in where.operands] == [tn.Tensor, float, tn.Tensor]
    assert where.operands[0].device == linear.operands[0].device == t.device
    assert linear.operands[2] is None


@pytest.mark.any_device
def test_a_factorisation_or_a_transform_is_one_step():
    t = tn.eye(3, device=DEVICE)
    assert names_seen(tn.linalg.cholesky, t) == ["cholesky"]
    assert names_seen(tn.linalg.svd, t) == ["svd"]
    assert names_seen(tn.fft.rfft, t) == ["fourier"]


def chain(x):
    y = tn.exp(x) * 2
    y += 1
    return y.sum()


CHAIN = ["exp", "multiply", "add", "sum"]


@pytest.mark.any_device
def test_tracers_nest_with_fuse_in_any_order_and_it_still_fuses():
    x, outer, inner = tn.linspace(0, 1, LARGE, device=DEVICE), Recorder(), Recorder()
    plan = trace(outer, tn.fuse(lambda x: trace(inner, tn.fuse(chain), x)).explain, x)
    assert outer.names == inner.names == CHAIN
    assert plan.startswith(tn.fuse(chain).explain(x))
    want = (np.exp(np.linspace(0, 1, LARGE)) * 2 + 1).sum()
    assert inner.steps[-1].result.item() == pytest.approx(want)


def test_what_a_tracer_does_is_seen_only_beneath_it():
    class Doubler(Recorder):
        def process(self, primitive, operands, parameters, out):
            return super().process(primitive, operands, parameters, out) * 2

    x, outer, inner = tn.ones(2), Recorder(), Doubler()
    assert trace(outer, trace, inner, tn.negative, x).tolist() == [-2, -2]
    assert (inner.names, outer.names) == (["negative"], ["negative", "multiply"])


def test_each_thread_has_its_own_stack():
    x, together = tn.ones(LARGE), threading.Barrier(4, timeout=60)

    def repeat(count):
        together.wait()
        totals = [tn.fuse(chain)(x).item() for _ in range(count)]
        together.wait()
        assert totals == pytest.approx([LARGE * (2 * np.e + 1)] * count)

    def work(number):
        return names_seen(repeat, 20 * number) if number else repeat(50)

    with ThreadPoolExecutor(4) as pool:
        seen = trace(main := Recorder(), lambda: list(pool.map(work, range(4))))
    assert seen == [None, CHAIN * 20, CHAIN * 40, CHAIN * 60]
    assert main.names == []


@pytest.mark.parametrize("wrap", [lambda f: f, tn.fuse], ids=["plain", "fused"])
def test_the_stack_survives_exceptions(wrap):
    class Refuser(Tracer):
        def process(self, primitive, operands, parameters, out):
            raise LookupError(primitive.name)

    x, left = tn.ones(LARGE), Recorder()

    def body():
        with pytest.raises(ValueError):  # From a kernel.
            trace(left, wrap(lambda: -x + tn.ones(3)))
        with pytest.raises(LookupError, match="exp"):  # From a tracer.
            trace(Refuser(), wrap(tn.exp), x)
        with pytest.raises(ZeroDivisionError):  # From the function.
            trace(Tracer(), wrap(lambda: 1 / 0))
        return abs(x)

    assert names_seen(wrap(body)) == ["negative", "empty", "assign", "abs"]
    assert (x + 1).sum().item() == 2 * LARGE
    assert left.names == ["negative", "empty", "assign"]


def test_a_tracer_can_refuse_a_loan_and_values_stay_readable():
    class Keeper(Tracer):
        def lend(self, tensor):
            raise TypeError("it is being traced")

    x = tn.ones(2)
    for leave in (tn.Tensor.numpy, memoryview, np.from_dlpack, np.i0):
        with pytest.raises(TypeError, match="being traced"):
            trace(Keeper(), leave, x)
    assert trace(Keeper(), lambda: (x.tolist(), x[0].item())) == ([1, 1], 1)


WRITES = (
    """
t += 1; t[0] = 2; t[[1]] = 2; t[t > 0] = 2; t.T.fill_(3); t[1:].zero_(); t.copy_(t * 2); t @= t
tn.exp(t, out=t); tn.sum(t * 2, 0, out=t[0]); t[...] = tn.ones_like(t) * 2; tn.axpy(2, t * 1, t)
t.apply_(lambda x: x + 1); tn.softmax(t, out=t); tn.stack(list(t * 1), out=t)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


@pytest.mark.any_device
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("line", WRITES)
def test_a_storage_counts_its_writes(line, lazy):
    def check():
        t = tn.ones((3, 3), device=DEVICE) * 2
        before = write_count(t)
        t.sum(), t + 1
        assert write_count(t) == before
        exec(line, {"t": t, "tn": tn})
        assert (after := write_count(t)) > before
        assert write_count(t[1]) == write_count(t) == after

    tn.fuse(check).explain() if lazy else check()


def test_apply_checks_what_python_gives_it():
    x = tn.ones(2)
    assert apply(primitives["softmax"], ([0, 0],), (-1,)).tolist() == [0.5, 0.5]
    for name, operands, parameters, out in [
        ("add", (x,), (), None),
        ("softmax", (x,), (), None),
        ("softmax", (None,), (0,), None),
        ("assign", (x,), ("copy_", False), None),
        ("reshape", (x,), (2,), x),
    ]:
        with pytest.raises(TypeError):
            apply(primitives[name], operands, parameters, out)
    with pytest.raises(ValueError, match="already"):
        Primitive("add", print, "x")


def test_a_tracer_must_give_a_tensor():
    class Careless(Tracer):
        def process(self, primitive, operands, parameters, out):
            pass

    with pytest.raises(TypeError, match="a tracer gave NoneType"):
        trace(Careless(), tn.zeros, 2)
