"""The block kernel: from each draw's losses to every field of a decision, in one visit."""

from dataclasses import dataclass

import numpy as np

from bayes_decisions.decision.blocks import Block, Cases, Output
from bayes_decisions.decision.function_losses import FunctionLosses
from bayes_decisions.decision.losses import ROUNDING, Evaluation, Losses, allowed_actions, draw_weights, pick
from bayes_decisions.decision.margins import Comparison, chain_sums, margins
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.probing import check_reach
from bayes_decisions.decision.reject import REASONS
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite
from bayes_decisions.inputs.names import ACTION, CI_BOUND, STATE
from bayes_decisions.inputs.weights import average
from bayes_decisions.losses.criteria import ChanceConstraint, Criterion
from bayes_decisions.stats.intervals import Interval

Fields = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The kernel of `decide`. `votes` says whether the draws differ by parameters alone, and so may vote."""

    losses: Losses
    interval: Interval
    criterion: Criterion | None
    threshold: float | None
    min_prob_best: float | None
    max_risk: float | None
    votes: bool

    def outputs(self, cases: Cases) -> dict[str, Output]:
        """What a call returns. Beside the decision's own fields:

        ``position`` of the best action and its ``least_risk``; ``reason``, a position in `REASONS`; ``priority``
        for the experts' capacity, with its ``slack``; ``chain_gap``, in standard errors, between chains that
        choose differently; ``shares`` of the states; and each draw's ``total`` if all that fire are rejected.
        """
        numbers = ("least_risk", "evpi", "margin", "margin_mcse", "priority", "slack", "chain_gap")
        outputs = {name: Output() for name in numbers} | {
            "position": Output(dtype=np.intp),
            "reason": Output(dtype=np.int8),
            "risk": Output((ACTION,)),
            "prob_best": Output((ACTION,)),
            "interval": Output((ACTION, CI_BOUND)),
            "total": Output(cases.layout.sample_dims, total=True),
        }
        optional = {
            "score": (self.criterion is not None, (ACTION,)),
            "prob_exceed": (isinstance(self.criterion, ChanceConstraint), (ACTION,)),
            "replicate_noise": (self.losses.nodes in ("random", "continuous"), (ACTION,)),
            "effective_draws": ("log_weights" in cases.arrays, ()),
            "shares": (isinstance(self.losses, MatrixLosses) and self.losses.shares, (STATE,)),
        }
        return outputs | {name: Output(dims) for name, (wanted, dims) in optional.items() if wanted}

    def __call__(self, block: Block) -> Fields:
        if isinstance(self.losses, FunctionLosses):
            check_reach(self.losses, block)
        weights, allowed, cost = draw_weights(block), allowed_actions(block), reject_cost(block)
        found = self.losses.evaluate(block, weights, self.criterion)
        losses, rows = found.losses, np.arange(block.size)
        terms = losses if found.terms is None else found.terms
        by_chain = chain_sums(terms, weights, block)
        score = by_chain.sum(axis=-1)
        risk = score if found.terms is None else average(losses, _each_action(weights))
        if not np.isfinite(score + risk).all():
            raise InputError(f"The {self.losses.name} is too large to average: it overflows. Use larger units.")

        open_score, infeasible = self._open_scores(score, allowed, found)
        slack = found.slack + ROUNDING * abs(score)
        best = _first_best(open_score, slack)
        if found.prob_exceed is not None:
            nearest = found.prob_exceed if allowed is None else np.where(allowed, found.prob_exceed, np.inf)
            best = np.where(infeasible, nearest.argmin(axis=-1), best)
        chosen = pick(losses, best, block, "chosen")
        fields = {"position": best, "risk": risk, "least_risk": risk[rows, best], "slack": slack[rows, best]}
        own = chosen if found.terms is None else pick(terms, best, block, "chosen terms")
        rules = self._comparisons(found, own, chosen, cost)
        fields |= margins(terms, own, by_chain, open_score, best, weights, rules, block)
        fields |= self._votes(found, chosen, risk, best, weights, allowed, block)
        fields |= self._rules(block, fields, found, score[rows, best], infeasible, cost)
        fields["total"] = charge(chosen, fields["reason"] > 0, cost, 0)
        fields |= _extras(found, risk, slack, weights)
        fields["score"] = open_score
        if block.cases.layout.sample_dims:
            fields["interval"] = self.interval.of(losses, _each_action(weights), overwrite=True)
        else:
            fields["interval"] = np.full((*risk.shape, 2), np.nan)
        for name in ("risk", "score", "interval", "prob_best", "prob_exceed", "replicate_noise"):
            if allowed is not None and name in fields:
                fields[name][~allowed] = np.nan
        return fields

    def _open_scores(
        self, score: np.ndarray, allowed: np.ndarray | None, found: Evaluation
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores, infinite for an action that may not be chosen, and the cases in which none may."""
        closed = np.zeros(score.shape, bool) if allowed is None else ~allowed
        if isinstance(self.criterion, ChanceConstraint) and found.prob_exceed is not None:
            closed = closed | (found.prob_exceed > self.criterion.level * (1 + self._precision))
        return np.where(closed, np.inf, score), closed.all(axis=-1)

    def _comparisons(
        self, found: Evaluation, own: np.ndarray, chosen: np.ndarray, cost: np.ndarray | None
    ) -> list[Comparison]:
        """What the reject rules compare, draw by draw."""
        rules: list[Comparison] = [] if cost is None else [(own, cost)]
        if self.max_risk is not None:
            rules.append((chosen, self.max_risk))
        if self.threshold is not None and found.shares is not None and found.probabilities is not None:
            rules.append((found.probabilities[np.arange(len(found.shares)), found.shares.argmax(-1)], self.threshold))
        return rules

    @property
    def _precision(self) -> float:
        """The relative rounding error of a mean probability."""
        return ROUNDING + (self.losses.precision if isinstance(self.losses, MatrixLosses) else 0)

    def _votes(
        self,
        found: Evaluation,
        chosen: np.ndarray,
        risk: np.ndarray,
        best: np.ndarray,
        weights: np.ndarray | None,
        allowed: np.ndarray | None,
        block: Block,
    ) -> Fields:
        """``prob_best`` and ``evpi``: what each draw would choose, and what that would gain."""
        if not self.votes:
            return {"prob_best": np.full(risk.shape, np.nan), "evpi": np.full(len(risk), np.nan)}
        losses = found.losses
        if allowed is not None:
            losses = np.where(allowed[..., None], losses, np.inf)
        least = np.min(losses, axis=1, out=block.buffer("least", chosen.shape))
        spare = np.subtract(chosen, least, out=block.buffer("spare", chosen.shape))
        evpi = spare.sum(axis=-1) / spare.shape[-1] if weights is None else np.vecdot(spare, weights)
        np.abs(least, out=spare)
        spare *= ROUNDING
        least += spare
        if isinstance(found.slack, np.ndarray):
            least += np.broadcast_to(found.slack, risk.shape)[np.arange(len(best)), best, None]
        wins = np.less_equal(losses, least[:, None], out=block.buffer("wins", losses.shape, bool))
        counts = np.bitwise_count(np.packbits(wins, axis=-1)).sum(axis=-1)
        size = losses.shape[-1]
        if weights is None and counts.sum() == len(counts) * size:
            return {"prob_best": counts / size, "evpi": evpi}
        np.divide(1 / size if weights is None else weights, np.sum(wins, axis=1, out=spare), out=spare)
        return {"prob_best": np.einsum("cas,cs->ca", wins, spare).clip(max=1), "evpi": evpi}

    def _rules(
        self,
        block: Block,
        fields: Fields,
        found: Evaluation,
        least: np.ndarray,
        infeasible: np.ndarray,
        cost: np.ndarray | None,
    ) -> Fields:
        """The first rule that fires in each case, and its priority for the experts."""
        fired = {"infeasible": infeasible}
        if "flagged" in block:
            fired["flagged"] = block.take("flagged", dtype=bool)[:, 0]
        if self.threshold is not None and found.shares is not None:
            fired["threshold"] = found.shares.max(axis=-1) < self.threshold * (1 - self._precision)
        if self.min_prob_best is not None:
            share = fields["prob_best"][np.arange(block.size), fields["position"]]
            fired["min_prob_best"] = share < self.min_prob_best * (1 - ROUNDING)
        if cost is not None:
            fired["cost"] = cost < least - fields["slack"]
        if self.max_risk is not None:
            fired["max_risk"] = self.max_risk < fields["least_risk"] - fields["slack"]
        reason = np.zeros(block.size, np.int8)
        for name, where in reversed(fired.items()):
            reason = np.where(where, REASONS.index(name), reason)
        return {"reason": reason, "priority": least if cost is None else least - cost}


def reject_cost(block: Block) -> np.ndarray | None:
    """The cost of rejecting each case, if there is one."""
    if "cost" not in block:
        return None
    cost = block.take("cost")[:, 0]
    if not np.isfinite(cost).all():
        check_finite(block.labelled("cost"), "Reject's cost", block.layout.offsets)
    return np.broadcast_to(cost, block.size)


def chosen_losses(losses: Losses, free: float, block: Block) -> np.ndarray:
    """Each draw's loss (case, draw) under the arrays ``"position"`` and ``"rejected"``, as `charge` gives it."""
    values = losses.evaluate(block, draw_weights(block)).losses
    best, rejected = (block.take(name, dtype=np.intp)[:, 0] for name in ("position", "rejected"))
    return charge(pick(values, best, block, "chosen"), rejected > 0, reject_cost(block), free)


def charge(chosen: np.ndarray, rejected: np.ndarray, cost: np.ndarray | None, free: float) -> np.ndarray:
    """Overwrite the losses of the rejected cases with their cost, or with `free` where there is none."""
    chosen[rejected] = free if cost is None else cost[rejected, None]
    return chosen


def _each_action(weights: np.ndarray | None) -> np.ndarray | None:
    return None if weights is None else weights[:, None]


def _first_best(score: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """The first action whose score is the least, but for rounding."""
    least = np.arange(len(score)), score.argmin(axis=-1), None
    return (score <= score[least] + np.maximum(slack, slack[least])).argmax(axis=-1)


def _extras(found: Evaluation, risk: np.ndarray, slack: np.ndarray, weights: np.ndarray | None) -> Fields:
    """The fields that only some problems have."""
    fields = {}
    if weights is not None:
        fields["effective_draws"] = np.broadcast_to(1 / np.vecdot(weights, weights), len(risk))
    if found.shares is not None:
        fields["shares"] = np.broadcast_to(found.shares, (len(risk), found.shares.shape[-1]))
    if found.prob_exceed is not None:
        fields["prob_exceed"] = found.prob_exceed
    if found.noise is not None:
        squares = (found.losses - risk[..., None]) ** 2
        variance = squares.mean(axis=-1) if weights is None else np.vecdot(squares, weights[:, None])
        # An interval of next to no width is not worth a remark, whatever it is made of.
        floor = np.maximum((1e-4 * risk) ** 2, slack**2) + np.finfo(float).tiny
        fields["replicate_noise"] = (found.noise / np.maximum(variance, floor)).clip(max=1)
    return fields
