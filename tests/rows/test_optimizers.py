"""tn.optim. tests/peers/test_training.py compares its arithmetic with PyTorch's."""

import numpy as np
import pytest
from support import (
    DEVICE,
    ON_DOUBLE,
    assert_matches,
    host,
    memory_of,
    precise,
    random_array,
    random_layout,
    random_values,
    tensor,
    written,
)

import tensorn as tn
from tensorn._core.handle import write_count
from tensorn.optim import SGD, Adam, AdamW, clip_by_global_norm

once = pytest.mark.once


def adam_steps(x, gradients, lr, decay):
    """Kingma and Ba's algorithm 1 with AMSGrad's maximum, and decoupled decay."""
    m = v = peak = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        peak = np.maximum(peak, v)
        x = x * (1 - lr * decay) - lr * m / (1 - 0.9**t) / (np.sqrt(peak / (1 - 0.999**t)) + 1e-8)
    return x


def nesterov_steps(x, gradients, lr, decay):
    velocity = 0
    for g in gradients:
        velocity = 0.5 * velocity + (g := g + decay * x)
        x = x - lr * (g + 0.5 * velocity)
    return x


def parts(x):
    x = precise(x)
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64"])
def test_steps_of_parameters_in_any_layout(dtype, rng):
    shapes = [(), (0, 3), (37,), (5, 3, 9), (1100,) if ON_DOUBLE else (301, 77)]
    for make, steps in (
        (lambda p: AdamW(p, 0.1, weight_decay=0.3, amsgrad=True), adam_steps),
        (lambda p: SGD(p, 0.1, 0.5, weight_decay=0.3, nesterov=True), nesterov_steps),
    ):
        starts = [random_values(rng, shape, dtype) for shape in shapes + [(2,)] * 50]
        arrays = [random_layout(rng, x) for x in starts]
        params = [tensor(x) for x in arrays]
        history = [[random_array(rng, x.shape, dtype) for x in starts] for _ in range(2)]
        optimizer = make(params)
        for grads in history:
            optimizer.step([tensor(g) for g in grads])
        for k, (t, x) in enumerate(zip(params, starts, strict=True)):
            want = steps(
                parts(x),
                [parts(np.conj(grads[k]) if "x" in dtype else grads[k]) for grads in history],
                0.1,
                0.3,
            )
            want = want[0] + 1j * want[1] if "x" in dtype else want
            bound = {"float64": 1e-14, "bfloat16": 2**-7}.get(dtype, 2e-6)
            assert_matches(t, want, dtype, rtol=bound, atol=min(bound, 2e-6))
            written(arrays[k], t)[...] = 0
            assert not memory_of(arrays[k]).astype(bool).any()


@pytest.mark.any_device
@once
def test_masters_keep_small_steps_and_follow_edits():
    x = tn.ones(3, dtype="bfloat16", device=DEVICE)
    optimizer, g = AdamW({"x": x}, weight_decay=0), tensor(np.ones(3, np.float32))
    for step in range(100):
        if step == 50:
            x[1] = 2
        optimizer.step({"x": g})
    np.testing.assert_allclose(host(x).astype(float), [0.9, 1.95, 0.9], atol=2**-8)
    master = optimizer.state_dict()["state.x.master"]
    np.testing.assert_allclose(host(master), [0.9, 1.95, 0.9], atol=1e-5)


@once
@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("make", [Adam, lambda p, **o: SGD(p, momentum=0.9, dampening=0.1, **o)])
def test_a_saved_run_resumes_bit_for_bit(make, rng, tmp_path):
    shapes = {"w": ((300, 90), "bfloat16"), "b": ((7,), "float32"), "z": ((2,), "complex64")}
    start, *history = (
        {key: tensor(random_values(rng, *each)) for key, each in shapes.items()} for _ in range(5)
    )
    optimizer = make(start, lr=0.01, weight_decay=0.1)
    for grads in history[:2]:
        optimizer.step(grads | {"b": None})
    tn.save(tmp_path / "state.safetensors", optimizer.state_dict())
    saved = {key: t.clone() for key, t in start.items()}
    params = {key: tn.zeros_like(t) for key, t in start.items()}
    resumed = make(params)
    resumed.load_state_dict(tn.load(tmp_path / "state.safetensors"))
    params["w"] = saved["w"].T.clone().T  # One is replaced, and the others are overwritten.
    params["b"].copy_(saved["b"]), params["z"].copy_(saved["z"])
    for threads, each in ((1, optimizer), (3, resumed)):
        tn.set_num_threads(threads)
        for grads in history[2:]:
            each.step(grads)
    for ours, theirs in ((params, start), (resumed.state_dict(), optimizer.state_dict())):
        assert all(tn.array_equal(ours[key], theirs[key]) for key in theirs)
    assert resumed.lr == 0.01 and resumed.state_dict()["state.b.step"].item() == 2


@once
def test_a_tied_tensor_is_stepped_once_by_the_sum():
    w, alone = tn.ones(4), tn.ones(4)
    tied, single = Adam({"a": w, "b": [w, w.view()]}, 0.1), Adam(alone, 0.1)
    for g in tn.arange(4.0), -tn.ones(4):
        tied.step({"b": [g, None], "a": tn.ones(4)})
        single.step(g + 1)
    assert tn.array_equal(w, alone)
    with pytest.raises(ValueError, match=r"params\[0\] and params\[1\] share memory"):
        SGD([w, w[::-1]])


@once
def test_a_step_reads_its_gradients_first_and_counts_its_writes():
    a, b, array = tn.full(3, 2.0), tn.full(3, 5.0), np.ones(2)
    optimizer, before = SGD([a, b, array], 1.0), write_count(a)
    backward = tn.vjp(tn.sin, a)[1]
    optimizer.lr = 0.5
    optimizer.step([b, a, [2.0, 4.0]])
    assert (a.tolist(), b.tolist(), array.tolist()) == ([-0.5] * 3, [4.0] * 3, [0, -1])
    assert write_count(a) > before
    with pytest.raises(RuntimeError, match="overwritten"):
        backward(b)
    with pytest.raises(NotImplementedError, match="optimiser's step"):
        tn.grad(lambda x: optimizer.step([x, None, None]))(b)


@once
def test_a_lazy_value_sees_the_parameter_from_before_a_step():
    x = tn.ones(5000)

    @tn.fuse
    def f():
        before = x * 3
        SGD(x, 0.25).step(x * 2)
        return before + x

    assert set(f().tolist()) == {3.5}


@once
def test_idle_moments_decay_to_zero():
    optimizer = Adam(tn.ones(1, dtype="float32"), betas=(0.6, 0.6))
    for g in [1.0] + [0.0] * 250:
        optimizer.step([g])
    assert not any(optimizer.state_dict()[f"state.{key}"] for key in ("exp_avg", "exp_avg_sq"))


@once
@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        ([tn.ones(3)], ValueError, r"shape \(3,\), but .* \(2,\), at params\['b'\]\[0\]"),
        ([tn.ones(2) * 1j], TypeError, r"complex128.*params\['b'\]\[0\]"),
        (["text"], TypeError, r"grads\['b'\]\[0\] is a str"),
        ([], ValueError, r"grads\['b'\] must be a list of 1"),
    ],
)
def test_a_step_that_fails_changes_nothing(last, error, message):
    params = {"a": tn.ones(2), "b": [tn.ones(2)]}
    optimizer = Adam(params)
    with pytest.raises(error, match=message):
        optimizer.step({"a": tn.ones(2), "b": last})
    state = optimizer.state_dict()
    assert params["a"].tolist() == [1, 1] and not state["state.a.step"]
    assert not state["state.a.exp_avg"].any()


@once
def test_bad_arguments():
    x = tn.ones(2)
    params = {"x": x}
    optimizer = Adam(params)
    state = optimizer.state_dict() | {"lr": 0.5}
    for call, error, message in [
        (lambda: Adam({"n": tn.arange(2)}), TypeError, r"Adam: params\['n'\] is int64"),
        (lambda: SGD([1.0]), TypeError, r"SGD: params\[0\] is a float"),
        (lambda: SGD([tn.broadcast_to(x, (2, 2))]), ValueError, r"params\[0\] is read-only"),
        (lambda: SGD({}), ValueError, "no tensor"),
        (lambda: SGD(x, -1), ValueError, "SGD: lr must be 0 or more"),
        (lambda: SGD(x, nesterov=True), ValueError, "nesterov needs"),
        (lambda: AdamW(x, betas=(0.9, 1)), ValueError, r"AdamW: betas\[1\]"),
        (lambda: setattr(optimizer, "lr", "fast"), TypeError, "lr must be a real number"),
        (lambda: optimizer.load_state_dict(SGD(params).state_dict()), ValueError, "lacks"),
        (lambda: optimizer.load_state_dict(state | {"y": 1}), ValueError, "unknown key 'y'"),
        (lambda: optimizer.load_state_dict(state | {"state.x.step": -1}), ValueError, "no count"),
        (lambda: optimizer.load_state_dict(state | {"state.x.exp_avg": x[:1]}), ValueError, "avg"),
        (lambda: (params.update(x=x[:1]), optimizer.step(params)), ValueError, r"\['x'\] was"),
        (lambda: (params.update(y=x), optimizer.step(params)), ValueError, r"\['y'\] is not as"),
        (lambda: clip_by_global_norm(x, 0), ValueError, "limit"),
        (lambda: clip_by_global_norm([tn.arange(2)], 1), TypeError, r"grads\[0\] is int64"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert optimizer.lr == 1e-3


@once
def test_clipping_by_the_global_norm():
    grads = {"a": tn.full(4, 3e4, dtype="float16"), "b": (tn.asarray([8e4j], "complex64"), None)}
    clipped, norm = clip_by_global_norm(grads, 1e-3)
    assert_matches(norm, 1e5, "float32", rtol=1e-6)
    assert_matches(clipped["a"], [3e-4] * 4, "float16")
    assert_matches(clipped["b"][0], [8e-4j], "complex64", rtol=1e-6)
    assert clipped["b"][1] is None and grads["a"][0] == 3e4
    assert tn.array_equal(clip_by_global_norm(grads, 2e5)[0]["a"], grads["a"])
    assert clip_by_global_norm([tn.zeros(2)], 1)[0][0].tolist() == [0, 0]


def test_clipped_gradients_are_new_tensors():
    grads = [tn.ones(4)]
    clipped, _ = clip_by_global_norm(grads, 100)
    grads[0].zero_()
    assert clipped[0].tolist() == [1] * 4


def test_settings_change_between_steps(rng):
    start, gradients = rng.normal(size=5), rng.normal(size=(3, 5))
    adam, sgd = AdamW([tn.array(start)], 1, (0.1, 0.2), 3, 0, True), SGD([tn.array(start)], 1, 0.9)
    adam.lr, adam.betas, adam.eps, adam.weight_decay = 0.1, (0.9, 0.999), 1e-8, 0.3
    sgd.lr, sgd.momentum, sgd.nesterov, sgd.weight_decay = 0.1, 0.5, True, 0.3
    assert (adam.betas, sgd.momentum) == ((0.9, 0.999), 0.5)
    for optimizer, steps in ((adam, adam_steps), (sgd, nesterov_steps)):
        for g in gradients:
            optimizer.step([g])
        assert_matches(optimizer._params[0], steps(start, gradients, 0.1, 0.3), rtol=1e-12)
    with pytest.raises(ValueError, match="to or from 0"):
        SGD([tn.ones(2)]).momentum = 0.9
    with pytest.raises(ValueError, match=r"betas\[1\] must be"):
        adam.betas = 0.5, 1
    assert adam.betas == (0.9, 0.999)


@pytest.mark.parametrize("name", ["learning_rate", "amsgrad", "momentum"])
def test_a_setting_that_cannot_change_is_not_accepted(name):
    with pytest.raises(AttributeError, match=f"{name} cannot be set, only betas, eps, lr"):
        setattr(AdamW([tn.ones(2)]), name, 0.5)
