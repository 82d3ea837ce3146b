"""The report's sections on what to do and what to expect."""

from typing import Any

import numpy as np

from bayes_decisions.plots.case_selection import Picked
from bayes_decisions.plots.wording import counted, portion, rounded
from bayes_decisions.report.facts import REFER, Facts
from bayes_decisions.report.markup import Html, bar, chart, folded, join, name, note, p, quoted, table, tag
from bayes_decisions.report.referrals import reason

#: Actions, and points of a sweep, that a chart or a table holds.
_MOST, _SETTINGS = 15, 11
#: A longer table is folded away.
_OPEN = 20


def recommendation(facts: Facts) -> Html:
    """What to do."""
    if facts.few:
        return join([_advice(facts, row) for row in range(facts.size)], _too_close(facts))
    return join(_by_setting(facts) if facts.swept else _in_counts(facts), _too_close(facts))


def _advice(facts: Facts, row: int) -> Html:
    where = join("For ", facts.place(row), ": ") if facts.size > 1 else ""
    if facts.rejected[row]:
        nearest = "comes nearest" if facts.reasons[row] == "infeasible" else "is the best of the actions"
        lead = tag("p", where, tag("strong", f"{REFER}."), class_="lead")
        return join(
            lead,
            p(reason(facts, facts.reasons[row]), " Without a referral, “", facts.best_action(row), f"” {nearest}."),
        )
    lead = tag("p", where, "choose " if where else "Choose ", tag("strong", facts.best_action(row)), ".", class_="lead")
    mean = facts.estimate(row)[0]
    if facts.result.criterion is None:
        best = f"the {facts.better[:-2]}est" + " of the actions allowed" * bool(np.isnan(facts.risk[row]).any())
        why = f"Its expected {facts.word}, {mean}, is {best}."
    else:
        why = f"It does best under the attitude to risk that is set out below. Its expected {facts.word} is {mean}."
    if facts.finite and facts.value("margin", row) == 0:
        why += " Another action does just as well; this one was listed first."
    elif facts.votes and len(facts.actions) > 1:
        why += f" The chance that it would still be best if the model's unknowns were known is {facts.sureness(row)}."
        votes = facts.value("prob_best", row)
        if np.nanmax(votes) > votes[facts.best[row]] + 1e-9:
            rival = quoted(facts.actions[np.nanargmax(votes)])
            return join(
                lead, p(why, " ", rival, " is more often best, but does worse on average: its mistakes cost more.")
            )
    return join(lead, p(why))


def _tally(facts: Facts, rows: np.ndarray) -> list[tuple[Html, int]]:
    """How many of these rows get each choice, the commonest first and referrals last."""
    acted = rows[~facts.rejected[rows]]
    if facts.finite:
        counts = np.bincount(facts.best[acted], minlength=len(facts.actions))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        found = [(name(facts.actions[i]), int(counts[i])) for i in order[:_MOST]]
        found += [(join(f"{len(order) - _MOST:,} other actions"), int(counts[order[_MOST:]].sum()))] * (
            len(order) > _MOST
        )
    else:
        found = [(_span(facts, acted), len(acted))] if len(acted) else []
    return found + [(join(REFER), len(rows) - len(acted))] * (len(acted) < len(rows))


def _span(facts: Facts, rows: np.ndarray) -> Html:
    """From the least to the largest of an Optimum's actions."""
    best = facts.every.flat("best")[rows]
    low, high = (facts.amount(row) for row in rows[[best.argmin(), best.argmax()]])
    return join(low if low == high else f"{low} to {high}")


def _in_counts(facts: Facts) -> Html:
    lead = f"Each of the {counted(facts.size)} has its own recommendation"
    acted = np.flatnonzero(~facts.rejected)
    if not facts.finite and len(acted):
        middle = acted[np.argsort(facts.every.flat("best")[acted])[len(acted) // 2]]
        referred = f" {counted(facts.size - len(acted))} should go to a person." * (len(acted) < facts.size)
        amounts = join(": ", tag("strong", _span(facts, acted)), f", with {facts.amount(middle)} in the middle case.")
        return tag("p", lead, amounts, referred, class_="lead")
    tally = _tally(facts, np.arange(facts.size))
    rows = [[label, f"{count:,}", portion(count, facts.size), bar(count / facts.size)] for label, count in tally]
    return join(tag("p", lead, ".", class_="lead"), table(["What to do", "Cases", "Share", ""], rows, numbers=(1, 2)))


def _setting(facts: Facts, point: Picked) -> Html:
    return name(tuple(facts.every.like.get_index(dim)[i] for dim, i in point.at.items()))


def _by_setting(facts: Facts) -> Html:
    dims = name(facts.result.sweep_dims)
    lead = tag("p", "The recommendation is given for each value of ", tag("strong", dims), ".", class_="lead")
    if facts.finite and facts.n_cases == 1 and len(facts.result.sweep_dims) == 1:
        index = facts.every.like.get_index(facts.result.sweep_dims[0])
        if index.dtype.kind in "iuf":
            order = np.argsort(index.to_numpy())
            runs = np.split(order, np.flatnonzero(np.diff(np.where(facts.rejected, -1, facts.best)[order])) + 1)
            if len(runs) <= _MOST:
                spans = [join(name(index[run[0]]), [" to ", name(index[run[-1]])] * (len(run) > 1)) for run in runs]
                rows = [[span, tag("strong", facts.choice(run[0]))] for span, run in zip(spans, runs, strict=True)]
                return join(lead, table([join(dims, tag("small", "values tried")), "What to do"], rows))
    points, rows = facts.points(_SETTINGS), []
    for point in points:
        tally = _tally(facts, point.rows)
        choices = [
            tag("div", tag("strong", f"{counted(count)}: " * (facts.n_cases > 1)), label) for label, count in tally[:4]
        ]
        rest = sum(count for _, count in tally[4:])
        rows.append([_setting(facts, point), join(choices, f"{counted(rest)}: others" * bool(rest))])
    return join(lead, table([dims, "What to do"], rows), _some_settings(facts, points))


def _some_settings(facts: Facts, points: list[Picked]) -> Any:
    total = facts.size // facts.n_cases
    return note(f"These are {len(points)} of the {total:,} values, evenly spaced.") if len(points) < total else ""


def _too_close(facts: Facts) -> Any:
    close = int((facts.every.flat("too_close") & ~facts.rejected).sum()) if facts.finite else 0
    if not close:
        return ""
    where = f" in {close:,} of {counted(facts.size, facts.noun)}" * (facts.size > 1)
    return p(
        tag("strong", f"Too close to call{where}."),
        " The two best actions differ by so little that running the computer's simulation again could swap them.",
    )


def expectation(facts: Facts) -> Html:
    """The risk with its interval, and what the interval means."""
    if facts.few:
        facts.load(range(facts.size))
        charts = [
            join(tag("h3", facts.place(row)) if facts.size > 1 else "", _actions(facts, row))
            for row in range(facts.size)
        ]
        body = join(_overall(facts) if facts.size > 1 else "", charts)
    elif facts.swept:
        body = _along_sweep(facts)
    else:
        body = _overall(facts)
    return join(body, _meaning(facts))


def _ends(facts: Facts) -> tuple[str, str]:
    return ("better", "worse") if facts.word == "loss" else ("worse", "better")


def _key(facts: Facts, marks: str = "") -> Html:
    line = f", and the line and the small figures its {facts.level} range" * bool(facts.result.sample_dims)
    return note(f"The dot is the expected {facts.word}{line}.{marks}")


def _actions(facts: Facts, row: int) -> Html:
    """A chart of one case's actions, the best first."""
    if not facts.finite:
        mean, interval = facts.estimate(row)
        text = join(f"At {facts.amount(row)}, the expected {facts.word} is ", tag("strong", mean))
        return p(text, f", with a range ({facts.level}) of {interval}." if interval else ".")
    best = facts.best[row]
    order = sorted(np.argsort(facts.risk[row], kind="stable"), key=lambda i: i != best)[:_MOST]
    rows = []
    for i in order:
        label = join(tag("strong", name(facts.actions[i])), " (best)") if i == best else name(facts.actions[i])
        figure = "not allowed" if np.isnan(facts.risk[row, i]) else facts.cell(facts.estimate(row, i))
        rows.append((join(label, _score(facts, row, i)), figure))
    means, bounds = (
        facts.record.as_given(facts.risk[row, order]),
        facts.record.bounds_as_given(facts.bounds[row, order]),
    )
    more = f" These are the best {_MOST} of {len(facts.actions):,} actions." * (len(facts.actions) > _MOST)
    picture = chart(rows, means, bounds, [i == best for i in order], _ends(facts))
    return join(picture, _key(facts, f" The filled dot is the best action.{more}"))


def _score(facts: Facts, row: int, action: int) -> Any:
    """What the attitude to risk makes of an action."""
    if facts.result.criterion is None or np.isnan(facts.risk[row, action]):
        return ""
    score = facts.value("score", row)[action]
    if "prob_exceed" in facts.record.fields:
        return tag("small", "keeps within the limit" if np.isfinite(score) else "breaks the limit too often")
    return tag("small", f"risk-adjusted: {rounded(facts.record.as_given(score), facts.errors(row).score[action])}")


def _referred_in_total(facts: Facts) -> str:
    if not facts.rejected.any():
        return ""
    return " Referred cases are left out of this." if facts.cost is None else " This counts the cost of the referrals."


def _overall(facts: Facts) -> Html:
    if np.isnan(facts.result.mean_risk).all():
        return p(
            f"Every case is referred, and no cost was given for that, so there is no overall expected {facts.word}."
        )
    mean, interval = facts.overall(facts.points(1)[0])
    text = join(
        f"Following the recommendations, the expected {facts.word} is ", tag("strong", mean), " a case on average"
    )
    text = join(text, f", with a range ({facts.level}) of {interval}." if interval else ".", _referred_in_total(facts))
    if not facts.record.description.joint:
        return p(text, " It has no range, since the simulations were weighted differently for each case.")
    return p(text)


def _along_sweep(facts: Facts) -> Html:
    result, points = facts.result, facts.points(_SETTINGS)
    means, bounds = (
        np.array([field.isel(point.at).to_numpy() for point in points])
        for field in (result.mean_risk, result.overall_interval)
    )
    if np.isnan(means).all():
        return _overall(facts)
    cells = [
        "referred" if np.isnan(mean) else facts.cell(facts.overall(at)) for at, mean in zip(points, means, strict=True)
    ]
    rows = [(_setting(facts, point), cell) for point, cell in zip(points, cells, strict=True)]
    picture = chart(
        rows, facts.record.as_given(means), facts.record.bounds_as_given(bounds), [True] * len(rows), _ends(facts)
    )
    average = ", a case on average," * (facts.n_cases > 1)
    text = join(f"The expected {facts.word} of following the recommendation{average} at each value of ")
    intro = p(text, name(result.sweep_dims), ".", _referred_in_total(facts))
    return join(intro, picture, _key(facts), _some_settings(facts, points))


def _meaning(facts: Facts) -> Html:
    word, level, result = facts.word, facts.level, facts.result
    expected = (
        f"The expected {word} is the average over all that might happen, each weighted by its chance. "
        f"{facts.better.capitalize()} is better."
    )
    tails = "the narrowest such range" if result.ci_kind == "hdi" else "equally likely to be missed on either side"
    if not result.sample_dims:
        meaning = "There are no ranges: the inputs were single estimates, which say nothing of how unsure they are."
    elif result.draws_of == "risk":
        meaning = (
            f"The data leave that average uncertain. If the model is right, there is a chance of {level} that it lies "
            f"within the range. This is not the range of what may happen in a single case, which can be much wider. "
            f"Statisticians call it the {level} credible interval; this one is {tails}."
        )
    else:
        meaning = (
            f"The range is about what may really happen. If the model is right, there is a chance of at least {level} "
            f"that the {word} that occurs lies within it. It does not say how well the average is known. "
            f"Statisticians call it the {level} predictive interval; this one is {tails}."
        )
    return join(tag("h3", "How to read these figures"), p(expected), p(meaning))


def case_list(facts: Facts) -> Html:
    """A table of the first cases; empty where each was told in full."""
    if facts.few or (facts.swept and facts.n_cases == 1):
        return join()
    rows = range(min(facts.size, facts.max_rows))
    facts.load(rows)
    head = [facts.case_head, "What to do", facts.risk_head] + ["Chance it is best"] * facts.votes
    body = []
    for row in rows:
        otherwise = tag("small", "otherwise: ", facts.best_action(row)) if facts.rejected[row] else ""
        cells = [facts.case(row), join(facts.choice(row), otherwise), facts.cell(facts.estimate(row))]
        body.append(cells + ([facts.sureness(row)] if facts.votes else []))
    listed = table(head, body, numbers=(2, 3))
    notes = "For a referred case the figures are those of its best action. " * bool(facts.rejected[rows].any())
    notes += (
        "“Chance it is best” is the chance that the action would still be best if the model's unknowns were known."
        * facts.votes
    )
    more = (
        f"These are the first {len(rows):,} of {facts.size:,}. The analyst can give you all of them as a spreadsheet."
    )
    listed = join(listed, note(notes) if notes else "")
    return join(
        p(more) if len(rows) < facts.size else "", folded("Show the table", listed) if len(rows) > _OPEN else listed
    )
