"""The short-time Fourier transform."""

from tensorn._array.dtypes import finfo
from tensorn._array.padding import pad
from tensorn._array.widening import widened
from tensorn._core.dispatch import concat, stack
from tensorn._core.layers.signal import has_spectra, spectra, windows
from tensorn._core.operands import among, kind_of, result_type
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor
from tensorn._layers.windows import integer
from tensorn._typing import ArrayLike
from tensorn.fft._fourier import fft, rfft

_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


def stft(
    x: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of overlapping frames of (..., samples), as (..., frequencies, frames).

    Frames are `n_fft` long and `hop_length` apart, by default a quarter of that. Each is multiplied
    by `window`, which has `win_length` elements and lies in its middle. With `center`, half a frame
    is first added at each end, by `pad_mode`: "reflect", "constant", "replicate" or "circular".
    Without it, `align_to_window` starts the first window, not the first frame, at the first sample.
    `normalized` divides by the root of `n_fft`. A real signal has no negative frequencies, unless
    `onesided` is False. The result is complex, as precise as `x` or float32;
    `return_complex=False` gives its two parts along a last axis.
    """
    t = widened(among(x, window))
    n = integer(n_fft, "stft", "n_fft", 1)
    hop = integer(n // 4 if hop_length is None else hop_length, "stft", "hop_length", 1)
    width = n if win_length is None else integer(win_length, "stft", "win_length", 1)
    if width > n:
        raise ValueError(f"stft: win_length {width} is over n_fft {n}")
    if pad_mode not in _PAD_MODES:
        raise ValueError(f"stft: pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")
    if center and align_to_window is not None:
        raise ValueError("stft: align_to_window needs center=False")
    margin = n // 2 if center else (n - width) // 2 if align_to_window else 0
    mode = pad_mode if center else "constant"
    least = max(n - 2 * margin, 1, {"reflect": margin + 1, "circular": margin}.get(mode, 0))
    if not t.ndim or t.shape[-1] < least:
        raise ValueError(
            f"stft: with n_fft {n}, x needs at least {least} samples along its last axis, but has "
            f"shape {t.shape}"
        )
    taper = _taper(window, t, n, width, normalized)
    is_real = t.dtype.kind != "c" and (taper is None or taper.dtype.kind != "c")
    if onesided and not is_real:
        raise ValueError("stft: a complex signal or window has no one-sided spectrum")

    signals = _padded(t.reshape(-1, t.shape[-1]), margin, mode)
    frames = windows(signals, 1, n, hop)
    # The kernel has a frame in each lane, so it needs several, along one axis or the other.
    count, each = frames.shape[:2]
    if not (is_real and has_spectra(t, n)) or (max(count, each) < 4 and n > 2048):
        y = (rfft if is_real else fft)(frames if taper is None else frames * taper).mT
    elif each < min(count, 8):
        y = spectra(frames.swapaxes(0, 1), taper).swapaxes(0, 2)
    else:
        y = spectra(frames, taper)
    if is_real and onesided is not None and not onesided:
        y = concat([y, y[:, (n - 1) // 2 : 0 : -1].conj()], 1)
    y = y.reshape(*t.shape[:-1], *y.shape[1:])
    return y if return_complex is None or return_complex else stack([y.real, y.imag], -1)


def _taper(window: ArrayLike, t: Tensor, n: int, width: int, normalized: bool) -> Tensor | None:
    """What a whole frame is multiplied by, in t's precision."""
    dtype = t.dtype if t.dtype.kind == "f" else finfo(t).dtype
    if window is None:
        if width == n and not normalized:
            return None
        taper = zeros(width, dtype, device=t.device) + 1
    else:
        taper = among(window, t)
        if taper.shape != (width,):
            raise ValueError(f"stft: window has shape {taper.shape}, but win_length is {width}")
        dtype = result_type(dtype, 1j) if kind_of(taper.dtype) == "c" else dtype
        taper = taper.astype(dtype, copy=False)
    if width < n:
        taper = pad(taper, ((n - width) // 2, (n - width + 1) // 2))
    return taper * n**-0.5 if normalized else taper.contiguous()


def _padded(signals: Tensor, margin: int, mode: str) -> Tensor:
    if margin and mode == "reflect":  # The usual case, in one pass.
        before, after = signals[:, margin:0:-1], signals[:, -2 : -margin - 2 : -1]
        return concat([before, signals, after], 1)
    return pad(signals, {1: (margin, margin)}, _PAD_MODES[mode]) if margin else signals
