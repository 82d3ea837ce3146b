"""The report's section on what would change the answer."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.analysis.sensitivity.loss_ranges import loss_ranges
from bayes_decisions.analysis.sensitivity.switch_points import switch_points
from bayes_decisions.decision.reject import capacity
from bayes_decisions.decision.result import Decision
from bayes_decisions.inputs.names import ACTION, REJECT, STATE
from bayes_decisions.losses.loss_matrix import LossMatrix, parts_of
from bayes_decisions.losses.matrix import MatrixLosses
from bayes_decisions.plots.case_selection import spaced
from bayes_decisions.plots.wording import as_typed, counted, rounded
from bayes_decisions.report.facts import REFER, Facts
from bayes_decisions.report.markup import Html, bullets, join, name, note, p, quoted, table, tag

#: Rows of a table of entries or of switches.
_MOST = 10
#: Evaluations of one loss beyond which the entries' ranges would take minutes, or gigabytes.
_WORK, _ENTRIES = 3e8, 2e7
_FACTORS = {"Halved": 0.5, "20% less": 0.8, "20% more": 1.2, "Doubled": 2.0}


def changes(facts: Facts) -> Html:
    """Other costs, other chances, other settings, and more data."""
    decision = facts.result
    assert isinstance(decision, Decision)
    if len(facts.actions) == 1 and facts.cost is None:
        return p("Nothing: there was only one action to choose from.")
    if facts.swept:
        parts = {join("Other values of ", name(dim)): _switches(facts, decision, dim) for dim in decision.sweep_dims}
    else:
        parts = {
            join("The next best action"): _rivals(facts),
            join(f"Other {_costs(facts)}"): _entries(facts, decision),
        }
    parts |= {join("Other chances"): _thresholds(facts), join("More data"): _information(facts)}
    found = join([join(tag("h3", title), part) for title, part in parts.items() if part])
    return found or p(f"A different {facts.word}, or a different model. The analyst can try either.")


def _costs(facts: Facts) -> str:
    return "losses" if facts.word == "loss" else "utilities"


def _option(facts: Facts, label: Any) -> Html:
    return join(REFER) if label == REJECT and REJECT not in facts.actions else name(label)


def _runner_up(facts: Facts, row: int) -> int:
    scores = facts.risk[row] if facts.result.criterion is None else facts.value("score", row)
    return int(np.nanargmin(np.where(np.arange(len(scores)) == facts.best[row], np.nan, scores)))


def _rivals(facts: Facts) -> Html:
    """The lead over the runner-up, in the cases where it is least."""
    margin, error = facts.every.flat("margin"), facts.every.flat("margin_mcse")
    open_rows = np.flatnonzero(np.isfinite(margin) & ~facts.rejected)
    closest = open_rows[np.argsort(margin[open_rows], kind="stable")][: min(5, facts.max_rows)]
    rows: list[int] = (open_rows if facts.few else closest).tolist()
    leads = {row: rounded(margin[row], error[row]) for row in rows}
    rivals = {row: facts.actions[_runner_up(facts, row)] for row in rows}
    if facts.few:
        return join(
            p(
                ["For ", facts.place(row), ", the"] if facts.size > 1 else "The",
                [" next best action is ", quoted(rivals[row])],
                f". It would take over if its {facts.measure} were {facts.better} by more than {leads[row]}."
                if margin[row] > 2 * np.nan_to_num(error[row])
                else f". Its {facts.measure} cannot be told from that of the recommended one.",
            )
            for row in rows
        )
    body = [[facts.case(row), facts.best_action(row), name(rivals[row]), leads[row]] for row in rows]
    intro = p(
        f"These are the closest calls. The next best action would take over if its {facts.measure} were "
        f"{facts.better} by the lead."
    )
    return join(intro, table([facts.case_head, "Best", "Next best", "Lead"], body, numbers=(3,))) if body else join()


def _entries(facts: Facts, decision: Decision) -> Html:
    """How far the entries of a matrix may move."""
    problem, reject = facts.problem, decision.reject
    if not isinstance(problem.losses, MatrixLosses):
        return join()
    layout = problem.layout
    entries = facts.size * layout.sizes[STATE] * layout.sizes[ACTION]
    uncertain = any(
        set(a.dims) & set(layout.sample_dims) for a in (problem.losses.table, *problem.losses.cells.values())
    )
    if entries > _ENTRIES or (
        decision.criterion and entries * 50 * layout.sizes[STATE] * layout.n_draws**uncertain > _WORK
    ):
        return p(
            "There are too many cases to try each entry of the table here. The analyst can do so for some of them."
        )
    apart = reject is not None and (reject.min_prob_best is not None or capacity(reject, facts.n_cases) is not None)
    ranges = loss_ranges(decision, of="best" if apart else "choice")
    aside = note("This is about the best action, and leaves referrals aside.") if apart else ""
    if not facts.few:
        return join(_entries_in_counts(facts, ranges), aside)
    return join([_entries_of_case(facts, ranges, row, apart) for row in range(facts.size)], aside)


def _entry(ranges: xr.Dataset, state: int, action: int) -> Html:
    return join(name(ranges.get_index(ACTION)[action]), tag("small", "when ", name(ranges.get_index(STATE)[state])))


def _entries_of_case(facts: Facts, ranges: xr.Dataset, row: int, apart: bool) -> Html:
    value, lower, upper, below, above = (
        facts.every.flat(ranges[key].transpose(..., STATE, ACTION))[row]
        for key in ("value", "lower", "upper", "below", "above")
    )
    rising = np.isfinite(upper)
    limit, successor = np.where(rising, upper, lower), np.where(rising, above, below)
    moves = np.where(np.isfinite(limit), abs(limit - value), np.inf)
    flipping = np.argsort(moves, axis=None, kind="stable")[: np.isfinite(moves).sum()]
    where = join("For ", facts.place(row), ": ") if facts.size > 1 else ""
    if not len(flipping):
        return p(where, "No change to a single entry of the table would change the recommendation.")
    body = []
    for at in zip(*np.unravel_index(flipping[:_MOST], moves.shape), strict=True):
        error = _limit_error(facts, row, at, successor[at], moves[at], facts.rejected[row] and not apart)
        beyond = f"{'above' if rising[at] else 'below'} {rounded(limit[at], error, spread=moves[at])}"
        body.append([_entry(ranges, *at), as_typed(float(f"{value[at]:.6g}")), beyond, _option(facts, successor[at])])
    intro = p(
        where, "The answer changes if any one entry of the table passes the value shown, with the others as they are."
    )
    more = note(f"These are the {_MOST} smallest of {len(flipping):,} such changes.") if len(flipping) > _MOST else ""
    return join(intro, table(["Entry", "Assumed", "Changes if", "Then"], body, numbers=(1, 2)), more)


def _limit_error(facts: Facts, row: int, at: tuple[Any, ...], successor: Any, move: float, referred: bool) -> float:
    """A bound on the error of a move, which is a gap in risk over the probability of the entry's state."""
    (state, action), errors = at, facts.errors(row)
    assert errors.shares is not None
    assert errors.share_errors is not None
    if referred or successor not in facts.actions:
        gap = errors.score[action]
    else:
        gap = errors.gap[facts.actions.index(successor)]
    own = min(action, len(errors.shares) - 1)
    return float((gap + move * errors.share_errors[own, state]) / max(errors.shares[own, state], np.finfo(float).tiny))


def _entries_in_counts(facts: Facts, ranges: xr.Dataset) -> Html:
    value, lower, upper = (
        facts.every.flat(ranges[key].transpose(..., STATE, ACTION)) for key in ("value", "lower", "upper")
    )
    counts = np.stack([((value * f < lower) | (value * f > upper)).sum(axis=0) for f in _FACTORS.values()], axis=-1)
    total = counts.sum(axis=-1)
    order = np.argsort(-total, axis=None, kind="stable")[: np.count_nonzero(total)]
    if not len(order):
        return p("No recommendation changes if any one entry of the table is halved or doubled.")
    body = [
        [_entry(ranges, *at), *(f"{count:,}" for count in counts[at])]
        for at in zip(*np.unravel_index(order[:_MOST], total.shape), strict=True)
    ]
    intro = p(f"How many of the {counted(facts.size)} get another recommendation if one entry of the table is changed:")
    rest = (
        f"These are the {_MOST} entries that matter most."
        if len(order) > _MOST
        else "The other entries change no recommendation when halved or doubled."
    )
    return join(
        intro, table(["Entry", *_FACTORS], body, numbers=range(1, 5)), note(rest) if len(body) < total.size else ""
    )


def _thresholds(facts: Facts) -> Html:
    """With two states and one fixed matrix, the rule itself."""
    problem = facts.problem
    matrix = facts.record.description.loss
    if (
        not isinstance(matrix, LossMatrix)
        or len(matrix.states) != 2
        or parts_of(matrix).cells
        or parts_of(matrix).table.ndim > 2
    ):
        return join()
    if facts.result.criterion or problem.allowed or not problem.losses.shares_outcomes:
        return join()
    columns = [matrix.actions.index(action) for action in facts.actions]
    losses = LossMatrix(problem.losses.sign * matrix.values.isel({ACTION: columns}))
    cost = facts.cost[0] if facts.cost is not None and np.ptp(facts.cost) == 0 else None
    states = list(problem.layout.coords.get_index(STATE))
    ranges = losses.thresholds(states[1], reject_cost=cost).dropna().sort_values("lower")
    body = [
        [f"{100 * low:.4g}% to {100 * high:.4g}%", _option(facts, label)] for label, (low, high) in ranges.iterrows()
    ]
    own = ""
    if facts.size == 1:
        errors = facts.errors(0)
        assert errors.shares is not None
        assert errors.share_errors is not None
        own = f" In this case it is {rounded(100 * errors.shares[0, 1], 100 * errors.share_errors[0, 1])}%."
    others = any(reason not in ("", "cost" if cost is not None else "") for reason in set(facts.reasons))
    return join(
        p("The best action follows from the chance of ", quoted(states[1]), ".", own),
        table([join("Chance of ", name(states[1])), "What to do"], body),
        note("The other rules for referral come on top of this.") if others else "",
    )


def _switches(facts: Facts, decision: Decision, dim: Hashable) -> Html:
    index = facts.every.like.get_index(dim)
    if len(index) < 2 or index.dtype.kind not in "iuf" or not np.isfinite(index).all():
        options = facts.record.fields["position"].where(~decision.rejected, -1)
        moved = options.min([dim]) != options.max([dim])
        noun = "combination" if len(decision.sweep_dims) > 1 else "case"
        where = f" in {int(moved.sum()):,} of {counted(moved.size, noun)}" * (moved.size > 1)
        return p(
            f"The recommendation depends on it{where}." if moved.any() else "The recommendation is the same for all."
        )
    switches = switch_points(decision, dim)
    if switches.empty:
        return p(
            "The recommendation is the same at every value tried, from ",
            name(index.min()),
            " to ",
            name(index.max()),
            ".",
        )
    items = [_switch(facts, dim, switch) for switch in switches.head(_MOST).to_dict("records")]
    more = note(f"These are the first {_MOST} of {len(switches):,} such points.") if len(switches) > _MOST else ""
    return join(bullets(items), more)


def _switch(facts: Facts, dim: Hashable, switch: dict[Hashable, Any]) -> Html:
    like, rows = facts.every.like, []
    for end in ("left", "right"):
        at = [like.get_index(other).get_loc(switch[end if other == dim else other]) for other in like.dims]
        rows.append(int(np.ravel_multi_index(at, like.shape)))
    if switch["exact"]:
        step = switch["right"] - switch["left"]
        value = rounded(switch["at"], step * _switch_error(facts, rows, switch["before"], switch["after"]), spread=step)
        where = join(" about ", tag("strong", value))
    else:
        where = join(" some value from ", tag("strong", f"{as_typed(switch['left'])} to {as_typed(switch['right'])}"))
    opening = join("For ", facts.place(rows[0], dim), ", at") if like.size > like.sizes[dim] else "At"
    change = join(" from “", _option(facts, switch["before"]), "” to “", _option(facts, switch["after"]), "”.")
    return join(opening, where, " the recommendation changes", change)


def _switch_error(facts: Facts, rows: list[int], before: Any, after: Any) -> float:
    """A switch's error as a share of its step: that of the two options' gap, over the gap's change between `rows`."""
    actions = [facts.actions.index(label) for label in (before, after) if label in facts.actions]
    gaps, errors = [], []
    for row in rows:
        scores = (facts.risk[row] if facts.result.criterion is None else facts.value("score", row))[actions]
        if len(actions) == 2:
            gaps.append(scores[1] - scores[0])
            errors.append(facts.errors(row).gap[actions].sum())
        else:
            assert facts.cost is not None
            gaps.append(facts.cost[row] - scores[0])
            errors.append(facts.errors(row).score[actions[0]])
    return max(errors) / change if (change := abs(gaps[1] - gaps[0])) else 1.0


def _information(facts: Facts) -> Html:
    """What knowing the parameters would be worth."""
    if not facts.votes or len(facts.actions) == 1:
        return join()
    evpi = facts.every.flat("evpi")
    if not evpi.any():
        return p("More data of the same kind is unlikely to change the best action: it was best in every simulation.")
    top = int(evpi.argmax())
    text = f"Even removing all doubt about the model's unknowns would improve the expected {facts.word} by at most "
    most = rounded(evpi[top], facts.errors(top).evpi)
    if facts.size == 1:
        return p(
            text, tag("strong", most), ". A study that costs more than that is not worth it for this one decision."
        )
    where = join(", for ", facts.place(top), ".")
    if facts.swept:
        return p(text, tag("strong", most), where, " That is where it would be worth most.")
    # Errors of cases may all point one way, so that of their mean is at most their mean error.
    rows = np.argsort(evpi)[spaced(facts.size, 9)]
    facts.load(rows)
    mean = rounded(evpi.mean(), float(np.mean([facts.errors(row).evpi for row in rows])))
    return p(text, tag("strong", mean), f" a case on average. It would be worth most, {most}", where)
