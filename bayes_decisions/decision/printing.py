"""A result in words, for a terminal and for Jupyter."""

import html
import math
import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_decisions.decision.doubts import count_cases
from bayes_decisions.decision.tables import (
    as_given,
    bounds_as_given,
    case_index,
    interval_name,
    measure,
    summary,
)
from bayes_decisions.draws.names import ACTION, REJECT, REPLICATE
from bayes_decisions.errors import plain

if TYPE_CHECKING:
    from bayes_decisions.decision.result import Result

_ROWS = 8
#: A share of variance that makes an interval 10% wider than it would be.
_MATERIAL_NOISE = 1 - 1 / 1.1**2


class Text(str):
    """Sentences that Jupyter shows as they read, without quotes and escapes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def figures(*values: float) -> list[str]:
    """Numbers with the same decimals: three figures of the largest, more if it takes that to tell them apart."""
    finite = [float(value) for value in values if np.isfinite(value)]
    size, spread = max(map(abs, finite), default=0), max(finite, default=0) - min(finite, default=0)
    if size and not 1e-4 <= size < 1e12:
        return [f"{value:.3g}" if np.isfinite(value) else "n/a" for value in values]
    decimals = 2 - math.floor(math.log10(size)) if size else 0
    if spread > 1e-7 * size:
        decimals = max(decimals, 1 - math.floor(math.log10(spread)))
    return [f"{value + 0:,.{max(decimals, 0)}f}" if np.isfinite(value) else "n/a" for value in values]


def sentences(result: "Result") -> list[str]:
    """All there is to say of a computed result."""
    return [*_choices(result), *overall(result), meaning(result), *remarks(result), *_warnings(result)]


def meaning(result: "Result") -> str:
    """What the intervals cover."""
    name = result._problem.losses.name
    if not result.sample_dims:
        return "These are point values with no draws, so there are no intervals."
    if result.draws_of == "risk":
        covers = f"the expected {name}, as the parameters vary over the posterior, not the {name} that may occur"
    else:
        covers = f"the {name} that may occur, one outcome a draw"
    return f"The {interval_name(result)} covers {covers}."


def overall(result: "Result") -> list[str]:
    """The risk over all cases, and how many are rejected."""
    fields, name = result._fields, "risk" if measure(result) == "risk" else "expected utility"
    lines = []
    means = as_given(result, fields["mean_risk"].to_numpy().ravel())
    if np.isnan(means).all():
        lines.append(f"There is no overall {name}: every case is rejected, and rejecting has no cost.")
    elif means.size > 1:
        low, high = figures(np.nanmin(means), np.nanmax(means))
        along = ", ".join(map(str, result.sweep_dims))
        lines.append(f"The overall {name} runs from {low} to {high} a case along {along}; see overall_interval.")
    else:
        bounds = bounds_as_given(result, fields["overall_interval"].to_numpy().ravel())
        lines.append(f"Overall {name}: {_estimate(result, means[0], bounds, ' a case')}.")
    if not result._problem.joint:
        lines.append("It has no interval, since weights that vary by case give no joint posterior.")
    rejected, reasons = fields["rejected"].to_numpy(), fields["reject_reason"].to_numpy()
    if result.reject is not None or rejected.any():
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in Counter(reasons[rejected]).most_common())
        charged = "charged the reject cost in" if "cost" in result._problem.cases.arrays else "left out of"
        detail = f" ({counts}); they are {charged} the overall {name}" if counts else ""
        lines.append(
            f"Rejected to a human: {rejected.sum():,} of {rejected.size:,} cases, {rejected.mean():.1%}{detail}."
        )
    if over := int(((reasons != "") & ~rejected).sum()):
        lines.append(f"Over the capacity: {over:,} more met a reject rule, and get their best action.")
    return lines


def remarks(result: "Result") -> list[str]:
    """What a careful reader would want pointed out."""
    fields, problem, lines = result._fields, result._problem, []
    if result.criterion is not None:
        lines.append(f"Actions are chosen by {result.criterion!r}, which is in score.")
    if "prob_best" in fields and result.sample_dims:
        if why := result._rules.why_no_votes(problem):
            lines.append(f"prob_best and evpi are NaN: {why}.")
        elif (outvoted := fields["prob_best"].max(ACTION) > result._of_best("prob_best") + 1e-9).any():
            first = fields["prob_best"].to_numpy().reshape(-1, len(problem.actions))[np.argmax(outvoted.to_numpy())]
            best = fields["best"].to_numpy().flat[np.argmax(outvoted.to_numpy())]
            lines.append(
                f"The action that is most often best is not the best on average in {count_cases(outvoted)}: "
                f"{problem.actions[np.nanargmax(first)]!r} wins {np.nanmax(first):.0%} of the draws, but loses more "
                f"when it is wrong than {best!r} does. The choice follows the average."
            )
    if "too_close" in fields and fields["too_close"].any():
        lines.append(f"Too close to call in {count_cases(fields['too_close'])}: more draws could change the choice.")
    if "replicate_noise" in fields and result.sample_dims:
        if problem.cases.layout.sizes[REPLICATE] == 1:
            lines.append("With one replicate, the interval includes all the noise of the outcome. Use more replicates.")
        elif (noise := float(fields["replicate_noise"].max())) > _MATERIAL_NOISE:
            lines.append(
                f"Replicate noise is a material part of the interval: up to {noise:.0%} of its variance (see "
                "replicate_noise). The true interval is narrower, and prob_best and evpi overstate the doubt; "
                "use more replicates. The mean risk is not biased by it."
            )
    return lines


def as_text(result: "Result") -> str:
    """The printout for a terminal."""
    if result._lazy:
        return "\n".join(_lazy_lines(result))
    table, lines = _printout(result)
    body = table.to_string(index=bool(result._fields["rejected"].ndim))
    return "\n".join([_title(result), body, *(textwrap.fill(line, 110) for line in lines)])


def as_html(result: "Result") -> str:
    """The printout for Jupyter. Labels are escaped, and kept from MathJax."""
    if result._lazy:
        title, *lines = _lazy_lines(result)
        body = ""
    else:
        table, lines = _printout(result)
        title, body = _title(result), table.to_html(border=0, index=bool(result._fields["rejected"].ndim))
    notes = "<br>".join(html.escape(line) for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(title)}</b></p>{body}<p>{notes}</p></div>'


def _title(result: "Result") -> str:
    layout, origin = result._problem.cases.layout, result._problem.origin
    cases = math.prod(layout.shape(layout.total_dims))
    parts = [f"{cases:,} case{'s' * (cases != 1)}"]
    parts += [f"{layout.sizes[dim]:,} values of {dim}" for dim in layout.kept_dims]
    draws = f"{layout.n_draws:,} draws" if layout.sample_dims else "point values"
    source = ".".join(origin[key] for key in ("group", "var_name") if key in origin)
    return f"{type(result).__name__}: {' × '.join(parts)}, from {draws}{f' of {source}' if source else ''}"


def _lazy_lines(result: "Result") -> list[str]:
    return [_title(result), "Not computed yet: call .compute().", meaning(result), *_warnings(result)]


def _printout(result: "Result") -> tuple[pd.DataFrame, list[str]]:
    """The first rows as text, and the lines under them."""
    size = result._fields["rejected"].size
    rows = summary(result, np.arange(min(size, _ROWS)))
    name = measure(result)
    table = pd.DataFrame({"choice": [_label(label) for label in rows["choice"]]}, index=rows.index)
    if rows["rejected"].any():
        table["best"] = [_label(label) for label in rows["best"]]
    estimates = [figures(*row) for row in rows[[name, "lower", "upper"]].to_numpy()]
    table[name.replace("_", " ")] = [mean for mean, _, _ in estimates]
    if result.sample_dims:
        table[interval_name(result)] = [f"{lower} to {upper}" for _, lower, upper in estimates]
    for column in ("score", *result._shown):
        if column in rows and rows[column].notna().any():
            table[column] = [_share(value) if column == "prob_best" else figures(value)[0] for value in rows[column]]
    if (rows["reject_reason"] != "").any():
        table["reject_reason"] = rows["reject_reason"]
    more = [f"... and {size - _ROWS:,} more rows in .summary()."] if size > _ROWS else []
    return table, [*more, *overall(result), meaning(result), *remarks(result), *_warnings(result)]


def _share(value: float) -> str:
    """A share in percent that never rounds to certainty."""
    return ">99%" if 0.99 < value < 1 - 1e-12 else "<1%" if 0 < value < 0.01 else f"{value:.0%}"


def _label(label: Any) -> str:
    if isinstance(label, float):
        return REJECT if math.isnan(label) else f"{label:.6g}"
    return str(label)


def _estimate(result: "Result", mean: float, bounds: np.ndarray, unit: str = "") -> str:
    text, lower, upper = figures(mean, *bounds)
    return f"{text}{unit}" + ("" if np.isnan(bounds).any() else f", {interval_name(result)} {lower} to {upper}")


def _choices(result: "Result") -> list[str]:
    """What to do: case by case where they are few, else in counts."""
    fields = result._fields
    if fields["rejected"].size > 3:
        if ACTION not in fields["risk"].dims:
            low, high = figures(float(fields["best"].min()), float(fields["best"].max()))
            return [f"The best action runs from {low} to {high} over {fields['best'].size:,} cases."]
        counts = Counter(fields["choice"].to_numpy().ravel()).most_common()
        listed = ", ".join(f"{_label(label)} in {count:,}" for label, count in counts[:_ROWS])
        return [f"Of {fields['choice'].size:,} cases, the choice is {listed}{', and others' * (len(counts) > _ROWS)}."]
    name, index, lines = measure(result), case_index(fields["rejected"]), []
    for label, row in zip(index, summary(result).to_dict("records"), strict=True):
        where = f"For {', '.join(map(str, index.names))} = {plain(label)}, the" if fields["rejected"].ndim else "The"
        line = f"{where} best action is {_label(row['best'])}, with {name.replace('_', ' ')} "
        line += _estimate(result, row[name], np.array([row["lower"], row["upper"]])) + "."
        if np.isfinite(row.get("prob_best", np.nan)):
            line += f" It is best in {_share(row['prob_best'])} of the draws, and knowing the parameters would be worth"
            line += f" {figures(row['evpi'])[0]}."
        lines.append(line + (f" The case is rejected ({row['reject_reason']})." if row["rejected"] else ""))
    return lines


def _warnings(result: "Result") -> list[str]:
    return [f"Warning: {message}" for message in result.warnings]
