"""The options and the methods that NumPy's ufuncs have, for any elementwise function of ours."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import check_cast, complex64, int64
from tensorn._array.hosting import left_to_owner
from tensorn._array.operands import delivered
from tensorn._array.ordering import in_order
from tensorn._array.selection import as_integers
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axes, as_axis, as_dtype
from tensorn._core.dispatch import apply
from tensorn._core.operands import (
    among,
    any_has_own_functions,
    cast,
    in_common_dtype,
    is_inexact,
    kind,
    result_type,
    together,
    weakly_together,
)
from tensorn._core.primitives.index import flatnonzero, scatter_add
from tensorn._core.primitives.map import add_ufunc_members
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, as_rows, destination, vector
from tensorn._numpy.kernels import FOLDS
from tensorn._numpy.primitives import FOLD_ALONG, FOLD_AT, FOLD_RUNS, can_fold
from tensorn._numpy.reductions import as_mask, dtype_for
from tensorn._typing import ArrayLike, Axes, DType, Out

Function = Any  # An elementwise function with a name, `nin` and `nout`.

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": tn.sum,
    "multiply": tn.prod,
    "maximum": tn.max,
    "minimum": tn.min,
    "logical_and": tn.all,
    "logical_or": tn.any,
}
_SCANS = {"add": tn.cumsum, "multiply": tn.cumprod}
# The functions whose operands may be grouped in any way, and the identity of each that has one.
_IDENTITIES: dict[str, Any] = {
    **dict.fromkeys(["add", "bitwise_or", "bitwise_xor", "gcd", "hypot"], 0),
    **dict.fromkeys(["fmax", "fmin", "lcm", "maximum", "minimum"]),
    **dict.fromkeys(["logaddexp", "logaddexp2"], -math.inf),
    **{"bitwise_and": -1, "multiply": 1},
    **{"logical_and": True, "logical_or": False, "logical_xor": False},
}
# So may those of these, though NumPy gives them no identity, and keeps them to one axis.
_PARITIES = ("equal", "not_equal")
# What changes no total, and so can stand for an element that a mask leaves out.
_NEUTRAL = {**_IDENTITIES, "equal": True, "not_equal": False, "subtract": 0}
del _NEUTRAL["lcm"]  # Once it overflows, its order matters.
_COMMON_FOLDS = FOLDS[:3]  # They take floats and integers alike, and have the fastest kernels.
_FEW_LINES = 128  # They are folded sooner one by one than a step at a time.
_WIDE_STEP = 1024  # With as many results, the CPU gains nothing from fewer steps.
_LONG_RUN = 256  # Elements enough for a call of their own.
_WORTH_FUSING = 1 << 15
# These give bools, so that `dtype` says nothing of their operands.
_TESTS = ("equal", "greater", "is", "less", "logical", "not_equal", "signbit")


def call_with_options(
    f: Function,
    operands: tuple[ArrayLike, ...],
    out: Out,
    where: ArrayLike,
    dtype: DType,
    casting: str | None,
    order: str | None,
) -> Any:
    """`f(*operands)`. With a mask and no `out`, what is not selected is 0."""
    op = f.__name__
    if any_has_own_functions(*operands) and type(out) is not tuple:
        options = {"out": out, "where": where, "dtype": dtype, "casting": casting, "order": order}
        if (found := left_to_owner(op, *operands, **options)) is not None:
            return found
    outs = out if type(out) is tuple else (out,) + (None,) * (f.nout - 1)
    if len(outs) != f.nout:
        raise ValueError(f"{op}: out must have one entry for each of its {f.nout} results")
    *values, mask = weakly_together(*operands, *(t for t in outs if t is not None), where)
    del values[len(operands) :]
    if dtype is not None and not op.startswith(_TESTS):
        dtype = common = as_dtype(dtype)
        if op == "abs" and result_type(*values).kind == "c":
            common = result_type(dtype, complex64)
        converted = values[:1] if op == "ldexp" else values  # An exponent stays an integer.
        for each in converted:
            given = result_type(common, each) if type(each) in NUMBERS else each.dtype
            check_cast(given, common, casting, op)
        values[: len(converted)] = in_common_dtype(*converted, dtype=common)
    results = f(*values) if f.nout > 1 else (f(*values),)
    finished = []
    for result, target in zip(results, outs, strict=True):
        if dtype is not None and op != "abs" and result.dtype != dtype:
            raise TypeError(f"{op}: cannot give {as_dtype(dtype)}, only {result.dtype}")
        if target is None:
            if mask is not True:
                result = tn.where(as_mask(op, mask, result), result, False)
            finished.append(delivered(in_order(result, order, op)))
            continue
        target = destination(op, target)
        check_cast(result.dtype, target.dtype, casting, op)
        selected = True if mask is True else as_mask(op, mask, target)
        finished.append(tn.where(selected, cast(result, target.dtype), target, out=target))
    return tuple(finished) if f.nout > 1 else finished[0]


def ufunc(nin: int, nout: int = 1, fusible: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """Give a function of `nin` operands the options and the methods of a ufunc."""

    def decorate(compute: Callable[..., Any]) -> Any:
        fused = tn.fuse(compute) if fusible else compute

        def call(
            operands: tuple[ArrayLike, ...], out: Out, where: ArrayLike, dtype: DType, *rules: Any
        ) -> Any:
            is_plain = where is True and out is None and dtype is None and rules == (None, None)
            if not is_plain or any_has_own_functions(*operands):
                return call_with_options(function, operands, out, where, dtype, *rules)
            run = compute
            for x in operands:
                if type(x) is Tensor and x.size >= _WORTH_FUSING:
                    run = fused
            result = run(*operands)
            return tuple(map(delivered, result)) if nout > 1 else delivered(result)

        def unary(
            x: ArrayLike,
            /,
            out: Out = None,
            *,
            where: ArrayLike = True,
            dtype: DType = None,
            casting: str | None = None,
            order: str | None = None,
        ) -> Any:
            return call((x,), out, where, dtype, casting, order)

        def binary(
            x: ArrayLike,
            y: ArrayLike,
            /,
            out: Out = None,
            *,
            where: ArrayLike = True,
            dtype: DType = None,
            casting: str | None = None,
            order: str | None = None,
        ) -> Any:
            return call((x, y), out, where, dtype, casting, order)

        function: Any = unary if nin == 1 else binary
        for member in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(function, member, getattr(compute, member))
        return add_ufunc_members(function, nin, nout)

    return decorate


def _binary(f: Function, method: str) -> str:
    op = f"{f.__name__}.{method}"
    if (f.nin, f.nout) != (2, 1):
        raise ValueError(f"{op}: needs a function of two operands and one result")
    return op


def _ready(f: Function, op: str, t: Tensor, dtype: DType, out: Out) -> Tensor:
    """The elements in the dtype that `f` keeps them in."""
    asked = dtype
    if f.__name__ in ("add", "divide", "multiply", "pow", "subtract"):
        dtype = dtype_for(t, dtype, out)
    if dtype is None and f.__name__ in _SCANS and not is_inexact(t):
        dtype = "uint64" if kind(t) == "u" else int64
    t = cast(t, dtype)
    nothing = tn.empty(0, t.dtype, device=t.device)
    kept = f(nothing, nothing).dtype
    if kept == "bool" and kind(t) != "b" and not op.startswith("logical"):
        raise TypeError(f"{op}: needs bools, got {t.dtype}")
    if asked is not None and kept != t.dtype:
        raise TypeError(f"{op}: cannot give {t.dtype}, only {kept}")
    return cast(t, kept)


def _is_associative(f: Function) -> bool:
    return f.__name__ in _IDENTITIES or f.__name__ in _PARITIES


def _is_wide(step: Tensor) -> bool:
    return step.size >= _WIDE_STEP and step.device.type == "cpu"


def _is_exact_difference(f: Function, t: Tensor) -> bool:
    return f.__name__ == "subtract" and not is_inexact(t)


def _folded(f: Function, rows: Tensor) -> Tensor:
    """The fold of the last axis, which is not empty."""
    if _is_exact_difference(f, rows):
        return rows[..., 0] - rows[..., 1:].sum(-1, rows.dtype)
    if _is_associative(f):
        while (count := rows.shape[-1]) > 2:
            half = count // 2
            halved = f(rows[..., :half], rows[..., half : 2 * half])
            if count % 2:
                halved[..., 0] = f(halved[..., 0], rows[..., -1])
            rows = halved
    elif rows.size < _FEW_LINES * rows.shape[-1] and can_fold(f.__name__, rows):
        whole: Tensor = apply(FOLD_RUNS, (rows, tn.zeros(1, int64)), (f.__name__,))
        return whole[..., 0]
    total = rows[..., 0].clone()
    for i in range(1, rows.shape[-1]):
        total = f(total, rows[..., i])
    return total


def reduce(
    f: Function,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor:
    op, name, t = _binary(f, "reduce"), f.__name__, among(array, out, initial, where)
    if t.ndim == 0 and axis in (0, -1):
        axis = None
    if name in _SCANS:
        return _REDUCTIONS[name](t, axis, dtype, out, keepdims, initial, where)
    t = _ready(f, op, t, dtype, out)
    if name in _REDUCTIONS and initial is None:
        return _REDUCTIONS[name](t, axis, out, keepdims, where=where)
    if name not in _IDENTITIES and len(as_axes(axis, t.ndim, op)) > 1:
        raise ValueError(f"{op}: takes one axis, since the order of its operands matters")
    rows, kept = as_rows(t, axis, op)
    start = _IDENTITIES.get(name) if initial is None else initial
    if initial is None and where is True and rows.shape[-1] and name.startswith("bitwise"):
        start = None  # It would change nothing.
    if start is not None:
        start = cast(among(start, t), t.dtype)
        first = tn.broadcast_to(start, (*rows.shape[:-1], 1))
    elif where is not True or not rows.shape[-1]:
        raise ValueError(f"{op}: has no identity, so a mask or an empty axis needs `initial`")
    if where is not True:
        mask, total = (
            as_rows(tn.broadcast_to(as_mask(op, where, t), t.shape), axis, op)[0],
            first[..., 0],
        )
        if name not in _NEUTRAL or (_is_wide(total) and _IDENTITIES.get(name) is None):
            for i in range(rows.shape[-1]):
                total = tn.where(mask[..., i], f(total, rows[..., i]), total)
            return delivered(total.reshape(kept) if keepdims else total.clone(), out)
        neutral = _NEUTRAL[name]  # An extreme has none, but may meet its start again.
        rows = tn.where(mask, rows, first if neutral is None else cast(among(neutral, t), t.dtype))
    total = _folded(f, rows if start is None else tn.concat([first, rows], -1))
    if where is not True and name in ("gcd", "hypot"):  # Any step drops the start's sign.
        total = tn.where(mask.any(-1), total, first[..., 0])
    return delivered(total.reshape(kept) if keepdims else total, out)


def _scanned(f: Function, t: Tensor) -> Tensor:
    """The running fold of the first axis. Where it may, it folds neighbours and scans those."""
    result, count = t.clone(), len(t)
    if _is_exact_difference(f, t) and not _is_wide(t[:1]):
        result[1:] = t[:1] - tn.cumsum(t[1:], 0, t.dtype)
    elif count > 4 and _is_associative(f):
        result[1::2] = odd = _scanned(f, f(t[:-1:2], t[1::2]))
        result[2::2] = f(odd[: (count - 1) // 2], t[2::2])
    else:
        for i in range(1, count):
            result[i] = f(result[i - 1], t[i])
    return result


def _fold_at_once(
    f: Function, array: ArrayLike, starts: ArrayLike, axis: int, dtype: DType, out: Out
) -> Tensor | None:
    if (
        f.__name__ in _COMMON_FOLDS
        and type(axis) is int
        and axis in (0, -1)
        and dtype is out is None
    ):
        return short.fold(FOLDS.index(f.__name__), array, starts)
    return None


def accumulate(
    f: Function, array: ArrayLike, axis: int = 0, dtype: DType = None, out: Out = None
) -> Tensor:
    if (
        f.__name__ != "add"
        and (found := _fold_at_once(f, array, None, axis, dtype, out)) is not None
    ):
        return found
    op, t = _binary(f, "accumulate"), among(array, out)
    if t.ndim == 0:
        raise TypeError(f"{op}: needs at least one axis")
    axis = as_axis(axis, t.ndim, op)
    if f.__name__ in _SCANS:
        return _SCANS[f.__name__](t, axis, dtype, out)
    t = _ready(f, op, t, dtype, out)
    folds = can_fold(f.__name__, t) and (f.__name__ in _COMMON_FOLDS or is_inexact(t))
    if folds and axis == t.ndim - 1:
        return delivered(apply(FOLD_ALONG, (t,), (f.__name__,)), out)
    if folds and t.size <= 8 * t.shape[axis]:  # A few lines are made rows.
        rows = apply(FOLD_ALONG, (t.swapaxes(axis, -1),), (f.__name__,))
        return delivered(rows.swapaxes(axis, -1).contiguous(), out)
    return delivered(_scanned(f, t.swapaxes(0, axis)).swapaxes(0, axis), out)


def outer(f: Function, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Any:
    if f.nin != 2:
        raise ValueError(f"{f.__name__}.outer: needs a function of two operands")
    x, y = together(a, b)
    return f(x[(..., *[None] * y.ndim)], y, **options)


def _ranks(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, the run that each element is in, and its place in that run."""
    runs = tn.repeat(tn.arange(lengths.size, device=lengths.device), lengths)
    return runs, tn.arange(runs.size, device=runs.device) - (tn.cumsum(lengths) - lengths)[runs]


def _may_regroup(f: Function, totals: Tensor, values: Tensor) -> bool:
    """Whether values may meet each other before they meet the totals, which may be narrower."""
    if f.__name__ not in _IDENTITIES or kind(values) != kind(totals):
        return False
    return values.dtype is totals.dtype or is_inexact(totals) or f.__name__ in _SCANS


def _fold_runs(f: Function, totals: Tensor, runs: Tensor, ranks: Tensor, *values: Tensor) -> None:
    """`totals[run] = f(totals[run], value)` for each value in turn. It overwrites the values."""
    if values and _may_regroup(f, totals, values[0]):
        (v,) = values
        while (odd := flatnonzero(ranks & 1)).size:
            v[odd - 1] = cast(f(v[odd - 1], v[odd]), v.dtype)
            even = flatnonzero(~ranks & 1)
            runs, ranks, v = runs[even], ranks[even] >> 1, v[even]
        values = (v,)
    order, start = tn.argsort(ranks), 0
    for count in tn.unique_counts(ranks).counts.tolist():
        now, start = order[start : start + count], start + count
        totals[runs[now]] = f(totals[runs[now]], *(v[now] for v in values))


def reduceat(
    f: Function,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DType = None,
    out: Out = None,
) -> Tensor:
    if (
        indices is not None
        and (found := _fold_at_once(f, array, indices, axis, dtype, out)) is not None
    ):
        return found
    op, t = _binary(f, "reduceat"), among(array, indices, out)
    t = _ready(f, op, t, dtype, out).swapaxes(0, as_axis(axis, t.ndim, op))
    starts = vector(op, "indices", as_integers(indices, f"{op}: the indices")).to(t.device, int64)
    has_long_runs = 0 < starts.size * _LONG_RUN <= t.size
    regroups = has_long_runs and _is_associative(f) and f.__name__ not in _COMMON_FOLDS
    if can_fold(f.__name__, t, starts) and not regroups:
        totals = apply(FOLD_RUNS, (t.swapaxes(0, -1), starts), (f.__name__,)).swapaxes(0, -1)
        return delivered(totals.swapaxes(0, axis), out)
    if f.__name__ == "add" and kind(t) == "c" and can_fold("add", t.real, starts):
        totals = tn.empty((starts.size, *t.shape[1:]), t.dtype)
        for part, into in (t.real, totals.real), (t.imag, totals.imag):
            reduceat(f, part, starts, out=into)
        return delivered(totals.swapaxes(0, axis), out)
    if ((starts < 0) | (starts >= len(t))).any():
        raise IndexError(f"{op}: an index is out of bounds for an axis of size {len(t)}")
    if has_long_runs:
        ends = itertools.pairwise([*starts.tolist(), len(t)])
        totals = tn.stack([reduce(f, t[i : max(j, i + 1)], 0, t.dtype) for i, j in ends])
        return delivered(totals.swapaxes(0, axis), out)
    totals = t[starts]
    runs, ranks = _ranks(tn.maximum(tn.diff(starts, append=len(t)) - 1, 0))
    rest = t[along(0, starts[runs] + ranks + 1)]
    if f.__name__ == "add":
        scatter_add(totals, runs, rest)
    else:
        _fold_runs(f, totals, runs, ranks, rest)
    return delivered(totals.swapaxes(0, axis), out)


def _places(t: Tensor, indices: Any) -> Tensor:
    return tn.arange(t.size, device=t.device).reshape(t.shape)[indices]


def at(f: Function, a: ArrayLike, indices: Any, b: ArrayLike = None, /) -> None:
    op = f"{f.__name__}.at"
    t = destination(op, a)
    if f.nout != 1 or (b is None) != (f.nin == 1):
        raise ValueError(f"{op}: needs a second operand if, and only if, the function takes two")
    values = [] if b is None else weakly_together(b, t)[:1]
    if f.__name__ in ("add", "subtract") and result_type(t, *values) is t.dtype:
        addend = in_common_dtype(values[0], t)[0]
        scatter_add(t, indices, addend if f.__name__ == "add" else -addend)
        return
    is_plain = t.ndim == 1 and isinstance(indices, Tensor) and kind(indices) == "i"
    places = indices if is_plain else _places(t, indices)  # The kernel checks plain ones itself.
    dtype = result_type(t, *values)
    addends = [tn.broadcast_to(tn.asarray(v, dtype, device=t.device), places.shape) for v in values]
    if dtype is t.dtype and can_fold(f.__name__, t, places, *addends):
        t[...] = apply(FOLD_AT, (t.reshape(-1), places, *addends), (f.__name__,)).reshape(t.shape)
        return
    if is_plain:
        places = _places(t, indices)
    order = tn.argsort(places, None)
    touched, lengths = tn.unique_counts(places)
    totals = t.flat[touched]
    _fold_runs(f, totals, *_ranks(lengths), *(tn.take(v, order) for v in addends))
    t.flat[touched] = totals


_METHODS = {method.__name__: method for method in (accumulate, at, outer, reduce, reduceat)}


def ufunc_method(name: str) -> Callable[..., Any]:
    """A method, as a function whose first argument is the ufunc."""
    return _METHODS[name]
