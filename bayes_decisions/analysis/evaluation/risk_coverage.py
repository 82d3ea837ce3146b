"""The result of `reject_curve`: risk against coverage, and the reject rule that meets a target."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.printing import figures
from bayes_decisions.decision.reject import Reject
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number
from bayes_decisions.inputs.names import CI_BOUND
from bayes_decisions.stats.averages import average

COVERAGE = "coverage"
#: The rule of `Reject` that applies each ranking by a cutoff.
_RULES = {"risk": "max_risk", "probability": "threshold", "prob_best": "min_prob_best"}
#: The columns that a printout replaces under ``utility=``.
_AS_UTILITY = {
    "risk": "expected_utility",
    "lower": "utility_lower",
    "upper": "utility_upper",
    "realised": "realised_utility",
    "mean_risk": "mean_utility",
}


@dataclass(frozen=True, repr=False, eq=False)
class RejectCurve:
    """The risk of the cases kept, as more and more are kept. See `reject_curve`.

    Its fields run along ``coverage``, the share of cases kept, with a point for each distinct cutoff. Under a
    reject cost or fee, `summary` and `to_dataset` also hold ``mean_risk`` over all cases, and its ``gain`` over
    rejecting none. Under ``utility=`` they hold every loss as a utility too.
    """

    _data: xr.Dataset
    #: The mean loss of the cases kept (point, draw), and the draws' weights. There may be no draws, and a stored
    #: ``to_dataset()`` has lost them.
    _draws: np.ndarray | None
    _weights: np.ndarray | None
    #: The decision's rules, for their cost or fee.
    _reject: Reject | None = None

    @property
    def coverage(self) -> xr.DataArray:
        """The share of cases kept."""
        return self._data[COVERAGE]

    @property
    def risk(self) -> xr.DataArray:
        """The posterior mean loss of the cases kept, for each of them."""
        return self._data["risk"]

    @property
    def expected_utility(self) -> xr.DataArray:
        """The negative of `risk`."""
        return (0 - self.risk).rename("expected_utility")

    @property
    def interval(self) -> xr.DataArray:
        """The band of `risk`; NaN for point values, and under weights that vary by case."""
        return self._data["interval"].assign_attrs(self._data.attrs)

    @property
    def cutoff(self) -> xr.DataArray:
        """The rule's value: halfway between the last case kept and the first rejected."""
        return self._data["cutoff"]

    @property
    def realised(self) -> xr.DataArray:
        """The mean loss that the cases kept really brought."""
        if "realised" not in self._data:
            raise AttributeError("This curve has no realised: that comes with truth=.")
        return self._data["realised"]

    def point(self, target: float, prob: float | None = 0.95) -> xr.Dataset:
        """The point of most coverage at which the risk is at most `target`, with posterior probability `prob`.

        It gains ``prob_under``, that probability. With ``prob=None`` only the posterior mean must be at most
        `target`. That is a loss, also beside ``utility=``: for a utility of at least 50, pass -50.
        """
        limit = check_number(target, "target")
        limit += 1e-12 * abs(limit)
        draws = np.empty(0) if self._draws is None else self._draws
        sampled = bool(draws.shape[-1])
        under = average((draws <= limit), self._weights) if sampled else np.full(self.risk.size, np.nan)
        if prob is None:
            holds = self.risk.to_numpy() <= limit
        elif not 0 < check_number(prob, "prob") <= 1:
            raise InputError(f"prob must be above 0 and at most 1, such as 0.95; got {prob!r}.")
        elif sampled:
            holds = under >= prob * (1 - 1e-12)
        else:
            raise InputError(
                "prob needs draws that all cases share, which point values, weights that vary by case and a stored "
                "to_dataset() do not give. Pass prob=None to hold the mean risk under the target."
            )
        if not holds.any():
            reach = (
                "" if prob is None else f" with probability {prob:g}; the most that any reaches is {under.max():.3g}"
            )
            terms = " Both are losses, so a utility is their negative."
            raise InputError(
                f"No rule that keeps a case holds the risk under target={target:g}{reach}. The least mean risk is "
                f"{float(self.risk.min()):.3g}.{terms * self._is_utility}"
            )
        return self._data.assign(prob_under=(COVERAGE, under)).isel({COVERAGE: np.flatnonzero(holds)[-1]})

    def rule(self, target: float, prob: float | None = 0.95) -> Reject:
        """The `Reject` that rejects least while the risk of the cases kept is at most `target`; see `point`.

        Deciding the same cases with it gives that point's coverage and risk. It is a cutoff, so it serves for new
        cases too. For ``by="saving"`` it is the decision's cost or fee, with a capacity.
        """
        point, by = self.point(target, prob), self._data.attrs["by"]
        if by != "saving":
            rule: dict[str, Any] = {_RULES[by]: float(point["cutoff"])}
            return Reject(**rule)
        gains, kept = self._data["gain"].to_numpy(), float(point[COVERAGE])
        if kept < self.coverage.to_numpy()[::-1][gains[::-1].argmax()]:
            raise InputError(
                f"Meeting target={target:g} takes rejecting cases where that costs more than it saves, which no "
                "cost or fee does. Use by='risk'."
            )
        if self._reject is None:
            raise InputError("A stored to_dataset() lacks the cost or fee. Save the curve with write_result.")
        cases = self._data.attrs["n_cases"]
        return Reject(cost=self._reject.cost, fee=self._reject.fee, max_share=round((1 - kept) * cases) / cases)

    def to_dataset(self) -> xr.Dataset:
        """The fields as a Dataset that netCDF and Zarr accept."""
        return self._data.copy(deep=True)

    def summary(self) -> pd.DataFrame:
        """A table with a row for each point."""
        columns = {}
        for name, values in self._data.items():
            if CI_BOUND not in values.dims:
                columns[name] = values.to_numpy()
            else:
                prefix = str(name).removesuffix("interval")
                columns[f"{prefix}lower"], columns[f"{prefix}upper"] = values.to_numpy().T
        table = pd.DataFrame(columns, self._data.indexes[COVERAGE])
        table.attrs = dict(self._data.attrs)
        return table

    @property
    def _is_utility(self) -> bool:
        return self._data.attrs["given_as"] == "utility"

    def __repr__(self) -> str:
        attrs, table = self._data.attrs, self.summary()
        rows = np.unique(np.searchsorted(table.index, np.linspace(0.1, 1, 10) - 1e-12).clip(max=len(table) - 1))
        shown = table.iloc[rows]
        if self._is_utility:
            shown = pd.DataFrame({_AS_UTILITY.get(key, key): shown[_AS_UTILITY.get(key, key)] for key in shown})
            if attrs["by"] == "risk":
                shown = shown.assign(cutoff=0 - shown["cutoff"])
        texts = shown.map(lambda value: figures(value)[0]).set_axis(shown.index.map("{:.3g}".format))
        by = "expected utility" if self._is_utility and attrs["by"] == "risk" else attrs["by"]
        title = f"RejectCurve: {attrs['n_cases']:,} cases ranked by {by}, {len(table):,} points"
        lines = (textwrap.fill(line, 110) for line in self._sentences(table))
        return "\n".join([title, texts.reset_index().to_string(index=False), *lines])

    def _sentences(self, table: pd.DataFrame) -> list[str]:
        attrs, kept = self._data.attrs, "expected_utility" if self._is_utility else "risk"
        level = f"The {100 * attrs['ci_prob']:.6g}% interval ({attrs['ci_kind'].upper()}) covers {attrs['covers']}."
        lines = [level if self.interval.notnull().any() else "There is no interval, since the cases share no draws."]
        if "gain" not in table:
            return [*lines, f"{kept} leaves the rejected cases out, so it does not say what rejecting them is worth."]
        overall, charge = "mean_utility" if self._is_utility else "mean_risk", attrs["charge"]
        best = table["gain"][::-1].idxmax()
        lines.append(
            f"{kept} is of the cases kept alone. {overall} counts the others with their {charge}, and gain is what "
            f"that saves a case against rejecting none. It peaks at {figures(table['gain'][best])[0]}, at a coverage "
            f"of {best:.3g}."
        )
        if attrs["by"] != "saving" and charge == "fee":
            lines.append("by='saving' refers first the cases where the expert saves most.")
        return lines
