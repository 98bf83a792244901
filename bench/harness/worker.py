"""A library in a process of its own, which is stopped except while it serves a request.

Thread pools spin after their work, and would take cores from the next library to be timed.
"""

import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from bench.harness.session import Missing, Session


class Failed(Exception):
    """The library raised an error, or its process died."""


def serve(library: str, device: str, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    session = None
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            session = session or Session(library, device)
            reply = getattr(session, method)(*arguments)
        except Missing as error:
            reply = error
        except ModuleNotFoundError as error:
            reply = Missing(f"{error.name} is not installed")
        except Exception as error:
            reply = Failed(f"{type(error).__name__}: {error}")
        pipe.send(reply)


class Worker:
    """Calls the methods of a `Session` in another process, which starts on first use."""

    def __init__(self, library: str, device: str = "cpu") -> None:
        self.library, self.device = library, device
        self.process: multiprocessing.process.BaseProcess | None = None

    def _start(self) -> int:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, far_end = context.Pipe()
            self.process = context.Process(target=serve, args=(self.library, self.device, far_end))
            self.process.start()
            far_end.close()
        assert self.process.pid is not None
        return self.process.pid

    def call(self, method: str, *arguments: object) -> Any:
        pid = self._start()
        try:
            os.kill(pid, signal.SIGCONT)
            self.pipe.send((method, arguments))
            reply = self.pipe.recv()
            os.kill(pid, signal.SIGSTOP)
        except (EOFError, OSError) as error:
            self.close()
            raise Failed("its process died") from error
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None
