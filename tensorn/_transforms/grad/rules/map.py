"""Elementwise operations. A large gradient is one fused pass, on either device."""

import math
from collections.abc import Callable
from typing import Any

from tensorn._core.dispatch import apply, asarray, primitives
from tensorn._core.primitives.map import (
    conj,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    floor_divide,
    hypot,
    isinf,
    log,
    maximum,
    real,
    rint,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    where,
)
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, SINGULAR, wide
from tensorn._transforms.grad.steps import Ruled, Step, constant, rule
from tensorn._transforms.lazy import call_fused

Formula = Callable[..., Any]

_FUSED_FROM = 4096  # Elements. Below this, recording a pass costs more than it saves.


def fused(formula: Formula, g: Tensor, *others: Any) -> Any:
    """A formula in one pass, where that is faster or keeps low precision from being rounded."""
    if g.size < _FUSED_FROM and g.dtype is wide(g.dtype) and g.device.type == "cpu":
        return formula(g, *others)
    return call_fused(formula, (g, *others), {})


def _like(value: Any, g: Tensor) -> Tensor:
    """A number or an integer tensor, as a float that does not widen the gradient."""
    if type(value) is Tensor:
        return value.astype(g.dtype, copy=False)
    return asarray(value, wide(g.dtype), device=g.device)


def _is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c")


def _abs(g: Tensor, x: Tensor) -> Tensor:
    return g * sign(conj(x) if _is_complex(x) else x)


def _complex_sign(g: Tensor, x: Tensor, r: Tensor) -> Tensor:
    return where(x == 0, 0, (g - real(g * r) * conj(r)) / abs(x))


def _power_of_base(g: Tensor, x: Tensor, y: Any) -> Any:
    if type(y) is Tensor:
        y = _like(y, g)
        return g * y * x ** where((y == 0) & (x == 0), 0, y - 1)
    return None if y == 0 else g * y * (x if y == 2 else x ** (y - 1))


def _power_of_exponent(g: Tensor, x: Any, y: Tensor, r: Tensor) -> Tensor:
    x = _like(x, g)
    return g * r * log(where((x == 0) & (real(y) >= 0), 1, x))


def _share(g: Tensor, x: Any, y: Any) -> Tensor:
    """What x gets of the gradient of maximum(x, y). A NaN passes it on."""
    return where(x < y, 0, where(x == y, 0.5 * g, g))


def _share_of_numbers(g: Tensor, x: Any, y: Any, share: Tensor) -> Tensor:
    """What x gets of the gradient of fmax or fmin, where between numbers it would get `share`."""
    return where(x != x, where(y != y, 0.5 * g, 0), where(y != y, g, share))


def _clipped(g: Tensor, x: Any, y: Any, z: Any) -> Tensor:
    """The gradient of maximum(x, y) within clip."""
    return _share(g, z, maximum(x if Tensor in (type(x), type(y)) else _like(x, g), y))


def _clip_high(g: Tensor, x: Any, y: Any, z: Any) -> Tensor:
    return _share(g, maximum(x if Tensor in (type(x), type(y)) else _like(x, g), y), z)


def _gap(x: Tensor, y: Any) -> Tensor:
    return where(isinf(x) & (x == y), 0, x - y)


def _over(value: Tensor, length: Tensor) -> Tensor:
    """A quotient that is 0 where the length is, as the gradient of a norm is."""
    return where(length == 0, 0, value / length)


def _angle(g: Tensor, x: Any, y: Any) -> Tensor:
    length = hypot(x, y)
    return _over(g * y / length, length)


def _gelu(g: Tensor, x: Tensor) -> Tensor:
    density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return g * (density * x + (erf(x * math.sqrt(0.5)) * 0.5 + 0.5))


def _gelu_tanh(g: Tensor, x: Tensor) -> Tensor:
    scale, square = math.sqrt(8 / math.pi), x * x
    gate = sigmoid((square * (0.044715 * scale) + scale) * x)
    return g * (gate + gate * (1 - gate) * x * (square * (0.134145 * scale) + scale))


def _silu(g: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return g * gate * (1 + x * (1 - gate))


def _acosh(g: Tensor, x: Tensor) -> Tensor:
    return g / (sqrt(x - 1) * sqrt(x + 1))


# For each operand, its gradient. A formula's parameters say what it needs besides the result's
# gradient g: the operands x, y and z, or the result r. Only those are saved.
_LINEAR: dict[str, list[Formula | None]] = {
    "add": [lambda g: g, lambda g: g],
    "subtract": [lambda g: g, lambda g: -g],
    "negative": [lambda g: -g],
    "positive": [lambda g: g],
    "conj": [lambda g: conj(g)],
    "real": [lambda g: g],
    "imag": [lambda g: g * -1j],
    "fraction": [lambda g: g],
    "nextafter": [lambda g: g, None],
    "deg2rad": [lambda g: g * (math.pi / 180)],
    "rad2deg": [lambda g: g * (180 / math.pi)],
}
_SELECTING: dict[str, list[Formula | None]] = {
    "where": [None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g)],
    "maximum": [lambda g, x, y: _share(g, x, y), lambda g, x, y: _share(g, y, x)],
    "minimum": [lambda g, x, y: _share(g, y, x), lambda g, x, y: _share(g, x, y)],
    "fmax": [
        lambda g, x, y: _share_of_numbers(g, x, y, _share(g, x, y)),
        lambda g, x, y: _share_of_numbers(g, y, x, _share(g, y, x)),
    ],
    "fmin": [
        lambda g, x, y: _share_of_numbers(g, x, y, _share(g, y, x)),
        lambda g, x, y: _share_of_numbers(g, y, x, _share(g, x, y)),
    ],
    "number_or": [lambda g, x: where(x == x, g, 0), lambda g, x: where(x == x, 0, g)],
    "bounded_or": [
        lambda g, x, z: where(abs(x) <= z, g, 0),
        lambda g, x: where(x == x, 0, g),
        lambda g, x, z: where(abs(x) > z, g * sign(x), 0),
    ],
    "heaviside": [None, lambda g, x: where(x == 0, g, 0)],
    "clip": [
        lambda g, x, y, z: _share(_clipped(g, x, y, z), x, y),
        lambda g, x, y, z: _share(_clipped(g, x, y, z), y, x),
        _clip_high,
    ],
    "relu": [lambda g, r: where(r <= 0, 0, g)],
}
_SMOOTH: dict[str, list[Formula | None]] = {
    "multiply": [lambda g, y: g * y, lambda g, x: g * x],
    "square": [lambda g, x: g * x * 2],
    "abs": [_abs],
    "fabs": [_abs],
    "copysign": [lambda g, x, r: g * sign(x) * copysign(1, r), None],
    "sin": [lambda g, x: g * cos(x)],
    "cos": [lambda g, x: -g * sin(x)],
    "atan": [lambda g, x: g / (1 + x * x)],
    "atan2": [_angle, lambda g, x, y: -_angle(g, y, x)],
    "hypot": [lambda g, x, r: _over(g * x, r), lambda g, y, r: _over(g * y, r)],
    "tanh": [lambda g, r: g * (1 - r * r)],
    "asinh": [lambda g, x: g * rsqrt(x * x + 1) if _is_complex(x) else g / hypot(x, 1)],
    "erf": [lambda g, x: g * exp(-x * x) * (2 / math.sqrt(math.pi))],
    "logaddexp": [lambda g, x, y: g * sigmoid(_gap(x, y)), lambda g, x, y: g * sigmoid(_gap(y, x))],
    "logaddexp2": [
        lambda g, x, y: g * sigmoid(_gap(x, y) * math.log(2)),
        lambda g, x, y: g * sigmoid(_gap(y, x) * math.log(2)),
    ],
    "leaky_relu": [lambda g, x, y: where(x > 0, g, g * y), lambda g, x: where(x > 0, 0, g * x)],
    "elu": [
        lambda g, x, y: where(x > 0, g, g * y * exp(x)),
        lambda g, x: where(x > 0, 0, g * (exp(x) - 1)),
    ],
    "gelu": [_gelu],
    "gelu_tanh": [_gelu_tanh],
    "sigmoid": [lambda g, r: g * r * (1 - r)],
    "silu": [_silu],
}
_SINGULAR: dict[str, list[Formula | None]] = {
    "divide": [lambda g, y: g / y, lambda g, y, r: -g * r / y],
    "remainder": [lambda g: g, lambda g, x, y: -g * floor_divide(x, y)],
    "fmod": [lambda g: g, lambda g, x, y, r: -g * rint((x - r) / y)],
    "times_exp2": [lambda g, y: apply(primitives["times_exp2"], (g, y)), None],
    "pow": [_power_of_base, _power_of_exponent],
    "sign": [_complex_sign],
    "reciprocal": [lambda g, r: -g * r * r],
    "sqrt": [lambda g, r: g / (2 * r)],
    **{name: [lambda g, r: -0.5 * g * r * r * r] for name in ("rsqrt", "inverse_root")},
    "inverse_square": [lambda g, x, r: -2 * g * r / x],
    "exp": [lambda g, r: g * r],
    "exp2": [lambda g, r: g * r * math.log(2)],
    "cbrt": [lambda g, r: g / (3 * r * r)],
    "expm1": [lambda g, x: g * exp(x)],
    "log": [lambda g, x: g / x],
    "log1p": [lambda g, x: g / (1 + x)],
    "log2": [lambda g, x: g / (x * math.log(2))],
    "log10": [lambda g, x: g / (x * math.log(10))],
    "tan": [lambda g, r: g * (1 + r * r)],
    "asin": [lambda g, x: g * rsqrt((1 - x) * (1 + x))],
    "acos": [lambda g, x: -g * rsqrt((1 - x) * (1 + x))],
    "sinh": [lambda g, x: g * cosh(x)],
    "cosh": [lambda g, x: g * sinh(x)],
    "acosh": [_acosh],
    "atanh": [lambda g, x: g / ((1 - x) * (1 + x))],
}
_PLACES = {"x": 0, "y": 1, "z": 2, "r": -1}
_ONE_STEP = {*_LINEAR, "where", "multiply", "exp", "log"}


def _enrol(name: str, formulas: list[Formula | None], hazard: int, selects: int) -> None:
    uses = [
        [_PLACES[letter] for letter in f.__code__.co_varnames[1 : f.__code__.co_argcount]]
        if f
        else []
        for f in formulas
    ]
    run = (lambda formula, *values: formula(*values)) if name in _ONE_STEP else fused

    @rule(name)
    def elementwise(step: Step, *operands: Any) -> Ruled:
        result = step.run()
        values, saved, plans = (*operands, result), {}, []
        for formula, used, is_needed in zip(formulas, uses, step.needs, strict=True):
            plans.append((formula, used) if is_needed and formula else None)
            for k in used if is_needed else ():
                if k not in saved:
                    saved[k] = step.save(values[k])

        def backward(g: Tensor) -> list[Any]:
            return [plan and run(plan[0], g, *[saved[k]() for k in plan[1]]) for plan in plans]

        if selects:
            return step.moves(result, backward, selects)
        scales = name in ("multiply", "divide") and _is_plain_number(operands[1])
        step.guard(_same_elements, 0 if scales else hazard)
        return result, backward


def _is_plain_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 < abs(value) < math.inf


def _same_elements(live: Tensor) -> tuple[Tensor, ...]:
    return live, live, live


for _table, _hazard in ((_LINEAR, 0), (_SMOOTH, NOT_FINITE), (_SINGULAR, SINGULAR)):
    for _name, _formulas in _table.items():
        _enrol(_name, _formulas, _hazard, 0)
for _name, _formulas in _SELECTING.items():
    _enrol(_name, _formulas, 0, NOT_FINITE if _name == "where" else SINGULAR)


def _only_if_complex(name: str) -> None:
    """Of real numbers, these are constant between their jumps."""
    general = primitives[name].backward
    assert general is not None
    rule(name)(lambda step, x: general(step, x) if _is_complex(x) else (step.run(), None))


_only_if_complex("sign")
_only_if_complex("imag")

constant(
    "floor ceil trunc round round_scaled floor_divide exponent real_angle",
    "it is constant between its jumps",
)
constant(
    "equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit "
    "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor "
    "bitwise_invert bitwise_left_shift bitwise_right_shift gcd lcm count_ones",
    "its result is no float",
)


@rule("add_relu")
def _add_relu(step: Step, a: Any, b: Any) -> Ruled:
    result = step.run()
    saved = step.save(result)
    return step.moves(result, lambda g: [relu_gradient(g, saved())] * 2, SINGULAR)


def relu_gradient(g: Tensor, result: Tensor) -> Tensor:
    gradient: Tensor = fused(lambda g, r: where(r <= 0, 0, g), g, result)
    return gradient


@rule("mul_add")
def _mul_add(step: Step, a: Any, b: Any, c: Any) -> Ruled:
    needs = step.needs
    left, right = step.save(a, needs[1]), step.save(b, needs[0])
    step.guard(_same_elements, NOT_FINITE)
    return step.run(), lambda g: [
        g * right() if needs[0] else None,
        g * left() if needs[1] else None,
        g,
    ]


@rule("axpy")
def _axpy(step: Step, alpha: Any, x: Tensor) -> Ruled:
    needs = step.needs
    scale, added = step.save(alpha, needs[1]), step.save(x, needs[0])
    step.guard(_same_elements, NOT_FINITE)
    return step.run(), lambda g: [
        g * added() if needs[0] else None,
        g * scale() if needs[1] else None,
        g,
    ]


@rule("batch_norm")
def _batch_norm(
    step: Step, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, var: Tensor, eps: float
) -> Ruled:
    result, needs = step.run(), step.needs
    shape, axes = (-1, *[1] * (x.ndim - 2)), (0, *range(2, x.ndim))
    dtype, needs_spread = wide(result.dtype), needs[1] or needs[4]
    source = step.save(x, needs_spread)
    saved = [step.save(each) for each in (gamma, mean, var)]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        gamma, mean, var = (each().astype(dtype, copy=False) for each in saved)
        inverse = rsqrt(var + eps)
        grads: list[Any] = [None] * 5
        if needs[0]:
            grads[0] = g * (gamma * inverse).reshape(shape)
        if needs[2] or needs[3]:
            grads[2] = g.sum(axes, dtype)
            grads[3] = -grads[2] * gamma * inverse
        if needs_spread:
            x = source() if live is None else where(live, source(), 0)
            spread = fused(
                lambda g, x, m: (g * (x - m)).sum(axes, dtype), g, x, mean.reshape(shape)
            )
            grads[1], grads[4] = spread * inverse, -0.5 * spread * gamma * inverse**3
        return grads

    step.guard(lambda live: [live, *[live.sum(axes)] * 4], NOT_FINITE, wants_live=True)
    return result, backward


def activated(
    step: Step, activation: str | None, plain: Callable[[], Tensor], dtype: Any = None
) -> Ruled | None:
    """The rule of a layer whose activation needs the sums before it, which `plain` computes.

    Those may be wider than the result's `dtype`, so that only the result is rounded.
    None for no activation and for relu, whose gradient `relu_gradient` gets from the result.
    """
    if activation is None or activation == "relu":
        return None
    if activation not in _ACTIVATIONS:
        step.run()  # It raises the layer's own error.
    primitive, second = primitives[activation], _ACTIVATIONS[activation]
    return step.through(lambda: apply(primitive, (plain(), *second)).to(dtype=dtype))


_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("gelu", "gelu_tanh", "sigmoid", "silu", "tanh"), ()),
    "leaky_relu": (0.01,),
    "elu": (1.0,),
}
