"""Functions that are composed in Python: where they run, whether they wait, and their launches."""

import double
import numpy as np
import pytest
from routes import route
from support import assert_matches, host, tensor

import tensorn as tn

ON_HOST = {"a": np.array([1, np.nan, 9, -np.inf]), "b": np.array([1.0, 8, 2, 4]), "e": np.eye(4)}
ON_GPU = {"x": np.arange(1.0, 5), "m": np.array([True, False, True, False]), "k": np.array(3)}


def compiled(call):
    """The call as a function of nothing, and NumPy's result."""
    ours = {"xp": tn, **ON_HOST, **{name: tensor(value) for name, value in ON_GPU.items()}}
    theirs = {"xp": np, **ON_HOST, **{name: value.copy() for name, value in ON_GPU.items()}}
    with np.errstate(all="ignore"):
        return lambda: eval(call, ours), eval(call, theirs)


@pytest.mark.parametrize(
    "call",
    [
        "linspace([0.0] * 4, x, 3)",
        "linspace(x.min(), x.max(), 5, retstep=True)[1]",
        "arange(x.min(), x.max())",
        "arange(0, 9, k)",
        "mgrid[0:k]",
        "mgrid[0:2, 0:k:3j]",
        "ogrid[0:2, 0:k][0]",
        "r_[[1, 2], 0:2, 0:k]",
        "fft.fftfreq(8, x[2] - x[0])",
        "fft.rfftfreq(8, x[2] - x[0])",
        "nansum(a, where=m)",
        "nanprod(a, initial=x[1])",
        "nanmax(a, where=m, initial=0)",
        "nanmean(a, where=m)",
        "nanvar(a, where=m)",
        "nanvar(b, mean=x[:1])",
        "std(b, mean=x[:1])",
        "sum(b, initial=x[1])",
        "fmax.reduce(a, where=m, initial=0)",
        "isclose(b, 1, atol=x)",
        "isclose(b, 1, rtol=x[2])",
        "isposinf(a, out=m)",
        "isneginf(a, out=m)",
        "cov(e, aweights=x)",
        "cov(e, b, fweights=x.astype(int))",
        "select([b > 2], [1], default=x)",
        "interp(b, [2, 3], [5, 6], left=x[0])",
        "interp(b, [2, 3], [5, 6], right=x[0])",
        "interp(b, [2, 3], [5, 6], period=x[3])",
        "trapezoid(b, dx=x[1])",
        "unwrap(b, period=x[3])",
        "unwrap(b, x[3])",
        "nan_to_num(a, nan=x[1])",
        "full_like(b, x[1])",
        "insert(b, k, 7)",
        "real_if_close(b + 1e-3j, x[0] / 9)",
        "linalg.pinv(e, x[0] / 9)",
        "linalg.lstsq(e, b, x[0] / 9)[0]",
        "linalg.matrix_rank(e, x[0] / 9)",
        "linalg.matrix_rank(e, rtol=x[0] / 9)",
    ],
)
def test_any_operand_on_a_gpu_decides_the_device(call):
    run, want = compiled(f"xp.{call}")
    assert_matches(run(), want, rtol=1e-14, atol=1e-15)


def test_minmax_follows_its_mask():
    got = tn.minmax(ON_HOST["b"], where=tensor(ON_GPU["m"]), initial=(9, 0))
    assert_matches(tn.stack(got), [1.0, 2.0])


def test_a_device_that_is_asked_for_comes_first():
    end = tensor(np.arange(4.0))[2]
    for f in (tn.arange, tn.linspace, tn.fft.fftfreq):
        assert f(1, end, device="cpu").device.type == "cpu"


@pytest.mark.parametrize(
    "call",
    [
        "linspace(x.min(), x.max(), 5)",
        "logspace(x.min(), x.max(), 5)",
        "convolve(x, x[:3])",
        "convolve(x, x[:3] / (x[:3] - 1), 'same')",
        "correlate(x, x / (x - 4), 'full')",
        "gradient(b, x)",
        "gradient(x / m, x)",
        "gradient(b, x * x, edge_order=2)",
        "interp(x / 2 + 1, x, x / (x - 2))",
        "pad(b, 1, constant_values=x[0])",
        "pad(x, 1, constant_values=x[:2])",
        "nanmin(x * m / m)",
        "ravel_multi_index((k, k), (2, 3), ('wrap', 'clip'))",
    ],
)
def test_it_does_not_wait(call):
    run, want = compiled(f"xp.{call}")
    with route():
        got = run()
    assert_matches(got, want, rtol=1e-14)


def test_a_convolution_is_captured():
    x, kernel = np.arange(1, 200, dtype="f4"), np.arange(1, 70, dtype="f4")
    tensors = tensor(x), tensor(kernel)
    with tn.cuda.Graph() as graph:
        got = tn.convolve(*tensors)
    kernel[0] = tensors[1][0] = np.inf
    graph.replay()
    assert_matches(got, np.convolve(x, kernel))


@pytest.mark.parametrize("name", ["tril_indices_from", "triu_indices_from"])
@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (0, 2), (2, 0)])
def test_a_triangle_is_found_from_the_shape(name, shape):
    t = tn.empty(shape, device="cuda")
    for k in (-9, -1, 0, 2, 9):
        with route():
            got = tn.stack(getattr(tn, name)(t, k))
        assert_matches(got, getattr(np, name)(host(t), k))


@pytest.mark.needs_double
@pytest.mark.parametrize(
    "call",
    [
        "minimum.reduce(x, where=x > 3, initial=99.0)",
        "fmax.reduce(x, where=x < 7, initial=1.0)",
        "equal.reduce(x > 6)",
        "not_equal.accumulate(x > 6)",
        "subtract.reduce(x.astype(int), where=x > 3, initial=1)",
        "subtract.accumulate(x.astype(int))",
    ],
)
def test_a_fold_takes_few_launches(call):
    x = np.arange(512.0)
    with double.counting() as counts:
        got = eval(f"tn.{call}", {"tn": tn, "x": tensor(x)})
    assert counts["launches"] < 100
    assert_matches(got, eval(f"np.{call}"))


def test_numbers_on_a_gpu_are_treated_as_numbers():
    end = tensor(np.array(1.7e308))
    assert host(tn.linspace(-end, end, 3)).tolist() == [-1.7e308, 0, 1.7e308]
    with pytest.raises(OverflowError, match="300"):
        tn.pad(tensor(np.ones(2, np.uint8)), 1, constant_values=tensor(np.array(300)))
