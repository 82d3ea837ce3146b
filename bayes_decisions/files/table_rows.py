"""What a table's rows are: draws, parts of draws as in a long table, or summaries that must not pass for draws."""

import re
from collections.abc import Hashable
from itertools import product

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, warn
from bayes_decisions.inputs.reserved_columns import counter_columns, counts_rows

#: The most rows of summaries that are looked for at either end of a table.
_MOST_SUMMARIES = 10
#: The fewest draws that a sum or a mean is checked against, and the most columns.
_FEWEST_DRAWS, _COLUMNS_CHECKED = 5, 50
_SUMMARY = re.compile(
    r"((grand )?totals?|sum|mean|average|median|s\.?d|st(an)?d(ard)?\.? ?dev(iation)?|variance|m(in|ax)(imum)?)[.:]?",
    re.IGNORECASE,
)


def long_dims(values: pd.DataFrame, draw: pd.Series) -> list[Hashable] | None:
    """The columns that tell apart the rows of one draw, or None if the rows fill no grid.

    Such a column has each of its values equally often in every draw. Of several that say the same, tidybayes' own
    come first, then labels, then whole numbers.
    """
    dims: list[Hashable] = []
    cells = draw.to_numpy()
    kinds = {name: "Oiubf".find(dtype.kind) for name, dtype in values.dtypes.items()}
    for name in sorted(kinds, key=lambda name: (name not in (".row", ".category"), kinds[name])):
        codes, labels = pd.factorize(values[name], use_na_sentinel=False)
        finer = pd.factorize(cells * len(labels) + codes)[0]
        sizes = np.bincount(finer)
        if len(labels) > 1 and len(sizes) == (cells.max() + 1) * len(labels) and np.ptp(sizes) == 0:
            dims.append(name)
            cells = finer
    return [name for name in values if name in dims] if draw.any() and cells.max() + 1 == len(cells) else None


def check_numbered(frame: pd.DataFrame, source: str) -> None:
    """Refuse a row without a number among rows that are numbered, such as a spreadsheet's total."""
    for name in dict.fromkeys([*frame.columns[:2], frame.columns[-1]]):
        numbers = pd.to_numeric(frame[name], errors="coerce")
        given = numbers.dropna()
        if len(given) < len(numbers) and (counts_rows(given.to_numpy()) or counter_columns(given.to_frame())):
            raise InputError(
                f"{source}, line {numbers.isna().idxmax()} has no number in the column {name!r}, which numbers the "
                "draws. Remove totals and other rows that are no draws."
            )


def warn_of_other_rows(values: pd.DataFrame, source: str, *, numbered: bool) -> None:
    """Warn of rows that look like summaries or, unless the draws are `numbered`, like the parts of a long table."""
    values = values.iloc[:, :_COLUMNS_CHECKED]
    numbers = values.select_dtypes("number")
    long = not numbered and len(values) > 2 * _MOST_SUMMARIES and not numbers.empty
    if line := _named_summary(values) or _sum_or_mean(numbers) or (long and _apart(values.index)):
        warn(
            f"{source}, line {line} stands apart from the other rows, or is their sum or mean, and is read as a "
            "draw. Remove totals and other rows that are no draws."
        )
    for name, column in values.items() if long else ():
        if column.dtype.kind != "f" and "f" in {dtype.kind for dtype in numbers.dtypes} and _is_regular(column):
            warn(
                f"{source}: the column {name!r} repeats its values in a fixed pattern, yet each row is read as a "
                "draw. If a draw has several rows, give each its draw's number in a column called 'draw'."
            )
            return


def _named_summary(values: pd.DataFrame) -> Hashable:
    """The line of a row near either end that is the only one with a label such as Total, or None."""
    for _, column in values.select_dtypes(exclude=["number", "bool"]).items():
        for line, label in (*column.iloc[:_MOST_SUMMARIES].items(), *column.iloc[-_MOST_SUMMARIES:].items()):
            if _SUMMARY.fullmatch(str(label)) and (column == label).sum() == 1:
                return line
    return None


def _apart(lines: pd.Index) -> Hashable:
    """The line of a row that empty ones part from the rest, if such gaps are only near the ends. Otherwise None."""
    gaps = np.flatnonzero(np.diff(lines) > 1)
    if not len(gaps) or np.minimum(gaps, len(lines) - 2 - gaps).max() >= _MOST_SUMMARIES:
        return None
    return lines[gaps[0]] if gaps[0] < _MOST_SUMMARIES else lines[gaps[-1] + 1]


def _sum_or_mean(numbers: pd.DataFrame) -> Hashable:
    """The line of a row near either end that is the sum or the mean of the rows between the ends, or None."""
    most = min(_MOST_SUMMARIES, (len(numbers) - _FEWEST_DRAWS) // 2)
    if most < 1:
        return None
    table = numbers.to_numpy(float)
    table = table[:, np.isfinite(table[most:-most]).all(axis=0)]
    table = table[:, np.ptp(table[most:-most], axis=0) > 0]
    if not table.size:
        return None
    inner, ends = table[most:-most], np.r_[:most, len(table) - most : len(table)]
    # A row can meet the mean by chance: in a single column the match must be closer, and in a short table none counts.
    tolerance = inner.std(axis=0) * (1e-4 if table.shape[1] > 1 else 1e-7) if len(inner) >= 2 * _MOST_SUMMARIES else -1
    # A mean may be rounded, to the draws' decimals or to fewer. That counts where a draw would hardly ever match it.
    steps = _last_digit(inner) * 10.0 ** np.arange(3)[:, None, None]
    shows_rounding = len(inner) >= 2 * _MOST_SUMMARIES and np.prod(np.minimum(steps[0] / inner.std(axis=0), 1)) < 1e-5
    inner_total, largest = inner.sum(axis=0), abs(inner).max(axis=0)
    for above, below in product(range(most + 1), repeat=2):
        outside = (ends < above) | (ends >= len(table) - below)
        rows, total = table[ends[outside]], inner_total + table[ends[~outside]].sum(axis=0)
        is_sum = (abs(rows - total) <= 1e-3 * abs(total)).all(axis=1) & (abs(total) > 3 * largest).any()
        mean = total / (len(table) - above - below)
        is_mean = abs(rows - mean) <= tolerance
        is_mean = is_mean.all(axis=1) & (rows % 1 != 0).any(axis=1)
        if shows_rounding and not (above and below):
            is_mean |= (abs(rows - (mean / steps).round() * steps) < 1e-3 * steps[0]).any(axis=0).all(axis=1)
        for row in ends[outside][is_sum | is_mean]:
            if not (inner == table[row]).all(axis=1).any():
                return numbers.index[row]
    return None


def _last_digit(values: np.ndarray) -> np.ndarray:
    """What the last decimal of each column stands for, such as 0.01; at least 1e-6."""
    decimals = sum((values[:100].round(count) != values[:100]).any(axis=0) for count in range(6))
    return 10.0 ** -np.asarray(decimals)


def _is_regular(column: pd.Series) -> bool:
    """Whether the values come in equal runs, and in the same order time after time."""
    codes, labels = pd.factorize(column)
    if codes.min() < 0 or not 1 < len(labels) < len(codes) or len(codes) % len(labels):
        return False
    return bool((codes == np.arange(len(codes)) // np.argmax(codes != 0) % len(labels)).all())
