"""The mathematical functions keep their documented bounds and special values."""

import numpy as np
import pytest
from accuracy import CASES, Array, bound, errors, samples
from on_device import tn
from support import DEVICE, host

pytestmark = pytest.mark.any_device

WIDTHS = ["float32", "float64"]
SLOW_ORACLES = {("erf", "float64"), ("gelu", "float64")}


def special_values(dtype: str) -> Array:
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, info.max, info.max / 2, info.eps]
    limits = [np.log(x) for x in ends] + [np.log(info.max) + np.log(2)]
    plain = [0, 0.5, 0.625, 1, 2, 3, 2.5, np.pi / 2, np.pi, 2**17, 2**20, 2**24 - 1, 2**53 - 1]
    x = np.array([*ends, *limits, *plain, np.inf], dtype)
    with np.errstate(over="ignore"):
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x, np.array([np.nan], dtype)])


def special_arguments(dtype: str, arity: int) -> list[Array]:
    return [x.ravel() for x in np.meshgrid(*[special_values(dtype)] * arity)]


def assert_within_bound(name: str, *arguments: Array) -> None:
    error = errors(CASES[name], *arguments)
    at = error.argmax()
    most = bound(name, arguments[0].dtype)
    assert error[at] <= most, f"{error[at]} ULP at {[x[at] for x in arguments]}"


def assert_same_bits(got: tn.Tensor, want: Array) -> None:
    mine, known = host(got), ~np.isnan(want)
    np.testing.assert_array_equal(mine, want, strict=True)
    np.testing.assert_array_equal(np.signbit(mine[known]), np.signbit(want[known]))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", CASES)
def test_error_is_within_its_bound(name: str, dtype: str) -> None:
    if dtype == "float64" and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the oracle needs a long double that is wider than float64")
    case, n = CASES[name], 300 if (name, dtype) in SLOW_ORACLES else 5000
    assert_within_bound(name, *(samples(case, dtype, n, seed) for seed in range(case.arity)))
    assert_within_bound(name, *special_arguments(dtype, case.arity))


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "gelu"])
def test_float32_is_within_its_bound_in_every_binade(name: str) -> None:
    assert_within_bound(name, np.arange(0, 2**32, 16381).astype(np.uint32).view(np.float32))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("name", "ends"), [("log", [0.94, 1.06]), ("sigmoid", [-3.3, -3.5])])
def test_every_float32_where_the_error_is_greatest(name: str, ends: list[float]) -> None:
    first, last = np.array(ends, np.float32).view(np.uint32)
    assert_within_bound(name, np.arange(first, last, dtype=np.uint32).view(np.float32))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_nearest_to_multiples_of_half_pi(name: str, dtype: str) -> None:
    half_pi = 2 * np.arctan(np.longdouble(1))
    multiples = np.concatenate([np.arange(90_000), np.arange(90_000, 700_000, 31)])
    assert_within_bound(name, (multiples * half_pi).astype(dtype))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", CASES)
def test_zeros_have_the_right_sign(name: str, dtype: str) -> None:
    case = CASES[name]
    arguments = special_arguments(dtype, case.arity)
    with np.errstate(all="ignore"):
        want = case.oracle(*(x.astype(np.float64) for x in arguments)).astype(dtype)
    got = host(case.ours(*map(tn.asarray, arguments)))
    zero = (want == 0) & (got == 0)
    if case.least:  # Its error is absolute there, so a result that only rounds to 0 has any sign.
        with np.errstate(all="ignore"):
            zero &= case.oracle(*(x.astype(np.longdouble) for x in arguments)) == 0
    np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(want[zero]))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", CASES)
def test_a_result_depends_on_its_arguments_alone(
    name: str, dtype: str, rng: np.random.Generator
) -> None:
    case = CASES[name]
    arguments = [samples(case, dtype, 200, seed) for seed in range(case.arity)]
    whole = host(case.ours(*map(tn.asarray, arguments)))
    for order in rng.permutation(800), np.argsort(arguments[0]), *rng.integers(800, size=(40, 1)):
        assert_same_bits(case.ours(*(tn.asarray(x[order]) for x in arguments)), whole[order])


@pytest.mark.parametrize("dtype", WIDTHS)
def test_exact_results_are_exact(dtype: str) -> None:
    def on(name: str, *arguments: object) -> list[float]:
        operands = (tn.asarray(np.array(x, dtype)) for x in arguments)
        return list(CASES[name].ours(*operands).tolist())

    assert on("exp", [0, -np.inf]) == [1, 0]
    assert on("log", [1]) == [0]
    assert on("sin", [np.pi / 2, 2**-30]) == [1, 2**-30]
    assert on("cos", [0, 1e-20, np.pi]) == [1, 1, -1]
    assert on("tanh", [30, -np.inf, 2**-30]) == [1, -1, 2**-30]
    assert on("erf", [7, -np.inf]) == [1, -1]
    assert on("sigmoid", [0, 60, np.inf, -np.inf]) == [0.5, 1, 1, 0]
    for name in "gelu", "gelu_tanh", "silu":
        assert on(name, [100, np.inf, -np.inf]) == [100, np.inf, 0]
    if DEVICE != "cpu":  # NVIDIA's logarithms and powers are not exact at these points.
        return
    assert on("log2", [2.0**k for k in range(-149, 128)]) == list(range(-149, 128))
    assert on("log10", [10.0**k for k in range(11)]) == list(range(11))
    powers = [(b, k) for b in range(-40, 41) for k in range(25) if abs(b) ** k < 2**24]
    assert on("pow", *zip(*powers, strict=True)) == [b**k for b, k in powers]


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_floored_division_has_numpys_bits(name: str, dtype: str, rng: np.random.Generator) -> None:
    y = rng.standard_normal(20_000).astype(dtype)
    near_multiples = y * np.round(2.0 ** rng.uniform(0, 60, y.size)).astype(dtype)
    anything = [samples(CASES["hypot"], dtype, 5000, seed) for seed in (0, 1)]
    for a, b in special_arguments(dtype, 2), (near_multiples, y), anything:
        with np.errstate(all="ignore"):
            want = getattr(np, name)(a, b)
            if name == "floor_divide":
                want = np.where(np.isinf(a), a / b, want)
        assert_same_bits(getattr(tn, name)(tn.asarray(a), tn.asarray(b)), want)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_a_lone_rare_argument_is_found_in_every_place(name: str, dtype: str) -> None:
    tiny, plain = np.finfo(dtype).smallest_normal, np.linspace(0.5, 80, 67, dtype=dtype)
    sizes = [0, tiny / 2, tiny, 86.5, 88.5, 95, 707.5, 709.5, 730, 2**17 + 1, 1e7, np.inf, np.nan]
    for rare in (*sizes, *np.negative(sizes)):
        x = np.tile(plain, (67, 1))
        np.fill_diagonal(x, rare)
        assert errors(CASES[name], x.ravel()).max() <= CASES[name].bound
        got, others = host(getattr(tn, name)(x)), ~np.eye(67, dtype=bool)
        assert (got == host(getattr(tn, name)(plain)))[others].all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_just_past_the_limit_have_the_same_bits_alone(name: str) -> None:
    function = getattr(tn, name)
    for angle in np.linspace(2**20 - 1, 2**20 + 2, 101):
        assert (host(function(np.full(33, angle))) == host(function(np.full(1, angle)))).all()
