"""Runs a case in every library: checks the results, then times them in alternating rounds."""

import functools
import hashlib
import importlib.metadata
import pickle
import platform
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from bench.harness import avx2_only
from bench.harness.case import BACKENDS, OURS, Case
from bench.harness.ceilings import work_of
from bench.harness.digest import Digest
from bench.harness.session import Missing
from bench.harness.timing import best_in_turns
from bench.harness.worker import Failed, Worker

STORE = Path(__file__).parents[2] / "build" / "peer-times"


@dataclass
class Row:
    case: Case
    seconds: dict[str, float] = field(default_factory=dict)  # By library.
    work: dict[str, float] = field(default_factory=dict)  # Empty if it has no ceiling.
    missing: str = ""  # Why there is no time of ours, through no fault.
    error: str = ""  # What was raised, or how the results differ.

    @property
    def ratio(self) -> float | None:
        """The faster peer's time over ours."""
        peers = [self.seconds[name] for name in self.case.peers if name in self.seconds]
        if self.error or not peers or OURS not in self.seconds:
            return None
        return min(peers) / self.seconds[OURS]


@functools.cache
def distribution_of(library: str) -> str:
    if library == "cupy":  # Its name on PyPI holds the version of CUDA.
        return importlib.metadata.packages_distributions().get(library, [library])[0]
    return "torch" if library == "compile" else library


def version(library: str) -> str:
    try:
        return importlib.metadata.version(distribution_of(library))
    except importlib.metadata.PackageNotFoundError:
        return ""


def stored_path(case: Case, library: str, device: str) -> Path:
    """Where a peer's last time and result are kept. Changing the case changes the path."""
    machine = platform.node(), device, avx2_only.is_held()
    identity = (machine, library, version(library), case.inputs, case.setup)
    return (
        STORE / hashlib.sha256(repr((identity, case.spelling(library))).encode()).hexdigest()[:24]
    )


class Runner:
    def __init__(
        self,
        libraries: Collection[str],
        rounds: int,
        round_seconds: float,
        reuse: bool,
        device: str = "cpu",
    ) -> None:
        self.workers = {name: Worker(name, device) for name in libraries}
        self.device = device
        self.rounds, self.round_seconds, self.reuse = rounds, round_seconds, reuse

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def run(self, case: Case) -> Row:
        row = Row(case)
        digests = self._prepare(row)
        if OURS in digests and not row.error:
            for peer in (name for name in digests if name not in (OURS, "compile", "numexpr")):
                if mismatch := digests[OURS].mismatch(digests[peer], case.tolerance):
                    row.error = f"differs from {peer}: {mismatch}"
            if case.bounded:
                row.work = work_of(case, digests[OURS])
        if not row.error:
            self._time(row, {n: digest for n, digest in digests.items() if n not in row.seconds})
        return row

    def _prepare(self, row: Row) -> dict[str, Digest]:
        """Collects each library's result, and the stored times that are to be reused."""
        digests, replies = {}, {}
        # On a GPU the libraries spend this time compiling and uploading, which they can do at once.
        with ThreadPoolExecutor(len(self.workers) if self.device == "cuda" else 1) as pool:
            for name, worker in self.workers.items():
                if row.case.spelling(name) is None:
                    continue
                path = stored_path(row.case, name, self.device)
                if name not in (OURS, *BACKENDS) and self.reuse and path.exists():
                    row.seconds[name], digests[name] = pickle.loads(path.read_bytes())
                else:
                    replies[name] = pool.submit(worker.call, "prepare", row.case)
        for name, reply in replies.items():
            try:
                digests[name] = reply.result()
            except Missing as reason:
                if name == OURS or name in row.case.peers:
                    row.missing = row.missing or f"{name}: {reason}"
            except Failed as error:
                row.error = f"{name}: {error}"
                break
        return digests

    def _time(self, row: Row, digests: dict[str, Digest]) -> None:
        def measure(name: str) -> float:
            try:
                return float(self.workers[name].call("measure", self.round_seconds))
            except Failed as error:
                raise Failed(f"{name}: {error}") from error

        try:
            timers = {name: functools.partial(measure, name) for name in digests}
            row.seconds |= best_in_turns(timers, self.rounds)
        except Failed as error:
            row.error = str(error)
            return
        for name in digests:
            if name not in (OURS, *BACKENDS):
                STORE.mkdir(parents=True, exist_ok=True)
                stored = pickle.dumps((row.seconds[name], digests[name]))
                stored_path(row.case, name, self.device).write_bytes(stored)
