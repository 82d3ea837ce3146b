"""A result in words, for a terminal and for Jupyter."""

import html
import math
import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_decisions.decision.diagnostics import count_cases
from bayes_decisions.decision.tables import (
    as_given,
    bounds_as_given,
    case_index,
    interval_name,
    measure,
    score_name,
    summary,
)
from bayes_decisions.errors import plain
from bayes_decisions.inputs.names import ACTION, REJECT, REPLICATE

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
    return [f"{value:z,.{max(decimals, 0)}f}" if np.isfinite(value) else "n/a" for value in values]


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
    return lines + _rejections(result, name)


def _rejections(result: "Result", name: str) -> list[str]:
    """How many cases are rejected, and why. No count runs across a sweep."""
    rejected, reasons = result._fields["rejected"], result._fields["reject_reason"]
    cases, lines = math.prod(rejected.sizes[dim] for dim in result.case_dims), []

    def count(where: Any) -> str:
        totals = where.sum(result.case_dims)
        low, high = int(totals.min()), int(totals.max())
        return f"{low:,}" if low == high else f"{low:,} to {high:,}"

    if result.reject is not None or rejected.any():
        line = f"Rejected to a human: {count(rejected)} of {cases:,} case{'s' * (cases != 1)}"
        line += (
            f" along {', '.join(map(str, result.sweep_dims))}"
            if result.sweep_dims
            else f", {float(rejected.mean()):.1%}"
        )
        if rules := Counter(reasons.to_numpy()[rejected.to_numpy()]).most_common():
            why = ", ".join(f"{count(rejected & (reasons == rule))} by the {rule} rule" for rule, _ in rules)
            charged = "charged the reject cost in" if "cost" in result._problem.cases.arrays else "left out of"
            line += f" ({why}); they are {charged} the overall {name}"
        lines.append(line + ".")
    if (over := (reasons != "") & ~rejected).any():
        lines.append(f"Over the capacity: {count(over)} more met a reject rule, and get their best action.")
    return lines


def remarks(result: "Result") -> list[str]:
    """What a careful reader would want pointed out."""
    fields, problem, lines = result._fields, result._problem, []
    if result.criterion is not None:
        lines.append(f"Actions are chosen by {result.criterion!r}, which is in score, as a loss.")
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
    table, lines = _printout(result)
    head = [_title(result), *(textwrap.fill(line, 110) for line in _warnings(result))]
    body = [] if table is None else [table.to_string(index=_has_index(result))]
    return "\n".join([*head, *body, *(textwrap.fill(line, 110) for line in lines)])


def as_html(result: "Result") -> str:
    """The printout for Jupyter. Labels are escaped, and kept from MathJax."""
    table, lines = _printout(result)
    head = "".join(f"<p><b>{html.escape(line)}</b></p>" for line in [_title(result), *_warnings(result)])
    body = "" if table is None else table.to_html(border=0, index=_has_index(result))
    notes = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore">{head}{body}<ul>{notes}</ul></div>'


def _has_index(result: "Result") -> bool:
    return bool(result._fields["risk"].ndim)


def _title(result: "Result") -> str:
    layout, origin = result._problem.cases.layout, result._problem.origin
    cases = math.prod(layout.shape(layout.total_dims))
    parts = [f"{cases:,} case{'s' * (cases != 1)}"]
    parts += [f"{layout.sizes[dim]:,} values of {dim}" for dim in layout.kept_dims]
    draws = f"{layout.n_draws:,} draws" if layout.sample_dims else "point values"
    source = ".".join(origin[key] for key in ("group", "var_name") if key in origin)
    return f"{type(result).__name__}: {' × '.join(parts)}, from {draws}{f' of {source}' if source else ''}"


def _printout(result: "Result") -> tuple[pd.DataFrame | None, list[str]]:
    """A few rows as text, and the lines under them."""
    if result._lazy:
        return None, ["Not computed yet: call .compute().", meaning(result)]
    size, last = result._fields["rejected"].size, [meaning(result), *remarks(result)]
    if size == 1 and 1 < len(result._problem.actions) <= 2 * _ROWS:
        rejection = overall(result) if result._fields["reject_reason"].item() else []
        return _action_rows(result), [*_choices(result), *rejection, *last]
    spread = bool(result.sweep_dims) and size > _ROWS
    rows = summary(
        result, np.linspace(0, size - 1, _ROWS).round().astype(int) if spread else np.arange(min(size, _ROWS))
    )
    table = pd.DataFrame({"choice": [_label(label, result) for label in rows["choice"]]}, index=rows.index)
    if rows["rejected"].any():
        table["best"] = [_label(label, result) for label in rows["best"]]
    table = table.assign(**_estimates(result, rows))
    if (rows["reject_reason"] != "").any():
        table["reject_reason"] = rows["reject_reason"]
    more = [f"{_ROWS} of {size:,} rows; .summary() has them all.", *_choices(result)] if size > _ROWS else []
    return table, [*more, *overall(result), *last]


def _action_rows(result: "Result") -> pd.DataFrame:
    """The one case of a result, with a row for each action."""
    fields, count = result._fields, len(result._problem.actions)
    bounds = bounds_as_given(result, fields["interval"].to_numpy().reshape(count, 2))
    rows = pd.DataFrame(bounds, columns=["lower", "upper"])
    rows[measure(result)] = as_given(result, fields["risk"].to_numpy().ravel())
    rows["prob_best"] = fields["prob_best"].to_numpy().ravel()
    if "score" in fields:
        rows[score_name(result)] = as_given(result, fields["score"].to_numpy().ravel())
    index = pd.Index([_label(action, result) for action in result._problem.actions], name=ACTION)
    marks = np.where(np.arange(count) == fields["position"].item(), "best", "")
    return pd.DataFrame(_estimates(result, rows) | {"": marks}, index=index)


def _estimates(result: "Result", rows: pd.DataFrame) -> dict[str, list[str]]:
    """The numeric columns of a printout, as text."""
    name = measure(result)
    estimates = [figures(*row) for row in rows[[name, "lower", "upper"]].to_numpy()]
    of_best = " of best" if "rejected" in rows and rows["rejected"].any() else ""
    columns = {name.replace("_", " ") + of_best: [mean for mean, _, _ in estimates]}
    if result.sample_dims:
        columns[interval_name(result)] = [f"{lower} to {upper}" for _, lower, upper in estimates]
    for column in (score_name(result), *result._shown):
        if column in rows and rows[column].notna().any():
            columns[column] = [_share(value) if column == "prob_best" else figures(value)[0] for value in rows[column]]
    return columns


def _share(value: float) -> str:
    """A share in percent that never rounds to certainty."""
    if math.isnan(value):
        return "n/a"
    return ">99%" if 0.99 < value < 1 - 1e-12 else "<1%" if 0 < value < 0.01 else f"{value:.0%}"


def _label(label: Any, result: "Result") -> str:
    """An action as given; or one that was searched for, to six figures but with all of its whole digits."""
    if not isinstance(label, float):
        return str(label)
    if math.isnan(label):
        return REJECT
    if ACTION in result._fields["risk"].dims:
        return f"{label:.15g}"
    return f"{label:,.0f}" if 1e5 <= abs(label) < 1e15 else f"{label:.6g}"


def _estimate(result: "Result", mean: float, bounds: np.ndarray, unit: str = "") -> str:
    text, lower, upper = figures(mean, *bounds)
    return f"{text}{unit}" + ("" if np.isnan(bounds).any() else f", {interval_name(result)} {lower} to {upper}")


def _choices(result: "Result") -> list[str]:
    """What to do: case by case where they are few, else in counts."""
    fields = result._fields
    if fields["rejected"].size > 3:
        unit = "rows of the sweep" if result.sweep_dims else "cases"
        if ACTION not in fields["risk"].dims:
            low, high = figures(float(fields["best"].min()), float(fields["best"].max()))
            return [f"The best action runs from {low} to {high} over {fields['best'].size:,} {unit}."]
        counts = Counter(fields["choice"].to_numpy().ravel()).most_common()
        listed = ", ".join(f"{_label(label, result)} in {count:,}" for label, count in counts[:_ROWS])
        return [f"Of {fields['choice'].size:,} {unit}, the choice is {listed}{', and others' * (len(counts) > _ROWS)}."]
    name, index, lines = measure(result), case_index(fields["rejected"]), []
    for label, row in zip(index, summary(result).to_dict("records"), strict=True):
        where = f"For {', '.join(map(str, index.names))} = {plain(label)}, the" if fields["rejected"].ndim else "The"
        line = f"{where} best action is {_label(row['best'], result)}, with {name.replace('_', ' ')} "
        line += _estimate(result, row[name], np.array([row["lower"], row["upper"]])) + "."
        if np.isfinite(row.get("prob_best", np.nan)):
            line += f" It is best in {_share(row['prob_best'])} of the draws, and knowing the parameters would be worth"
            line += f" {figures(row['evpi'])[0]}."
        lines.append(line + (f" The case is rejected ({row['reject_reason']})." if row["rejected"] else ""))
    return lines


def _warnings(result: "Result") -> list[str]:
    return [f"Warning: {message}" for message in result.warnings]
