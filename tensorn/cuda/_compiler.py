"""Compiling kernels with NVRTC, and keeping the cubins on disk."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc

_PACKAGE = Path(__file__).parent.parent
# Programs must give the same values fused and unfused, so their a * b + c is rounded twice.
_UNCONTRACTED = ("map.cu", "reduce.cu")
_DIGEST_BYTES = 32
_MOST_CACHED = 20_000  # Files, of about 10 kB each.


def cubin(file: str, definitions: str, capability: int) -> bytes:
    """A file of kernels, after some definitions, compiled for a GPU."""
    contract = "false" if file in _UNCONTRACTED else "true"
    options = (
        "-std=c++17",
        f"--fmad={contract}",
        f"--gpu-architecture=sm_{_architecture(capability)}",
    )
    source = f'{definitions}#include "{file}"\n'
    key = repr((source, options, nvrtc.nvrtcVersion()[1:], _sources_digest())).encode()
    path = _cache_folder() / f"{hashlib.sha256(key).hexdigest()[:40]}.cubin"
    image = _read(path, key)
    if image is None:
        image = _compile(file, source, options)
        _write(path, _seal(key, image) + image)
    return image


@functools.cache
def _kernel_folder() -> Path:
    installed = _PACKAGE / "_kernels"
    return installed if installed.is_dir() else _PACKAGE.parent / "cuda"


@functools.cache
def _sources_digest() -> str:
    paths = sorted(path for path in _kernel_folder().iterdir() if path.is_file())
    return hashlib.sha256(repr([(p.name, p.read_bytes()) for p in paths]).encode()).hexdigest()


@functools.cache
def _architecture(capability: int) -> int:
    """A cubin runs on GPUs of its own major version, from its minor version up."""
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    fitting = [arch for arch in known if arch // 10 == capability // 10 and arch <= capability]
    if not fitting:
        _, major, minor = nvrtc.nvrtcVersion()
        raise RuntimeError(
            f"NVRTC {major}.{minor} cannot compile for compute capability {capability / 10}; "
            'pip install --upgrade "tensorn[cuda]"'
        )
    return int(max(fitting))


def _compile(file: str, source: str, options: tuple[str, ...]) -> bytes:
    result, program = nvrtc.nvrtcCreateProgram(source.encode(), b"variant.cu", 0, [], [])
    if result:
        raise RuntimeError(f"NVRTC could not start on {file}: {result.name}")
    try:
        flags = [*map(str.encode, options), b"-I" + os.fsencode(_kernel_folder())]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if result:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            _, major, minor = nvrtc.nvrtcVersion()
            raise RuntimeError(
                f"NVRTC {major}.{minor} failed to compile {file} with {options[-1]} "
                f"({result.name}). Reinstall tensorn, and if it fails again please report this:\n"
                + log.rstrip(b"\0").decode(errors="replace")
            )
        image: bytes = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
        (result,) = nvrtc.nvrtcGetCUBIN(program, image)
        if result or not image:
            raise RuntimeError(f"NVRTC gave no cubin for {file}: {result.name}")
        return image
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _cache_folder() -> Path:
    if chosen := os.environ.get("TENSORN_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tensorn")


def _seal(key: bytes, image: bytes) -> bytes:
    return hashlib.sha256(key + image).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    image = data[_DIGEST_BYTES:]
    return image if data[:_DIGEST_BYTES] == _seal(key, image) else None


def _write(path: Path, data: bytes) -> None:
    """Other processes see the whole entry or none. Where it cannot be written, we do without."""
    if not path.is_absolute() and path.parts[0] == "~":  # There is no home.
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _trim(path.parent)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise


@functools.cache
def _trim(folder: Path) -> None:
    """Once in a process, drops the older half of a cache that has grown too large."""
    entries = list(folder.glob("?" * 40 + ".cubin"))
    if len(entries) > _MOST_CACHED:
        for path in sorted(entries, key=os.path.getmtime)[: len(entries) // 2]:
            path.unlink(missing_ok=True)
