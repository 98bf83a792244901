"""Replacing files so that a failure or a kill at any point leaves the old ones loadable.

One file is written under a temporary name and renamed. A set takes many renames, so its old files
are first moved into a hidden folder, whose journal lists the old names and the new. While that
folder exists, readers see the old set through it, and the next save puts the old set back.
Renaming the folder away is what commits the new set.
"""

from __future__ import annotations

import errno
import fcntl
import io
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tensorn._core.files import reserve

Writer = Callable[[BinaryIO], object]

_ASIDE = ".tensorn-previous"
_JOURNAL = ".journal"
_LOCK_WAIT_SECONDS = 10


def _temporary(folder: str) -> str:
    return os.path.join(folder, f".tensorn-{os.urandom(8).hex()}.tmp")


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _remove_folder(path: str) -> None:
    with suppress(FileNotFoundError):
        for name in os.listdir(path):
            _remove(os.path.join(path, name))
        os.rmdir(path)


class _NewFile(io.FileIO):
    """Reserves the space of each large write.

    This is not for a file that replaces another. ext4 puts that one's data on the disk before the
    rename, so that a power cut leaves the old or the new, but only if its blocks were not reserved.
    """

    def write(self, data: Any, /) -> int:
        if len(data) >= 1 << 20:
            reserve(self.fileno(), self.tell(), len(data))
        return super().write(data)


def _write(temporary: str, target: str, writer: Writer) -> None:
    """Write the file that will become `target`, with the permissions of the one it replaces."""
    mode = None
    with suppress(FileNotFoundError):
        mode = os.stat(target).st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), target)
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    try:
        kind = _NewFile if mode is None else io.FileIO
        with kind(temporary, "x") as raw, io.BufferedWriter(raw, 1 << 18) as out:
            if mode is not None:
                with suppress(OSError):  # Some file systems have no permissions.
                    os.fchmod(out.fileno(), stat.S_IMODE(mode))
            writer(out)
    except OSError as error:
        if error.errno is not None and error.filename in (None, temporary):
            error.filename = target
        raise


def replace_file(path: str, writer: Writer) -> None:
    """Write one file. A link is followed; a pipe or device is written to, not replaced."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as out:
            writer(out)
        return
    if os.path.islink(path):
        path = os.path.realpath(path)
    temporary = _temporary(os.path.dirname(path))
    try:
        _write(temporary, path, writer)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


@contextmanager
def _locked(folder: str, kind: int) -> Iterator[None]:
    """Hold the folder's lock, if its file system has locks and no stranger keeps it."""
    descriptor = os.open(folder or ".", os.O_RDONLY)
    try:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.002)
                continue
            except OSError:
                pass
            break
        yield
    finally:
        os.close(descriptor)


def _read_journal(aside: str) -> tuple[list[str], list[str]]:
    """Return the old names and the new. Each is recorded after a sign, and ends in a slash."""
    try:
        with open(os.path.join(aside, _JOURNAL), "rb") as file:
            records = os.fsdecode(file.read()).split("/")
    except FileNotFoundError:
        return [], []
    old, new = ([record[1:] for record in records if record[:1] == sign] for sign in "-+")
    return old, new


@contextmanager
def settled(folder: str) -> Iterator[dict[str, str]]:
    """Give a folder's names, and the path of each, as of the last save that was completed."""
    with _locked(folder, fcntl.LOCK_SH):
        files = {name: os.path.join(folder, name) for name in os.listdir(folder or ".")}
        if _ASIDE in files:
            aside = files[_ASIDE]
            old, new = _read_journal(aside)
            for name in set(new) - set(old):
                files.pop(name, None)
            for name in old:
                if os.path.lexists(moved := os.path.join(aside, name)):
                    files[name] = moved
        yield files


def _roll_back(folder: str) -> None:
    aside = os.path.join(folder, _ASIDE)
    old, new = _read_journal(aside)
    for name in set(new) - set(old):
        _remove(os.path.join(folder, name))
    for name in reversed(old):
        if os.path.lexists(moved := os.path.join(aside, name)):
            os.rename(moved, os.path.join(folder, name))
    _remove_folder(aside)


def _swap(folder: str, staged: dict[str, str], is_old: Callable[[str], bool], spare: str) -> None:
    aside = os.path.join(folder, _ASIDE)
    _roll_back(folder)
    # The index goes first and comes last, so that other programs never follow it to a mixed set.
    names = (name for name in os.listdir(folder or ".") if is_old(name))
    old = [name for name in names if not os.path.isdir(os.path.join(folder, name))]
    old.sort(key=lambda name: not name.endswith(".json"))
    os.mkdir(spare)
    with open(os.path.join(spare, _JOURNAL), "wb") as journal:
        records = [f"-{name}/" for name in old] + [f"+{name}/" for name in staged]
        journal.write(os.fsencode("".join(records)))
    try:
        os.rename(spare, aside)
        for name in old:
            os.rename(os.path.join(folder, name), os.path.join(aside, name))
        for name, temporary in staged.items():
            os.replace(temporary, os.path.join(folder, name))
        os.rename(aside, spare)
    except BaseException:
        with suppress(OSError):  # The journal then stays, and still leads to the old set.
            _roll_back(folder)
        raise


def replace_set(folder: str, writers: dict[str, Writer], is_old: Callable[[str], bool]) -> None:
    """Write files by name, and remove the other files of the folder that `is_old` picks."""
    if len(writers) == 1:
        ((only, writer),) = writers.items()
        try:
            names = os.listdir(folder or ".")
        except OSError:
            names = []  # Writing says what is wrong, if anything is.
        if _ASIDE not in names and all(name == only for name in filter(is_old, names)):
            replace_file(os.path.join(folder, only), writer)
            return
    staged = {name: _temporary(folder) for name in writers}
    spare = _temporary(folder)
    try:
        for name, writer in writers.items():
            _write(staged[name], os.path.join(folder, name), writer)
        with _locked(folder, fcntl.LOCK_EX):
            _swap(folder, staged, is_old, spare)
    finally:
        with suppress(OSError):
            for temporary in staged.values():
                _remove(temporary)
            _remove_folder(spare)
