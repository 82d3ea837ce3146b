"""What a table's rows are: draws, parts of draws as in a long table, or summaries that must not pass for draws."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, warn
from bayes_decisions.inputs.reserved_columns import counter_columns, counts_rows

#: The most rows of summaries that are looked for at either end of a table.
_MOST_SUMMARIES = 10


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
    for name in frame.columns[:2]:
        numbers = pd.to_numeric(frame[name], errors="coerce")
        given = numbers.dropna()
        if len(given) < len(numbers) and (counts_rows(given.to_numpy()) or counter_columns(given.to_frame())):
            raise InputError(
                f"{source}, line {numbers.isna().idxmax()} has no number in the column {name!r}, which numbers the "
                "draws. Remove totals and other rows that are no draws."
            )


def warn_of_other_rows(values: pd.DataFrame, source: str) -> None:
    """Warn where rows that nothing numbers look like summaries, or like the parts of a long table."""
    numbers = values.select_dtypes("number").iloc[:, :50]
    if len(values) <= 2 * _MOST_SUMMARIES or numbers.empty:
        return
    if (line := _summary(numbers) or _summary(numbers[::-1])) is not None:
        warn(
            f"{source}, line {line} stands apart from the other rows, or is their sum or mean, and is read as a "
            "draw. Remove totals and other rows that are no draws."
        )
    for name, column in values.iloc[:, :50].items():
        if column.dtype.kind != "f" and "f" in {dtype.kind for dtype in numbers.dtypes} and _is_regular(column):
            warn(
                f"{source}: the column {name!r} repeats its values in a fixed pattern, yet each row is read as a "
                "draw. If a draw has several rows, give each its draw's number in a column called 'draw'."
            )
            return


def _summary(numbers: pd.DataFrame) -> Hashable:
    """The line of a summary among the first rows, or None."""
    table, gaps = numbers.to_numpy(float), np.flatnonzero(abs(np.diff(numbers.index)) > 1)
    if len(gaps) and gaps[0] < _MOST_SUMMARIES and np.minimum(gaps, len(table) - 2 - gaps).max() < _MOST_SUMMARIES:
        return numbers.index[gaps[0]]
    table = table[:, np.isfinite(table[_MOST_SUMMARIES:-_MOST_SUMMARIES]).all(axis=0)]
    for count in range(1, _MOST_SUMMARIES + 1):
        first, rest = table[:count], table[count:]
        total, mean, spread = rest.sum(axis=0), rest.mean(axis=0), rest.std(axis=0)
        is_sum = (abs(first - total) <= 1e-3 * abs(total)) & (abs(total) > 2 * abs(rest).max(axis=0))
        is_mean = (abs(first - mean) <= 1e-4 * spread) & (mean % 1 != 0)
        # One column can meet its mean by chance, so there the match must be closer.
        is_mean &= (spread > 0).sum() > 2 or abs(first - mean) <= 1e-6 * spread
        if (spread > 0).any() and (found := (is_sum | is_mean)[:, spread > 0].all(axis=1)).any():
            return numbers.index[found.argmax()]
    return None


def _is_regular(column: pd.Series) -> bool:
    """Whether the values come in equal runs, and in the same order time after time."""
    codes, labels = pd.factorize(column)
    if codes.min() < 0 or not 1 < len(labels) < len(codes) or len(codes) % len(labels):
        return False
    return bool((codes == np.arange(len(codes)) // np.argmax(codes != 0) % len(labels)).all())
