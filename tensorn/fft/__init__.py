"""Discrete Fourier transforms: the `fft` extension of the Array API standard.

On the CPU, our own kernels compute them; on a GPU, cuFFT.
float64, complex128 and integers are transformed in double precision, other floats in single.
`norm` says which direction divides by the length: "backward", "forward", or both by its root,
"ortho". `n` and `s` are lengths along the axes, to which the input is cut or padded with zeros.
"""

from tensorn.fft import _gradients  # noqa: F401
from tensorn.fft._fourier import (
    fft,
    fft2,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
