"""The report's section on what would change an Optimum."""

from dataclasses import replace

import numpy as np

from bayes_decisions.decision.action_losses import FormulaLosses
from bayes_decisions.decision.blocks import Block
from bayes_decisions.decision.losses import draw_weights
from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.inputs.weights import average
from bayes_decisions.losses.functions import Minkowski
from bayes_decisions.plots.picking import CaseDraws, one_case
from bayes_decisions.plots.risk_curves import actions_to_try, amount_place, in_one_case
from bayes_decisions.plots.wording import as_typed, counted, rounded
from bayes_decisions.report.facts import Facts
from bayes_decisions.report.markup import Html, join, note, p, table, tag
from bayes_decisions.report.precision import series_error

#: The parameters of the built-in losses that are costs, by what they mean.
_COSTS = {"under": "Cost of a unit too few", "over": "Cost of a unit too many", "a": "Lopsidedness, a"}


def alternatives(facts: Facts) -> Html:
    """What other amounts would cost, and what other costs would make best. Of many cases, in the first."""
    optimum = facts.result
    assert isinstance(optimum, Optimum)
    parts = [_on_bound(facts)]
    acted = np.flatnonzero(~facts.rejected)
    for row in range(facts.size) if facts.few else [int(acted[0]) if len(acted) else 0]:
        case = one_case(optimum, row)
        if facts.size > 1:
            parts.append(tag("h3", "" if facts.few else "An example: ", facts.place(row)))
        parts += [_other_amounts(facts, optimum, case, row), _other_costs(facts, optimum, case)]
    return join(parts)


def _on_bound(facts: Facts) -> Html:
    if not (count := int(facts.every.flat("at_bound").sum())):
        return join()
    where = f"In {counted(count)}, the" if facts.size > 1 else "The"
    return p(f"{where} recommendation is the lowest or highest amount allowed. Wider limits could change it.")


def _other_amounts(facts: Facts, optimum: Optimum, case: CaseDraws, row: int) -> Html:
    if isinstance(given := optimum._problem.given, Minkowski) and not np.any(given.q) and facts.risk[row, 0] > 0.99:
        return p("Any amount is all but sure to miss. This one is where the outcomes lie closest together.")
    best, reach = float(facts.value("best", row)), actions_to_try(optimum, case, row, 2)
    step = np.ptp(reach) / 20
    if not step:
        return p("Only one amount was allowed.")
    step = max(float(f"{step:.0e}"), 1.0 if optimum.integer else 0)
    others = (np.round(best / step) + np.array([-4, -2, -1, 1, 2, 4])) * step
    others = others[(facts.value("lower_bound", row) <= others) & (others <= facts.value("upper_bound", row))]
    others = others[~np.isclose(others, facts.rounded_best(row), rtol=0, atol=step / 100)]
    problem = in_one_case(optimum, case, np.append(others, best))
    block = Block(problem.cases, case.block.window)
    found, weights = problem.losses.evaluate(block, draw_weights(block), optimum.criterion), case.weights()
    terms = (found.losses if found.terms is None else found.terms)[case.row]
    extra = terms[:-1] - terms[-1]
    errors = series_error(extra, weights, problem.cases.layout)
    texts = [rounded(value, error) for value, error in zip(average(extra, weights), errors, strict=True)]
    if found.prob_exceed is not None:
        breaks = found.prob_exceed[case.row, :-1] > getattr(optimum.criterion, "level", 1)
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


def _other_costs(facts: Facts, optimum: Optimum, case: CaseDraws) -> Html:
    """The optimum with each cost of a built-in loss halved, and doubled."""
    losses, cases = optimum._problem.losses, case.block.cases
    if not isinstance(losses, FormulaLosses):
        return join()
    body = []
    for key, array in losses.arrays.items():
        if key in _COSTS:
            problems = [
                replace(optimum._problem, cases=cases.adding(**{array: cases.arrays[array] * f})) for f in (0.5, 2)
            ]
            found = [optimum._search(problem) for problem in problems]
            ends = [[float(part[name].to_numpy().flat[case.row]) for name in ("best", "choice_mcse")] for part in found]
            body.append([_COSTS[key], *(as_typed(round(best, -amount_place(best, error))) for best, error in ends)])
    if not body:
        return join()
    return join(
        p("With other costs, the best amount would be:"),
        table(["If this were", "Halved", "Doubled"], body, numbers=(1, 2)),
    )
