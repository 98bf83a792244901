"""What NumPy's values alone do not show, for every function and member that we share with it.

Each line of a table runs on arrays and on tensors, with operands of every kind. The results must
agree in dtype and values, in being scalars or arrays, in the operands whose memory they share, and
in being writable; and the operands must end up the same. What NumPy refuses is not compared.
"""

import copy
import itertools
import operator
import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from on_device import tn
from support import DEVICE, described, few, host, may_share

import tensorn
from tensorn._numpy import HOMES

pytestmark = [pytest.mark.once, pytest.mark.any_device]

# `xp` is tensorn, and then NumPy, which hands tensors back to us. `m` is a matrix and `v` a vector;
# `x` takes each shape and layout, `o` is each kind of operand, and `i` each kind of index.
FUNCTIONS = """
    xp.all(x); xp.any(x); xp.argmax(x); xp.argmin(x); xp.max(x); xp.min(x); xp.mean(x); xp.std(x)
    xp.var(x); xp.sum(x); xp.prod(x); xp.sum(x, ()); xp.sum(m, i); xp.max(x, keepdims=True)
    xp.count_nonzero(x); xp.count_nonzero(m, i); xp.argmax(m, i); xp.trace(x); xp.trace(m, i)
    xp.cumsum(x); xp.cumprod(x); xp.cumulative_sum(x); xp.cumulative_prod(x); xp.diff(x)
    xp.diff(x, 0); xp.diff(m, i); xp.diff(v, prepend=o); xp.diff(v, append=o)
    xp.asarray(x); xp.asarray(x, x.dtype); xp.asarray(x, "f8"); xp.asarray(x, copy=True)
    xp.asarray(o); xp.array(x); xp.array(x, copy=None); xp.array([o, o]); xp.array([x, x])
    xp.astype(x, x.dtype); xp.astype(x, x.dtype, copy=False); xp.astype(x, "c16")
    xp.zeros_like(x); xp.ones_like(x); xp.empty_like(x).shape; xp.full_like(x, 1)
    xp.full_like(v, o); xp.zeros_like(o); xp.zeros(()); xp.zeros(i); xp.ones(()); xp.ones(i)
    xp.empty(i).shape; xp.full((), o); xp.full(2, o); xp.eye(i); xp.eye(2, k=i); xp.arange(i)
    xp.arange(o); xp.arange(0, 4, o); xp.linspace(0, o, 3); xp.linspace(0, 1, i)
    xp.reshape(x, -1); xp.reshape(x, x.shape); xp.reshape(x, -1, copy=True); xp.reshape(v, (i, 2))
    xp.transpose(x); xp.permute_dims(x, range(x.ndim)); xp.matrix_transpose(x); xp.squeeze(x)
    xp.swapaxes(x, 0, -1); xp.swapaxes(m, 0, i); xp.moveaxis(x, 0, -1); xp.moveaxis(m, 0, i)
    xp.expand_dims(x, 0); xp.expand_dims(v, i); xp.flip(x); xp.flip(m, i); xp.diag(x); xp.diag(m, i)
    xp.broadcast_to(x, x.shape); xp.broadcast_to(o, (2, 2)); xp.broadcast_arrays(x, x)
    xp.broadcast_arrays(v, o); xp.broadcast_shapes(i, (2, 1)); xp.real(x); xp.imag(x)
    xp.split(x, 1); xp.split(v, i); xp.split(v, [i]); xp.unstack(x); xp.unstack(m, axis=i)
    xp.concat([x]); xp.concatenate([x, x], None); xp.concatenate([v, o], None); xp.stack([x])
    xp.stack([v[0], o]); xp.stack([v, v], i); xp.tile(x, 1); xp.tile(x, ()); xp.tile(v, i)
    xp.repeat(x, 1); xp.repeat(v, i); xp.repeat(o, 2); xp.roll(x, 0); xp.roll(v, i); xp.pad(x, 0)
    xp.pad(v, i); xp.pad(v, 1, constant_values=o); xp.tril(x); xp.triu(x); xp.triu(m, i)
    xp.meshgrid(x); xp.meshgrid(v, o); xp.take(x, 0); xp.take(m, i); xp.take(m, i, 0)
    xp.take_along_axis(x, xp.argsort(x), -1); xp.nonzero(x); xp.where(x); xp.where(x, x, x)
    xp.where(v > 1, v, o); xp.where(v > 1, o, 1); xp.where(o, v, 0); xp.clip(x, 0, 1)
    xp.clip(x, None, None); xp.clip(v, o, None); xp.clip(v, None, o); xp.clip(v, 0, o)
    xp.round(x); xp.round(x, 1); xp.round(x, -1); xp.round(v, i); xp.round(o)
    xp.sort(x); xp.sort(x, None); xp.argsort(x); xp.sort(m, i); xp.searchsorted(v, o)
    xp.searchsorted(v, o, "right"); xp.searchsorted(v, x); xp.isin(v, o); xp.isin(o, v)
    xp.isin(x, v); xp.unique_all(x); xp.unique_counts(x); xp.unique_inverse(x)
    xp.sort(xp.unique_values(x)); xp.isclose(x, x); xp.isclose(v, o); xp.isclose(o, v)
    xp.isclose(v, o, 0, 0); xp.allclose(v, o); xp.array_equal(v[0], o); xp.array_equal(x, x)
    xp.dot(x, x); xp.dot(v, o); xp.outer(x, x); xp.outer(v, o); xp.matmul(x, x); xp.vecdot(x, x)
    xp.tensordot(x, x, x.ndim); xp.tensordot(v, o, 0); xp.tensordot(m, m, i); xp.einsum("...", x)
    xp.einsum("ii->i", x); xp.einsum("ii", x); xp.einsum("i,i", x, x); xp.einsum("i,", v, o)
    xp.result_type(v, o); xp.can_cast(x, "f4"); xp.isdtype(x.dtype, "integral")
    xp.mean(o); xp.sum(o); xp.max(o); xp.cumsum(o); xp.sort(o)
"""
ONLY_IN_NUMPY = """
    np.amax(x); np.amin(x); np.around(x, 1); np.asanyarray(x, like=m); np.copy(x); np.flatnonzero(x)
    np.ndim(x); np.ravel(x); np.shape(x); np.size(x); np.size(m, i); np.add.reduce(x, None)
    np.maximum.reduce(m, i); np.multiply.accumulate(x)
"""
ON_THE_HOST = """
    xp.from_dlpack(x); xp.frombuffer(x, x.dtype); np.linalg.norm(x); np.linalg.norm(x, 1)
    np.sum(x, where=True); np.add(x, x, dtype="c16")
    xp.linalg.cholesky(x); xp.linalg.det(x); xp.linalg.slogdet(x); xp.linalg.inv(x)
    xp.linalg.solve(x, v); xp.linalg.pinv(x); xp.linalg.matrix_rank(x); xp.linalg.svdvals(x)
    xp.linalg.eigvalsh(x); xp.linalg.eigh(x)[0]; xp.linalg.svd(x)[1]; abs(xp.linalg.qr(x)[1])
    xp.sort(abs(xp.linalg.eig(x)[0])); xp.sort(abs(xp.linalg.eigvals(x)))
    xp.linalg.matrix_power(x, 0); xp.linalg.matrix_power(x, 1); xp.linalg.matrix_power(m, i)
    xp.linalg.diagonal(x); xp.linalg.trace(x); xp.linalg.matrix_transpose(x); xp.linalg.outer(x, x)
    xp.linalg.matmul(x, x); xp.linalg.vecdot(x, x); xp.linalg.tensordot(x, x, axes=x.ndim)
    xp.linalg.cross(v[[0, 1, 1]], v[[1, 0, 1]]); xp.linalg.matrix_norm(x); xp.linalg.vector_norm(x)
    xp.linalg.matrix_norm(x, ord=1); xp.linalg.vector_norm(x, ord=1)
    xp.linalg.vector_norm(m, axis=i)
    xp.fft.fft(x); xp.fft.ifft(x); xp.fft.rfft(x); xp.fft.irfft(x); xp.fft.hfft(x); xp.fft.ihfft(x)
    xp.fft.fftn(x); xp.fft.ifftn(x); xp.fft.rfftn(x); xp.fft.irfftn(x); xp.fft.fft(v, i)
    xp.fft.fftshift(x); xp.fft.ifftshift(x); xp.fft.fftfreq(i); xp.fft.rfftfreq(2)
"""
MEMBERS = """
    x.T; x.mT; x.real; x.imag; x.dtype; x.shape; x.ndim; x.size; x.nbytes; x.itemsize; v.strides
    x.all(); x.any(); x.argmax(); x.argmin(); x.max(); x.min(); x.mean(); x.std(); x.var(); x.sum()
    x.prod(); m.sum(i); x.cumsum(); x.astype(x.dtype); x.astype(x.dtype, copy=False)
    x.astype("c16"); x.clip(0, 1); v.clip(o); x.conj(); x.copy(); x.dot(x); v.dot(o); x.flatten()
    x.ravel(); x.reshape(-1); x.reshape(x.shape); x.round(); x.round(1); x.squeeze(); x.transpose()
    m.transpose(i, 0); x.swapaxes(0, -1); x.view(x.dtype); x.view(); x.item(); x.tolist()
    x.to_device(x.device); copy.copy(x); copy.deepcopy(x); pickle.loads(pickle.dumps(x)).shape
    x[()]; x[...]; x[None]; x[0]; x[0, ...]; x[::-1]; x[x > 0]; x[True]; list(x); o in v
    m[i]; m[i, i]; m[:, i]; m[i, ...]; m[i, i, ...]; m[i, None]; m[i, [0, 1]]; v[i]; v[i:]; v[[i]]
    -x; +x; abs(x); ~x; x @ x; divmod(v, o); divmod(o, v); [7] * i; i * (7,); [7, 8][i]
    v == None; v != None; x == "word"; v == object(); v == range(2); v + range(2)
"""
# These are statements, and `r` is their result.
WRITES = """
    v[0] = o; v[:] = o; v[[0]] = o; v[v > 1] = o; v[...] = [o, o]; v[0] += o; m[i] = 0; m[i, i] = 0
    m[i][:] = 0; m[i] *= 0; m[:, i][0] = 0; m.flatten()[0] = 0; m.ravel()[0] = 0; x[...] = 0
    v.real = o; v.imag = o; x.real *= 0; x.imag *= 0
"""
BINARY = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
DTYPES = ["bool", "uint8", "int16", "float16", "float32", "complex64"]


class Labelled(np.ndarray):
    """A subclass that changes nothing."""


def frozen(a: Any, xp: Any) -> Any:
    return xp.broadcast_to(a, a.shape)


Maker = Callable[[Any, str], Any]  # From a namespace and a dtype.
MATRIX = [[3, 1], [1, 2]]
FIXED: dict[str, Maker] = {
    "m": lambda xp, dtype: xp.array(MATRIX, dtype),
    "v": lambda xp, dtype: xp.array([0.1, 3] if dtype[0] in "fc" else [0, 3], dtype),
}
VARIED: dict[str, dict[str, Maker]] = {
    "x": {
        "matrix": FIXED["m"],
        "transposed": lambda xp, dtype: xp.array(MATRIX, dtype).T,
        "read-only": lambda xp, dtype: frozen(xp.array(MATRIX, dtype), xp),
        "vector": FIXED["v"],
        "strided": lambda xp, dtype: xp.array([1, 0, 2], dtype)[::2],
        "0-d": lambda xp, dtype: xp.array(2, dtype),
        "scalar": lambda xp, dtype: xp.array([2], dtype)[0],
    },
    "o": {
        "bool": lambda *_: True,
        "int": lambda *_: 3,
        "large int": lambda *_: 300,
        "float": lambda *_: 0.1,
        "complex": lambda *_: 3 + 0j,
        "NumPy scalar": lambda *_: np.float64(0.1),
        "scalar": lambda xp, _: xp.array([3], "int32")[0],
        "0-d": lambda xp, _: xp.array(1.5, "float32"),
        "subclass": lambda *_: np.array([2.0, 1.0]).view(Labelled),
        "masked": lambda *_: np.ma.array([2.0, 1e9], mask=[False, True]),
    },
    "i": {
        "int": lambda *_: 1,
        "NumPy scalar": lambda *_: np.int8(1),
        "scalar": lambda xp, _: xp.array([0, 5]).argmax(),
        "narrow scalar": lambda xp, _: xp.array([1], "uint8")[0],
        "0-d": lambda xp, _: xp.array(1),
    },
}

# The traits in which we differ, as the manual says, by a pattern for the line and its case.
DIFFERENCES: dict[str, set[str]] = {
    r"\.(diag|diagonal|broadcast_arrays)\(": {"writable"},
    r"tn\.(real|imag)\(": {"shares", "writable", "scalar"},
    # A number is not rounded to float16 before arithmetic.
    r"( -|//|%|divmod|fmod|subtract|floor_divide|remainder).* float16 o=float": {"values"},
    r"fft\.(irfftn?|hfft)\(.* float16": {"dtype"},
    # The Array API standard has a number weak here.
    r"tn\.isin\(.* o=float": {"values"},
    r"round\(.* (bool|float32 o=bool)": {"dtype"},
    # NumPy wraps the number round, or drops its imaginary part.
    r"(where|pad|concatenate|\.real ).* uint8 o=large int": {"refused"},
    r"(full_like|pad|arange|\.real |\.imag ).* o=complex": {"refused"},
    # NumPy scales a Python integer in float16, which soon overflows.
    r"tn\.ldexp\(o, .* o=(large )?int": {"dtype", "values"},
    # What we lack.
    r"tn\.searchsorted.*complex": {"refused"},
    # NumPy has these only from 2.6 on.
    r"(positive\(|^\+)(x.* bool|o.*o=bool)": {"refused"},
    r"from_dlpack\(.*=scalar": {"writable"},
    # A read-only view of a scalar, and one that was asked for by name.
    r"broadcast_to\(.*=scalar|frombuffer\(.*=scalar": {"shares", "writable"},
    # Accidents of NumPy's: a reduced subclass is a 0-d array, a transform over no axes does not
    # cast, fftfreq takes only its own integers, and complex overflow has no agreed value.
    r"tn\.(mean|sum|max)\(o\) .*subclass": {"scalar", "shares", "writable"},
    r"fftn\(.* x=(0-d|scalar)": {"dtype", "shares", "refused"},
    r"np\.fft\.fftfreq.*scalar": {"refused"},
    r"\*\*.* complex64 o=large int": {"values"},
}


def lines(text: str) -> list[str]:
    return [line.strip() for row in text.strip().splitlines() for line in row.split(";")]


def is_scalar(t: tensorn.Tensor) -> bool:
    """Whether an operator leaves it alone."""
    try:
        return operator.imul(t, True) is not t
    except ValueError:  # It is read-only.
        return False


def traits(result: Any, operands: dict[str, Any]) -> dict[str, Any]:
    if isinstance(result, tensorn.Tensor):
        arrays = {k: t for k, t in operands.items() if isinstance(t, tensorn.Tensor)}
        shares = {k for k, t in arrays.items() if may_share(result, t)}
        values, writable, scalar = host(result).copy(), result.writable, is_scalar(result)
    elif isinstance(result, np.ndarray | np.generic):
        arrays = {k: a for k, a in operands.items() if type(a) in (np.ndarray, tensorn.Tensor)}
        shares = {k for k, a in arrays.items() if np.may_share_memory(result, a)}
        values, scalar = np.ma.filled(result, 0), isinstance(result, np.generic)
        writable = scalar or result.flags.writeable
    else:
        return {"value": result}
    found = {"dtype": values.dtype, "shape": values.shape, "values": values, "scalar": scalar}
    found["mask"] = np.ma.getmask(result).tolist() if np.ma.is_masked(result) else None
    return found if scalar else found | {"shares": shares, "writable": writable}


def leaves(result: Any) -> list[Any]:
    return [*result] if isinstance(result, list | tuple) else [result]


def run(code: Any, xp: Any, makers: dict[str, Maker], dtype: str, namespace: Any) -> list[Any]:
    """The traits of each result, then those of each operand."""
    operands = {name: make(xp, dtype) for name, make in makers.items()}
    scope = {"xp": namespace, "np": np, "copy": copy, "pickle": pickle, "r": None, **operands}
    exec(code, scope)
    ends = [traits(each, {}) for each in operands.values()]
    return [*(traits(each, operands) for each in leaves(scope["r"])), *ends]


def differing(got: dict[str, Any], want: dict[str, Any]) -> set[str]:
    if "value" in want and "values" in got:  # One of Python's numbers counts as a scalar.
        return set() if got["scalar"] and got["values"] == want["value"] else {"value"}
    names = {name for name in want if name != "values" and got.get(name) != want[name]}
    if "values" in want and not names & {"shape"}:
        rtol = 4e-3 if want["dtype"] == "float16" else 1e-5
        if not np.allclose(got["values"], want["values"], rtol, 1e-6, equal_nan=True):
            names.add("values")
    return names


def cases(line: str) -> Iterator[tuple[str, dict[str, Maker], str]]:
    used = set(re.findall(r"(?<![\w.\"])[mvxoi]\b(?!\")", line))
    varied = [[(name, kind) for kind in VARIED[name]] for name in VARIED if name in used]
    dtypes = DTYPES if used & {*"mvx"} and "i" not in used else ["float32"]
    for dtype, *chosen in itertools.product(dtypes, *varied):
        makers = {name: make for name, make in FIXED.items() if name in used}
        makers |= {name: VARIED[name][kind] for name, kind in chosen}
        yield " ".join([dtype, *(f"{name}={kind}" for name, kind in chosen)]), makers, dtype


def check(line: str, statement: bool = False) -> None:
    code, faults, compared = compile(line if statement else f"r = {line}", line, "exec"), [], 0
    for case, makers, dtype in few(cases(line)):
        if DEVICE != "cpu" and "masked" in case:
            continue
        with described(case), warnings.catch_warnings(action="ignore"):
            try:
                wanted = run(code, np, makers, dtype, np)
            except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
                continue
            compared += 1
            for name, namespace in {"tn": tn, "np": np}.items():
                if name == "np" and not (DEVICE == "cpu" and "xp." in line):
                    continue
                title = f"{line.replace('xp.', f'{name}.')} with {case}"
                allowed = {
                    t for key, ts in DIFFERENCES.items() if re.search(key, title) for t in ts
                }
                try:
                    results = run(code, tn, makers, dtype, namespace)
                except Exception as error:
                    refused = isinstance(error, TypeError) and "has no mask" in str(error)
                    if not (refused or "refused" in allowed):
                        faults.append(f"{title}: {error!r}")
                    continue
                assert len(results) == len(wanted), title
                for got, want in zip(results, wanted, strict=True):
                    for trait in differing(got, want) - allowed:
                        faults.append(f"{title}: {trait} {got.get(trait)}, not {want.get(trait)}")
    assert not faults, "\n".join(faults)
    assert compared or DEVICE != "cpu"


@pytest.mark.parametrize("line", lines(FUNCTIONS) + lines(MEMBERS))
def test_functions_and_members(line: str) -> None:
    check(line)


@pytest.mark.cpu_only
@pytest.mark.parametrize("line", lines(ONLY_IN_NUMPY) + lines(ON_THE_HOST))
def test_functions_on_the_host(line: str) -> None:
    check(line)


@pytest.mark.parametrize("line", lines(WRITES))
def test_writes(line: str) -> None:
    check(line, statement=True)


@pytest.mark.parametrize("symbol", BINARY + COMPARISONS)
def test_operators(symbol: str) -> None:
    for line in (f"v {symbol} o", f"o {symbol} v", f"x {symbol} x", f"v[1] {symbol} o"):
        check(line)


@pytest.mark.parametrize("symbol", BINARY)
def test_augmented_assignment(symbol: str) -> None:
    for start, other in (("x", "2"), ("v", "o"), ("v[1]", "o"), ("v.max()", "v"), ("x[...]", "2")):
        check(f"first = r = {start}; r {symbol}= {other}; r = first, r", statement=True)


UFUNCS = sorted(
    {  # One spelling of each.
        getattr(np, name): name
        for name in tensorn.__all__
        if isinstance(vars(np).get(name), np.ufunc)
    }.values()
)


@pytest.mark.parametrize("name", [name for name in UFUNCS if not getattr(np, name).signature])
def test_ufuncs(name: str) -> None:
    for operands in ["x", "o"] if getattr(np, name).nin == 1 else ["x, x", "v, o", "o, v"]:
        check(f"xp.{name}({operands})")


def test_every_name_that_we_share_with_numpy_has_a_line() -> None:
    tables = FUNCTIONS + ONLY_IN_NUMPY + ON_THE_HOST + MEMBERS
    tables += Path(__file__).with_name("numpy_calls.txt").read_text()
    pairs = [
        (tensorn, np, "xp"),
        (tensorn.linalg, np.linalg, "linalg"),
        (tensorn.fft, np.fft, "fft"),
    ]
    names = {
        f"{prefix}.{name}"
        for ours, theirs, prefix in pairs
        for name in ours.__all__
        if callable(found := getattr(theirs, name, None)) and not isinstance(found, type | np.ufunc)
    }
    names -= {"xp.load", "xp.save", "xp.show_config", "xp.__array_namespace_info__"}
    names -= {f"xp.{name}" for name in HOMES}  # test_numpy_functions.py sees to these.
    names |= {f".{n}" for n in dir(tensorn.Tensor) if n[0] != "_" and hasattr(np.ndarray, n)}
    names.remove(".tofile")
    assert [name for name in sorted(names) if not re.search(re.escape(name) + r"\b", tables)] == []
