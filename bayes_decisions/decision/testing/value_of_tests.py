"""From tests on offer to further columns of the loss matrix.

Once the rule for its results is fixed, a test is an action like any other: in each state and draw its loss is its cost
and the mean loss of what follows. So everything that works on a decision works on one with tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.compute.runner import Output
from bayes_decisions.decision.fields import Fields
from bayes_decisions.decision.problem import LossDraws, Problem
from bayes_decisions.decision.testing.backward_induction import (
    Lattice,
    best_strategy,
    build_lattice,
    count_situations,
    expected_moves,
)
from bayes_decisions.decision.testing.offers import Offer
from bayes_decisions.decision.testing.one_step import best_rule
from bayes_decisions.decision.testing.rule_words import node_words, tree_words
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.labels import label_array
from bayes_decisions.inputs.names import ACTION, STATE, TEST
from bayes_decisions.losses.matrix import MatrixLosses

#: The most results of all situations together, and the most chances of situations over all cases, states and draws.
_MOST_BRANCHES, _MOST_CHANCES = 5e6, 1e11

Arrays = dict[str, np.ndarray]


def with_tests(problem: Problem, offers: Sequence[Offer], steps: int) -> tuple[Problem, Fields]:
    """The problem with the tests among its actions, and the fields about them."""
    layout, losses, names = problem.layout, problem.losses, [offer.name for offer in offers]
    assert isinstance(losses, MatrixLosses)
    arrays = {
        f"{key}_{j}": variable
        for j, offer in enumerate(offers)
        for key in ("cost", "open", "likelihood", "values")
        if (variable := getattr(offer, key)) is not None
    }
    varying = [*arrays.values(), losses.table, *losses.cells.values()]
    drawn = layout.sample_dims if any(set(array.dims) & set(layout.sample_dims) for array in varying) else ()
    if drawn:
        problem.check_fits(len(offers) * layout.sizes[STATE])
    lattice, moves = _lattice(problem, offers, steps), len(problem.actions) + len(offers)
    widest = max(moves + 2, *(offer.likelihood.shape[-1] for offer in offers))
    width = max(layout.sizes[STATE] * layout.n_draws * widest, moves * (lattice.size if lattice else 0))
    outputs = {name: Output((TEST,)) for name in ("test_value", "test_value_error", "test_cost")}
    outputs |= {"test_rule": Output((TEST,), object), "column": Output((TEST, STATE, *drawn))}
    brief = [_Test(offer.name, offer.results, offer.nodes) for offer in offers]
    kernel = _Valuation(problem.actions, brief, lattice, bool(drawn))
    found = problem.run(kernel, outputs, arrays, sizes={TEST: len(offers)}, width=width)
    columns = found.pop("column").variable
    fields = {name: field.assign_coords({TEST: label_array(names)}) for name, field in found.items()}
    return _extended(problem, losses, offers, columns), fields


def _lattice(problem: Problem, offers: Sequence[Offer], steps: int) -> Lattice | None:
    """The situations that the tests with a table lead to. Too many are refused before any is built."""
    if not (tables := [offer for offer in offers if offer.nodes is None]):
        return None
    layout, results = problem.layout, [len(offer.results) for offer in tables]
    times = [min(offer.times, steps) for offer in tables]
    steps = min(steps, sum(times))
    size = count_situations(results, times, steps) if steps <= 10**4 else np.inf
    uncertain = any(set(offer.likelihood.dims) & set(layout.sample_dims) for offer in tables)
    cases, draws = layout.count(layout.case_dims), layout.n_draws if uncertain else 1
    if not size * sum(results) <= _MOST_BRANCHES or size * cases * layout.sizes[STATE] * draws > _MOST_CHANCES:
        count = f"{size:,.0f}" if size < 1e15 else f"{size:.2g}" if np.isfinite(size) else "too many"
        raise InputError(
            f"The problem is too large to solve: {steps:,} steps of these tests lead to {count} different sets of "
            f"results, each to be valued for {cases:,} case{'s' * (cases > 1)}"
            f"{f' and {draws:,} draws' * uncertain}. Lower steps= or times=, or merge results that mean much the same.",
            argument="steps",
        )
    return build_lattice(results, times, steps)


def _extended(problem: Problem, losses: MatrixLosses, offers: Sequence[Offer], columns: xr.Variable) -> Problem:
    count, actions = len(problem.actions), (*problem.actions, *(offer.name for offer in offers))
    cells = {
        (count + j, k): CaseArray(f"The loss of the test {offer.name!r} in state number {k}", part)
        for j, offer in enumerate(offers)
        for k in range(columns.sizes[STATE])
        for part in [losses.sign * columns.isel({TEST: j, STATE: k})]
    }
    table = losses.table.variable.astype(float).pad({ACTION: (0, len(offers))}, constant_values=0)
    allowed = None
    if problem.allowed is not None or any(offer.open.ndim or not offer.open for offer in offers):
        own = xr.Variable((), True) if problem.allowed is None else problem.allowed.variable
        cases = {dim: size for part in (own, *(o.open for o in offers)) for dim, size in part.sizes.items()}
        cases.pop(ACTION, None)
        parts = [own.set_dims({**cases, ACTION: count}), *(o.open.set_dims({**cases, ACTION: 1}) for o in offers)]
        allowed = CaseArray("allowed", xr.Variable.concat(parts, ACTION))
    return replace(
        problem,
        layout=problem.layout.with_dim(ACTION, label_array(actions)),
        losses=replace(losses, table=CaseArray(losses.table.name, table), cells=losses.cells | cells),
        actions=actions,
        allowed=allowed,
    )


@dataclass(frozen=True)
class _Test:
    """An `Offer` without its arrays."""

    name: Any
    results: tuple[Any, ...]
    nodes: str | None


@dataclass(frozen=True)
class _Valuation:
    """The kernel. It gets each test's arrays under their names and the test's number."""

    actions: tuple[Any, ...]
    tests: list[_Test]
    lattice: Lattice | None
    drawn: bool

    def __call__(self, draws: LossDraws, **arrays: np.ndarray) -> Arrays:
        size, count, numbers = draws.size, len(self.actions), range(len(self.tests))
        losses, belief = draws.matrix(), draws.probabilities()[:, 0].clip(0, 1)
        belief = belief * (1 / draws.layout.n_draws if draws.weights is None else draws.weights[:, None])
        belief = np.broadcast_to(belief, (size, belief.shape[1], draws.layout.n_draws))
        acts = np.ones((size, count), bool) if draws.allowed is None else draws.allowed
        is_open = np.stack([arrays[f"open_{j}"] for j in numbers], axis=1)
        costs = [_by_draw(arrays[f"cost_{j}"], 2)[:, None] for j in numbers]

        columns = np.empty((size, len(numbers), belief.shape[1], belief.shape[2] if self.drawn else 1))
        error, words = np.zeros(is_open.shape), np.empty(is_open.shape, object)
        if tables := [j for j in numbers if self.tests[j].nodes is None]:
            assert self.lattice is not None
            charges = _joined([losses, *(costs[j][:, None] for j in tables)])
            likelihood = _joined([_by_draw(arrays[f"likelihood_{j}"], 4).swapaxes(1, 2) for j in tables])
            strategy = best_strategy(self.lattice, belief, charges, np.hstack([acts, is_open[:, tables]]), likelihood)
            moves = [*self.actions, *(self.tests[j].name for j in tables)]
            for first, j in enumerate(tables):
                columns[:, j] = (expected_moves(strategy, first, likelihood) * charges).sum(axis=1)
                words[:, j] = tree_words(strategy, first, moves, [self.tests[other].results for other in tables])
        for j, test in enumerate(self.tests):
            if test.nodes is not None:
                weights = np.exp(_by_draw(arrays[f"likelihood_{j}"], 4), dtype=float)
                if not (np.isfinite(totals := weights.sum(axis=2)).all() and totals.all()):
                    raise InputError(f"The draws of the test {test.name!r} are damaged. Keep all of its nodes.")
                weights = np.broadcast_to(weights, (*weights.shape[:3], belief.shape[2]))
                rule = best_rule(belief, losses, acts, weights, test.nodes)
                columns[:, j], error[:, j] = costs[j] + (rule.chances * losses).sum(axis=1), rule.error
                words[:, j] = node_words(test.name, rule, arrays[f"values_{j}"], test.nodes, self.actions)

        now = np.where(acts, (losses * belief[:, None]).sum(axis=(2, 3)), np.inf).min(axis=1, keepdims=True)
        cost = np.stack([(part * belief).sum(axis=(1, 2)) for part in costs], axis=1)
        value = (now - (columns * belief[:, None]).sum(axis=(2, 3)) + cost).clip(min=0)
        fields = {"test_value": value, "test_value_error": error, "test_cost": cost}
        fields = {name: np.where(is_open, values, np.nan) for name, values in fields.items()}
        return fields | {"test_rule": np.where(is_open, words, ""), "column": columns}


def _by_draw(values: np.ndarray, ndim: int) -> np.ndarray:
    """A kernel's array with a last axis for the draws, and with one row if it is the same in every case."""
    values = values if values.ndim == ndim else values[..., None]
    return values if values.strides[0] else values[:1]


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Arrays (case, any, state, draw) side by side."""
    cases, states, draws = (max(part.shape[axis] for part in parts) for axis in (0, 2, 3))
    return np.concatenate([np.broadcast_to(part, (cases, part.shape[1], states, draws)) for part in parts], axis=1)
