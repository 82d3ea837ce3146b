"""Sensitivity and the value of information: sweeps, acceptability, EVPI, EVPPI, EVSI and cost-effectiveness."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_decisions.analysis.information.cost_effectiveness import FRONTIER, CostEffectiveness
from bayes_decisions.decision.result import Decision
from bayes_decisions.decision.tables import as_given, bounds_as_given
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number
from bayes_decisions.inputs.names import ACTION
from bayes_decisions.plots import canvas
from bayes_decisions.plots.picking import check_result, select, spaced
from bayes_decisions.plots.sweeps import Sweep
from bayes_decisions.plots.wording import as_typed, interval_label, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Draws shown for all options together on the cost-effectiveness plane.
_DOTS = 3000


def plot_sweep(
    decision: Decision | CostEffectiveness, dim: Hashable = None, *, case: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """How the decision changes along a sweep dim.

    For one case: each action's risk with its interval, and the switch points from `switch_points`. For many: the
    share of the cases that get each choice.

    Parameters
    ----------
    decision : Decision, or the result of `cost_effectiveness`
    dim : name, optional
        The sweep dim, where there are several. `case` must fix the others.
    case : label or mapping, optional
        One case's label, or ``{dim: label}``.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd, xarray as xr
    >>> fare = xr.DataArray([0.0, 2.0, 4.0], coords={"fare": [0, 2, 4]})
    >>> loss = {"dry": {"walk": 0, "bus": fare}, "rain": {"walk": 10, "bus": fare}}
    >>> d = bd.decide([[0.7, 0.3]], loss, states=["dry", "rain"], sweep_dims="fare")
    >>> plot_sweep(d).get_legend_handles_labels()[1]
    ['walk', 'bus', 'Switch at 3']
    """
    sweep = Sweep(decision, dim, case)
    decision = sweep.decision
    ax = sweep.start(ax, decision.actions, f"Expected {sweep.word}" if sweep.single else "Share of the cases")
    (_sweep_risks if sweep.single else _sweep_shares)(ax, sweep)
    sweep.mark_switches(ax, strip=True)
    canvas.legend(ax)
    return ax


def _sweep_risks(ax: "Axes", sweep: Sweep) -> None:
    decision = sweep.decision
    if decision.criterion is None:
        means = as_given(decision, sweep.values("risk")[:, 0])
        bounds = bounds_as_given(decision, sweep.values("interval")[:, 0])
    else:
        means = as_given(decision, np.nan_to_num(sweep.values("score")[:, 0], nan=np.nan, posinf=np.nan))
        bounds = np.full((*means.shape, 2), np.nan)
        canvas.annotate(ax, y=f"Score under {decision.criterion!r}")
    for i, action in enumerate(decision.actions):
        canvas.curve(ax, sweep.x, means[:, i], bounds[:, i], i, action)
    if np.isfinite(bounds).any():
        canvas.band_key(ax, interval_label(decision))
    if (cost := decision._problem.cases.arrays.get("cost")) is not None:
        rejecting = as_given(decision, sweep.values(cost)[:, 0])
        ax.plot(sweep.x, rejecting, color=canvas.ink(), linestyle=":", linewidth=1, label="Rejecting")


def _sweep_shares(ax: "Axes", sweep: Sweep) -> None:
    rejected, best = sweep.values("rejected"), sweep.values("position")
    for i, action in enumerate(sweep.decision.actions):
        canvas.curve(ax, sweep.x, ((best == i) & ~rejected).mean(axis=1), None, i, action)
    if rejected.any():
        ax.plot(sweep.x, rejected.mean(axis=1), color=canvas.ink(), linestyle=":", label="Rejected")
    canvas.shares(ax.yaxis)


def plot_acceptability(
    decision: Decision | CostEffectiveness, dim: Hashable = None, *, case: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Acceptability curves: each action's ``prob_best`` along a sweep dim.

    For one case the frontier marks the action that is best on average, which need not be the one most often best.
    For many cases the curves are means over them. The arguments are those of `plot_sweep`.

    Examples
    --------
    >>> import bayes_decisions as bd, xarray as xr
    >>> gain = xr.DataArray([[0, 1], [0, 3]], coords={"draw": [0, 1], "action": ["old", "new"]})
    >>> price = xr.DataArray([0, 2, 4], coords={"price": [0, 2, 4]})
    >>> d = bd.decide(utility=gain - price * (gain.action == "new"), sweep_dims="price")
    >>> plot_acceptability(d).lines[1].get_ydata()
    array([1. , 0.5, 0. ])
    """
    sweep = Sweep(decision, dim, case)
    sweep.need_votes("prob_best")
    ax = sweep.start(ax, sweep.decision.actions, "Probability of being best" + ", mean over cases" * (not sweep.single))
    votes = np.nan_to_num(sweep.values("prob_best"))  # An action that is not allowed is never best.
    for i, action in enumerate(sweep.decision.actions):
        canvas.curve(ax, sweep.x, votes[..., i].mean(axis=1), None, i, action)
    if sweep.single:
        best = sweep.values("position")[:, 0]
        breaks = np.flatnonzero(np.diff(best)) + 1
        x, y = (np.insert(part, breaks, np.nan) for part in (sweep.x, votes[np.arange(len(best)), 0, best]))
        style: dict[str, Any] = {"linewidth": 9, "marker": "o", "markersize": 9, "markeredgewidth": 0, "zorder": 1.5}
        ax.plot(x, y, color=canvas.faint(), label="Frontier: best on average", **style)
    canvas.shares(ax.yaxis)
    canvas.legend(ax)
    return ax


def plot_evpi(
    decision: Decision | CostEffectiveness, dim: Hashable = None, *, case: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The expected value of perfect information along a sweep dim: the most that more data can be worth.

    For many cases it is the mean over them; for one, the switch points are marked, where the curve has its peaks.
    The arguments are those of `plot_sweep`.

    Examples
    --------
    >>> import bayes_decisions as bd, xarray as xr
    >>> gain = xr.DataArray([[0, 1], [0, 3]], coords={"draw": [0, 1], "action": ["old", "new"]})
    >>> price = xr.DataArray([0, 2, 4], coords={"price": [0, 2, 4]})
    >>> d = bd.decide(utility=gain - price * (gain.action == "new"), sweep_dims="price")
    >>> plot_evpi(d).lines[0].get_ydata()
    array([0. , 0.5, 0. ])
    """
    sweep = Sweep(decision, dim, case)
    sweep.need_votes("evpi")
    ax = sweep.start(ax, ["EVPI"], "Value of perfect information" + ", mean over cases" * (not sweep.single))
    canvas.curve(ax, sweep.x, sweep.values("evpi").mean(axis=1), None, 0, "EVPI")
    sweep.mark_switches(ax, of="best")
    ax.set_ylim(bottom=0)
    canvas.legend(ax)
    return ax


def plot_evppi(values: xr.Dataset, *, case: Any = None, most: int = 20, ax: "Axes | None" = None) -> "Axes":
    """Bars of what learning each group of parameters is worth, the largest first, beside the EVPI.

    Parameters
    ----------
    values : Dataset
        From `evppi`.
    case : label or mapping, optional
        One case's label, or ``{dim: label}``. It must fix every case and sweep dim.
    most : int, optional
        The most groups to draw.
    ax : Axes, optional

    Examples
    --------
    >>> values = xr.Dataset({"value": ("group", [1, 3]), "se": ("group", [0.1, 0.2]), "evpi": 4}, {"group": ["a", "b"]})
    >>> [label.get_text() for label in plot_evppi(values).get_yticklabels()]
    ['b', 'a']
    """
    check_result(values, "values", "evppi", ("value", "se", "evpi", "group"))
    values, title = select(values, values["evpi"].dims, case)
    values = values if "group" in values.dims else values.expand_dims("group")
    worth, error, evpi = values["value"].to_numpy(), values["se"].to_numpy(), float(values["evpi"].squeeze())
    order = np.argsort(-worth, kind="stable")[: int(check_number(most, "most", 1))]
    notes = [f"{worth[i] / evpi:.0%} of the EVPI" for i in order] if evpi > 0 else []
    ax, rows = canvas.row_axes(ax, list(values.get_index("group")[order]), notes), np.arange(len(order))
    ax.barh(rows, worth[order], height=0.6, color=canvas.look(0).colour, alpha=0.75)
    low, high = worth[order] + np.array([[-2], [2]]) * error[order]
    ax.hlines(rows, low.clip(min=0), high, color=canvas.ink(), label="± 2 standard errors")
    ax.axvline(evpi, color=canvas.ink(), linestyle="--", linewidth=1, label="EVPI: learning everything")
    ax.set_xlim(left=0)
    shown = [f"the largest {len(order)} of {len(worth):,} groups"] * (len(order) < len(worth))
    canvas.annotate(ax, x="Value of learning it (EVPPI)", title=", ".join(filter(None, [title, *shown])))
    canvas.legend(ax, below=True)
    return ax


def plot_evsi(values: xr.Dataset, *, case: Any = None, ax: "Axes | None" = None) -> "Axes":
    """A planned study's value to the population over sample sizes, with its cost, the net gain and the best size.

    Parameters
    ----------
    values : Dataset
        From `evsi`.
    case : label or mapping, optional
        ``{dim: label}``, to fix every sweep dim.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd, pandas as pd
    >>> params = pd.DataFrame({"gain": np.random.default_rng(3).normal(size=500)})
    >>> d = bd.decide(utility=pd.DataFrame({"old": 0.0, "new": params.gain}))
    >>> study = bd.NormalStudy("gain", sd=5)
    >>> values = bd.evsi(d, params, study, [25, 900], cost=lambda n: n, population=1000, random_seed=1)
    >>> plot_evsi(values).get_legend_handles_labels()[1][-1]
    'Best size: 25'
    """
    names = ("population_value", "population_se", "population_evpi", "cost", "net", "best_size", "best_net", "size")
    check_result(values, "values", "evsi", names)
    values, title = select(values, values["best_size"].dims, case)
    ax = canvas.line_axes(ax, [])
    x, order = canvas.positions(ax, values.get_index("size"))
    worth, error, cost, net = (values[name].to_numpy()[order] for name in (*names[:2], "cost", "net"))
    margins = 2 * error[:, None] * np.array([-1, 1])
    canvas.curve(ax, x, worth, worth[:, None] + margins, 0, "Value of the study (EVSI)")
    if cost.any():
        canvas.curve(ax, x, cost, None, 1, "Cost")
        canvas.curve(ax, x, net, net[:, None] + margins, 2, "Value less cost")
    canvas.band_key(ax, "± 2 standard errors")
    ax.axhline(
        float(values["population_evpi"]), color=canvas.ink(), linestyle=":", linewidth=1, label="EVPI: the ceiling"
    )
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    if size := int(values["best_size"]):
        if cost.any():
            canvas.highlight(ax, size, float(values["best_net"]), f"Best size: {size:,}")
    else:
        title = ", ".join(filter(None, [title, "no study pays"]))
    if x[0] > 0 and x[-1] > 30 * x[0]:
        ax.set_xscale("log")
    if ax.get_xscale() == "log" or x[-1] >= 1000:
        ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_formatter("{x:,.12g}")
    canvas.annotate(ax, x="Sample size", y="Value to the population", title=title)
    canvas.legend(ax)
    return ax


def plot_cost_effectiveness(
    result: CostEffectiveness, *, price: float | None = None, case: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The cost-effectiveness plane: each option's extra cost against its extra effect, over the reference.

    Small dots are paired draws, 3,000 at most in all, evenly spaced. Large markers are means, hollow for an option
    that is dominated, and a line joins those on the frontier.

    Parameters
    ----------
    result : CostEffectiveness
        From `cost_effectiveness`.
    price : float, optional
        A willingness to pay. Options below its line are worth more than the reference.
    case : label or mapping, optional
        One case's label, or ``{dim: label}``, where there are subgroups.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd, pandas as pd
    >>> costs = pd.DataFrame({"none": [0, 0], "pill": [80, 120], "surgery": [250, 350]})
    >>> effects = pd.DataFrame({"none": [1, 1], "pill": [1, 2], "surgery": [3, 5]})
    >>> plot_cost_effectiveness(bd.cost_effectiveness(costs, effects, [50])).get_legend_handles_labels()[1]
    ['none (reference)', 'pill (extendedly dominated)', 'surgery', 'Frontier']
    """
    if not isinstance(result, CostEffectiveness):
        raise InputError(f"result must be what cost_effectiveness returns; got {type(result).__name__}.")
    price = None if price is None else check_number(price, "price", 0)
    actions, dims = result.decision.actions, result.decision.case_dims
    draws, title = select(result.draws, dims, case)
    # The table holds the options of one case after another.
    starts = result.decision.rejected.isel(price=0, drop=True)
    start = int(select(starts.copy(data=np.arange(starts.size).reshape(starts.shape)), dims, case)[0]) * len(actions)
    table = result.table.iloc[start : start + len(actions)]
    table = table.iloc[[list(table.index.get_level_values(-1)).index(action) for action in actions]]
    base = actions.index(result.reference)
    means = table[["effect", "cost"]].to_numpy() - table[["effect", "cost"]].to_numpy()[base]
    clouds = np.stack(
        [draws[name].transpose(ACTION, ...).to_numpy().reshape(len(actions), -1) for name in ("effect", "cost")]
    )
    clouds = (clouds - clouds[:, base, None])[..., spaced(clouds.shape[-1], min(1000, _DOTS // len(actions) + 1))]
    ax, efficient = (
        canvas.line_axes(ax, [f"{action} (dominated)" for action in actions]),
        table["status"].to_numpy() == FRONTIER,
    )
    for i, (action, status) in enumerate(zip(actions, table["status"], strict=True)):
        style, remarks = canvas.look(i), ["reference"] * (i == base) + [status] * (status != FRONTIER)
        dots: dict[str, Any] = {"linestyle": "", "marker": style.marker, "color": style.colour}
        ax.plot(*clouds[:, i], markersize=2.5, markeredgewidth=0, alpha=0.4, gid="draws", **dots)
        label = canvas.entry(label_text(action) + f" ({', '.join(remarks)})" * bool(remarks))
        face = (
            {"markeredgecolor": canvas.ink()}
            if efficient[i]
            else {"markerfacecolor": canvas.paper(), "markeredgewidth": 2}
        )
        ax.plot(*means[i], markersize=9, zorder=4, label=label, **dots, **face)
    if efficient.sum() > 1:
        ax.plot(
            *means[efficient][np.argsort(means[efficient, 0])].T, color=canvas.ink(), linewidth=1.2, label="Frontier"
        )
    _plane(ax, price)
    canvas.annotate(ax, x="Extra effect over the reference", y="Extra cost over the reference", title=title)
    canvas.legend(ax)
    return ax


def _plane(ax: "Axes", price: float | None) -> None:
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    ax.axvline(0, color=canvas.GREY, linewidth=0.6)
    if price is not None:
        label = canvas.entry(f"Price: {as_typed(price)} a unit of effect")
        ax.axline((0, 0), slope=price, color=canvas.ink(), linestyle="--", linewidth=1, label=label)
