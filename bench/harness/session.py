"""What runs inside a library's process: making inputs, running a case and timing it."""

import functools
import statistics
import time

import numpy as np

from bench.harness.case import Case, Input
from bench.harness.digest import Digest
from bench.harness.libraries import LOADERS
from bench.harness.recipes import Array
from bench.harness.timing import (
    BATCH_SECONDS,
    Action,
    Timer,
    batch_timer,
    best_batch,
    elapsed,
    nothing,
    samples,
)


class Missing(Exception):
    """The library lacks a function that the case calls, or a model cannot be fetched."""


@functools.lru_cache(4)  # Neighbouring rows share their inputs, which take long to draw.
def values(spec: Input, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    if spec.dtype == "bool":
        return rng.integers(0, 2, spec.shape, np.uint8).view(bool)
    if "int" in spec.dtype:
        return rng.integers(1, spec.below, spec.shape).astype(spec.dtype, copy=False)
    x = rng.standard_normal(spec.shape, np.float32)
    return (np.abs(x) + 0.1 if spec.positive else x).astype(spec.dtype, copy=False)


class Session:
    """Serves one library. `prepare` chooses the case that `measure` then times."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.library = LOADERS[name](device)
        self.library.names["device"] = device
        self.names = dict(self.library.names)

    def prepare(self, case: Case) -> Digest:
        """Runs each spelling of the case, and returns what the first computed. It times nothing."""
        self.names = names = dict(self.library.names)
        code = case.spelling(self.name) or ()
        self.spellings = (code,) if isinstance(code, str) else code
        self.code = compile(self.spellings[0], case.key, "eval")
        self.batch: Timer | None = None
        try:
            for seed, (name, spec) in enumerate(case.inputs.items()):
                names[name] = self.library.copy_in(values(spec, seed))
            exec(case.setup, names)
            result = eval(self.code, names)
            result = eval(case.compared, {"result": names[case.writes] if case.writes else result})
            digest = Digest.of(self.library.copy_out(result))
            for text in self.spellings[1:]:
                eval(text, names)
        except AttributeError as error:
            if error.obj is names["xp"]:
                raise Missing(f"no {error.name}") from error
            raise
        return digest

    def measure(self, seconds: float) -> float:
        """The time of one call of the fastest spelling, in the best batch of about `seconds`."""
        if self.batch is None:
            batches = [batch_timer(text, self.names, self.library.wait) for text in self.spellings]
            if len(batches) > 1:
                batches.sort(key=lambda batch: best_batch(batch, 5 * BATCH_SECONDS))
            self.batch = batches[0]
        return best_batch(self.batch, seconds)

    def mean(self, seconds: float, between: str = "") -> float:
        """The mean time of single calls, with NumPy's "matmul" or a "pause" before each.

        After a pause it is the median, as there are few calls.
        """
        square = np.ones((256, 256), np.float32)
        before: dict[str, Action] = {
            "": nothing,
            "matmul": lambda: square @ square,
            "pause": lambda: time.sleep(0.02),
        }
        call = functools.partial(eval, self.code, self.names)
        times = samples(functools.partial(elapsed, call), seconds, before=before[between])
        time.sleep(0.15 if between == "matmul" else 0)  # Until NumPy's threads have stopped.
        return statistics.median(times) if between == "pause" else statistics.fmean(times)

    def execute(self, code: str) -> None:
        exec(code, self.names)

    def evaluate(self, code: str) -> object:
        return eval(code, self.names)
