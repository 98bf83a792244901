"""Sliding windows, tapers and stft, against NumPy and SciPy."""

import numpy as np
import pytest
from gradient_support import check_gradient
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import get_window
from support import (
    DEVICE,
    assert_matches,
    described,
    few,
    host,
    may_share,
    pick,
    random_array,
    random_shape,
    tensor,
)

import tensorn as tn

pytestmark = pytest.mark.any_device
ORDER = 2 if DEVICE == "cpu" else 1
# Every radix, odd lengths, and primes on both sides of the largest that the CPU's kernel takes.
LENGTHS = [1, 2, 3, 4, 6, 8, 15, 22, 64, 77, 126, 400, 502, 514, 2048]


@pytest.mark.once
def test_sliding_windows_are_numpys(rng):
    for _ in few(range(60), 5):
        x = random_array(rng, random_shape(rng, 1, 1), "int16")
        axes = tuple(rng.integers(-x.ndim, x.ndim, rng.integers(1, 3)).tolist())
        sizes = tuple(int(rng.integers(0, (x.shape[axis] + 1) // 2 + 1)) for axis in axes)
        with described(x, sizes, axes):
            view = tn.sliding_window_view(t := tensor(x), sizes, axes)
            assert_matches(view, sliding_window_view(x, sizes, axes))
            assert not view.writable and (may_share(view, t) or not view.size)
    x = np.arange(42).reshape(6, 7)
    want = sliding_window_view(x, (2, 3))[::3, ::2]
    assert_matches(tn.sliding_window_view(tensor(x), (2, 3), step=(3, 2)), want)


@pytest.mark.once
@pytest.mark.parametrize(
    ("size", "step"), [(3, 1), (48, 1), (12, 1), (39, 1), (21, 2), (5, 2), (2, 4), (50, 3)]
)
@pytest.mark.needs_gpu  # On the double it would mostly compile kernels that others test.
def test_gradient_of_sliding_windows(size, step, rng):
    def f(x):
        return tn.sliding_window_view(x, (size, 2), (0, 1), step=(step, 1)) ** 2

    check_gradient(f, rng.standard_normal((50, 3)), rng=rng, order=ORDER)


@pytest.mark.once
@pytest.mark.skipif(DEVICE != "cpu", reason="the tape is the same on a GPU")
def test_windows_see_later_writes_and_skipped_samples_add_no_nan(rng):
    def f(x):
        y = x * 2
        view = tn.sliding_window_view(y, 3)
        y[2] = x[0] ** 2
        return view * view

    check_gradient(f, rng.standard_normal(6), rng=rng)
    g = tn.grad(lambda x: tn.sliding_window_view(tn.sqrt(x), 1, step=2).sum())(
        np.array([4.0, 0, 1])
    )
    assert g.tolist() == [0.25, 0, 0.5]


@pytest.mark.once
@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_tapers(name):
    for length in (0, 1, 2, 7, 400):
        for periodic in (True, False):
            want = get_window((name, 12) if name == "kaiser" else name, max(length, 1), periodic)
            got = getattr(tn, f"{name}_window")(length, periodic, device=DEVICE)
            assert_matches(got, want[:length], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stft(dtype, rng):
    for n in few(LENGTHS, 2):
        hop, frames = int(rng.integers(1, n + 3)), pick(rng, (1, 5, 16, 37))
        x = random_array(rng, (*pick(rng, [(), (0,), (2,), (9, 1)]), n + hop * (frames - 1)), dtype)
        window = random_array(rng, (n,), dtype)
        with described(x, n, hop):
            cut = sliding_window_view(x.astype(float), n, -1)[..., ::hop, :]
            want = np.fft.rfft(cut * window).swapaxes(-1, -2)
            got = tn.stft(tensor(x), n, hop, window=tensor(window), center=False)
            bound = 32 * np.finfo(dtype).eps * np.abs(want).max(initial=0)
            assert_matches(got, want, np.result_type(dtype, 1j).name, atol=bound)


@pytest.mark.skipif(DEVICE != "cpu", reason="the CPU's lanes and threads")
def test_a_frame_does_not_depend_on_the_others(rng):
    x = rng.standard_normal(64 * 3000).astype(np.float32)
    whole = host(tn.stft(x, 64, 64, center=False))
    x[64 * 6] = np.nan
    rest = host(tn.stft(x[64 * 5 :], 64, 64, center=False))
    assert np.isnan(rest[:, 1]).all()
    np.testing.assert_array_equal(np.delete(rest, 1, 1), np.delete(whole[:, 5:], 1, 1))


@pytest.mark.parametrize("n", [2, 7, 12, 20, 257])
@pytest.mark.needs_gpu  # On the double it would mostly compile kernels that others test.
def test_gradient_of_stft(n, rng):
    def f(x, window):
        return tn.stft(x, n, n // 3 + 1, window=window)

    check_gradient(f, rng.standard_normal((2, 7 * n)), rng.standard_normal(n), rng=rng, order=ORDER)


@pytest.mark.once
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tn.stft(x, 40), r"stft: with n_fft 40, x needs at least 21 .* \(2, 20\)"),
        (lambda x: tn.stft(x, 24, center=False), "stft: with n_fft 24, x needs at least 24"),
        (lambda x: tn.stft(x[0, 0], 4), r"stft: .* shape \(\)"),
        (lambda x: tn.stft(x, 8, 0), "stft: hop_length must be at least 1"),
        (lambda x: tn.stft(x, 8.0), "stft: n_fft must be an integer"),
        (lambda x: tn.stft(x, 8, 2, 9), "stft: win_length 9 is over n_fft 8"),
        (lambda x: tn.stft(x, 8, window=x[0]), r"stft: window has shape \(20,\), but win_length"),
        (lambda x: tn.stft(x, 8, pad_mode="edge"), "stft: pad_mode must be one of"),
        (lambda x: tn.stft(x.view("complex128"), 8, onesided=True), "stft: a complex signal"),
        (lambda x: tn.sliding_window_view(x, 3), r"sliding_window_view: each of 2 axes of x \(2,"),
        (lambda x: tn.sliding_window_view(x, 3, 0), r"3 does not fit axis 0 of x \(2, 20\)"),
        (lambda x: tn.sliding_window_view(x, -1, 0), "size must be at least 0"),
        (lambda x: tn.sliding_window_view(x, 1, 2), "sliding_window_view: axis 2"),
        (lambda x: tn.sliding_window_view(x, 1, 0).fill_(0), "read-only"),
        (lambda x: tn.hann_window(-1), "hann_window: window_length must be at least 0"),
        (lambda x: tn.hann_window(4, dtype=int), "hann_window: needs a real float"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(tn.empty((2, 20), device=DEVICE))
