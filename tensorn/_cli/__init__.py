"""The command line: its arguments, and how it ends."""

import argparse
import io
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import tensorn as tn
from tensorn._cli import convert, listing, numbers, quantizing, terminal
from tensorn._core.arguments import as_dtype
from tensorn.io._shards import parse_size
from tensorn.io.formats._registry import FORMATS

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # As a shell reports death by those signals.
_FILE = "a file, one shard, the shards' base name, an index or a model folder"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        terminal.complain("error", f"{message} (see {self.prog} --help)")
        sys.exit(self.get_default("misuse") or 2)


def _argument(parse: Callable[[str], Any], expected: str) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return parse(text)
        except (ValueError, TypeError):
            raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

    return checked


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError
    return float(text)


def _examples(*lines: str) -> str:
    return "examples:\n" + "".join(f"  tensorn {line}\n" for line in lines)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tensorn",
        description=f"Inspect, compare and convert tensor files:\n{', '.join(FORMATS)}.",
        epilog=_examples(
            "ls model.safetensors",
            "diff pytorch_model.bin model.gguf --atol 1e-2",
            "convert checkpoint.pth model.safetensors --dtype bfloat16",
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tensorn {tn.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, run: Any, summary: str, *examples: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples(*(f"{name} {example}" for example in examples)),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(run=run, failure=1, gguf_dims="gguf", shards=True)
        return sub

    info = command("info", listing.info, "summarise a file and show its metadata", "model.gguf")
    info.add_argument("file", nargs="?", metavar="FILE", help=f"{_FILE}; none describes tensorn")

    ls = command("ls", listing.ls, "list each tensor's dtype and shape", "model/", "a.npz --json")
    ls.add_argument("file", metavar="FILE", help=_FILE)
    ls.add_argument("--json", action="store_true", help="print a JSON array, for programs")

    summary = "show each tensor's range, mean, deviation, NaNs, infinities and histogram"
    stats = command(
        "stats", numbers.stats, summary, "model.safetensors", "q4.gguf --against f16.gguf"
    )
    stats.add_argument("file", metavar="FILE", help=_FILE)
    stats.add_argument(
        "--against",
        metavar="ORIGINAL",
        help="also show each tensor's error from this file's, such as what quantising cost",
    )

    summary = "compare names, shapes and values; exit 1 if they differ, 2 on an error"
    diff = command("diff", numbers.diff, summary, "a.pth b.safetensors", "a.npy b.csv --rtol 1e-6")
    diff.set_defaults(failure=2)
    diff.add_argument("a", metavar="A", help=_FILE)
    diff.add_argument("b", metavar="B", help="values match if |a - b| <= atol + rtol * |b|")
    tolerance = _argument(_tolerance, "a finite number of at least 0")
    diff.add_argument("--rtol", type=tolerance, default=0.0, help="relative tolerance (default 0)")
    diff.add_argument("--atol", type=tolerance, default=0.0, help="absolute tolerance (default 0)")

    change = command(
        "convert",
        convert.convert,
        "write a file in another format or dtype, quantised, or in shards",
        "pytorch_model.bin model.safetensors",
        "model.gguf model.safetensors --dtype bfloat16 --max-shard-size 2GB",
        "model-f16.gguf model-q4.gguf --quantize q4_k",
    )
    change.add_argument("source", metavar="SRC", help=_FILE)
    change.add_argument("target", metavar="DST", help="the file to write; its suffix is its format")
    change.add_argument(
        "--dtype",
        type=_argument(as_dtype, "a dtype such as float32, float16 or bfloat16"),
        help="cast float tensors to this, such as bfloat16; the dtype of CSV and JSON numbers",
    )
    change.add_argument(
        "--quantize",
        type=str.lower,
        choices=quantizing.FILE_TYPES,
        metavar="QTYPE",
        help=f"store the matrices of a GGUF file as {', '.join(quantizing.FILE_TYPES)}",
    )
    change.add_argument(
        "--saturate",
        action="store_true",
        help="clamp the values that overflow --dtype, which are otherwise an error",
    )
    change.add_argument(
        "--format",
        choices=FORMATS,
        help="the format of DST, despite its suffix; a .pt file for torch.load needs 'torch'",
    )
    change.add_argument(
        "--max-shard-size",
        type=_argument(parse_size, "a size such as 2GB"),
        metavar="SIZE",
        help="split into shards of at most this size, such as 2GB",
    )

    for sub in (info, ls, stats, diff, change):
        sub.add_argument(
            "--gguf-dims",
            choices=["gguf", "tensorn"],
            default="gguf",
            help="'tensorn' for the unreversed GGUF dimensions of the C++ TensorN",
        )
        sub.add_argument(
            "--no-shards",
            dest="shards",
            action="store_false",
            help="read only the file that is named, whatever set it belongs to",
        )

    for name, (run, summary, example) in convert.CONVERTERS.items():
        sub = command(name, run, summary, example)
        sub.set_defaults(misuse=1)
        sub.add_argument("source", metavar="IN", help="the file to read")
        if " " in example:
            sub.add_argument("target", metavar="OUT", help="the file to write")
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let a kill or a closed terminal remove temporary files, as Ctrl-C does."""
    kinds = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        kinds = []
    for kind in kinds:
        signal.signal(kind, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for kind in kinds:
            signal.signal(kind, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    failure = 1
    try:
        try:
            parser = _parser()
            args = parser.parse_args(argv)
            if "run" not in args:
                parser.print_help(sys.stderr)
                return 2
            failure = args.failure
            with warnings.catch_warnings(), _unwinding_on_signals():
                warnings.simplefilter("always", UserWarning)
                warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
                return int(args.run(args) or 0)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would report the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OSError, ValueError, TypeError, MemoryError) as error:
        terminal.complain("error", _describe(error))
        return failure
