"""The block kernel of `optimize`: from the draws of some cases to their best actions."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from bayes_decisions.compute.threads import one_blas_thread
from bayes_decisions.decision.action_losses import ActionLosses, FormulaLosses, finer_block, finite_outcomes
from bayes_decisions.decision.assessing import Rules
from bayes_decisions.decision.blocks import BLOCK_VALUES, Block, Job, Output
from bayes_decisions.decision.probing import check_reach
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.running import run
from bayes_decisions.decision.search.built_in import HINTS, Estimate, Task, solve
from bayes_decisions.decision.search.convex import beyond_nodes
from bayes_decisions.decision.search.nodes import POOLED
from bayes_decisions.decision.search.objective import CALL_VALUES, Objective
from bayes_decisions.decision.search.sample import Sample, Weighting
from bayes_decisions.decision.search.scanning import Effort, Found, Range, minimise
from bayes_decisions.decision.search.shortcuts import LONG, Shortcuts, beside_outcomes
from bayes_decisions.decision.search.smoothing import smoothed, smoothed_pool
from bayes_decisions.decision.search.stability import choice_error
from bayes_decisions.decision.search.trials import NeedsDraws, Trials
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import first_bad
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.losses.criteria import ChanceConstraint, Criterion
from bayes_decisions.losses.functions import Linex

#: The arrays of the bounds.
LOW, HIGH = "lower_bound", "upper_bound"
#: Where in the range a function is first tried: at no round number, and in a different place for each case.
EXAMPLES = np.array([0.381966, 0.723607])
#: Up to this many outcomes in all, a search costs so little that it can be lavish.
_SMALL = 2**17
#: Bounds that are at most this far apart have every whole number between them tried.
_EVERY = 2000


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
    thorough = losses.nodes != "continuous" and math.prod(layout.shape(layout.case_dims)) * width <= _SMALL
    width = max(width, POOLED * min(layout.n_draws, 12)) if losses.nodes == "continuous" else width
    kernel = Search(losses=losses, criterion=rules.criterion, integer=rules.integer, grid=rules.grid, thorough=thorough)
    # The user's function gets larger blocks, over which xarray's cost for each call spreads.
    width = max(width if losses.threaded else width * BLOCK_VALUES // CALL_VALUES, 8 * rules.grid)
    return run(Job(kernel, kernel.outputs(), width, losses.threaded), problem.cases)


@dataclass(frozen=True, kw_only=True)
class Search:
    """Finds the best action of each case. `thorough` spends more trials, where the whole problem is small."""

    losses: ActionLosses | FormulaLosses
    criterion: Criterion | None
    integer: bool
    grid: int
    thorough: bool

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
        sample = _sample(block, "draws", Weighting.of(block, losses.nodes), losses.nodes)
        parameters = losses.parameters(block)
        if losses.formula is Linex and losses.nodes in ("continuous", "discrete"):
            _check_tails(sample, parameters[0], block)
        return solve(Task(losses.formula, parameters, sample, span, self.criterion, self.grid, self.thorough, block))

    def _custom(self, losses: ActionLosses, block: Block, span: Range) -> Estimate:
        examples = span.nearest(span.low[:, None] + (span.high - span.low)[:, None] * EXAMPLES)
        trials, weighting = Trials(losses, block, examples), Weighting.of(block, losses.nodes)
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

    def _on_draws(self, trials: Trials, weighting: Weighting, span: Range, hints: np.ndarray | None = None) -> Estimate:
        objective = Objective(trials.on_draws(), weighting, self.criterion)
        found = smoothed(objective, minimise(objective, span, Effort.of(self.grid, self.thorough), hints), span)
        return found.best, choice_error(
            objective, found, span, spread=None if hints is None else np.ptp(hints, axis=-1)
        )

    def _on_sample(self, trials: Trials, weighting: Weighting, sample: Sample, span: Range) -> Estimate:
        # A chance constraint is judged on the very outcomes on which the result reports it.
        exact = isinstance(self.criterion, ChanceConstraint) and sample.weighting.continuous
        if not exact and trials.takes_pools(sample.flat):
            with contextlib.suppress(NeedsDraws):
                return self._pooled(trials, weighting, sample, span)
        return self._on_draws(trials, weighting, span, sample.pool.quantiles(HINTS))

    def _pooled(self, trials: Trials, weighting: Weighting, sample: Sample, span: Range) -> Estimate:
        found = self._on_pool(trials, sample, span)
        if sample.weighting.continuous and weighting.draws > 1:
            batches = sample.batched()
            on_draws = Objective(trials.on_batches(batches.values), batches.weighting, self.criterion)
        else:
            loss = trials.on_draws() if trials.bare is None else trials.on_batches(sample.values)
            on_draws = Objective(loss, weighting, self.criterion)
        return found.best, choice_error(
            on_draws, found, span, weighting.draws, np.ptp(sample.pool.quantiles(HINTS), axis=-1)
        )

    def _on_pool(self, trials: Trials, sample: Sample, span: Range) -> Found:
        pool = sample.pool
        objective = trials.objective(pool, self.criterion)
        long = not (self.thorough or self.criterion or sample.discrete) and pool.values.shape[-1] >= LONG
        helper = Shortcuts(pool, objective, trials.objective, trials.between) if long else None
        hints = pool.quantiles(HINTS)
        if helper is not None:
            # Where the grid already resolves the outcomes, hints would only narrow the dip that is searched in full.
            resolved = 8 * (span.high - span.low) / self.grid < hints[:, 8] - hints[:, 4]
            hints = np.where(resolved[:, None], span.low[:, None], hints)
        if span.integer and (few := span.high - span.low <= _EVERY).any():
            steps = np.arange((span.high - span.low)[few].max() + 1)
            hints = np.concatenate([hints, span.low[:, None] + few[:, None] * steps], axis=-1)
        found = minimise(objective, span, Effort.of(self.grid, self.thorough), hints, helper)
        if pool.continuous:
            return smoothed_pool(partial(trials.objective, criterion=self.criterion), pool, found, span)
        return beside_outcomes(objective, pool, found, span) if self.thorough and not span.integer else found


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
    return Sample(values if values.shape == shape else np.broadcast_to(values, shape).copy(), weighting, discrete)


def _one_outcome(losses: ActionLosses, block: Block, weighting: Weighting) -> Sample | None:
    """The outcomes, if each is one number."""
    name, *others = losses.variables.values()
    if others or losses.outcome_dims or block.cases.arrays[name].dtype.kind not in "biuf":
        return None
    return _sample(block, name, weighting, losses.nodes)
