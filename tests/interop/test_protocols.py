"""NumPy's functions, given tensors, against the same functions given arrays."""

from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from support import assert_matches

import tensorn as tn
from tensorn._interop import protocols
from tensorn._interop.equivalents import always_runs_ours

pytestmark = pytest.mark.once

X = np.array([[4.0, 1.5, -2.0], [1.5, 5.0, 0.0], [-2.0, 0.0, 6.0]])

OURS = """
    np.sum(x, 0, "float32", None, True); np.prod(x, axis=1); np.mean(x); np.var(x, 1, ddof=1)
    np.std(x, correction=1); np.min(x, 0); np.amin(x); np.max(x, keepdims=True); np.amax(x, (0, 1))
    np.argmin(x); np.argmax(x, 1); np.any(x, 0); np.all(x); np.cumsum(x); np.cumprod(x, 1)
    np.cumulative_sum(x, axis=0, include_initial=True); np.cumulative_prod(x[0])
    np.clip(x, 0, 2); np.clip(x, a_min=None, a_max=1); np.clip(x, min=1); np.round(x, 1)
    np.around(x); np.reshape(x, -1); np.transpose(x[None], (2, 0, 1)); np.swapaxes(x[:2], 0, 1)
    np.squeeze(x[None]); np.moveaxis(x[None], 0, 2); np.expand_dims(x, 1); np.flip(x, 0)
    np.broadcast_to(x, (2, 3, 3)); np.broadcast_arrays(x, x[0]); np.concatenate([x, X], 1)
    np.stack((X, x), axis=-1); np.unstack(x); np.split(x, [1]); np.where(x > 0, x, 0); np.where(x)
    np.nonzero(x); np.flatnonzero(x); np.count_nonzero(x, axis=0); np.take(x, [8, 0])
    np.take_along_axis(x, np.argsort(x), 1); np.repeat(x, 2, 0); np.roll(x, 1); np.tile(x, 2)
    np.tril(x, -1); np.triu(x); np.diff(x, 2, 0); np.meshgrid(x[0], x[1, :2]); np.sort(x, 0)
    np.argsort(x, axis=None, kind="stable"); np.searchsorted(np.sort(x[0]), x, "right")
    np.isin(x, [0, 4]); np.unique_all(x); np.unique_counts(x); np.unique_inverse(x)
    np.unique_values(x[:1, :1]); np.isclose(x, 1.5); np.allclose(x, X); np.array_equal(x, X + 1)
    np.dot(x, x); np.outer(x, x[0]); np.tensordot(x, x, 1); np.einsum("ij,kj", x, X); np.trace(x, 1)
    np.diag(x); np.pad(x, 1); np.matrix_transpose(x[:2]); np.real(x * 1j); np.imag(x * 1j)
    np.astype(x, "int8"); np.copy(x); np.ravel(x.T); np.shape(x); np.ndim(x); np.size(x, 0)
    np.result_type(x, 1j); np.zeros_like(x, shape=2, order="C"); np.ones_like(x, "int8")
    np.full_like(x, 3); np.empty_like(x, shape=0); np.asarray([1], like=x); np.array(X, like=x)
    np.asanyarray(X, like=x); np.arange(1, 4, like=x); np.eye(2, like=x); np.zeros(2, like=x)
    np.ones(2, "int8", like=x); np.full(2, 0.5, like=x); np.empty(0, like=x)
    np.linalg.norm(x); np.linalg.norm(x, 1); np.linalg.norm(x, np.inf, 0, True)
    np.linalg.solve(x, x[0]); np.linalg.cholesky(x); np.linalg.qr(x)
    np.linalg.svdvals(x); np.linalg.slogdet(x); np.linalg.matrix_norm(x, ord=1)
    np.fft.rfft(x, 4); np.fft.fftshift(x); np.matmul(X, x); np.vecdot(x, x); X - x
    np.float32(2) * x
    np.add.reduce(x); np.maximum.reduce(x, 1, keepdims=True); np.multiply.accumulate(x)
    np.sum(x, where=X > 0); np.max(x, initial=9); np.reshape(x[:2], -1, order="F")
    np.take(x, [99], mode="clip"); np.add(x, x, dtype="float32"); np.concatenate([x], dtype="c8")
    np.linalg.svd(x, compute_uv=False); np.linalg.qr(x, "r"); np.linalg.matrix_rank(x[0])
    np.zeros_like(x, order="F"); np.pad(x, 1, "mean"); np.linalg.norm(x, 1, (1, 0))
    np.linalg.pinv(x)
"""
NUMPY_THEN_WRAPPED = """
    np.mean(a=x); np.linalg.eigvals(x); np.searchsorted([1j], x); np.add(x, x, signature="dd->d")
"""
NUMPY_ALONE = """
    np.median(x, 0); np.nansum(x); np.hstack([x, X]); np.block([[x], [x]]); np.cbrt(x); np.modf(x)
    np.add.outer(x, x); np.histogram(x, bins=np.sort(x[0])); np.linalg.lstsq(x, x[0])
    np.fft.fft2(x); np.atleast_1d(x); np.linspace(0, x, 2); np.diagonal(x); np.emath.sqrt(x)
"""
UFUNCS = {
    f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and always_runs_ours(f)
}


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def both(code):
    """Pairs of results, from a tensor and from an array."""
    got, want = (eval(code, {"np": np, "X": X, "x": x}) for x in (tn.Tensor(X), X.copy()))
    if not isinstance(want, list | tuple):
        return [(got, want)]
    assert isinstance(got, list if isinstance(want, list) else tuple)
    return zip(got, want, strict=True)


def assert_tensors(code):
    for got, want in both(code):
        if isinstance(want, np.ndarray | np.generic):
            assert_matches(got, want, rtol=1e-6, atol=1e-12)
        else:
            assert got == want


@pytest.fixture
def without_numpy(monkeypatch):
    monkeypatch.setattr(protocols, "_run_numpy", lambda *_: pytest.fail("NumPy did the work"))


@pytest.mark.parametrize("code", cases(OURS))
def test_a_function_that_we_have_runs_ours(without_numpy, code):
    assert_tensors(code)


@pytest.mark.parametrize("ufunc", UFUNCS.values(), ids=UFUNCS)
def test_a_ufunc_that_we_have_runs_ours(without_numpy, ufunc):
    whole = not any("d" in types for types in ufunc.types)
    operands = [np.abs(X).astype("int64") if whole else X / 7] * ufunc.nin
    with np.errstate(all="ignore"):
        got, want = ufunc(*map(tn.asarray, operands)), ufunc(*operands)
        for mine, theirs in zip(got, want, strict=True) if ufunc.nout > 1 else [(got, want)]:
            assert_matches(mine, theirs, rtol=1e-14)


@pytest.mark.parametrize("code", cases(NUMPY_THEN_WRAPPED))
def test_options_that_we_lack_still_give_tensors(code):
    assert_tensors(code)


@pytest.mark.parametrize("code", cases(NUMPY_ALONE))
def test_any_other_function_gives_what_numpy_gives(code):
    for got, want in both(code):
        assert type(got) is type(want)
        np.testing.assert_array_equal(got, want)


def test_destinations_come_back_as_they_were_given():
    t, array = tn.zeros((3, 3)), np.zeros((3, 3))
    before = array
    array += tn.asarray(X)
    assert array is before and (array == X).all()
    assert np.negative(X, out=t) is t and t.tolist() == (-X).tolist()
    assert np.add(t, 1, out=t, where=X == 0) is t and t[1].tolist() == [-1.5, -5, 1]
    row = t[0]
    assert np.sum(X * t, axis=0, out=row) is row
    assert np.median(tn.asarray(X), 0, out=row) is row and row.tolist() == [1.5, 1.5, 0]
    fractions, _ = np.modf(tn.asarray(X), out=(t, None))
    assert fractions is t and t[0, 1] == 0.5


def test_numpy_writes_in_place():
    t = tn.zeros(3)
    np.add.at(t, tn.asarray([0, 0, 2]), 1)
    np.copyto(t, 7, where=t == 0)
    assert t.tolist() == [2, 7, 1]


def test_low_precision_keeps_its_dtype():
    t = tn.ones(1000, tn.bfloat16)
    assert (np.sum(t).item(), np.exp(t).dtype) == (1000, tn.bfloat16)


def test_a_mask_is_not_lost():
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    assert np.add(tn.ones(2), masked).tolist() == [None, 3]


def test_other_libraries_get_their_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

        __array_function__ = __array_ufunc__

    assert np.add(tn.ones(1), Other()) == np.concatenate([tn.ones(1), Other()]) == "theirs"


def test_errors_pass_through():
    with pytest.raises(ValueError, match="broadcast"):
        np.add(tn.ones(2), tn.ones(3))
    with pytest.raises(TypeError, match="bitwise_and"):
        np.bitwise_and(tn.ones(2), 1)


def test_numpy_testing_compares_tensors():
    np.testing.assert_allclose(tn.asarray(X), X)
    np.testing.assert_array_equal(tn.asarray(X), tn.asarray(X))
    with pytest.raises(AssertionError):
        np.testing.assert_allclose(tn.asarray(X), X + 1)


@pytest.mark.parametrize("function", [np.sum, np.max, np.argmax, np.add.reduce, np.cumsum])
def test_numpy_gives_a_0d_tensor_an_axis(function):
    assert function(tn.asarray(2.0), 0).tolist() == function(np.asarray(2.0), 0).tolist()
    with pytest.raises(np.exceptions.AxisError):
        function(tn.ones(2), 1)


def test_extensions_show_only_their_own_names():
    for module in (tn.fft, tn.linalg):
        assert not {"np", "Tensor", "asarray"} & set(dir(module))


@pytest.mark.parametrize(
    "code",
    [
        "k * second", "second * k", "k[1] * second", "day + k", "k + day", "k > second",
        "k == second", "k / 2 * seconds", "np.multiply(k, second)", "k[2] * timedelta(1)",
        "timedelta(1) / k[2]", "k * Fraction(1, 3)", "Fraction(1, 3) - k[2]", "Decimal(3) * k[2]",
        "k < Fraction(3, 2)", "k ** objects", "k % objects", "k // objects", "k >= objects",
        "Fraction(2) in k", "Fraction(1, 2) in k", "second in k", "objects[1, ...] in k",
        "divmod(k[2], Fraction(3, 2))", "divmod(Decimal(7), k[2])",
    ],
)  # fmt: skip
def test_operators_leave_dates_and_fractions_to_numpy(code):
    names = {"np": np, "timedelta": timedelta, "Fraction": Fraction, "Decimal": Decimal}
    names |= {"second": np.timedelta64(1, "s"), "seconds": np.array([2, 4, 6], "m8[s]")}
    names |= {"day": np.datetime64("2020-02-28"), "objects": np.array([1, 2, 100], object)}
    got, want = (eval(code, {**names, "k": xp.arange(3)}) for xp in (tn, np))
    np.testing.assert_array_equal(np.asarray(got), np.asarray(want), strict=True)


def test_a_fraction_as_the_exponent_gives_floats():
    assert_matches(tn.asarray([1.0, 4.0]) ** Fraction(1, 2), np.array([1.0, 2.0]))


@pytest.mark.parametrize("other", [np.timedelta64(1, "ns"), np.datetime64("2020"), Fraction(1, 2)])
def test_a_tensor_refuses_to_hold_a_date_or_a_fraction(other):
    t = tn.arange(3)
    with pytest.raises(TypeError, match=f"must be numbers, got {type(other).__name__}"):
        t += other
    with pytest.raises(TypeError, match=f"must be numbers, got {type(other).__name__}"):
        tn.asarray([other])
    assert t.tolist() == [0, 1, 2]
