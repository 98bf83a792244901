"""CSV, as programs and spreadsheets write it."""

import csv
import itertools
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
_DRESSED = re.compile(r"[-+($€£¥]*+\s?\d[\d.,'_\s\uff0e]*+[-%)€$£]?")
_DATE = re.compile(r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}")
_MISSING = re.compile(r"#?n/?a|null|#[a-z/0]+[!?]|", re.I)  # Nor is a row of only these.
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_QUOTED_NOTHING = '""'  # How a column on its own tells an empty cell from a blank line.


class Row(NamedTuple):
    first: int  # Its first and last lines, from 1.
    last: int
    cells: list[str]


def _lines(source: Source) -> Iterator[str]:
    begun: list[str] = []
    for text in _text.text_of(source):
        first, *rest = text.replace("\u2212", "-").split("\n")
        begun.append(first)
        if rest:
            yield "".join(begun)
            begun = [rest.pop()]
            yield from rest
    yield "".join(begun)


def _is_numeric(line: str) -> bool:
    words = re.sub(r'[",;\s]', " ", line).split()
    return bool(words) and all(map(_NUMBER.fullmatch, words))


def _delimiter_of(source: Source) -> str:
    """Return the delimiter of the first line of numbers, or failing that of the last line."""
    sample = ""
    for line in filter(str.strip, _lines(source)):
        # Excel's own first line.
        if not sample and (declared := re.fullmatch(r'"?sep=([,;\t])"?', line, re.I)):
            return declared[1]
        if _is_numeric(sample := line):
            break
    if ";" in sample:
        return ";"
    # Tabs may also only pad the cells of a file with commas.
    padding = "," in sample and not re.search(r"[^,\s] *\t+ *[^,\s]", sample)
    return "\t" if "\t" in sample and not padding else ","


def _rows(source: Source, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    done, latest = 0, ""
    lines = ((latest := line) + "\n" for line in _lines(source))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) or latest == _QUOTED_NOTHING:
                yield Row(done + 1, reader.line_num, cells)
            done = reader.line_num
    except csv.Error as error:
        raise Refusal(f"line {done + 1}: {error}") from None


def _is_data(row: Row) -> bool:
    return (any(row.cells) and all(map(_MISSING.fullmatch, row.cells))) or any(
        _NUMBER.fullmatch(cell) or (_DRESSED.fullmatch(cell) and not _DATE.fullmatch(cell))
        for cell in row.cells
    )


def _skip_titles(rows: Iterator[Row]) -> tuple[Row | None, list[Row]]:
    """Return the last row before the data, and the data's rows up to its first number."""
    header: Row | None = None
    empty: list[Row] = []
    for row in rows:
        if _is_data(row):
            return header, [*empty, row] if len(row.cells) == 1 else [row]
        # A stray quote in a title would swallow the data after it.
        if any(_is_numeric(line) for cell in row.cells for line in cell.split("\n")[1:-1]):
            raise Refusal(f"line {row.first}: a quote is not closed on its line")
        header, empty = (row, []) if any(row.cells) else (header, [*empty, row])
    last = f"; line {header.first} has {quote(header.cells[0])}" if header else ""
    raise Refusal(f"no line has numbers separated by commas, tabs or semicolons{last}")


class Marks:
    """Watches the points and commas within numbers, which must surely be decimal."""

    def __init__(self) -> None:
        self.seen: dict[str, tuple[int, str]] = {}  # Each mark's first line and cell.
        self.decimal = False  # Whether some mark cannot separate thousands.

    def add(self, row: Row) -> None:
        for mark in ".,":
            if not self.decimal or mark not in self.seen:
                for cell in row.cells:
                    if mark in cell:
                        self.seen.setdefault(mark, (row.first, cell))
                        self.decimal = self.decimal or not _THOUSANDS.fullmatch(cell)

    def check(self, delimiter: str) -> None:
        places = {mark: f"line {at} has {quote(cell)}" for mark, (at, cell) in self.seen.items()}
        if len(places) == 2:
            raise Refusal(
                f"{places[',']} and {places['.']}: one mark must separate thousands, so save the"
                " file without thousands separators"
            )
        if "," in places and (delimiter == "," or (delimiter == "\t" and not self.decimal)):
            raise Refusal(
                f"{places[',']}, whose comma may be decimal or separate thousands; use decimal"
                " points, or semicolons between cells"
            )
        if "." in places and delimiter == ";" and not self.decimal:
            raise Refusal(
                f"{places['.']}, whose point may be decimal or separate thousands; use commas"
                " between cells, or save the file without thousands separators"
            )


def _exact(text: str) -> Decimal | float:
    try:
        return Decimal(text) if text else math.nan
    except ArithmeticError:  # The exponent is out of even Decimal's range.
        return float(text)


def _numbers(rows: list[Row], dtype: Any) -> np.ndarray[Any, Any]:
    texts = [cell.replace(",", ".") for row in rows for cell in row.cells]
    if not _text.is_exact(dtype):
        return np.array([float(text) if text else math.nan for text in texts])

    def place(index: int) -> str:
        row, column = divmod(index, len(rows[0].cells))
        return f"line {rows[row].first}, column {column + 1}"

    return _text.exact_array(list(map(_exact, texts)), dtype, place)


def _parse(rows: Iterator[Row], delimiter: str, dtype: Any) -> np.ndarray[Any, Any]:
    """Return any file's numbers, or say exactly what is wrong with it."""
    first = next(rows)
    width, marks, data = len(first.cells), Marks(), bytearray()
    batch: list[Row] = []
    for row in itertools.chain([first], rows):
        line, last, cells = row
        if last > line:
            raise Refusal(f"line {line}: a quote is not closed on its line")
        for column, cell in enumerate(cells, 1):
            if cell and not _NUMBER.fullmatch(cell):
                raise Refusal(f"line {line}, column {column}: {quote(cell)} is not a number")
        if len(cells) != width:
            if not any(cells):
                continue
            raise Refusal(f"line {line} has {len(cells)} cells, but line {first.first} has {width}")
        marks.add(row)
        if len(batch) * width >= _text.RUN:
            data += _numbers(batch, dtype).data
            batch = []
        batch.append(row)
    marks.check(delimiter)
    values = _numbers(batch, dtype)
    data += values.data
    return np.frombuffer(data, values.dtype).reshape(-1, width)


def _parse_clean(source: Source, first: Row, delimiter: str) -> np.ndarray[Any, Any] | None:
    """Return the numbers of a file that needs no care, quickly; None for any other."""
    marks = Marks()
    marks.add(first)
    if delimiter == ";" and not marks.decimal:
        return None
    lines = itertools.islice(_lines(source), first.first - 1, None)
    try:
        return np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None


def _without_end(source: Source, header: Row | None, delimiter: str) -> bool:
    """Whether the header and every row end in a delimiter, which then starts no column."""
    if header is None or header.cells[-1] or not all(header.cells[:-1]):
        return False
    rows = (row for row in _rows(source, delimiter) if row.first > header.last)
    return all(len(row.cells) == len(header.cells) and not row.cells[-1] for row in rows)


def read(source: Source, options: Options) -> Contents:
    delimiter = _delimiter_of(source)
    rows = _rows(source, delimiter)
    header, (first, *more) = _skip_titles(rows)
    values = None if _text.is_exact(options.dtype) else _parse_clean(source, first, delimiter)
    if values is None:
        rows = itertools.chain([first], more, rows)
        if _without_end(source, header, delimiter):
            rows = (row._replace(cells=row.cells[:-1]) for row in rows)
        values = _parse(rows, delimiter, options.dtype)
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
