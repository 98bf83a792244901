"""Each call in numpy_calls.txt gives on tensors what it gives on arrays, or fails as it does there.

`xp` is the namespace. `x` takes each shape, and `r` too, but only with real numbers. The operands
in SHAPES take each dtype; `p` is positive, `a` is far from singular, `k` a mask and `i` an index.
"""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from gradient_support import check_gradient
from on_device import tn
from support import DEVICE, described, few, host, random_layout, random_values, tensor

import tensorn
from tensorn._core.handle import is_scalar
from tensorn._interop import protocols

pytestmark = pytest.mark.once

SHAPES = {"s": (), "v": 5, "w": 5, "p": 5, "long": 37, "m": (3, 4), "a": (3, 3), "c": (2, 3, 4)}
FIXED = {
    "k": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
    "i": np.array([2, 0, 3, 2, 2, 1, 0]),
}
DTYPES = ["float64", "float32", "int64", "uint8", "complex128"]
FORMS = {"matrix": (4, 3), "vector": 6, "0-d": (), "empty": (0, 3), "NaN": (4, 3)}
METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
# NumPy lets a 0-d array have an axis 0, and orders complex numbers for these functions.
LACKING = r"0-d: AxisError|(arange|histogram|searchsorted).* complex128 matrix: TypeError"
REFUSALS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RuntimeError)


def read_calls() -> dict[str, str]:
    """Each call, and the mark of its line."""
    lines = Path(__file__).with_name("numpy_calls.txt").read_text().splitlines()
    return {
        call.strip(): line[0]
        for line in lines
        if line and line[0] != "#"
        for call in line.lstrip("~!").split(";")
    }


CALLS = read_calls()
VERSION = np.lib.NumpyVersion(np.__version__)
# What this NumPy lacks, has dropped, or gives in other dtypes.
UNFIT = [
    *["tile", "matvec", "vecmat", "trim_", "cond(a, 1)"] * (VERSION < "2.4.0"),
    *["minmax", "top_k", "descending="] * (VERSION < "2.6.0"),
    *["cross(v[:2]", "cross(m[:, :2]", "1, xp.nan])"] * (VERSION >= "2.5.0"),
]
CALLS = {call: mark for call, mark in CALLS.items() if not any(each in call for each in UNFIT)}
GROUPS = 16  # A test for each call would cost more than the calls do.


def group(number: int, marks: str = "") -> list[str]:
    chosen = [call for call, mark in CALLS.items() if not marks or mark in marks]
    return few(chosen[number::GROUPS])


def names_in(call: str) -> list[str]:
    found = set(re.findall(r"(?<![\w.\"])[a-z]+\b(?!\")", call))
    return [name for name in [*SHAPES, *FIXED, "x", "r"] if name in found]


def values(rng, name: str, dtype: str, form: str) -> np.ndarray:
    if name in FIXED:
        return FIXED[name]
    shape = SHAPES.get(name, FORMS[form])
    x = np.asarray(rng.standard_normal(shape) * 2)
    if dtype == "complex128" and name not in "rp":
        x = np.asarray(x + 1j * rng.standard_normal(shape))
    if name == "p" or dtype == "uint8":
        x = np.asarray(abs(x) + (name == "p"))
    if name == "a":
        x += 12 * np.eye(3)
    if name in "xr" and form == "NaN":
        x[:, 0] = x[1, 1] = np.nan
        x[3, 2] = np.inf
    return x if dtype == "complex128" else x.astype(dtype)


def cases(call: str) -> list[tuple[str, str]]:
    names = set(names_in(call))
    dtypes = DTYPES if names - {*FIXED} and CALLS[call] != "!" else DTYPES[:1]
    found = [(dtype, "matrix") for dtype in dtypes]
    if names & {"x", "r"}:
        found += [("float64", form) for form in list(FORMS)[1:]] + [("int64", "vector")]
    return found


@functools.cache
def compiled(call: str):
    return compile(f"({call})", call, "eval")


def run(call: str, xp, operands):
    return eval(compiled(call), {"xp": xp, "METHODS": METHODS, **operands})


def compare(got, want, tolerance: float) -> None:
    if isinstance(want, list | tuple):
        assert isinstance(got, list | tuple) and len(got) == len(want)
        for ours, theirs in zip(got, want, strict=True):
            compare(ours, theirs, tolerance)
    elif isinstance(want, np.ndarray | np.generic) and isinstance(got, tensorn.Tensor):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert is_scalar(got) == isinstance(want, np.generic), "only one is a scalar"
        tolerance = 4e-3 if want.dtype == "float16" else tolerance
        tolerance = 2e-5 if want.dtype in ("float32", "complex64") else tolerance
        assert np.allclose(host(got), want, tolerance, tolerance, True), f"{got} is not {want}"
    else:
        assert not isinstance(want, np.ndarray), "the result is no tensor"
        assert got == want


def check(rng, call: str, xp) -> list[str]:
    """The faults of a call. What NumPy refuses for one dtype or shape, we may accept."""
    faults, accepted = [], 0
    for dtype, form in few(cases(call)):
        arrays = {name: values(rng, name, dtype, form) for name in names_in(call)}
        seed = rng.integers(1 << 30)
        theirs, ours = (
            {name: random_layout(layouts, x) for name, x in arrays.items()}
            for layouts in (np.random.default_rng(seed) for _ in "12")
        )
        ours = {name: tensor(x) for name, x in ours.items()}
        try:
            want = run(call, np, theirs)
        except REFUSALS as error:
            if CALLS[call] == "!":
                with (
                    described(call),
                    pytest.raises(next(r for r in REFUSALS if isinstance(error, r))),
                ):
                    run(call, xp, ours)
            continue
        accepted += 1
        try:
            got = run(call, xp, ours)
            compare(got, want, 2e-5 if dtype == "float32" else 1e-10)
        except Exception as error:
            if not re.search(LACKING, fault := f"{call} with {dtype} {form}: {error!r}"):
                faults.append(fault)
    if DEVICE == "cpu" and bool(accepted) == (CALLS[call] == "!"):
        faults.append(f"{call}: NumPy accepted {accepted} cases")
    return faults


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.any_device
@pytest.mark.parametrize("number", range(GROUPS))
def test_a_call_gives_what_numpy_gives(rng, number):
    on_cpu_only = re.compile(r"nditer|\.data|\.ctypes|txt\(|xp\.ndarray\(|xp\.float32\(0.1\)")
    calls = [call for call in group(number) if DEVICE == "cpu" or not on_cpu_only.search(call)]
    faults = [fault for call in calls for fault in check(rng, call, tn)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("number", range(GROUPS))
def test_a_call_has_its_gradient(rng, number):
    for call in group(number, "~"):
        fixed = {name: tensor(FIXED[name]) for name in names_in(call) if name in FIXED}
        names = [name for name in names_in(call) if name not in FIXED]

        def f(*operands, call=call, names=names, fixed=fixed):
            copies = {name: t.clone() for name, t in zip(names, operands, strict=True)}
            return run(call, tn, copies | fixed)

        form = "vector" if "convolve(x" in call else "matrix"
        with described(call):
            if names:
                arrays = [values(rng, name, "float64", form) for name in names]
                check_gradient(f, *arrays, rng=rng, tolerance=2e-5)


@pytest.mark.parametrize("number", range(GROUPS))
def test_numpy_hands_a_call_to_us_where_it_cannot_run(rng, number, monkeypatch):
    monkeypatch.setattr(protocols, "is_beyond_numpy", lambda _: True)
    monkeypatch.setattr(protocols, "_run_numpy", lambda name, *_: pytest.fail(f"{name} ran"))
    undispatched = re.compile(r"xp\.(\w+\[|as|lib.*as_strided|array\(|arange)")
    for call in group(number, "~"):
        if not undispatched.search(call):
            form = "vector" if "convolve(x" in call else "matrix"
            arrays = {name: values(rng, name, "float64", form) for name in names_in(call)}
            with described(call):
                got = run(call, np, {name: tensorn.array(x) for name, x in arrays.items()})
                compare(protocols.wrapped(got), run(call, np, arrays), 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_large_operands_are_fused_to_the_same_results(rng, dtype):
    x, y = (random_values(rng, (40_000,), dtype, extremes=True) for _ in "xy")
    for name in ["cbrt", "exp2", "fmax", "fmod", "heaviside", "logaddexp2", "modf", "divmod"]:
        operands = (x, y)[: getattr(np, name).nin]
        pieces = (np.split(each, 2) for each in operands)
        want = [getattr(tn, name)(*halves) for halves in zip(*pieces, strict=True)]
        with described(name):
            compare(tn.asarray(getattr(tn, name)(*operands)), np.concatenate(np.array(want), -1), 0)


@pytest.mark.any_device
def test_numpy_cannot_run_on_a_gpu_or_under_grad():
    def f(x):
        return np.median(np.hstack([np.add.outer(x, x).ravel(), np.cbrt(x)]))

    x = tn.asarray([1.0, 27.0])
    assert isinstance(f(x), np.float64 if DEVICE == "cpu" else tensorn.Tensor)
    assert f(x).item() == pytest.approx(15.5)
    np.testing.assert_allclose(host(tensorn.grad(f)(x)), [0.5, 0.5 + 0.5 / 27])


def test_every_late_function_is_called():
    from tensorn._numpy import HOMES

    text = Path(__file__).with_name("numpy_calls.txt").read_text()
    ours = [name for name, home in HOMES.items() if not home.endswith(("numpy", "aliases"))]
    missed = {name for name in ours if not re.search(rf"xp\.{name}\b", text)}
    # test_habits.py runs every ufunc, and test_numpy_names.py the functions of files.
    missed = {name for name in missed if not isinstance(getattr(np, name, None), np.ufunc)}
    assert missed == {"flatiter", "fromfile", "savetxt", "savez", "savez_compressed"}
