"""The two classes of generator, and how they are seeded."""

from typing import Any, Self

import numpy as np

from tensorn._core.layers.random import INTEGER, NORMAL, UNIFORM, Source
from tensorn._core.memory import Device
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DeviceLike, DType
from tensorn.random._laws import Laws
from tensorn.random._request import Drawn, Size
from tensorn.random._selections import Selections


def _entropy(seed: Any) -> Any:
    """NumPy's SeedSequence takes no tensors in a sequence."""
    if type(seed) in (list, tuple):
        return [each.tolist() if type(each) is Tensor else each for each in seed]
    return seed


def _source_for(seed: Any) -> Source:
    if isinstance(seed, Generator):
        return seed.bit_generator
    if isinstance(seed, Source):
        return seed
    if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
        bits = getattr(seed, "_bit_generator", seed)  # NumPy 2.1 takes no RandomState.
        seed = np.random.default_rng(bits).integers(2**64, size=2, dtype=np.uint64)
    try:
        return Source(_entropy(seed))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"a seed is an integer of 0 or more, a sequence of those, or a generator; "
            f"got {seed!r:.60}"
        ) from None


class Generator(Laws, Selections):
    """Random numbers, with the methods of NumPy's Generator. `default_rng` makes one.

    Results are on `device`. Without one, they are where the parameters are, or on the CPU.
    """

    def __init__(self, bit_generator: Any = None, *, device: DeviceLike = None) -> None:
        self.bit_generator = _source_for(bit_generator)
        self.device = None if device is None else Device(device)

    def __repr__(self) -> str:
        place = "" if self.device is None else f", device={str(self.device)!r}"
        return f"{type(self).__name__}(Philox4x32-10{place})"

    def spawn(self, n_children: int) -> list[Self]:
        """New generators, which are independent of this one and of each other."""
        sources = self.bit_generator.spawn(n_children)
        return [type(self)(each, device=self.device) for each in sources]


class RandomState(Generator):
    """A Generator that also has the older spellings of NumPy's RandomState."""

    _allows_reversed_range = True

    def __init__(self, seed: Any = None, *, device: DeviceLike = None) -> None:
        super().__init__(seed, device=device)

    def seed(self, seed: Any = None) -> None:
        """Start again from a seed, or with None from the system's entropy."""
        self.bit_generator.seed(_entropy(seed))

    def get_state(self, legacy: bool = True) -> dict[str, Any]:
        """What `set_state` resumes from. It is a dict, whatever `legacy` says."""
        return self.bit_generator.state

    def set_state(self, state: dict[str, Any]) -> None:
        """Resume from what `get_state` gave."""
        self.bit_generator.state = state

    def rand(self, *sizes: int) -> Drawn:
        """As `random`, with the sizes one by one."""
        if not sizes:
            return self.bit_generator.number(UNIFORM, 0, 1)
        return self.bit_generator.draw("rand", UNIFORM, 0, 1, sizes, None, self.device)

    def randn(self, *sizes: int) -> Drawn:
        """As `standard_normal`, with the sizes one by one."""
        if not sizes:
            return self.bit_generator.number(NORMAL, 0, 1)
        return self.bit_generator.draw("randn", NORMAL, 0, 1, sizes, None, self.device)

    def random_sample(self, size: Size = None) -> Drawn:
        """As `random`."""
        return self.random(size)

    def randint(
        self, low: ArrayLike, high: ArrayLike = None, size: Size = None, dtype: DType = int
    ) -> Drawn:
        """As `integers`. A single draw is a Python number if `dtype` is `int` or `bool`."""
        if size is None and dtype is int and type(low) is int:
            first, end = (0, low) if high is None else (low, high)
            if type(end) is int and -(2**63) <= first < end <= 2**63:
                return first + self.bit_generator.number(INTEGER, end - first - 1, 0)
        result = self._integers("randint", low, high, size, dtype, False)
        is_number = size is None and not result.ndim and (dtype is int or dtype is bool)
        return result.item() if is_number else result

    def random_integers(self, low: ArrayLike, high: ArrayLike = None, size: Size = None) -> Tensor:
        """Integers from `low` to `high`, or from 1 to `low`, with both ends."""
        low, high = (1, low) if high is None else (low, high)
        return self._integers("random_integers", low, high, size, int, True)

    def tomaxint(self, size: Size = None) -> Drawn:
        """Integers from 0 to the largest int64."""
        return self.randint(2**63, size=size)


def default_rng(seed: Any = None, *, device: DeviceLike = None) -> Generator:
    """A generator. The same seed gives the same uniform bits on any device and thread count.

    The seed is an integer, a sequence of them, a SeedSequence, or None for the system's entropy.
    One of NumPy's generators is drawn from for a seed. One of ours is returned, or with `device`
    shares its stream with the result.
    """
    if isinstance(seed, Generator) and device is None:
        return seed
    return Generator(seed, device=device)
