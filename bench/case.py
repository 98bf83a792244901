"""What a row of the benchmark is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

OURS = "tensorn"
PEERS = ("numpy", "torch")  # The faster of these sets the ratio.
EXTRAS = ("numexpr", "compile")  # Only reported. The second is torch.compile.

# One expression, or several spellings of it, of which the fastest counts.
Code = str | tuple[str, ...]


@dataclass(frozen=True)
class Input:
    """An operand of seeded values.

    Floats are normal, or their magnitudes plus 0.1 if `positive`. Integers are from 1 to under
    `below`, and half of all bools are true.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    positive: bool = False
    below: int = 100


@dataclass(frozen=True)
class Case:
    """One computation, as each library spells it.

    `setup` and `code` see the inputs by name, and the names that `libraries.py` gives them.
    """

    group: str
    name: str
    inputs: Mapping[str, Input]
    code: Mapping[str, Code] = field(default_factory=dict)
    setup: str = ""
    writes: str = ""  # The input that holds the result, for code that works in place.
    tolerance: float = 1e-4  # Relative to an element plus the typical element.
    amx: bool = False  # Whether PyTorch uses AMX where there is one; the row then has no floor.

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"

    def with_odd_sizes(self) -> "Case":
        """The same case with each long axis a little shorter, and of odd length."""
        inputs = {
            name: replace(x, shape=tuple(n * 15 // 16 | 1 if n >= 32 else n for n in x.shape))
            for name, x in self.inputs.items()
        }
        return replace(self, inputs=inputs)


def operands(dtype: str = "float32", **shapes: int | tuple[int, ...]) -> dict[str, Input]:
    return {
        name: Input((shape,) if isinstance(shape, int) else shape, dtype)
        for name, shape in shapes.items()
    }


def row(
    name: str,
    inputs: Mapping[str, Input],
    ours: str,
    *,
    numpy: Code | None = "",
    torch: Code | None = "",
    **options: Any,
) -> Case:
    """A case whose peers share our spelling unless they have their own, or None to sit out."""
    spellings = {OURS: ours, "numpy": numpy, "torch": torch}
    code = {library: text or ours for library, text in spellings.items() if text is not None}
    return Case("", name, inputs, code, **options)
