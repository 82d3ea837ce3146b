"""The report's section on the loss that the recommendation rests on."""

import inspect
import itertools
import textwrap
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.case_arrays import map_arrays
from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.names import ACTION
from bayes_decisions.losses.criteria import ChanceConstraint, CVaR, Entropic
from bayes_decisions.losses.function.recorded import RecordedLosses
from bayes_decisions.losses.loss_functions import Linex, LossFunction, Minkowski, Pinball, parameters_of
from bayes_decisions.losses.loss_matrix import LossMatrix, parts_of
from bayes_decisions.plots.case_draws import outcome_quantiles, single_cases
from bayes_decisions.plots.other_amounts import at_amounts
from bayes_decisions.plots.wording import as_typed, counted, last_place, rounded, shortened
from bayes_decisions.report.facts import Facts
from bayes_decisions.report.markup import Html, bullets, folded, join, name, note, p, quoted, table, tag

#: Rows and columns of a table of losses.
_MOST = 30
#: Characters of a function's source.
_SOURCE = 4000
_POWERS = {
    0: "Any miss costs 1, however small, and a hit costs nothing. That favours the most likely outcome.",
    1: "The loss is the size of the miss, too high or too low. That favours the middle outcome.",
    2: "The loss is the square of the miss, so a miss twice as large costs four times as much. That favours the "
    "average outcome.",
}


def assumptions(facts: Facts) -> Html:
    """The loss in whatever form it was given, the actions ruled out, and the attitude to risk."""
    given = facts.problem.given.loss
    if isinstance(given, LossMatrix):
        body = _matrix(facts, given)
    elif isinstance(given, Minkowski | Pinball | Linex):
        body = _built_in(facts, given)
    elif given is None:
        shown = [name(action) for action in facts.actions[:_MOST]]
        more = [f"and {len(facts.actions) - _MOST:,} more"] * (len(facts.actions) > _MOST)
        text = f"The analyst worked out each action's {facts.word} beforehand; what it is made of is not on this page."
        body = join(p(text, " The actions compared are:"), bullets(shown + more))
    else:
        body = _function(facts, given)
    ruled_out = int(np.isnan(facts.risk).any(axis=1).sum())
    where = f" in {counted(ruled_out, facts.noun)}" * (facts.size > 1)
    return join(
        p(
            f"A {facts.word} says how {'bad' if facts.word == 'loss' else 'good'} a result is: ",
            f"{facts.better} is better. It is a judgement, not something that the data show. ",
            "If you disagree with it, the recommendation may not be right for you.",
        ),
        body,
        p(f"Some actions were not allowed{where}.") if ruled_out else "",
        _limits(facts),
        _attitude(facts),
    )


def _matrix(facts: Facts, matrix: LossMatrix) -> Html:
    layout = facts.problem.layout
    columns = [matrix.actions.index(action) for action in facts.actions[:_MOST]]
    cells = [
        [parts_of(matrix).cells.get((i, j), parts_of(matrix).table[i, j]) for j in columns]
        for i in range(min(len(matrix.states), _MOST))
    ]
    texts = [[_values(cell, layout.sample_dims) for cell in row] for row in cells]
    states, actions = [name(state) for state in matrix.states[:_MOST]], [name(a) for a in facts.actions[:_MOST]]
    if len(actions) > max(len(states), 4):
        head = [join("Action", tag("small", "by what is true")), *states]
        body = [[action, *row] for action, row in zip(actions, zip(*texts, strict=True), strict=True)]
    else:
        head = [join("What is true", tag("small", "by action taken")), *actions]
        body = [[state, *row] for state, row in zip(states, texts, strict=True)]
    size = f"{counted(len(matrix.states), 'situation')} and {counted(len(facts.actions), 'action')}"
    cut = max(len(matrix.states), len(facts.actions)) > _MOST
    return join(
        table(head, body, numbers=range(1, len(head))),
        note(f"The table has {size}; at most the first {_MOST} of each are shown.") if cut else "",
    )


def _values(array: xr.DataArray, sample_dims: Any) -> Html:
    """A number that the user gave, or the range over which it varies."""
    low, high = float(array.min()), float(array.max())
    if low == high:
        return join(as_typed(low))
    drawn = [dim for dim in array.dims if dim in sample_dims and (array.min([dim]) != array.max([dim])).any()]
    mean = array.mean([dim for dim in array.dims if dim in sample_dims])
    low, high = float(mean.min()), float(mean.max())
    error = float(array.std(drawn).max()) / np.sqrt(array.size / mean.size) if drawn else 0.0
    ends = [rounded(end, error, spread=high - low) for end in (low, high)]
    how = ["uncertain; its average"] * bool(drawn) + ["varies"] * (low < high)
    return join(ends[0] if low == high else f"{ends[0]} to {ends[1]}", tag("small", " ".join(how)))


def _built_in(facts: Facts, loss: LossFunction) -> Html:
    dims = facts.result.sample_dims
    values = {
        key: setting(xr.DataArray(value) if np.ndim(value) else value, dims)
        for key, value in parameters_of(loss).items()
    }
    if isinstance(loss, Pinball):
        rows = [["Each unit too few", values["under"]], ["Each unit too many", values["over"]]]
        intro = p("The loss depends on how far the amount chosen misses the outcome.")
        return join(intro, table(["Miss", "Loss"], rows, numbers=(1,)))
    if isinstance(loss, Linex):
        steep, mild = ("too high", "too low") if np.all(loss.a > 0) else ("too low", "too high")
        text = "A miss on one side costs ever more steeply, and on the other about in proportion."
        if np.all(loss.a > 0) or np.all(loss.a < 0):
            text = f"An amount that is {steep} costs ever more steeply. One that is {mild} costs about in proportion."
        formula = " The loss is exp(a × e) − a × e − 1, where e is the amount less the outcome."
        return join(p(text, formula), table(["Setting", "Value"], [["Lopsidedness, a", values["a"]]], numbers=(1,)))
    q = parameters_of(loss)["q"]
    if np.ndim(q) == 0 and q in _POWERS:
        return p(_POWERS[q])
    text = "The loss is the size of the miss, too high or too low, raised to a power."
    return join(p(text), table(["Setting", "Value"], [["Power", values["q"]]], numbers=(1,)))


def _limits(facts: Facts) -> Html:
    """The amounts that an Optimum was chosen from."""
    if not isinstance(facts.result, Optimum):
        return join()
    limits = ["a whole number"] * facts.result.integer
    for words, bound in (("at least", facts.result.lower_bound), ("at most", facts.result.upper_bound)):
        low, high = float(bound.min()), float(bound.max())
        if low != high:
            limits.append(f"{words} a limit that depends on the case")
        elif np.isfinite(low):
            limits.append(f"{words} {as_typed(low)}")
    listed = " and ".join(filter(None, [", ".join(limits[:-1]), *limits[-1:]]))
    return p(f"The amount had to be {listed}.") if limits else join()


def _function(facts: Facts, function: Any) -> Html:
    losses = facts.problem.losses
    called = getattr(function, "__name__", "")
    named = join(", ", quoted(called)) if called.isidentifier() else ""
    summary = (inspect.getdoc(function) or "").split("\n\n")[0] if inspect.isroutine(function) else ""
    described = (
        join(" The analyst describes it so: “", shortened(" ".join(summary.split()), 600), "”") if summary else ""
    )
    parts = [p(f"The {facts.word} is worked out from the outcome and the action by a formula", named, ".", described)]
    parts += [_arguments(facts), _examples(facts) if isinstance(losses, RecordedLosses) and losses.number else ""]
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):
        return join(parts)
    return join(parts, folded("Show the formula as code", tag("pre", shortened(source, _SOURCE))))


def _arguments(facts: Facts) -> Html:
    given = facts.record.description.loss_args
    rows = [[name(key), setting(value, ())] for key, value in list(given.items())[:_MOST]]
    return table(["Setting of the formula", "Value"], rows, numbers=(1,)) if rows else join()


def setting(value: Any, sample_dims: Any = ()) -> Html:
    """An argument of a loss: a number, a range of them, or text."""
    if isinstance(value, xr.DataArray):
        return _values(value, sample_dims) if value.dtype.kind in "iuf" else join("varies")
    if isinstance(value, int | float | np.number) and not isinstance(value, bool):
        return join(as_typed(float(value)))
    return name(value if isinstance(value, str | bool | list | dict | tuple) else type(value).__name__)


def _examples(facts: Facts) -> Html:
    """The first case's losses at a low, a middling and a high outcome, where the outcome alone settles them."""
    case = single_cases(facts.result, [0], "write_report")[0]
    if ACTION in case.losses.number.dims:
        return join()
    found = np.unique(outcome_quantiles(case, case.losses.number, [0.1, 0.5, 0.9]))
    outcomes = [round(float(value), -last_place(value, spread=min(np.ptp(found), abs(value)))) for value in found]
    try:
        columns = [facts.record.as_given(_losses_at(facts, case, outcome)) for outcome in outcomes]
    except InputError:  # A rounded outcome can lie just outside what the function accepts.
        return join()
    if np.isnan(columns).any():
        return join()
    labels = [name(action) for action in facts.actions[:_MOST]] if facts.finite else [facts.best_action(0)]
    body = [
        [label, *(rounded(column[i], spread=abs(column[i]) / 100) for column in columns)]
        for i, label in enumerate(labels)
        if not np.isnan(facts.risk[0, i])
    ]
    where = join(" for ", facts.place(0)) if facts.size > 1 else ""
    intro = p(f"For example, this is the {facts.word}", where, " at some likely outcomes:")
    return join(
        intro, table(["Action", *(f"Outcome {as_typed(value)}" for value in outcomes)], body, numbers=range(1, 4))
    )


def _losses_at(facts: Facts, case: Any, outcome: float) -> np.ndarray:
    """The first actions' losses in one case at an `outcome`; NaN where they depend on other draws."""
    case, name = case if facts.finite else at_amounts(case, [facts.rounded_best(0)]), case.losses.number.name
    case = map_arrays(case, lambda a: a.holding(np.full(a.variable.shape, outcome)) if a.name == name else a)
    atoms = itertools.islice(case.load().atoms(), _MOST)
    return np.array([each.loss.flat[0] if np.allclose(each.loss, each.loss.flat[0]) else np.nan for each in atoms])


def _attitude(facts: Facts) -> Html:
    criterion, word = facts.result.criterion, facts.word
    if isinstance(criterion, CVaR):
        text = (
            f"Actions are compared by their average {word} in the worst {100 * (1 - criterion.level):.6g}% of what "
            f"may happen. This page calls that the risk-adjusted {word}."
        )
    elif isinstance(criterion, Entropic) and criterion.k:
        text = (
            f"{'Bad' if criterion.k > 0 else 'Good'} results count for more than their size alone says. Actions are "
            f"compared by the sure {word} that would be just as welcome as their uncertain one (exponential utility "
            f"with k = {as_typed(criterion.k)}). This page calls that the risk-adjusted {word}."
        )
    elif isinstance(criterion, ChanceConstraint):
        beyond = f"{'above' if word == 'loss' else 'below'} {as_typed(facts.record.as_given(criterion.limit))}"
        text = (
            f"An action is ruled out if its chance of a {word} {beyond} is more than {100 * criterion.level:.6g}%. "
            f"Of the rest, the one with the best expected {word} is taken."
        )
    else:
        return join()
    return p(tag("strong", "Attitude to risk. "), text)
