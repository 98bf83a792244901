"""SGD, Adam and AdamW. A step of any of them is one primitive."""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorn._array.creation import full
from tensorn._array.dtypes import float32, float64, int64
from tensorn._core.dispatch import asarray, beside
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.update import update
from tensorn._core.tensor import Tensor
from tensorn._transforms.nests import aligned, leaves, path_text, paths
from tensorn.optim._slots import Slot, as_parameter, owners_of


class Settings(NamedTuple):
    """In the order that the primitive takes them. Adam's first beta is its `momentum`."""

    adaptive: bool
    nesterov: bool
    decoupled_weight_decay: bool
    maximize: bool
    weight_decay: float
    momentum: float
    dampening: float
    second_momentum: float
    eps: float


def _setting(field: str) -> Any:
    """An attribute that reads and sets one of the settings."""
    return property(
        lambda self: getattr(self._settings, field),
        lambda self, value: self._change(**{field: value}),
        doc="The argument of that name. It can be set between steps.",
    )


class Optimizer:
    weight_decay: float = _setting("weight_decay")
    maximize: bool = _setting("maximize")

    def __init__(
        self, params: Any, lr: float, settings: Settings, moments: tuple[str, ...]
    ) -> None:
        self._op = op = type(self).__name__
        self.lr, self._settings = lr, self._checked(settings)
        self._params, self._given, self._paths = params, leaves(params), list(paths(params))
        if not self._given:
            raise ValueError(f"{op}: params holds no tensor")
        self._tensors, self._owners = self._take(self._given)
        self._slots: dict[int, Slot] = {}  # By the position of the parameter's first leaf.
        names = set()
        for k in sorted(set(self._owners)):
            name = ".".join(["state", *map(str, self._paths[k])])
            while name in names:  # As for {"a.b": x, "a": {"b": y}}.
                name += "'"
            names.add(name)
            self._slots[k] = Slot(self._tensors[k], self._paths[k], name, moments)

    @property
    def lr(self) -> float:
        """The learning rate. Set it between steps to follow a schedule."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = self._number("lr", value)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self)  # A subclass may have a use for other names.
        if not (name.startswith("_") or hasattr(kind, name)) and kind.__module__ == __name__:
            settings = [each for each in dir(kind) if isinstance(getattr(kind, each), property)]
            raise AttributeError(f"{self._op}: {name} cannot be set, only {', '.join(settings)}")
        super().__setattr__(name, value)

    def _change(self, **values: Any) -> None:
        old, new = self._settings, self._checked(self._settings._replace(**values))
        if not new.adaptive and bool(new.momentum) != bool(old.momentum):
            raise ValueError(
                f"{self._op}: momentum cannot change to or from 0; make a new optimiser"
            )
        self._settings = new

    def _number(self, name: str, value: Any, below: float = math.inf) -> float:
        if not hasattr(value, "__float__"):
            raise TypeError(f"{self._op}: {name} must be a real number, not {value!r}")
        if not 0 <= (number := float(value)) < below:
            bound = "finite" if below == math.inf else f"below {below}"
            raise ValueError(f"{self._op}: {name} must be 0 or more, and {bound}, not {number}")
        return number

    def _checked(self, s: Settings) -> Settings:
        s = Settings(
            *(bool(s.adaptive), bool(s.nesterov), bool(s.decoupled_weight_decay), bool(s.maximize)),
            self._number("weight_decay", s.weight_decay),
            self._number("betas[0]", s.momentum, 1)
            if s.adaptive
            else self._number("momentum", s.momentum),
            self._number("dampening", s.dampening),
            self._number("betas[1]", s.second_momentum, 1),
            self._number("eps", s.eps),
        )
        if s.nesterov and (s.dampening or not s.momentum):
            raise ValueError(f"{self._op}: nesterov needs a momentum, and no dampening")
        return s

    def _take(self, given: list[Any]) -> tuple[list[Tensor], list[int]]:
        tensors = [as_parameter(*pair, self._op) for pair in zip(given, self._paths, strict=True)]
        return tensors, owners_of(tensors, self._paths, self._op)

    def _rebind(self, given: list[Any]) -> None:
        """Follow a nest in which leaves have been replaced. Each keeps its state."""
        now = list(paths(self._params))
        if now != self._paths:
            odd = next((p for p in now + self._paths if (p in now) != (p in self._paths)), None)
            what = "the order of params" if odd is None else path_text("params", odd)
            raise ValueError(f"step: {what} is not as it was; make a new optimiser")
        tensors, owners = self._take(given)
        for k, t in enumerate(tensors):
            slot, place = self._slots[self._owners[k]], path_text("params", now[k])
            if owners[k] != self._owners[k]:
                raise ValueError(f"step: {place} is not tied as it was; make a new optimiser")
            if (t.shape, t.dtype, t.device) != slot.kind:
                shape, dtype, device = slot.kind
                raise ValueError(
                    f"step: {place} was {dtype} {shape} on {device}, and is now {t.dtype} "
                    f"{t.shape} on {t.device}; make a new optimiser"
                )
        self._given, self._tensors = given, tensors

    def step(self, grads: Any) -> None:
        """Update the parameters in place, from a nest like theirs. None leaves one as it is."""
        given = leaves(self._params)
        if len(given) != len(self._given) or not all(map(operator.is_, given, self._given)):
            self._rebind(given)
        found = aligned(self._params, grads, "step: grads")
        if len(found) == len(self._slots) and {*map(type, found)} == {Tensor}:
            update(self._tensors, found, [*self._slots.values()], self._lr, self._settings)
            return
        sums: dict[int, Tensor] = {}
        for k, g in enumerate(found):
            if g is not None:
                g, owner = self._as_gradient(g, k), self._owners[k]
                sums[owner] = self._tied(sums[owner], g, k) if owner in sums else g
        tensors, slots = [self._tensors[k] for k in sums], [self._slots[k] for k in sums]
        update(tensors, [*sums.values()], slots, self._lr, self._settings)

    def _as_gradient(self, g: Any, k: int) -> Tensor:
        try:
            return beside(g, self._tensors[k])
        except (TypeError, ValueError) as error:
            place = path_text("grads", self._paths[k])
            raise TypeError(f"step: {place} is a {type(g).__name__}, not a tensor") from error

    def _tied(self, total: Tensor, g: Tensor, k: int) -> Tensor:
        t = self._tensors[k]
        for each, position in ((total, self._owners[k]), (g, k)):
            if (each.shape, each.device) != (t.shape, t.device):
                raise ValueError(
                    f"step: {path_text('grads', self._paths[position])} has shape {each.shape} on "
                    f"{each.device}, but the parameter has shape {t.shape} on {t.device}"
                )
        return total.astype(result_type(total.dtype, float32), copy=False) + g

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the settings and the state, as a flat mapping of tensors that `save` takes."""
        numbers = {"lr": self._lr, **self._settings._asdict()}
        state = {name: full((), value, dtype=float64) for name, value in numbers.items()}
        for slot in self._slots.values():
            state[f"{slot.name}.step"] = full((), slot.steps, dtype=int64)
            state |= {key: t.clone() for key, t in slot.entries().items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`, with its settings and rate. It holds no parameters."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: needs a mapping, got {type(state).__name__}")
        counts = {f"{slot.name}.step": slot for slot in self._slots.values()}
        targets = {key: t for slot in self._slots.values() for key, t in slot.entries().items()}
        keys = dict.fromkeys(["lr", *Settings._fields, *counts, *targets])
        for key in (*keys, *state):
            if (key in state) != (key in keys):
                fault = "lacks" if key in keys else "has the unknown"
                raise ValueError(
                    f"load_state_dict: the state {fault} key {key!r}; the parameters must be named "
                    "and tied as they were, and the optimiser of the same kind"
                )
        values = {key: _fitting(key, state[key], targets.get(key)) for key in keys}
        lr = self._number("lr", values["lr"])
        settings = self._checked(Settings._make(values[key].item() for key in Settings._fields))
        if settings.adaptive != self._settings.adaptive:
            raise ValueError(f"load_state_dict: the state is not that of {self._op}")
        for key in counts:
            if kind_of(values[key].dtype) not in "iu" or not 0 <= values[key].item() < 2**62:
                raise ValueError(f"load_state_dict: {key!r} is no count: {values[key].item()}")
        self._lr, self._settings = lr, settings
        for key, slot in counts.items():
            slot.steps = int(values[key].item())
        for key, t in targets.items():
            t.copy_(values[key])


def _fitting(key: str, value: Any, target: Tensor | None) -> Tensor:
    """An entry of a state dict, which is a number unless it has a target."""
    t = asarray(value)
    if t.size != 1 if target is None else (t.shape, t.dtype) != (target.shape, target.dtype):
        wanted = "one number" if target is None else f"{target.dtype} {target.shape}"
        raise ValueError(f"load_state_dict: {key!r} is {t.dtype} {t.shape}, but must be {wanted}")
    return t.reshape(()) if target is None else t


class SGD(Optimizer):
    """Gradient descent, with momentum if that is not 0. `foreach` and `fused` have no effect."""

    momentum: float = _setting("momentum")
    dampening: float = _setting("dampening")
    nesterov: bool = _setting("nesterov")

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = Settings(
            False, nesterov, False, maximize, weight_decay, momentum, dampening, 0, 0
        )
        super().__init__(params, lr, settings, ("momentum_buffer",) if momentum else ())


class Adam(Optimizer):
    """Adam. Its `weight_decay` adds to the gradient. `foreach` and `fused` have no effect."""

    eps: float = _setting("eps")

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        first, second = self._pair(betas)
        settings = Settings(
            True, False, decoupled_weight_decay, maximize, weight_decay, first, 0, second, eps
        )
        moments = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"
        super().__init__(params, lr, settings, moments if amsgrad else moments[:2])

    @property
    def betas(self) -> tuple[float, float]:
        """The argument of that name. It can be set between steps."""
        return self._settings.momentum, self._settings.second_momentum

    @betas.setter
    def betas(self, value: tuple[float, float]) -> None:
        first, second = self._pair(value)
        self._change(momentum=first, second_momentum=second)

    def _pair(self, betas: Any) -> tuple[Any, Any]:
        try:
            first, second = betas
        except (TypeError, ValueError):
            raise ValueError(
                f"{type(self).__name__}: betas must be a pair, not {betas!r}"
            ) from None
        return first, second


class AdamW(Adam):
    """Adam, but each step first multiplies the parameters by `1 - lr * weight_decay`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
        )
