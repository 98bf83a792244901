"""Runs a case in every library: checks the results, then times them in alternating rounds."""

import hashlib
import importlib.metadata
import pickle
import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from bench.case import OURS, PEERS, Case
from bench.digest import Digest
from bench.session import Missing
from bench.worker import Failed, Worker

STORE = Path(__file__).parent.parent / "build" / "bench"


@dataclass
class Row:
    case: Case
    seconds: dict[str, float] = field(default_factory=dict)  # By library.
    missing: str = ""  # Why there is no time of ours, through no fault.
    error: str = ""  # What was raised, or how the results differ.

    @property
    def ratio(self) -> float | None:
        """The faster peer's time over ours."""
        peers = [self.seconds[name] for name in PEERS if name in self.seconds]
        if self.error or not peers or OURS not in self.seconds:
            return None
        return min(peers) / self.seconds[OURS]


def version(library: str) -> str:
    try:
        return importlib.metadata.version("torch" if library == "compile" else library)
    except importlib.metadata.PackageNotFoundError:
        return ""


def stored_path(case: Case, library: str) -> Path:
    """Where a peer's last time and result are kept. Changing the case changes the path."""
    identity = (platform.node(), library, version(library), case.inputs, case.setup)
    return STORE / hashlib.sha256(repr((identity, case.code[library])).encode()).hexdigest()[:24]


class Runner:
    def __init__(
        self, libraries: Collection[str], rounds: int, round_seconds: float, reuse: bool
    ) -> None:
        self.workers = {name: Worker(name) for name in libraries}
        self.rounds, self.round_seconds, self.reuse = rounds, round_seconds, reuse

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def run(self, case: Case) -> Row:
        row = Row(case)
        digests = self._prepare(row)
        if OURS in digests and not row.error:
            peers = (name for name in PEERS if name in digests)
            for peer in peers:
                if mismatch := digests[OURS].mismatch(digests[peer], case.tolerance):
                    row.error = f"differs from {peer}: {mismatch}"
        if not row.error:
            self._time(row, {n: digest for n, digest in digests.items() if n not in row.seconds})
        return row

    def _prepare(self, row: Row) -> dict[str, Digest]:
        """Collects each library's result, and the stored times that are to be reused."""
        digests = {}
        for name, worker in self.workers.items():
            if name not in row.case.code:
                continue
            if name != OURS and self.reuse and (path := stored_path(row.case, name)).exists():
                row.seconds[name], digests[name] = pickle.loads(path.read_bytes())
                continue
            try:
                digests[name] = worker.call("prepare", row.case)
            except Missing as reason:
                if name == OURS or name in PEERS:
                    row.missing = row.missing or f"{name}: {reason}"
            except Failed as error:
                row.error = f"{name}: {error}"
                break
        return digests

    def _time(self, row: Row, digests: dict[str, Digest]) -> None:
        times: dict[str, list[float]] = {name: [] for name in digests}
        for _ in range(self.rounds):
            for name, rounds in times.items():
                try:
                    rounds.append(self.workers[name].call("measure", self.round_seconds))
                except Failed as error:
                    row.error = f"{name}: {error}"
                    return
        for name, rounds in times.items():
            row.seconds[name] = min(rounds)
            if name != OURS:
                STORE.mkdir(parents=True, exist_ok=True)
                stored = pickle.dumps((row.seconds[name], digests[name]))
                stored_path(row.case, name).write_bytes(stored)
