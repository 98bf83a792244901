"""Rows for random numbers. The libraries' streams differ, so they agree only on a moment."""

from collections.abc import Iterator
from typing import Any

from bench.harness.case import Case, row

SETUP = """on = {} if device == "cpu" else {"device": device}
rng = None if xp.__name__ == "torch" else xp.random.default_rng(0, **on)"""


def draw(name: str, call: str, torch: str | None = None, ours: str = "", **changes: Any) -> Case:
    options: dict[str, Any] = {"setup": SETUP, "compared": "(result * 1.0 * result).mean()"}
    options |= {"tolerance": 0.2, "peers": ("numpy", "torch"), **changes}  # CuPy lacks some laws.
    return row(name, {}, ours or f"rng.{call}", numpy=f"rng.{call}", torch=torch, **options)


def draws() -> Iterator[Case]:
    for power in (3, 5, 7):
        for dtype in ("float32", "float64"):
            code = f"xp.randn({10**power}, dtype=xp.{dtype}, **on)"
            call = f"standard_normal({10**power}, xp.{dtype})"
            yield draw(f"randn {dtype} 10^{power}", call, code, code)
    n, wide = 10**6, "dtype=xp.float64, **on"
    yield draw("random float32 10^6", f"random({n}, xp.float32)", f"xp.rand({n}, **on)")
    yield draw("random float64 10^6", f"random({n})", f"xp.rand({n}, {wide})")
    torch = f"xp.empty({n}, {wide}).exponential_(0.5)"
    yield draw("exponential 10^6", f"exponential(2, {n})", torch)
    for power in (3, 12):
        call, torch = f"integers({10**power}, size={n})", f"xp.randint({10**power}, ({n},), **on)"
        is_centred = f"abs(result.sum() / {n * 10**power} - 0.5) < 0.01"
        yield draw(f"integers under 10^{power}, 10^6", call, torch, compared=is_centred)
    for power in (3, 5, 6):
        call, torch = f"permutation({10**power})", f"xp.randperm({10**power}, **on)"
        yield draw(f"permutation 10^{power}", call, torch, compared="result.sum()")
    for call in ("gamma(2.5, 1", "beta(2, 5", "poisson(4", "poisson(100", "binomial(100, 0.3"):
        yield draw(f"{call}) 10^5", f"{call}, {10**5})")
    for name, arguments in (("random", ""), ("normal", "1, 2"), ("integers", "10")):
        call = f"{name}({arguments})"  # It gives a number, so many of its kind are compared.
        setup = f"{SETUP}; many = xp.asarray([float(rng.{call}) for _ in range(2000)])"
        yield draw(f"one {call}", call, setup=setup, writes="many")
