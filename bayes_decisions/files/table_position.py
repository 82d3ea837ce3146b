"""Where the table is in a file: its delimiter, its rows, and its header under any title."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bayes_decisions.errors import InputError
from bayes_decisions.files.typed_numbers import figure

#: Earlier ones win a tie, since a comma may also be a decimal mark or part of a title.
_DELIMITERS = "\t;|,"
#: Enough rows, and enough cells of each, to see a table's shape.
SAMPLE_ROWS, _SAMPLE_CELLS = 60, 20


@dataclass(frozen=True)
class Row:
    """A row that is not empty: its number in the file, from 1, and its cells as tidy text."""

    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        """The columns that hold something."""
        return [column for column, cell in enumerate(self.cells) if cell]

    def has_figures(self, start: int = 0) -> bool:
        """Whether a number comes soon after column `start`."""
        return any(figure(cell) for cell in self.cells[start : start + _SAMPLE_CELLS])


def tidy(cell: str) -> str:
    """A cell's text without the differences that nobody can see."""
    if not cell.isascii():
        cell = re.sub("[\ufeff\u200b\u200e\u200f]", "", unicodedata.normalize("NFC", cell))
    return " ".join(cell.split())


def split_lines(text: str) -> tuple[list[str], str]:
    """The lines of a text table, and its delimiter."""
    lines = text.split("\n")
    if stated := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):  # Excel's way to say it
        return ["", *lines[1:]], stated[1]
    sample = list(islice((line[:2000] for line in lines if line.strip() and line[0] != "#"), SAMPLE_ROWS))
    if len(sample) > 1 and "," not in sample[0] and all(figure(line) for line in sample[1:]):
        return lines, ";" if any("," in line for line in sample) else ","  # a single column
    return lines, _best_delimiter(sample)


def _best_delimiter(sample: list[str]) -> str:
    """The delimiter that sets most numbers apart, or else that splits most lines."""
    numbers: Counter[str] = Counter()
    splits: Counter[str] = Counter()
    for line in sample:
        cells = {mark: next(csv.reader([line], delimiter=mark))[1:_SAMPLE_CELLS] for mark in _DELIMITERS}
        splits.update(mark for mark in _DELIMITERS if cells[mark])
        # A line counts for one delimiter only: the commas of ``a;0,5;1,5`` set a number apart too.
        counts = ({mark: sum(figure(cell) is not None for cell in cells[mark])} for mark in _DELIMITERS)
        numbers.update(next((count for count in counts if any(count.values())), {}))
    return max(_DELIMITERS, key=lambda mark: (numbers[mark], splits[mark])) if splits else ","


def rows_of(lines: list[str], delimiter: str, path: Path) -> Iterator[Row]:
    """The rows that are not empty, numbered by the line on which they end."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                row = Row(reader.line_num, [tidy(cell) for cell in cells])
                if any(row.cells):
                    yield row
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: this is no table ({error}). Look for an unclosed quote above."
        ) from error


def header_position(rows: Sequence[Row]) -> int:
    """Which of `rows` is the header. Those above it are titles.

    A title is narrower than the table, or is a ``#`` comment, or stands apart from a header under it. In
    doubt the upper row is the header, since a wrong header then leads to an error and no row is lost.
    """
    reaches = Counter(row.filled[-1] for row in rows if len(row.filled) > 1)
    if not reaches or (reaches.total() < 3 and reaches.total() * 2 < len(rows) - 2):
        reaches = Counter(row.filled[-1] for row in rows)
    reach = max(reaches, key=lambda column: (reaches[column], column))
    position = next(index for index, row in enumerate(rows) if row.filled[-1] >= reach)
    while _is_title(*rows[position : position + 3]):
        position += 1
    if position and _is_short_header(rows[position - 1], rows[position]):
        return position - 1
    return position


def _is_title(row: Row, below: Row | None = None, third: Row | None = None) -> bool:
    if below is None or third is None or below.has_figures(1 if len(below.filled) > 1 else 0):
        return False
    apart = below.number > row.number + 1 and third.has_figures()
    return row.cells[0].startswith("#") or apart


def _is_short_header(above: Row, row: Row) -> bool:
    """Whether `row` is data under a header that lacks a cell, and so looked like a title."""
    adjacent = above.number + 1 == row.number and not above.cells[0].startswith("#")
    is_header = row.filled[0] > above.filled[0] or row.cells[row.filled[0]].casefold() == "state"
    return adjacent and len(above.filled) > 1 and row.has_figures(1) and not is_header
