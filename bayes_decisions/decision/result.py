"""The results of the decision stage."""

import functools
from collections.abc import Hashable
from typing import Any, Self, overload

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision import printing, tables
from bayes_decisions.decision.assessing import Fields, Rules, with_choice
from bayes_decisions.decision.blocks import Block, Output
from bayes_decisions.decision.diagnostics import field_doubts, trace_doubts
from bayes_decisions.decision.kernel import chosen_losses
from bayes_decisions.decision.losses import Losses, draw_weights
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.reject import Reject
from bayes_decisions.decision.running import compute
from bayes_decisions.errors import warn
from bayes_decisions.inputs.names import ACTION
from bayes_decisions.inputs.weights import resample
from bayes_decisions.losses.criteria import Criterion


class Field:
    """A read-only DataArray of a result. `needs` says what gives an optional one."""

    def __init__(self, doc: str, needs: str = "") -> None:
        self.__doc__, self.needs = doc, needs

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, result: None, owner: type) -> Self: ...
    @overload
    def __get__(self, result: "Result", owner: type) -> xr.DataArray: ...
    def __get__(self, result: "Result | None", owner: type) -> "xr.DataArray | Self":
        if result is None:
            return self
        if self.name not in result._fields:
            raise AttributeError(f"This result has no {self.name}: that comes with {self.needs}.")
        return result._fields[self.name].assign_attrs(result.attrs if "interval" in self.name else {})

    def __set__(self, result: "Result", value: Any) -> None:
        raise AttributeError(f"{self.name} is read-only.")


class Result:
    """What `Decision` and `Optimum` share.

    A result keeps a reference to its draws, not a copy: do not change them in place while it is in use.
    """

    choice = Field("What to do in each case.")
    best = Field("The action of least risk, rejection aside.")
    rejected = Field("Whether the case is passed to a human.")
    reject_reason = Field('The first reject rule that fired, else "".')
    risk = Field("The posterior mean loss.")
    interval = Field("The interval on the loss scale; `draws_of` says what it covers.")
    overall_risk = Field("Each draw's mean loss over the cases under `choice`.")
    mean_risk = Field("The posterior mean of `overall_risk`.")
    overall_interval = Field("The interval of `overall_risk`.")
    coverage = Field("The share of cases not rejected.")
    score = Field("The criterion's value.", "criterion=")
    prob_exceed = Field("The probability of a loss beyond the limit.", "criterion=ChanceConstraint(...)")
    effective_draws = Field("How many equally weighted draws the weighted ones are worth.", "log_weights=")
    replicate_noise = Field(
        "The share of the risk's variance over draws that is due to having few replicates.",
        "random replicates or continuous nodes",
    )

    #: The per-case fields that `summary` shows after the risk, and those of them that a printout shows.
    _columns: tuple[str, ...] = ()
    _shown: tuple[str, ...] = ()

    def __init__(self, problem: Problem, rules: Rules, fields: Fields, *, warned: tuple[str, ...] = ()) -> None:
        self._problem, self._rules, self._fields = problem, rules, fields
        self._warnings = tuple(self._doubts())
        for message in self._warnings:
            if message not in warned:
                warn(message)

    def _doubts(self) -> list[str]:
        return trace_doubts(self._problem) + ([] if self._lazy else field_doubts(self._problem, self._fields))

    @property
    def _lazy(self) -> bool:
        return any(field.chunks is not None for field in self._fields.values())

    @property
    def expected_utility(self) -> xr.DataArray:
        """The negative of `risk`."""
        return (0 - self.risk).rename("expected_utility")

    @property
    def draws_of(self) -> str:
        """``"risk"`` if the intervals are credible ones, ``"loss"`` if they are predictive."""
        return self._problem.draws_of

    @property
    def ci_prob(self) -> float:
        """The intervals' level."""
        return self._rules.interval.prob

    @property
    def ci_kind(self) -> str:
        """``"eti"`` or ``"hdi"``."""
        return self._rules.interval.kind

    @property
    def group(self) -> str | None:
        """The group of the trace that the draws came from."""
        return self._problem.origin.get("group")

    @property
    def case_dims(self) -> tuple[Hashable, ...]:
        """The dims that totals run across."""
        return self._problem.cases.layout.total_dims

    @property
    def sweep_dims(self) -> tuple[Hashable, ...]:
        """The what-if dims, which every field keeps."""
        return self._problem.cases.layout.kept_dims

    @property
    def sample_dims(self) -> tuple[Hashable, ...]:
        """The dims over draws; none for point values."""
        return self._problem.cases.layout.sample_dims

    @property
    def reject(self) -> Reject | None:
        """The reject rules."""
        return self._rules.reject

    @property
    def criterion(self) -> Criterion | None:
        """The attitude to risk, or None for the mean."""
        return self._rules.criterion

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons to doubt this result, as they were warned of."""
        return self._warnings

    @property
    def attrs(self) -> dict[str, Any]:
        """How this result was made, as text and numbers."""
        rules = {"reject": self.reject, "criterion": self.criterion}
        return {
            **self._rules.interval.attrs,
            "draws_of": self.draws_of,
            "given_as": self._problem.losses.name,
            **self._problem.origin,
            **{name: repr(rule) for name, rule in rules.items() if rule is not None},
        }

    def compute(self, *, progressbar: bool = True, **options: Any) -> Self:
        """This result in memory. Dask-backed draws are read once, or twice under a capacity.

        `options` go to ``dask.compute``. A progress bar appears after two seconds.
        """
        if not self._lazy:
            return self
        fields = compute(self._fields, progressbar, **options)
        return type(self)(self._problem, self._rules, fields, warned=self._warnings)

    def summary(self) -> pd.DataFrame:
        """A table with a row a case, in the terms given: loss or utility.

        ``risk`` (or ``expected_utility``), ``lower`` and ``upper`` are those of the ``best`` action, and
        ``interval`` says what the bounds cover.
        """
        return tables.summary(self.compute())

    def describe(self) -> str:
        """The result in plain sentences."""
        return printing.Text("\n".join(printing.sentences(self.compute())))

    def loss_draws(self) -> xr.DataArray:
        """Each draw's loss, with the dims of `risk` after the sample dims. This builds the whole array.

        Weighted draws are resampled, so that they count equally.
        """
        draws = self._problem.loss_draws()
        return draws if ACTION in self._fields["risk"].dims else draws.squeeze(ACTION, drop=True)

    def chosen_draws(self) -> xr.DataArray:
        """Each draw's loss under `choice` (sample dims, case dims). A rejected case has its cost, else NaN.

        Weighted draws are resampled, so that they count equally.
        """
        self._problem.check_fits(1)
        kernel = functools.partial(_chosen_draws, self._problem.losses)
        draws = with_choice(self._problem, self._fields).run(kernel, {"loss": Output(self.sample_dims)})
        return draws["loss"].transpose(*self.sample_dims, ...)

    def to_dataset(self) -> xr.Dataset:
        """The fields as a Dataset that netCDF and Zarr accept. Labels of actions become text."""
        names = [name for name in self._fields if isinstance(getattr(type(self), name, None), Field)]
        fields = {name: self._fields[name] for name in names} | {"expected_utility": self.expected_utility}
        return tables.storable(fields, self.attrs | {"warnings": "\n".join(self.warnings)})

    def _of_best(self, name: str) -> xr.DataArray:
        """A computed field at each case's best action."""
        field = self._fields[name]
        if ACTION not in field.dims:
            return field
        return field.drop_vars(ACTION).isel({ACTION: self._fields["position"].variable})

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)


class Decision(Result):
    """The best of finitely many actions in each case, with its risk and how sure that is. See `decide`.

    ==========================================  ======================  ======================================
    Field                                       Dims                    Meaning
    ==========================================  ======================  ======================================
    `choice`                                    case                    The action's label, or ``"reject"``
    `best`                                      case                    The action of least risk
    `rejected`, `reject_reason`                 case
    `risk`, `expected_utility`                  case, action            Posterior mean loss; its negative
    `interval`                                  case, action, ci_bound  On the loss scale
    `prob_best`                                 case, action            Share of draws in which it is best
    `evpi`                                      case                    Value of knowing the parameters
    `margin`, `margin_mcse`, `too_close`        case                    The lead, and the sampler's error
    `overall_risk`                              sample dims             Each draw's mean loss under `choice`
    `mean_risk`, `overall_interval`             none; ci_bound          Its mean and interval
    `coverage`                                  none                    Share of cases not rejected
    ==========================================  ======================  ======================================

    Every field also keeps the sweep dims. In the overall fields a rejected case is charged the reject cost,
    or left out where there is none.
    """

    prob_best = Field("The share of draws in which each action is best; ties are split.")
    evpi = Field("The least risk minus the mean of each draw's least loss.")
    margin = Field("The runner-up's risk, or score, minus the best; NaN where there is no runner-up.")
    margin_mcse = Field("The Monte Carlo error of `margin`, allowing for autocorrelation.")
    too_close = Field("Whether `margin` is under twice its Monte Carlo error.")

    _columns = ("prob_best", "evpi", "margin", "margin_mcse", "too_close")
    _shown = ("prob_best",)

    @property
    def actions(self) -> list[Any]:
        """The actions' labels."""
        return list(self._problem.actions)


def _chosen_draws(losses: Losses, block: Block) -> dict[str, np.ndarray]:
    return {"loss": resample(chosen_losses(losses, np.nan, block), draw_weights(block))}
