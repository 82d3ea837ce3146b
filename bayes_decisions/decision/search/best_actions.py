"""The best actions of a block of cases: its draws and loss are read into plain arrays, and given to a search."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from bayes_decisions.compute.threads import one_blas_thread
from bayes_decisions.decision.action_losses import ActionLosses, FormulaLosses, finer_block, finite_outcomes
from bayes_decisions.decision.assessing import Rules
from bayes_decisions.decision.blocks import BLOCK_VALUES, Block, Job, Output
from bayes_decisions.decision.losses import draw_weights, replicate_chances
from bayes_decisions.decision.probing import check_reach
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.running import run
from bayes_decisions.decision.search.choice_mcse import Estimate
from bayes_decisions.decision.search.convex import beyond_nodes
from bayes_decisions.decision.search.custom_loss import solve_on_draws, solve_on_pool
from bayes_decisions.decision.search.grid_search import Range
from bayes_decisions.decision.search.interpolation import POOLED
from bayes_decisions.decision.search.objective import CALL_VALUES, Objective
from bayes_decisions.decision.search.point_estimates import Task, solve
from bayes_decisions.decision.search.predictive import FEWEST_NODES, Sample, Weighting
from bayes_decisions.decision.search.trials import NeedsDraws, Trials
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import first_bad
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import REPLICATE
from bayes_decisions.losses.criteria import ChanceConstraint, Criterion
from bayes_decisions.losses.functions import Linex

#: The arrays of the bounds.
LOW, HIGH = "lower_bound", "upper_bound"
#: Where in the range a function is first tried: at no round number, and in a different place for each case.
EXAMPLES = np.array([0.381966, 0.723607])


@dataclass(frozen=True)
class SearchRules(Rules):
    """How to choose and report, with which actions are open and how finely they are scanned."""

    integer: bool = False
    grid: int = 201


def search(problem: Problem, rules: SearchRules) -> dict[str, xr.DataArray]:
    """The fields ``best``, ``choice_mcse`` and ``at_bound``. They are lazy if the problem is."""
    losses, layout = problem.losses, problem.cases.layout
    assert isinstance(losses, ActionLosses | FormulaLosses)
    width = losses.width(problem.cases)
    width = max(width, POOLED * min(layout.n_draws, 12)) if losses.nodes == "continuous" else width
    kernel = Search(losses=losses, criterion=rules.criterion, integer=rules.integer, grid=rules.grid)
    # The user's function gets larger blocks, over which xarray's cost for each call spreads.
    width = max(width if losses.threaded else width * BLOCK_VALUES // CALL_VALUES, 8 * rules.grid)
    return run(Job(kernel, kernel.outputs(), width, losses.threaded), problem.cases)


@dataclass(frozen=True, kw_only=True)
class Search:
    """Finds the best action of each case."""

    losses: ActionLosses | FormulaLosses
    criterion: Criterion | None
    integer: bool
    grid: int

    def outputs(self) -> dict[str, Output]:
        return {"best": Output(), "choice_mcse": Output(), "at_bound": Output(dtype=bool)}

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        low, high = (np.broadcast_to(block.take(name)[:, 0], block.size) for name in (LOW, HIGH))
        finite = isinstance(self.losses, ActionLosses)
        span = open_range(low.reshape(block.shape), high.reshape(block.shape), self.integer, finite, block)
        with one_blas_thread:
            if isinstance(self.losses, FormulaLosses):
                best, error = self._built_in(self.losses, finer_block(block, self.losses.fineness), span)
            else:
                check_reach(self.losses, _corner(block))
                best, error = self._custom(self.losses, finer_block(block, self.losses.fineness), span)
        at_bound = ((best == span.low) | (best == span.high)) & (span.low < span.high)
        return {"best": best, "choice_mcse": error, "at_bound": at_bound}

    def _built_in(self, losses: FormulaLosses, block: Block, span: Range) -> Estimate:
        sample = _sample(block, "draws", weighting_of(block, losses.nodes), losses.nodes)
        parameters = losses.parameters(block)
        if losses.formula is Linex and losses.nodes in ("continuous", "discrete"):
            _check_tails(sample, parameters[0], block)
        return solve(Task(losses.formula, parameters, sample, span, self.criterion, self.grid, block.buffer))

    def _custom(self, losses: ActionLosses, block: Block, span: Range) -> Estimate:
        examples = span.nearest(span.low[:, None] + (span.high - span.low)[:, None] * EXAMPLES)
        trials, weighting = Trials(losses, block, examples), weighting_of(block, losses.nodes)
        if not any(part.start for part in block.window.values()):
            trials.check_separate(span)
        sample = _one_outcome(losses, block, weighting)
        if sample is None:
            return self._on_draws(trials, weighting, span)
        if not sample.weighting.continuous or (ordered := sample.ordered()).all():
            return self._on_sample(trials, weighting, sample, span)
        # Nodes that a transformation has folded or cut off cannot be pooled. Other cases get what they would alone.
        best, error = self._on_draws(trials, weighting, span)
        if ordered.any():
            pooled = self._on_sample(trials, weighting, sample, span)
            return np.where(ordered, pooled[0], best), np.where(ordered, pooled[1], error)
        return best, error

    def _on_draws(self, trials: Trials, weighting: Weighting, span: Range, sample: Sample | None = None) -> Estimate:
        return solve_on_draws(Objective(trials.on_draws(), weighting, self.criterion), span, self.grid, sample)

    def _on_sample(self, trials: Trials, weighting: Weighting, sample: Sample, span: Range) -> Estimate:
        # A chance constraint is judged on the very outcomes on which the result reports it.
        exact = isinstance(self.criterion, ChanceConstraint) and sample.weighting.continuous
        if not exact and trials.takes_pools(sample.flat):
            on_pool = partial(trials.objective, criterion=self.criterion)

            def on_sample(some: Sample) -> Objective:
                as_given = some is sample and trials.bare is None
                loss = trials.on_draws() if as_given else trials.on_batches(some.values)
                return Objective(loss, some.weighting, self.criterion)

            with contextlib.suppress(NeedsDraws):
                return solve_on_pool(on_pool, on_sample, sample, span, self.grid)
        return self._on_draws(trials, weighting, span, sample)


def weighting_of(block: Block, nodes: str | None) -> Weighting:
    """How likely the outcomes of a block are."""
    layout = block.cases.layout
    continuous = nodes == "continuous" and layout.sizes[REPLICATE] >= FEWEST_NODES
    chains = layout.n_chains if layout.sample_dims else 0
    order = layout.by_chain(stored := np.arange(layout.n_draws))
    chance, weights = replicate_chances(block, nodes)[:, 0].copy(), draw_weights(block)
    return Weighting(chance, weights, layout.n_draws, chains, continuous, slice(None) if order is stored else order)


def open_range(low: np.ndarray, high: np.ndarray, integer: bool, finite: bool, where: Block | Layout) -> Range:
    """The open actions between bounds that have the shape of the cases, or an error that names the case."""
    first, last = (np.ceil(low), np.floor(high)) if integer else (low, high)
    faults = {
        "must be numbers": np.isnan(low) | np.isnan(high),
        "are reversed; give them as (low, high)": low > high,
        "must be finite, since the search scans between them": finite & (np.isinf(low) | np.isinf(high)),
        "hold no finite action": (low == np.inf) | (high == -np.inf),
        "hold no whole number, which integer=True needs": first > last,
    }
    for fault, bad in faults.items():
        if bad.any():
            layout = where.layout if isinstance(where, Block) else where
            (start, place), (end, _) = (
                first_bad(layout.label(xr.Variable(layout.case_dims, side)), bad, layout.offsets)
                for side in (low, high)
            )
            raise InputError(f"bounds ({start!r}, {end!r}){place} {fault}.")
    return Range(np.ravel(first), np.ravel(last), integer)


def _check_tails(sample: Sample, a: np.ndarray, block: Block) -> None:
    if (bad := beyond_nodes(sample, a)).any():
        layout = block.layout
        place = first_bad(layout.label(bad.reshape(block.shape), layout.case_dims), bad, layout.offsets)[1]
        raise InputError(
            f"The expected Linex loss{place} rests on outcomes beyond the farthest nodes. It is infinite for a heavy "
            "tail, such as a Student t's or a lognormal's upper one. Use a smaller |a|, or Pinball."
        )


def _corner(block: Block) -> Block:
    """A few of the cases, on which a function that is no loss can be refused before a long search."""
    cut = {dim: slice(span.start, min(span.stop, span.start + 2)) for dim, span in block.window.items()}
    return replace(block, window=cut | {dim: block.window[dim] for dim in block.cases.whole})


def _sample(block: Block, name: str, weighting: Weighting, nodes: str | None) -> Sample:
    values = finite_outcomes(block, name)
    shape = (block.size, weighting.chance.shape[1], weighting.draws)
    discrete = nodes == "discrete" or block.cases.arrays[name].dtype.kind in "biu"
    weighting = replace(weighting, continuous=False) if discrete else weighting
    values = values if values.shape == shape else np.broadcast_to(values, shape).copy()
    return Sample(values, weighting, discrete, listed=nodes == "discrete")


def _one_outcome(losses: ActionLosses, block: Block, weighting: Weighting) -> Sample | None:
    """The outcomes, if each is one number."""
    name, *others = losses.variables.values()
    if others or losses.outcome_dims or block.cases.arrays[name].dtype.kind not in "biuf":
        return None
    return _sample(block, name, weighting, losses.nodes)
