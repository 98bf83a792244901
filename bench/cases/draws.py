"""Rows for random numbers. The libraries' streams differ, so they agree only on a mean square."""

from collections.abc import Iterator

from bench.harness.case import Case, row

SETUP = "rng = xp.random.default_rng(0) if hasattr(xp.random, 'default_rng') else None"
MEAN_SQUARE = "((result * 1.0) ** 2).mean()"


def draw(name: str, call: str, torch: str | None, ours: str = "", is_single: bool = False) -> Case:
    return row(
        name,
        {},
        ours or f"rng.{call}",
        numpy=f"rng.{call}",
        torch=torch,
        setup=SETUP,
        compared="0.0 * result + 1" if is_single else MEAN_SQUARE,
        tolerance=0.2,
    )


def draws() -> Iterator[Case]:
    for power in (3, 5, 7):
        for dtype in ("float32", "float64"):
            code = f"xp.randn({10**power}, dtype=xp.{dtype})"
            call = f"standard_normal({10**power}, xp.{dtype})"
            yield draw(f"randn {dtype} 10^{power}", call, code, code)
    n, wide = 10**6, "dtype=xp.float64"
    for name, call, torch in (
        ("random float32", f"random({n}, xp.float32)", f"xp.rand({n})"),
        ("random float64", f"random({n})", f"xp.rand({n}, {wide})"),
        ("exponential", f"exponential(2, {n})", f"xp.empty({n}, {wide}).exponential_(0.5)"),
        ("integers under 1000", f"integers(1000, size={n})", f"xp.randint(1000, ({n},))"),
        ("integers under 10^12", f"integers({10**12}, size={n})", f"xp.randint({10**12}, ({n},))"),
        ("permutation", f"permutation({n})", f"xp.randperm({n})"),
    ):
        yield draw(f"{name} 10^6", call, torch)
    for call in ("gamma(2.5, 1", "beta(2, 5", "poisson(4", "poisson(100", "binomial(100, 0.3"):
        yield draw(f"{call}) 10^5", f"{call}, {10**5})", None)
    yield draw("permutation 10^3", "permutation(1000)", "xp.randperm(1000)")
    for call in ("random()", "normal(1, 2)", "integers(10)"):
        yield draw(f"one {call}", call, None, is_single=True)
