"""What a row of the benchmark is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

OURS = "tensorn"
PEERS = ("numpy", "cupy", "torch")  # The fastest of those that run sets the ratio.
BACKENDS = ("native", "openblas")  # Of our products on the CPU.
# Only reported, unless a row has them as its peers. "compile" is PyTorch's.
EXTRAS = ("numexpr", "compile", "openvino", "onnxruntime", *BACKENDS)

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
    compared: str = "result"  # What the libraries must agree on, if their results are random.
    tolerance: float = 1e-4  # Relative to an element plus the typical element.
    terms: str = ""  # Of a product: the multiply-adds for each element, from the inputs' shapes.
    bounded: bool = True  # Whether it must touch all of its inputs, and so has a ceiling.
    amx: bool = False  # Whether PyTorch uses AMX where there is one; the row then has no floor.
    peers: tuple[str, ...] = PEERS

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"

    def spelling(self, library: str) -> Code | None:
        """The code for a library, or None if it sits out."""
        if library in BACKENDS:
            return self.code[OURS] if self.terms or self.group == "models" else None
        if library == "cupy":
            code = self.code.get("numpy")
            narrow = any(x.dtype == "bfloat16" for x in self.inputs.values())
            lacking = narrow or "conv2d" in str(code) or "ml_dtypes" in str(code)
            return None if lacking or library not in self.peers else code
        return self.code.get(library)

    def resized(self, change: Callable[[int], int]) -> "Case":
        """The same case with other lengths for its long axes."""
        inputs = {
            name: replace(x, shape=tuple(change(n) if n >= 32 else n for n in x.shape))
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
