"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorn._transforms.grad.rules  # noqa: F401
from tensorn._array.creation import ones, zeros_like
from tensorn._core.dispatch import Primitive, apply, asarray, listeners, primitives, trace
from tensorn._core.handle import is_scalar
from tensorn._core.tensor import Tensor
from tensorn._transforms import nests
from tensorn._transforms.grad.graph import Node, Sweep
from tensorn._transforms.grad.loose import looseness_of
from tensorn._transforms.grad.marks import is_alone, is_inexact, set_scalar
from tensorn._transforms.grad.steps import constant
from tensorn._transforms.grad.tape import Tape, tapes_in_use

_ALIAS = primitives["alias"]
_STOP = Primitive("stop_gradient", Tensor.clone, "x")
constant("stop_gradient", "that is what it is for")


def alias(t: Tensor) -> Tensor:
    """Another tensor for the same elements, so that a tape can tell the two apart."""
    return set_scalar(apply(_ALIAS, (t,)), is_scalar(t))


def _as_tensor(value: Any) -> Tensor:
    return asarray(value) if isinstance(value, np.ndarray) else asarray(value)[()]


class Recording:
    """One run of a function on a tape. Its leaves are aliases of the given tensors."""

    def __init__(self, given: list[Any]) -> None:
        self.tape = Tape()
        self.leaves = [alias(t if type(t) is Tensor else _as_tensor(t)) for t in given]
        self.loose = [(k, looseness_of(t)) for k, t in enumerate(given) if type(t) is not Tensor]
        self.nodes = [Node(t.shape, t.dtype) for t in self.leaves]

    def run(
        self, f: Callable[[], Any], pick: Callable[[Any], list[Any]]
    ) -> tuple[Any, list[Node | None]]:
        """What `f` gives, and the nodes of the values that `pick` finds in that."""
        try:
            for t, node in zip(self.leaves, self.nodes, strict=True):
                self.tape.track(t, node)
            for k, looseness in self.loose:
                self.tape.loosen(self.leaves[k], looseness)
            result = trace(self.tape, f)
            return result, [self.tape.node_of(each, "the result") for each in pick(result)]
        finally:
            self.tape.close()

    def gradients(self, seeds: list[tuple[Node, Tensor]], release: bool) -> list[Tensor]:
        """For each leaf, a row-major tensor that shares its memory with no other."""
        sweep = Sweep(release)
        for node, seed in seeds:
            sweep.give(node, seed)
        found: list[Any] = [flow and flow.gradient for flow in sweep.run(self.nodes)]
        seen = set()
        for k, (g, leaf) in enumerate(zip(found, self.leaves, strict=True)):
            if g is None:
                g = zeros_like(leaf)
            elif id(g) in seen or not (g.is_contiguous and g.writable and is_alone(g)):
                g = g.clone()
            seen.add(id(g))
            found[k] = g if g.ndim else set_scalar(g, is_scalar(leaf))
        return found


def _as_leaves(op: str, positions: Sequence[int], nest: Sequence[Any]) -> list[Any]:
    found = nests.leaves(nest)
    for k, leaf in enumerate(found):
        if isinstance(leaf, (float, complex, np.generic, np.ndarray)):
            leaf = _as_tensor(leaf)
        if not is_inexact(leaf):
            first, *path = list(nests.paths(nest))[k]
            kind = f"a tensor of {leaf.dtype}" if type(leaf) is Tensor else type(leaf).__name__
            is_object = hasattr(leaf, "__dict__")
            remedy = "put its tensors in a dict" if is_object else "cast it"
            raise TypeError(
                f"{op}: {nests.path_text(f'args[{positions[first]}]', tuple(path))} is {kind}, and "
                f"only floats have gradients; {remedy}, or pass it in an argument of its own"
            )
    return found


def _split_aux(op: str, result: Any, has_aux: bool) -> Any:
    if not has_aux:
        return result
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"{op}: with has_aux the function must return a pair, got {result!r:.60}")
    return result[0]


def _check_loss(op: str, loss: Any, has_aux: bool) -> Tensor:
    if isinstance(loss, (int, float, np.generic, np.ndarray)):
        raise TypeError(
            f"{op}: the function returned {type(loss).__name__}, which has lost its link to the "
            "arguments; compute it with tensorn's functions, not with item, float or math"
        )
    if type(loss) is not Tensor:
        hint = (
            "; for more results, pass has_aux=True" if type(loss) is tuple and not has_aux else ""
        )
        raise TypeError(f"{op}: the function must return a tensor, got {type(loss).__name__}{hint}")
    if loss.ndim or not is_inexact(loss) or loss.dtype.kind == "c":
        raise TypeError(
            f"{op}: the function must return one real float, got shape {loss.shape} of "
            f"{loss.dtype}; reduce it, or use vjp"
        )
    return loss


def _differentiated(
    op: str, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool
) -> Callable[..., tuple[Any, Any]]:
    if not callable(f):
        raise TypeError(f"{op}: needs a function, got {type(f).__name__}")
    several = isinstance(argnums, Sequence)
    try:
        numbers = [*map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])]
    except TypeError:
        raise TypeError(
            f"{op}: argnums must be an integer or several, got {argnums!r:.60}; the arguments go "
            f"in a second call, as in {op}(f)(x)"
        ) from None

    def call(*args: Any, **keywords: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"{op}: argnums is {argnums}, but there are {len(args)} arguments")
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"{op}: argnums {argnums} names an argument twice")
        chosen = [args[position] for position in positions]
        recording = Recording(_as_leaves(op, positions, chosen))
        given = list(args)
        for position, nest in zip(positions, nests.rebuilt(chosen, recording.leaves), strict=True):
            given[position] = nest
        result, (node,) = recording.run(
            lambda: f(*given, **keywords),
            lambda result: [_check_loss(op, _split_aux(op, result, has_aux), has_aux)],
        )
        loss = result[0] if has_aux else result
        seeds = [] if node is None else [(node, ones((), loss.dtype, device=loss.device))]
        grads = nests.rebuilt(chosen, recording.gradients(seeds, True))
        return result, tuple(grads) if several else grads[0]

    return call


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives both what `f` returns and its gradient; see `grad`.

    With `has_aux` it gives `((value, aux), gradient)`.
    """
    return functools.wraps(f, updated=())(_differentiated("value_and_grad", f, argnums, has_aux))


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `f`, which returns one real number.

    The argument at `argnums` is a tensor, an array or a float, or any nest of dicts, lists and
    tuples of those. The gradient is such a nest of tensors, and a tuple of them if `argnums` is a
    tuple. With `has_aux`, `f` returns `(value, aux)`, and this gives `(gradient, aux)`.
    """
    both = _differentiated("grad", f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **keywords: Any) -> Any:
        result, grads = both(*args, **keywords)
        return (grads, result[1]) if has_aux else grads

    return gradient


def as_cotangent(what: str, g: Any, like: Any) -> Tensor:
    """A gradient that a user gave for `like`. It is an alias, so it never counts as ours alone."""
    t = asarray(g, device=like.device) if type(g) is not Tensor else g
    if t.shape != like.shape or t.device != like.device:
        raise ValueError(
            f"{what} has shape {t.shape} on {t.device}, but must have shape {like.shape} on "
            f"{like.device}"
        )
    return alias(t) if is_inexact(t) else t.astype(like.dtype)


def vjp(f: Callable[..., Any], /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function that takes a gradient of that result back to the arguments.

    The result may be any nest of tensors. The function takes a nest like it, gives a tuple with a
    gradient for each argument, and may be called many times. With `has_aux`, `f` returns
    `(result, aux)`, and `aux` is a third result.
    """
    if not callable(f):
        raise TypeError(f"vjp: needs a function, got {type(f).__name__}")
    recording = Recording(_as_leaves("vjp", range(len(primals)), primals))
    primals = nests.rebuilt(primals, recording.leaves)
    result, nodes = recording.run(
        lambda: f(*nests.mapped(lambda t: t, primals)),
        lambda result: nests.leaves(_split_aux("vjp", result, has_aux)),
    )
    layout = nests.mapped(lambda each: each, result[0] if has_aux else result)
    outputs = nests.leaves(layout)
    for each in outputs:
        if type(each) is not Tensor:
            raise TypeError(f"vjp: the function must return tensors, got {type(each).__name__}")
        recording.tape.protect(each)
    listeners.append(weakref.ref(recording.tape, listeners.remove))

    def backward(cotangent: Any, /) -> tuple[Any, ...]:
        given = nests.aligned(layout, cotangent, "vjp: the gradient")
        seeds = [
            (node, as_cotangent("vjp: a gradient", g, like))
            for node, g, like in zip(nodes, given, outputs, strict=True)
            if node is not None and g is not None
        ]
        grads: tuple[Any, ...] = nests.rebuilt(primals, recording.gradients(seeds, False))
        return grads

    return (result[0], backward, result[1]) if has_aux else (result, backward)


def stop_gradient(x: Any, /) -> Any:
    """The value of `x` as a constant, which no gradient passes through. `x` may be a nest.

    A tensor that is being differentiated is copied, and anything else is returned as it is.
    """
    tapes = tapes_in_use()

    def stopped(value: Any) -> Any:
        if not any(tape.follows(value) for tape in tapes):
            return value
        return apply(_STOP, (value,))

    return nests.mapped(stopped, x)
