"""NumPy's Fourier transforms, on cuFFT.

Up to three axes at a time are moved to the end and transformed by one plan, so a result may be a
transposed view. Nothing waits for the GPU but making a plan, and dropping old ones.
"""

import contextlib
import ctypes
import math
import operator
import threading
from collections.abc import Sequence
from typing import NamedTuple

from tensorn._array.dtypes import complex64, finfo, uint8
from tensorn._array.shaping import flip, moveaxis
from tensorn._array.tiling import roll
from tensorn._core.arguments import as_axis
from tensorn._core.cuda import Work, address, synchronize
from tensorn._core.memory import Device
from tensorn._core.operands import result_type
from tensorn._core.primitives.map import conj
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor
from tensorn.cuda._libraries import Nvidia, cufft, with_room

_MOST_AXES = 3
_MOST_PLANS = 128
_DOUBLE_KINDS = {"C2C": "Z2Z", "R2C": "D2Z", "C2R": "Z2D"}


class _Problem(NamedTuple):
    device: Device
    kind: str
    lengths: tuple[int, ...]
    signals: int


class _Plan(NamedTuple):
    handle: int
    workspace_bytes: int


# A plan holds its stream and its workspace, so the lock is kept until its work is queued.
_lock = threading.Lock()
_plans: dict[_Problem, _Plan] = {}  # The last used is the last.
_in_graphs: dict[_Problem, _Plan] = {}  # A replay reads their tables, so they stay.


def _new_plan(op: str, problem: _Problem) -> _Plan:
    nbytes = ctypes.c_size_t()
    lengths = (ctypes.c_int64 * len(problem.lengths))(*problem.lengths)
    # Without the two `nembed`, the data is contiguous and the strides and distances are ignored.
    layout = len(lengths), lengths, None, 1, 1, None, 1, 1
    batch = Nvidia["CUFFT_" + problem.kind], problem.signals

    def make() -> int:
        handle = ctypes.c_int()
        cufft.call(op, "Create", ctypes.byref(handle))
        try:
            cufft.call(op, "SetAutoAllocation", handle, 0)
            cufft.call(op, "MakePlanMany64", handle, *layout, *batch, ctypes.byref(nbytes))
        except BaseException:
            with contextlib.suppress(RuntimeError):
                cufft.call(op, "Destroy", handle)
            raise
        return handle.value

    return _Plan(with_room(problem.device, make), nbytes.value)


def _drop_old_plans(op: str, device: Device) -> None:
    own = [problem for problem in _plans if problem.device == device]
    if len(own) < _MOST_PLANS:
        return
    try:
        synchronize(device)
    except RuntimeError:  # Another thread is capturing.
        return
    for problem in own[: len(own) // 2]:
        cufft.call(op, "Destroy", _plans.pop(problem).handle)


def _find_plan(op: str, problem: _Problem, capturing: bool) -> _Plan:
    if problem in _in_graphs:
        return _in_graphs[problem]
    plan = _plans.pop(problem, None)
    if plan is None:
        if capturing:
            raise RuntimeError(
                f"{op}: a new plan cannot be made while a Graph is being captured; make the same "
                "call once before the capture"
            )
        _drop_old_plans(op, problem.device)
        plan = _new_plan(op, problem)
    (_in_graphs if capturing else _plans)[problem] = plan
    return plan


def _execute(
    op: str, kind: str, result: Tensor, source: Tensor, lengths: list[int], inverse: bool
) -> None:
    """Transform the last axes of a contiguous tensor, which have these lengths as signals."""
    count = source.size // math.prod(source.shape[-len(lengths) :])
    direction = [Nvidia.CUFFT_INVERSE if inverse else Nvidia.CUFFT_FORWARD] * (kind == "C2C")
    if finfo(source).bits == 64:
        kind = _DOUBLE_KINDS[kind]
    problem = _Problem(source.device, kind, tuple(n for n in lengths if n > 1), count)
    with _lock, Work(source) as outer:
        plan = _find_plan(op, problem, outer.capturing)
        space = empty(max(plan.workspace_bytes, 1), uint8, device=source.device)
        with Work(source, result, space) as work:
            cufft.call(op, "SetStream", plan.handle, work.stream)
            cufft.call(op, "SetWorkArea", plan.handle, address(space))
            cufft.call(op, "Exec" + kind, plan.handle, address(source), address(result), *direction)


def _fitted(t: Tensor, lengths: list[int], kind: str) -> Tensor:
    """cuFFT's input: contiguous, cut or padded, and aligned as a complex number is."""
    dtype = t.dtype if kind == "R2C" else result_type(t, complex64)
    shape = (*t.shape[: -len(lengths)], *lengths)
    kept = (
        ...,
        *(slice(min(sizes)) for sizes in zip(t.shape[-len(lengths) :], lengths, strict=True)),
    )
    t = t[kept]
    usable = t.is_contiguous and t.dtype == dtype and address(t) % (finfo(t).bits // 4) == 0
    if usable and t.shape == shape and kind != "C2R":  # C2R overwrites its input.
        return t
    result = (empty if t.shape == shape else zeros)(shape, dtype, device=t.device)
    result[kept] = t
    return result


def _make_hermitian(half: Tensor, lengths: list[int]) -> None:
    """cuFFT needs symmetry where the last frequency is its own negative; NumPy drops the rest."""
    n = lengths[-1]
    edges = half[..., :1] if n % 2 else half[..., :: n // 2]
    if others := tuple(range(-len(lengths), -1)):
        edges[...] = 0.5 * edges + 0.5 * conj(roll(flip(edges, others), 1, others))
    else:
        edges.imag[...] = 0


def _transform_group(op: str, t: Tensor, group: dict[int, int], kind: str, inverse: bool) -> Tensor:
    """An unscaled transform along some axes, with their lengths. The last is the real one."""
    axes, lengths = list(group), list(group.values())
    ends = list(range(-len(axes), 0))
    halved = [*lengths[:-1], lengths[-1] // 2 + 1]
    real_result = kind == "C2R"
    if lengths[-1] == 1:
        kind = "C2C"
    source = _fitted(moveaxis(t, axes, ends), halved if kind == "C2R" else lengths, kind)
    shape = (*source.shape[: -len(axes)], *(halved if kind == "R2C" else lengths))
    dtype = finfo(t).dtype if kind == "C2R" else result_type(t, complex64)
    result = empty(shape, dtype, device=t.device)
    if math.prod(lengths) == 1:
        result[...] = source
    elif result.size:
        if kind == "C2R":
            _make_hermitian(source, lengths)
        _execute(op, kind, result, source, lengths, inverse)
    if real_result and kind != "C2R":
        result = result.real.clone()
    return moveaxis(result, ends, axes)


def _groups(steps: list[tuple[int, int]], real: bool) -> list[dict[int, int]]:
    """Runs of different axes. The first step leads the first run, and if `real` goes to its end."""
    runs: list[dict[int, int]] = []
    for axis, n in steps:
        if not runs or axis in runs[-1] or len(runs[-1]) == _MOST_AXES:
            runs.append({})
        runs[-1][axis] = n
    last = steps[0][0] if real else None
    return [
        {axis: run[axis] for axis in sorted(run, key=lambda axis: (not i and axis == last, axis))}
        for i, run in enumerate(runs)
    ]


def transform(
    op: str, t: Tensor, s: Sequence[int | None] | None, axes: Sequence[int] | None, norm: str | None
) -> Tensor:
    """NumPy's function `op`, with lists for its lengths and axes even if it takes one of each."""
    name = op.removesuffix("n")
    kind = {"rfft": "R2C", "ihfft": "R2C", "irfft": "C2R", "hfft": "C2R"}.get(name, "C2C")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'{op}: norm must be "backward", "ortho" or "forward", got {norm!r}')
    axes = [as_axis(axis, t.ndim, op) for axis in (range(t.ndim) if axes is None else axes)]
    given = [None] * len(axes) if s is None else list(s)
    if len(given) != len(axes):
        raise ValueError(f"{op}: {len(given)} lengths do not fit {len(axes)} axes")
    if not axes:
        if kind != "C2C":
            raise IndexError(f"{op}: needs an axis")
        return t
    lengths = [
        t.shape[axis] if n is None or (n == -1 and op != name) else operator.index(n)
        for axis, n in zip(axes, given, strict=True)
    ]
    if kind == "C2R" and given[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths) < 1:
        raise ValueError(f"{op}: a transform needs at least 1 point, got {min(lengths)}")

    # NumPy's order, which matters if an axis is repeated: the real step is the first or the last.
    groups = _groups(list(zip(axes, lengths, strict=True))[::-1], kind != "C2C")
    passes = [(group, "C2C" if i else kind) for i, group in enumerate(groups)]
    if name == "hfft":
        t = conj(t)
    for group, each in reversed(passes) if kind == "C2R" else passes:
        t = _transform_group(op, t, group, each, inverse=name in ("ifft", "irfft"))
    if name == "ihfft":
        conj(t, out=t)
    if norm == "ortho" or (norm == "forward") != name.startswith("i"):
        scale = math.prod(lengths) ** (-0.5 if norm == "ortho" else -1)
        parts = t[..., None].view(finfo(t).dtype)
        parts *= scale
    return t
