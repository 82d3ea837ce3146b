"""The report's section on the cases that go to a person, and why."""

import numpy as np

from bayes_decisions.decision.reject import REASONS, capacity
from bayes_decisions.plots.wording import as_typed, counted, portion
from bayes_decisions.report.facts import Facts
from bayes_decisions.report.markup import Html, bullets, folded, join, p, table, tag

_NAMES = {
    "infeasible": "No safe action",
    "flagged": "Flagged",
    "threshold": "Unclear case",
    "min_prob_best": "Unsure choice",
    "cost": "Cheaper to refer",
    "fee": "Worth the fee",
    "max_risk": "Too risky",
}
_OPEN = 10


def reason(facts: Facts, rule: str) -> str:
    """Why a rule refers a case, as a sentence."""
    reject = facts.result.reject
    if rule == "infeasible":
        return "No action keeps the chance of a very bad result within the limit that was set."
    if rule == "flagged":
        return "The case was marked beforehand for a person to look at."
    assert reject is not None
    if rule == "fee":
        return "Finding out the truth would save more than the fee."
    if rule == "cost":
        assert facts.cost is not None
        low, high = as_typed(facts.cost.min()), as_typed(facts.cost.max())
        cost = low if low == high else f"{low} to {high}, depending on the case"
        return f"A referral is taken to cost {cost}, which is better than can be expected of any action."
    if rule == "max_risk":
        limit = as_typed(facts.record.as_given(reject.max_risk))
        return (
            f"Even the best action has an expected {facts.word} {'above' if facts.word == 'loss' else 'below'} {limit}."
        )
    level = f"{100 * getattr(reject, rule):.6g}%"
    if rule == "threshold":
        return f"None of the possible situations has a chance of {level} or more."
    return f"The chance that the leading action really is the best is under {level}."


def referrals(facts: Facts) -> Html:
    """How many cases are referred, by which rules, and which."""
    reject, referred = facts.result.reject, np.flatnonzero(facts.rejected)
    rules = [rule for rule in REASONS[2:] if getattr(reject, rule, None) is not None]
    rules = ["infeasible"] * ("prob_exceed" in facts.record.fields) + rules
    if not rules:
        return p("None. No rule for passing a case to a person was set.")
    noun = facts.noun
    if facts.size == 1:
        lead = "This case is referred." if len(referred) else "This case is not referred."
    else:
        verb = "is" if len(referred) == 1 else "are"
        lead = (
            f"{len(referred):,} of {counted(facts.size, noun)} ({portion(len(referred), facts.size)}) {verb} referred."
        )
    lead += " A combination is one case at one of the values tried." * facts.swept
    items = [
        join(
            tag("strong", _NAMES[rule]),
            f" ({counted(int((facts.reasons[referred] == rule).sum()), noun)}). ",
            reason(facts, rule),
        )
        for rule in rules
    ]
    order = " Each counts under the first that it meets." * (len(rules) > 1)
    return join(
        p(lead, f" A case is referred when {'any of these holds' if len(rules) > 1 else 'this holds'}.", order),
        bullets(items),
        _listed(facts, referred) if len(referred) and facts.size > 1 else "",
        _capacity(facts, noun),
    )


def _capacity(facts: Facts, noun: str) -> Html:
    reject = facts.result.reject
    places = None if reject is None else capacity(reject, facts.n_cases)
    if places is None:
        return join()
    text = f"There is room for {counted(places, 'referral')}, for flagged cases first, then for the riskiest."
    if not (over := np.flatnonzero((facts.reasons != "") & ~facts.rejected)).size:
        return p(text)
    left = tag("strong", f"{counted(len(over), noun)} met a rule but found no room,")
    return join(
        p(text, " ", left, " and got the best action instead."), folded("Show those without room", _table(facts, over))
    )


def _listed(facts: Facts, rows: np.ndarray) -> Html:
    listed = _table(facts, rows)
    return folded("Show the referred cases", listed) if min(len(rows), facts.max_rows) > _OPEN else listed


def _table(facts: Facts, rows: np.ndarray) -> Html:
    shown = rows[np.argsort(-facts.risk[rows, facts.best[rows]], kind="stable")][: facts.max_rows]
    facts.load(shown)
    body = [
        [facts.case(row), _NAMES[facts.reasons[row]], facts.best_action(row), facts.cell(facts.estimate(row))]
        for row in shown
    ]
    more = f"These are the {len(shown):,} of {len(rows):,} with the worst expected {facts.word}."
    listed = table([facts.case_head, "Why", "Best action", facts.risk_head], body, numbers=(3,))
    return join(p(more, " The analyst can give you the full list.") if len(shown) < len(rows) else "", listed)
