"""Labels and figures as text, for plots and for the report."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import plain


def label_text(label: Any) -> str:
    """A label as the user would write it, with any control character spelled out."""
    label = plain(label)
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    if isinstance(label, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    text = f"{label:.10g}" if isinstance(label, float) else str(label)
    return "".join(
        char if char.isprintable() or char in " \n\t\xa0\u200c\u200d" else ascii(char)[1:-1] for char in text
    )


def dim_text(dims: Iterable[Hashable], default: str = "case") -> str:
    """Dims by name, with `default` for one that a library named, such as ``obs`` or ``y_dim_0``."""
    return label_text(
        tuple(default if re.fullmatch(r"_*(obs|index)_*|(.*_)?dim_\d+", str(dim)) else dim for dim in dims)
    )


def setting_text(label: Any, index: pd.Index) -> str:
    """A label of a sweep. Its digits are grouped if the `index` holds numbers too large to be years."""
    large = index.dtype.kind in "iuf" and abs(index.to_numpy()).max() >= 10_000
    return as_typed(label) if large else label_text(label)


def shortened(text: str, most: int) -> str:
    """Text cut in the middle, since labels that begin alike tend to differ at the end."""
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def counted(count: float, noun: str = "case") -> str:
    """``"1 case"``, ``"1,200 cases"``."""
    return f"{count:,.14g} {noun}{'s' * (count != 1)}"


def joined(*parts: str) -> str:
    """The parts of a title that are not empty."""
    return ", ".join(filter(None, parts))


def interval_label(source: Mapping[Any, Any], kind: str = "credible") -> str:
    """``"89% credible interval (ETI)"``, from the attrs of an analysis."""
    if "ci_prob" not in source:  # Some operations of pandas and xarray drop the attrs.
        return f"{kind.capitalize()} interval (level not recorded)"
    kind = "predictive" if source.get("draws_of") == "loss" else kind
    return f"{100 * source['ci_prob']:.6g}% {kind} interval ({source.get('ci_kind', 'eti').upper()})"


def last_place(value: float, error: float = 0.0, *, spread: float = 0.0) -> int:
    """The power of ten to round to: the last digit counts for more than half the Monte Carlo `error`.

    Within that a figure has three significant digits or all its whole ones, and enough to show two digits of
    `spread`. One that is clear of zero keeps its first digit.
    """
    size = max(abs(value), spread)
    if not size:
        return 0
    place = math.floor(math.log10(size)) - 2
    if spread > 1e-9 * size:
        place = min(place, math.floor(math.log10(spread)) - 1)
    place = min(place, 0) if size < 1e15 else place
    if not error > 1e-12 * size:
        return place
    supported = math.floor(math.log10(5 * error))
    return max(place, min(supported, math.floor(math.log10(abs(value)))) if abs(value) > 2 * error else supported)


def rounded(value: float, error: float = 0.0, *, spread: float = 0.0) -> str:
    """A figure rounded to its `last_place`. One without error has no trailing zeros."""
    if not np.isfinite(value):
        return "n/a"
    place, exact = last_place(value, error, spread=spread), not error > 1e-12 * max(abs(value), spread)
    value = round(float(value), -place) + 0.0
    if value and not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{max(math.floor(math.log10(abs(value))) - place, 0)}e}".replace("-", "−")
    text = f"{value:,.{max(-place, 0) if value or place > -7 else 0}f}".replace("-", "−")
    return text.rstrip("0").rstrip(".") if exact and "." in text else text


def brief(value: float, spread: float = 0.0, *, up: bool = False) -> str:
    """A figure to three digits, or to as many as show two of `spread`. With `up` it is never made smaller."""
    if not np.isfinite(value) or abs(value) <= 1e-6 * spread or not value:
        return "0" if np.isfinite(value) else "n/a"
    place = math.floor(math.log10(abs(value))) - 2
    place = min(place, math.floor(math.log10(spread)) - 1) if spread > 1e-9 * abs(value) else place
    return as_typed(round(math.ceil(value / 10.0**place - 1e-9) * 10.0**place if up else float(value), -place))


def alike(mean: float, low: float, high: float) -> list[str]:
    """A mean and the ends of its range, to one last place: three digits of the largest, and two of the width.

    A figure that is small beside the others keeps its own first digit, and so its sign; the mean keeps two.
    """
    size = max(abs(mean), abs(low), abs(high))
    if not 1e-6 <= size < 1e15:
        return [brief(value, high - low) for value in (mean, low, high)]
    common, texts = min(math.floor(math.log10(size)) - 2, math.floor(math.log10(high - low)) - 1), []
    for value, digits in ((mean, 2), (low, 1), (high, 1)):
        place = min(common, math.floor(math.log10(abs(value))) + 1 - digits) if abs(value) > 1e-6 * size else None
        texts.append("0" if place is None else f"{round(value, -place):,.{max(-place, 0)}f}".replace("-", "−"))
    return texts


def as_typed(value: float) -> str:
    """A number that the user gave, which has no Monte Carlo error."""
    return f"{value + 0.0:,.14g}".replace("-", "−")


def chance(share: float, error: float = 0.0) -> str:
    """A probability in whole percent, or in tens where its Monte Carlo `error` asks for that. It is never certain."""
    step = 10 if error >= 0.02 else 1
    percent = step * round(100 * share / step)
    return f"over {100 - step}%" if percent >= 100 else f"under {step}%" if percent <= 0 else f"{percent}%"


def portion(count: float, total: float) -> str:
    """A share of the cases in whole percent, which is 0% or 100% only if it is so exactly."""
    return f"{count / total:.0%}" if count in (0, total) else chance(count / total)
