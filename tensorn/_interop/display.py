"""A tensor in a notebook: a line of facts, a small heat map, and the usual text."""

import math
from html import escape

from tensorn._core.operands import kind_of
from tensorn._core.tensor import Tensor

_MOST_ROWS, _MOST_COLUMNS = 24, 48
_LOW, _MIDDLE, _HIGH = (38, 104, 178), (245, 245, 245), (196, 58, 44)
_NAN = "#555555"


def _colour(value: float, scale: float) -> str:
    """From blue at -scale, through white at 0, to red at scale."""
    if math.isnan(value):
        return _NAN
    share, end = min(abs(value) / scale, 1), _LOW if value < 0 else _HIGH
    return "#" + "".join(
        f"{round(a + (b - a) * share):02x}" for a, b in zip(_MIDDLE, end, strict=True)
    )


def _heat_map(t: Tensor) -> str:
    """Shows evenly spaced elements of the first matrix, so a huge mapped tensor is barely read."""
    image = t.layout is not None and "H" in t.layout and "W" in t.layout
    shown = (
        [t.layout.index(letter) for letter in "HW"] if t.layout and image else range(t.ndim)[-2:]
    )
    steps = {
        axis: math.ceil(t.shape[axis] / most)
        for axis, most in zip(reversed(shown), (_MOST_COLUMNS, _MOST_ROWS), strict=False)
    }
    sample = t[tuple(slice(None, None, steps[i]) if i in steps else 0 for i in range(t.ndim))]
    sample = sample[None] if t.ndim == 1 else sample.T if shown[0] > shown[1] else sample
    is_complex = kind_of(t.dtype) == "c"
    rows = (abs(sample) if is_complex else sample).astype("float64").to("cpu").tolist()
    finite = [value for row in rows for value in row if math.isfinite(value)]
    scale = max(map(abs, finite), default=0) or 1
    cells = "".join(
        f'<rect x="{x}" y="{y}" width="1" height="1" fill="{_colour(value, scale)}"/>'
        for y, row in enumerate(rows)
        for x, value in enumerate(row)
    )
    height, width = sample.shape
    side = min(max(240 // max(height, width), 6), 20)
    notes = [f"{min(finite):.4g} to {max(finite):.4g}" if finite else "no finite values"]
    if is_complex:
        notes.append("magnitudes")
    if sample.size < t.size:
        parts = (f"::{steps[i]}".removesuffix(":1") if i in steps else "0" for i in range(t.ndim))
        notes.append(f"of [{', '.join(parts)}]")
    return (
        f'<svg width="{width * side}" height="{height * side}" viewBox="0 0 {width} {height}" '
        f'shape-rendering="crispEdges" role="img" aria-label="heat map" '
        f'style="border:1px solid #999;margin-top:4px">{cells}</svg>'
        f"<div><small>{', '.join(notes)}</small></div>"
    )


def html(t: Tensor) -> str:
    facts = [f"shape {t.shape}", t.dtype.name, str(t.device)]
    if t.layout is not None:
        facts.append(t.layout)
    title = "Tensor" if t.name is None else f"Tensor {t.name}"
    return (
        f"<div><div><b>{escape(title)}</b> &middot; {' &middot; '.join(map(escape, facts))}</div>"
        f"{_heat_map(t) if t.ndim and t.size else ''}<pre>{escape(str(t))}</pre></div>"
    )
