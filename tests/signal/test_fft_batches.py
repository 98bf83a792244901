"""Transforms of many, few, long and awkward lines, against NumPy's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_matches, described, pick, random_array

import tensorn as tn

SHAPES = [(130, 256), (3, 70, 90), (2, 9001), (601, 37), (5, 4, 3, 300)]
ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


@pytest.mark.once
@pytest.mark.parametrize("op", [*ONE_AXIS, "fftn", "ifft2", "rfftn", "irfftn"])
def test_many_transforms(rng, op, restore_threads):
    for shape in SHAPES:
        is_real = op in ("rfft", "ihfft", "rfftn")
        dtype = pick(rng, ["float32", "float64"] if is_real else ["complex64", "complex128"])
        x, norm = random_array(rng, shape, dtype), pick(rng, [None, "ortho", "forward"])
        axis = pick(rng, [-1, -1, 0, 1])
        place = (pick(rng, [None, None, 50]), axis) if op in ONE_AXIS else (None, (1, 0))
        want, results = getattr(np.fft, op)(x, *place, norm), []
        for threads in (1, 3):
            tn.set_num_threads(threads)
            results.append(getattr(tn.fft, op)(tn.asarray(x), *place, norm))
        with described(x, place, norm):
            assert_matches(results[0], want, atol=20 * np.finfo(dtype).eps * abs(want).max())
            assert results[0].tobytes() == results[1].tobytes() and results[0].is_contiguous


@pytest.mark.parametrize("op", ["fftn", "ifftn"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_real_numbers_give_half_of_the_frequencies_by_symmetry(rng, op, dtype, monkeypatch):
    monkeypatch.setattr("tensorn.fft._fourier._WORTH_HALVING", 0)
    for _ in range(40):
        shape = tuple(pick(rng, [1, 2, 3, 8, 15]) for _ in range(rng.integers(2, 5)))
        axes = tuple(rng.permutation(len(shape))[: rng.integers(2, 5)] - pick(rng, [0, len(shape)]))
        s = pick(rng, [None, [pick(rng, [-1, 1, 2, 5, 6]) for _ in axes]])
        x, norm = random_array(rng, shape, dtype), pick(rng, [None, "backward", "ortho", "forward"])
        want, got = getattr(np.fft, op)(x, s, axes, norm), getattr(tn.fft, op)(x, s, axes, norm)
        with described(x, s, axes, norm):
            assert_matches(got, want, atol=20 * np.finfo(want.dtype).eps * abs(want).max())
            assert got.is_contiguous


@pytest.mark.parametrize("length", [1, 2, 45, 128, 400])
def test_short_rows_there_and_back(rng, length):
    for dtype, norm, axis in [
        ("complex64", None, 1),
        ("complex128", "ortho", 0),
        ("c8", "forward", 1),
    ]:
        shape = (17_000 // (length // 2 + 1), length // 2 + 1)[:: 1 if axis else -1]
        z = random_array(rng, shape, np.dtype(dtype).name)
        x, tolerance = np.fft.irfft(z, length, axis, norm), 20 * np.finfo(dtype).eps
        assert_matches(tn.fft.irfft(z, length, axis, norm), x, atol=tolerance * abs(x).max())
        z = np.fft.rfft(x, None, axis, norm)
        assert_matches(tn.fft.rfft(x, None, axis, norm), z, atol=tolerance * abs(z).max())


@pytest.mark.parametrize("length", [8192, 9000, 95 * 99, 95 * 98, 96 * 99, 20 * 251 * 2, 1 << 16])
def test_long_transforms(rng, length, restore_threads):
    """Each side of the matrix that a line is folded into may be odd or even."""
    for op in ONE_AXIS:
        dtype = pick(rng, ["float32", "float64"] if op in ("rfft", "ihfft") else ["c8", "c16"])
        shape, axis = pick(rng, [((length,), 0), ((2, length), 1), ((length - 5, 2), 0)])
        x, norm = random_array(rng, shape, np.dtype(dtype).name), pick(rng, [None, "ortho"])
        want, results = getattr(np.fft, op)(x, length, axis, norm), []
        for threads in (1, 3):
            tn.set_num_threads(threads)
            results.append(getattr(tn.fft, op)(tn.asarray(x), length, axis, norm))
        with described(x, op, norm):
            assert_matches(results[0], want, atol=10 * np.finfo(dtype).eps * abs(want).max())
            assert results[0].tobytes() == results[1].tobytes() and results[0].is_contiguous


@pytest.mark.parametrize("length", [257, 1009, 2 * 1013, 6 * 251, 16 * 257, 10007, 2 * 30011])
def test_lengths_with_a_large_prime_factor(rng, length, restore_threads):
    for op in ONE_AXIS:
        dtype = pick(rng, ["float32", "float64"] if op in ("rfft", "ihfft") else ["c8", "c16"])
        size = pick(rng, [length, length, length + 3, length // 2, length // 3, 1])
        count = 600 if length < 300 else pick(rng, [1, 7])
        shape, axis = pick(rng, [((count, size), 1), ((size, count), 0)])
        x = random_array(rng, shape, np.dtype(dtype).name)
        norm, results = pick(rng, [None, "ortho", "forward"]), []
        precise = getattr(np.fft, op)(x.astype(np.result_type(x, "f8")), length, axis, norm)
        for threads in (1, 3):
            tn.set_num_threads(threads)
            results.append(getattr(tn.fft, op)(tn.asarray(x), length, axis, norm))
        with described(x, op, norm):
            want = precise.astype(getattr(np.fft, op)(x, 1, axis).dtype)
            assert_matches(results[0], want, atol=10 * np.finfo(dtype).eps * abs(want).max())
            assert results[0].tobytes() == results[1].tobytes() and results[0].is_contiguous


@pytest.mark.parametrize("length", [1009, 2018, 1001, 1002, 1024])
def test_frequencies_that_are_their_own_negatives_are_real(rng, length):
    x = rng.standard_normal(length)
    own = [0] if length % 2 else [0, -1]
    assert not tn.fft.rfft(x).imag[own].any()
    spectrum = np.fft.rfft(x)
    spectrum.imag[own] = 1e30
    assert_matches(tn.fft.irfft(spectrum, length), x, atol=1e-13)


@pytest.mark.parametrize("op", ONE_AXIS)
@pytest.mark.parametrize("shape", [(16, 1009), (1, 1001), (1, 1024), (40, 1001), (40, 1024)])
def test_a_mean_does_not_overflow_on_the_way(op, shape):
    x = np.full(shape, 3e38, np.float32)
    options = shape[1], 1, "backward" if op[0] == "i" else "forward"
    want = getattr(np.fft, op)(x.astype(float), *options)
    assert abs(getattr(tn.fft, op)(x, *options).numpy() - want).max() < 3e33


@pytest.mark.parametrize("length", [400, 401])
def test_a_nan_stays_in_its_row(length):
    x = tn.ones((1000, length), tn.float32)
    x[5, 7] = tn.nan
    assert tn.flatnonzero(tn.isnan(tn.fft.rfft(x)).any(1)).tolist() == [5]


@pytest.mark.parametrize("options", [{"n": 0}, {"norm": "both"}, {"axis": 2}])
def test_wrong_options(options):
    with pytest.raises((ValueError, IndexError)):
        tn.fft.rfft(tn.ones((64, 400)), **options)


@pytest.mark.parametrize("op", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("real", ["float32", "float64"])
def test_one_line_of_every_length(rng, op, real):
    """The sides of the folded matrix leave every number of lanes over."""
    for n in [*range(1, 320), *rng.integers(320, 5000, 30)]:
        size = n // 2 + 1 if op == "irfft" else n
        x = rng.standard_normal(size).astype(real)
        x = x if op == "rfft" else x + 1j * x[::-1]
        want = getattr(np.fft, op)(x.astype(np.result_type(x, "f8")), n)
        got = getattr(tn.fft, op)(x, n).numpy()
        assert np.linalg.norm(got - want) < 6 * np.finfo(real).eps * np.linalg.norm(want), n


@pytest.mark.parametrize("count", [1, 19])
@pytest.mark.parametrize("real", ["float32", "float64"])
def test_a_real_line_has_an_exactly_symmetric_spectrum(rng, count, real):
    smooth = [n for n in range(1, 600) if 2310**9 % n == 0]
    for n in [*smooth, 5000, 3**8]:
        x = rng.standard_normal((count, n)).astype(real)
        want, got = np.fft.fft(x.astype("f8")), tn.fft.fft(x).numpy()
        assert np.linalg.norm(got - want) < 6 * np.finfo(real).eps * np.linalg.norm(want), n
        assert np.array_equal(got[:, -np.arange(n)], got.conj()), n


def test_threads_take_turns_at_the_kept_tables(rng):
    lines = [rng.standard_normal(n) for n in (64, 1000, 1000, 1024, 20_000, *range(500, 600, 5))]
    with ThreadPoolExecutor(4) as pool:
        spectra = list(pool.map(tn.fft.rfft, lines * 20))
    for k, line in enumerate(lines):
        assert_matches(spectra[k], np.fft.rfft(line), atol=1e-11)
        assert len({spectrum.tobytes() for spectrum in spectra[k :: len(lines)]}) == 1


@pytest.mark.parametrize("op", ONE_AXIS)
def test_few_and_short_lines(rng, op):
    for _ in range(60):
        size = pick(rng, [2, 3, 8, 20, 31, 97, 202, 256, 300, 1000, 3000, int(rng.integers(2, 99))])
        others = pick(rng, [(), (), (1,), (3,), (5, 2)]) if size < 400 else ()
        axis = int(rng.integers(len(others) + 1))
        x = rng.standard_normal((*others[:axis], size, *others[axis:]))
        if op not in ("rfft", "ihfft") and rng.integers(4):
            x = x + 1j * rng.standard_normal(x.shape)
        x = x.astype(pick(rng, [x.dtype, "c8" if x.dtype.kind == "c" else "f4"]))
        x = pick(rng, [x, np.asfortranarray(x)])
        options = pick(rng, [None, None, 1, size + 3]), axis, pick(rng, [None, "ortho", "forward"])
        want = getattr(np.fft, op)(x, *options)
        tolerance = 20 * np.finfo(want.dtype).eps * max(abs(want).max(), abs(x).max())
        assert_matches(getattr(tn.fft, op)(x, *options), want, atol=tolerance)
