"""CSV, as programs and spreadsheets write it."""

import csv
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensorn.io import _text
from tensorn.io._entries import Contents
from tensorn.io._errors import Refusal, quote
from tensorn.io._formats import Options
from tensorn.io._source import Source

DTYPES = _text.REALS

_DIGITS = r"(?:[0-9]++(?:[.,][0-9]*+)?|[.,][0-9]++)(?:e[-+]?[0-9]++)?"
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}|nan|inf(?:inity)?)", re.I | re.A)
# A number in a spelling that we refuse. A row with one is data, and is not skipped as a title.
_DRESSED = re.compile(r"[-+($€£¥]*+\s?[0-9][0-9.,'_\s]*+[-%)€$£]?")
_DATE = re.compile(r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class Row(NamedTuple):
    first: int  # Its first and last lines, from 1.
    last: int
    cells: list[str]


def _is_numeric(line: str) -> bool:
    words = re.sub(r'[",;\s]', " ", line).split()
    return bool(words) and all(map(_NUMBER.fullmatch, words))


def _delimiter_of(lines: list[str]) -> str:
    """Return the delimiter of the first line of numbers, or failing that of the last line."""
    sample = next(filter(_is_numeric, lines), None)
    if sample is None:
        sample = next((line for line in reversed(lines) if line.strip()), "")
    if ";" in sample:
        return ";"
    # Tabs may also only pad the cells of a file with commas.
    padding = "," in sample and not re.search(r"[^,\s] *\t+ *[^,\s]", sample)
    return "\t" if "\t" in sample and not padding else ","


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(done + 1, reader.line_num, cells)
            done = reader.line_num
    except csv.Error as error:
        raise Refusal(f"line {done + 1}: {error}") from None


def _has_number(row: Row) -> bool:
    return any(
        _NUMBER.fullmatch(cell) or (_DRESSED.fullmatch(cell) and not _DATE.fullmatch(cell))
        for cell in row.cells
    )


def _check_commas(rows: list[Row], delimiter: str) -> None:
    """Refuse commas within numbers unless they are surely decimal."""
    commas = [(row.first, cell) for row in rows for cell in row.cells if "," in cell]
    if not commas:
        return
    line, cell = commas[0]
    point = next(((row.first, c) for row in rows for c in row.cells if "." in c), None)
    if point is not None:
        raise Refusal(
            f"line {line} has {quote(cell)} and line {point[0]} has {quote(point[1])}: one mark"
            " must separate thousands, so save the file without thousands separators"
        )
    if delimiter != ";" and (delimiter == "," or all(_THOUSANDS.fullmatch(c) for _, c in commas)):
        raise Refusal(
            f"line {line}: the comma in {quote(cell)} may be decimal or separate thousands; use"
            " decimal points, or semicolons between cells"
        )


def _parse(rows: list[Row], delimiter: str, dtype: Any) -> np.ndarray[Any, Any]:
    """Return any file's numbers, or say exactly what is wrong with it."""
    width = len(rows[0].cells)
    for line, last, cells in rows:
        if last > line:
            raise Refusal(f"line {line}: a quote is not closed on its line")
        for column, cell in enumerate(cells, 1):
            if cell and not _NUMBER.fullmatch(cell):
                raise Refusal(f"line {line}, column {column}: {quote(cell)} is not a number")
        if len(cells) != width:
            raise Refusal(
                f"line {line} has {len(cells)} cells, but line {rows[0].first} has {width}"
            )
    _check_commas(rows, delimiter)
    texts = [cell.replace(",", ".") for row in rows for cell in row.cells]
    if not _text.is_exact(dtype):
        return np.array([float(text) if text else math.nan for text in texts]).reshape(-1, width)

    def place(index: int) -> str:
        return f"line {rows[index // width].first}, column {index % width + 1}"

    def exact(text: str) -> Decimal | float:
        try:
            return Decimal(text) if text else math.nan
        except ArithmeticError:  # The exponent is out of even Decimal's range.
            return float(text)

    return _text.exact_array(list(map(exact, texts)), dtype, place).reshape(-1, width)


def _parse_clean(lines: list[str], delimiter: str, dtype: Any) -> np.ndarray[Any, Any] | None:
    """Return the numbers of a file that needs no care, quickly; None for any other."""
    if _text.is_exact(dtype):
        return None
    try:
        return np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None


def read(source: Source, options: Options) -> Contents:
    lines = _text.read_text(source).replace("\u2212", "-").split("\n")
    declared = re.fullmatch(r'"?sep=([,;\t])"?', lines[0], re.I)  # Excel's own first line.
    delimiter = declared[1] if declared else _delimiter_of(lines)
    rows = _rows(lines, delimiter)
    first = skipped = None
    for row in rows:
        if _has_number(row):
            first = row
            break
        # A stray quote in a title would swallow the data after it.
        if any(map(_is_numeric, lines[row.first : row.last - 1])):
            raise Refusal(f"line {row.first}: a quote is not closed on its line")
        skipped = row
    if first is None:
        last = f"; line {skipped.first} is {quote(lines[skipped.first - 1])}" if skipped else ""
        raise Refusal(f"no line has numbers separated by commas, tabs or semicolons{last}")
    values = _parse_clean(lines[first.first - 1 :], delimiter, options.dtype)
    if values is None:
        values = _parse([first, *rows], delimiter, options.dtype)
    shape = () if values.size == 1 else (values.size,) if len(values) == 1 else values.shape
    return _text.contents_of(source, values, shape, options.dtype)


def write(out: BinaryIO, contents: Contents, options: Options) -> None:
    (entry,) = contents.entries.values()
    if len(entry.shape) > 2 or entry.size == 0:
        raise Refusal(f"csv holds at least one number on at most two axes, not shape {entry.shape}")
    width = entry.shape[-1] if entry.shape else 1
    column = 0
    for numbers in _text.numbers_of(entry):
        parts = [","] * (2 * len(numbers))
        parts[::2] = map(repr, numbers)
        ends = range(2 * (width - column) - 1, len(parts), 2 * width)
        parts[ends.start :: ends.step] = "\n" * len(ends)
        column = (column + len(numbers)) % width
        out.write("".join(parts).encode())
