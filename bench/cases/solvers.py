"""Rows for factorisations and Fourier transforms. They have only a floor."""

from collections.abc import Iterator

from bench.harness.case import Case, operands, row

# Both are well conditioned, so that the libraries' results agree.
DOMINANT = "a = a / a.shape[-1] * 0.25 + xp.linalg.matrix_power(a, 0)"
POSITIVE = f"{DOMINANT}; a = (a + a.swapaxes(-1, -2)) / 2"


def solvers() -> Iterator[Case]:
    for name, shape in (("1000", (1000, 1000)), ("10000 of 4", (10_000, 4, 4))):
        inputs = operands(a=shape, b=(*shape[:-1], 8))
        yield row(f"solve {name}", inputs, "xp.linalg.solve(a, b)", setup=DOMINANT)
        for function in ("inv", "cholesky", "eigvalsh"):
            code = f"xp.linalg.{function}(a)"
            yield row(f"{function} {name}", inputs, code, setup=POSITIVE, tolerance=1e-3)
    square = operands("float64", a=(700, 700))
    yield row("eigh 700", square, "xp.linalg.eigh(a)[0]", setup="a = a + a.T", tolerance=1e-3)
    for name, shape in (("1000x300", (1000, 300)), ("2000 of 8x4", (2000, 8, 4))):
        tall = operands(a=shape)
        yield row(f"qr {name}", tall, "abs(xp.linalg.qr(a)[1])", tolerance=1e-3)
        yield row(
            f"svdvals {name}",
            tall,
            "xp.linalg.svdvals(a)",
            numpy="xp.linalg.svd(a, compute_uv=False)",
            tolerance=1e-3,
        )
    thin = operands("float64", a=(10_000, 100))
    yield row("svd 10000x100", thin, "xp.linalg.svd(a, False)[1]", tolerance=1e-3)
    fit = operands("float64", a=(100_000, 20), b=(100_000, 1))
    yield row("lstsq 100000x20", fit, "xp.linalg.lstsq(a, b)[0]")
    yield row("fft 2^20", operands("complex64", a=1 << 20), "xp.fft.fft(a)")
    yield row("rfft 1024", operands(a=1024), "xp.fft.rfft(a)")
    yield row("fft of a real signal", operands("float64", a=44_100), "xp.fft.fft(a)")
    yield row("rfft of a prime length", operands(a=100_003), "xp.fft.rfft(a)")
    yield row("rfft 3000 of 400", operands(a=(3000, 400)), "xp.fft.rfft(a)")
    yield row("rfft columns", operands(a=(1024, 1024)), "xp.fft.rfft(a, None, 0)")
    yield row("rfftn and back", operands(a=(1024, 1024)), "xp.fft.irfftn(xp.fft.rfftn(a))")
