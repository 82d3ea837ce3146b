"""The report's section on what would change an Optimum."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.rules import SearchRules
from bayes_decisions.decision.search.best_actions import search
from bayes_decisions.losses.built_in import BuiltInLosses
from bayes_decisions.losses.loss_functions import Minkowski
from bayes_decisions.plots.case_draws import single_cases
from bayes_decisions.plots.other_amounts import amount_place, amounts_to_try, at_amounts
from bayes_decisions.plots.wording import as_typed, counted, rounded
from bayes_decisions.report.facts import Facts
from bayes_decisions.report.markup import Html, join, note, p, table, tag
from bayes_decisions.report.precision import series_error
from bayes_decisions.stats.averages import average

#: The parameters of the built-in losses that are costs, by what they mean.
_COSTS = {"under": "Cost of a unit too few", "over": "Cost of a unit too many", "a": "Lopsidedness, a"}


def alternatives(facts: Facts) -> Html:
    """What other amounts would cost, and what other costs would make best. Of many cases, in the first."""
    optimum = facts.result
    assert isinstance(optimum, Optimum)
    parts = [_on_bound(facts)]
    acted = np.flatnonzero(~facts.rejected)
    for row in range(facts.size) if facts.few else [int(acted[0]) if len(acted) else 0]:
        case = single_cases(optimum, [row], "write_report")[0]
        if facts.size > 1:
            parts.append(tag("h3", "" if facts.few else "An example: ", facts.place(row)))
        parts += [_other_amounts(facts, optimum, case, row), _other_costs(facts, case, row)]
    return join(parts)


def _on_bound(facts: Facts) -> Html:
    if not (count := int(facts.every.flat("at_bound").sum())):
        return join()
    where = f"In {counted(count)}, the" if facts.size > 1 else "The"
    return p(f"{where} recommendation is the lowest or highest amount allowed. Wider limits could change it.")


def _other_amounts(facts: Facts, optimum: Optimum, case: Problem, row: int) -> Html:
    if (
        isinstance(given := facts.record.description.loss, Minkowski)
        and not np.any(given.q)
        and facts.risk[row, 0] > 0.99
    ):
        return p("Any amount is all but sure to miss. This one is where the outcomes lie closest together.")
    best, reach = float(facts.value("best", row)), amounts_to_try(optimum, case, row, 2)
    step = np.ptp(reach) / 20
    if not step:
        return p("Only one amount was allowed.")
    step = max(float(f"{step:.0e}"), 1.0 if optimum.integer else 0)
    others = (np.round(best / step) + np.array([-4, -2, -1, 1, 2, 4])) * step
    others = others[(facts.value("lower_bound", row) <= others) & (others <= facts.value("upper_bound", row))]
    others = others[~np.isclose(others, facts.rounded_best(row), rtol=0, atol=step / 100)]
    draws = at_amounts(case, np.append(others, best)).load()
    found, weights = draws.evaluate(optimum.criterion), None if draws.weights is None else draws.weights[0]
    terms = found.scored[0]
    extra = terms[:-1] - terms[-1]
    errors = series_error(extra, weights, case.layout)
    texts = [rounded(value, error) for value, error in zip(average(extra, weights), errors, strict=True)]
    if found.prob_exceed is not None:
        breaks = found.prob_exceed[0, :-1] > getattr(optimum.criterion, "level", 1)
        texts = ["breaks the limit too often" if bad else text for bad, text in zip(breaks, texts, strict=True)]
    body = [[as_typed(other), text] for other, text in zip(others, texts, strict=True)]
    body.insert(int((others < best).sum()), [join(tag("strong", facts.amount(row)), " (best)"), "–"])
    intro = p(
        "Another amount may be handier. This is how much worse it would be; where that is little, either will do."
    )
    error = facts.value("choice_mcse", row)
    moves = note(f"Another run of the simulation would move the best amount by about {rounded(error, error / 3)}.")
    return join(
        intro,
        table(["Amount", f"{facts.measure.capitalize()} is worse by"], body, numbers=(1,)),
        moves if error > 0 else "",
    )


def _other_costs(facts: Facts, case: Problem, row: int) -> Html:
    """The optimum with each cost of a built-in loss halved, and doubled."""
    losses, rules = case.losses, facts.record.rules
    assert isinstance(rules, SearchRules)
    if not isinstance(losses, BuiltInLosses):
        return join()
    body = []
    for key, array in losses.parameters.items():
        if key in _COSTS:
            bounds = [xr.Variable((), facts.value(name, row)) for name in ("lower_bound", "upper_bound")]
            changed = [losses.parameters | {key: array.holding(array.variable.data * f)} for f in (0.5, 2)]
            found = [search(replace(case, losses=replace(losses, parameters=new)), rules, *bounds) for new in changed]
            ends = [[part[name].item() for name in ("best", "choice_mcse")] for part in found]
            body.append([_COSTS[key], *(as_typed(round(best, -amount_place(best, error))) for best, error in ends)])
    if not body:
        return join()
    return join(
        p("With other costs, the best amount would be:"),
        table(["If this were", "Halved", "Doubled"], body, numbers=(1, 2)),
    )
