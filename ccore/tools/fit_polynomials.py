"""Fit the polynomials and tables of cpu/math, and write cpu/math/terms.h and tables.h.

    python ccore/tools/fit_polynomials.py && clang-format -i ccore/cpu/math/{terms,tables}.h

Each fit minimises the greatest weighted error. Coefficients are rounded one at a time, lowest power
first, and the rest are fitted again to make up for it. Needs NumPy and mpmath.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.prec = 200
Number = Any  # mpmath has no annotations.
Function = Callable[[Number], Number]
PRECISION = {32: 24, 64: 53}
HALF = mp.mpf(1) / 2


def rounded(x: Number, bits: int) -> Number:
    """Return x rounded to so many significant bits."""
    with mp.workprec(bits):
        return +x


def minimax_step(basis: Any, residual: Any) -> Any:
    """Return the combination of columns nearest to `residual` in the maximum norm (Lawson)."""
    weights = np.ones(len(residual))
    for _ in range(60):
        weighted = basis.T * weights
        step = np.linalg.solve(weighted @ basis, weighted @ residual)
        error = np.abs(basis @ step - residual)
        weights = weights * error / (weights @ error + 1e-300) + 1e-12
    return step


def fit(
    f: Function, weight: Function, low: Number, high: Number, count: int, bits: int
) -> tuple[list[Number], float]:
    """Return `count` coefficients, lowest power first, and their greatest weighted error."""
    n = 12 * count
    nodes = [low + (high - low) * mp.sin(mp.pi * (i + HALF) / (2 * n)) ** 2 for i in range(n)]
    weights = [weight(x) for x in nodes]
    columns = [
        np.array([w * x**k for x, w in zip(nodes, weights, strict=True)]) for k in range(count)
    ]
    residual = np.array([w * f(x) for x, w in zip(nodes, weights, strict=True)])

    # Orthonormal from the highest power down, so that the powers still free are always a prefix.
    basis: list[Any] = []
    for column in reversed(columns):
        rest = column - sum(q * mp.fdot(q, column) for q in basis)
        basis.append(rest / mp.sqrt(mp.fdot(rest, rest)))

    terms = []
    for column in columns:
        shares = [mp.fdot(q, residual) for q in basis]
        left = residual - sum(q * share for q, share in zip(basis, shares, strict=True))
        step = minimax_step(np.array(basis, dtype=float).T, left.astype(float))
        terms.append(rounded((shares[-1] + step[-1]) / mp.fdot(basis.pop(), column), bits))
        residual = residual - column * terms[-1]
    return terms, float(max(abs(residual)))


@dataclass
class Polynomial:
    """A function to approximate. `weight` turns its error into the result's relative error."""

    name: str
    meaning: str
    f: Function
    weight: Function
    low: Number
    high: Number
    counts: dict[int, int]  # Of coefficients, by the width of the float.


def odd(name: str, g: Function, high: Number, counts: dict[int, int]) -> Polynomial:
    """Return the P of g(x) = x + x^3 P(x^2), for |x| up to `high`."""
    return Polynomial(
        name,
        f"{name}(x) = x + x^3 P(x^2)",
        lambda z: (g(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / g(mp.sqrt(z)),
        0,
        mp.mpf(high) ** 2,
        counts,
    )


def normal_ratio(v: Number) -> Number:
    """Return (a + 4) Phi(-a) exp(a^2 / 2), where v = a / (a + 4) - 1/2."""
    a = 4 * (v + HALF) / (HALF - v)
    return (a + 4) * mp.ncdf(-a) * mp.exp(a * a / 2)


def polynomials() -> Iterator[Polynomial]:
    """Yield the polynomials that every instruction set uses."""
    for name, reach, counts in (
        ("exp", 0.3467, {32: 5, 64: 10}),
        ("exp_near", 0.0217, {32: 2, 64: 5}),
    ):
        yield Polynomial(
            name,
            "exp(x) = 1 + x + x^2 P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            (lambda x: abs(x * x / mp.expm1(x))) if name == "exp" else (lambda x: x * x),
            -reach,
            reach,
            counts,
        )
    yield Polynomial(
        "exp2",
        "2^x = 1 + x P(x)",
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        -HALF,
        HALF,
        {32: 5, 64: 7},
    )
    yield Polynomial(
        "bell",
        "exp(-x / 2) = 1 + x P(x)",
        lambda x: mp.expm1(-x / 2) / x,
        lambda x: abs(x) * mp.exp(x / 2),
        -0.6932,
        0.6932,
        {32: 6, 64: 11},
    )

    def log_ratio(z: Number) -> Number:
        return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)

    top = mp.mpf(0.1716) ** 2
    yield Polynomial(
        "log",
        "2 atanh(x) = 2x + x^3 P(x^2)",
        lambda z: (log_ratio(z) - 2) / z,
        lambda z: z / 2,
        0,
        top,
        {32: 3, 64: 7},
    )
    yield Polynomial(
        "log_long",
        "2 atanh(x) = 2x + 2x^3 / 3 + x^5 P(x^2)",
        lambda z: (log_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z * z / 2,
        0,
        top,
        {64: 8},
    )
    yield Polynomial(
        "log2_short",
        "2 atanh(x) / log(2) = x P(x^2)",
        lambda z: log_ratio(z) / mp.ln2,
        lambda z: mp.ln2 / 2,
        0,
        top,
        {64: 5},
    )
    yield Polynomial(
        "log_near",
        "log(1 + x) = x + x^2 P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        abs,
        -0.0215,
        0.0215,
        {32: 3},
    )

    octant = 0.8  # Above pi / 4, because the quadrant of a large angle is rounded roughly.
    yield odd("sin", mp.sin, octant, {32: 4, 64: 7})
    yield Polynomial(
        "cos",
        "cos(x) = 1 + x^2 P(x^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        octant**2,
        {32: 4, 64: 7},
    )
    yield odd("tan", mp.tan, octant, {32: 7, 64: 15})
    yield odd("asin", mp.asin, 0.5, {32: 5, 64: 12})
    yield odd("atan", mp.atan, 0.5, {32: 5, 64: 12})
    yield odd("sinh", mp.sinh, 1, {32: 4, 64: 7})
    yield odd("tanh", mp.tanh, 0.625, {32: 5, 64: 11})

    yield Polynomial(
        "erf",
        "erf(x) = x + x P(x^2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        1,
        {32: 7, 64: 12},
    )
    for width, end, count in (32, 4, 7), (64, 6, 17):
        yield Polynomial(
            "erfc",
            "erfc(1 + x) = exp(P(x))",
            lambda x: mp.log(mp.erfc(1 + x)),
            lambda x: mp.erfc(1 + x),
            0,
            end - 1,
            {width: count},
        )
    yield Polynomial(
        "normal",
        "(a + 4) Phi(-a) exp(a^2 / 2) = P(x), x = a / (a + 4) - 1/2",
        normal_ratio,
        lambda v: 1 / normal_ratio(v),
        -HALF,
        39 / 43 - HALF,
        {64: 23},
    )


def normal_quotient() -> Iterator[str]:
    """Yield float32's P and Q. Their terms are all positive, so none cancel."""

    def f(a: Number) -> Number:
        return mp.ncdf(-a) * mp.exp(a * a / 2)

    # P - f Q is linear in the terms. Each round weighs it by the last Q, and by Lawson's rule.
    nodes = 15 * np.sin(np.linspace(0, np.pi / 2, 400)) ** 3
    values = np.array([float(f(mp.mpf(a))) for a in nodes])
    powers = np.vander(nodes, 6, increasing=True)
    basis = np.hstack([powers[:, 1:5], -values[:, None] * powers[:, 1:]])
    below, weights = np.ones(len(nodes)), np.ones(len(nodes))
    for _ in range(100):
        scale = np.sqrt(weights) / (values * below)
        found = np.linalg.lstsq(basis * scale[:, None], (values - 0.5) * scale, rcond=None)[0]
        below = powers @ np.r_[1, found[4:]]
        error = np.abs((basis @ found + 0.5 - values) / (values * below))
        weights = weights * error / (weights @ error) + 1e-9

    q = [1, *(rounded(mp.mpf(x), 24) for x in found[4:])]

    def above(a: Number) -> Number:
        return f(a) * mp.polyval(q[::-1], a)

    p, worst = fit(lambda a: (above(a) - HALF) / a, lambda a: a / above(a), 0, 15, 4, 24)
    meaning = f"Phi(-a) exp(a^2 / 2) = P(a) / Q(a); error {worst:.1e}"
    yield array("normal_above", 32, [HALF, *p], meaning)
    yield array("normal_below", 32, q, "That Q")


def parts(x: Number, sizes: Sequence[int]) -> list[Number]:
    """Return numbers of so many bits each, whose sum is nearly x."""
    result: list[Number] = []
    for bits in sizes:
        result.append(rounded(x - sum(result), bits))
    return result


def array(name: str, width: int, values: Sequence[Number], comment: str) -> str:
    """Return the C definition of an array."""
    kind, suffix = ("float", "f") if width == 32 else ("double", "")
    halves = (float(x).hex().split("p") for x in values)
    items = ", ".join(
        f"{digits.rstrip('0').rstrip('.')}p{power}{suffix}" for digits, power in halves
    )
    return f"/* {comment} */\nstatic const {kind} tn_{name}_terms_f{width}[] = {{{items}}};\n"


def constants() -> Iterator[str]:
    """Yield constants in parts. A short first part has exact products with small integers."""

    def positive(x: Number, bits: int, full: int) -> list[Number]:
        unit = mp.ldexp(1, mp.frexp(x)[1] - bits)
        head = mp.floor(x / unit) * unit
        return [head, rounded(x - head, full)]

    for width, full in PRECISION.items():
        short = 16 if width == 32 else 40
        yield array("ln2", width, positive(+mp.ln2, short, full), "log(2), short and the rest")
        yield array(
            "lg2", width, positive(mp.log10(2), short, full), "log10(2), short and the rest"
        )
        yield array(
            "quarter_pi", width, parts(mp.pi / 4, [full - 3, full]), "pi / 4, short and the rest"
        )
        yield array("half_pi", width, parts(mp.pi / 2, [full] * 3), "pi / 2")
        yield array("log2e", width, parts(1 / mp.ln2, [full] * 2), "1 / log(2)")
        yield array("log10e", width, parts(1 / mp.ln10, [full] * 2), "1 / log(10)")
    yield array(
        "half_pi_short", 64, parts(mp.pi / 2, [33, 33, 33, 53]), "pi / 2, for use without FMA"
    )
    yield array("two_thirds", 64, parts(mp.mpf(2) / 3, [53, 53]), "2 / 3")


def terms() -> Iterator[str]:
    """Yield the definitions of terms.h."""
    yield from constants()
    for p in polynomials():
        for width, count in p.counts.items():
            values, error = fit(
                p.f, p.weight, mp.mpf(p.low), mp.mpf(p.high), count, PRECISION[width]
            )
            yield array(p.name, width, values, f"{p.meaning}; error {error:.1e}")
    yield from normal_quotient()


def pieces(
    name: str, g: Function, step: float, count: int, *, end: float | None = None, less: int = 0
) -> str:
    """Return a table of 32 polynomials in x - k * step, stored power by power.

    The last one reaches to `end`, and the first is of g(x) - less * x.
    """
    end = end or float(np.float32(31.49 * step))
    rows, worst = [], 0.0
    for k in range(32):
        centre, reach = mp.mpf(k * step), mp.mpf(step) * 0.5001
        if k == 0 and g(0) == 0:
            slope = rounded(mp.diff(g, 0) - less, 24)
            rest, error = fit(
                lambda x, s=slope: (g(x) / x - less - s) / x,
                lambda x: x * x / g(x),
                0,
                reach,
                count - 2,
                24,
            )
            values = [0, slope, *rest]
        else:
            low, high = -reach if k else 0, end - centre if k == 31 else reach
            values, error = fit(
                lambda x, c=centre: g(c + x), lambda x, c=centre: 1 / g(c + x), low, high, count, 24
            )
        rows.append(values)
        worst = max(worst, error)
    by_power = [x for column in zip(*rows, strict=True) for x in column]
    table = array(f"{name}_pieces", 32, by_power, f"{name}, in 32 pieces; error {worst:.1e}")
    return table + f"static const float tn_{name}_step = {step}f, tn_{name}_end = {end:.8}f;\n"


def log_table() -> Iterator[str]:
    """Yield reciprocals near 32 / k, chosen so that their logarithms are nearly float32 values."""
    inverses, logs = [1] * 32, [0] * 32
    for k in range(24, 49):
        if k != 32:
            # A step moves the logarithm by nearly a whole number of ULP, so the search is wide.
            near = [rounded(mp.mpf(32) / k, 24) + mp.ldexp(i, -23) for i in range(-2000, 2000)]
            best = min(near, key=lambda c: abs(rounded(mp.log(c), 24) - mp.log(c)))
            inverses[k % 32], logs[k % 32] = best, -rounded(mp.log(best), 24)
    yield array("log_inverses", 32, inverses, "Entry k % 32 is about 32 / k, for k from 24 to 48")
    yield array("log_values", 32, logs, "Minus the logarithms of those")


def tables() -> Iterator[str]:
    """Yield the definitions of tables.h."""
    for width, bits in PRECISION.items():
        yield array(
            "exp_values",
            width,
            [rounded(2 ** (mp.mpf(k) / 16), bits) for k in range(16)],
            "2^(k / 16)",
        )
    yield from log_table()
    # Steps at which the values and slopes of the first pieces are nearly float32 values.
    yield pieces("tanh", mp.tanh, 962 / 4096, 6, end=9.25)
    yield pieces("erf", mp.erf, 598 / 4096, 6, less=1)
    yield pieces("normal", lambda a: mp.ncdf(-a), 3 / 16, 7)


def write(name: str, summary: str, definitions: Iterator[str]) -> None:
    """Write one header of cpu/math."""
    guard = f"TN_CPU_MATH_{name.upper()}_H"
    head = (
        f"/* {summary} Written by tools/fit_polynomials.py. */\n#ifndef {guard}\n#define {guard}\n"
    )
    path = Path(__file__).parents[1] / "cpu" / "math" / f"{name}.h"
    path.write_text("\n".join([head, *definitions, "#endif\n"]))


if __name__ == "__main__":
    write("terms", "Constants, and coefficients from the lowest power up.", terms())
    write("tables", "Tables that AVX-512 keeps in registers.", tables())
