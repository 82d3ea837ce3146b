"""Continuous actions: the risk against the action, and the parts of the squared loss."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.tables import as_given, bounds_as_given, case_index
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite, check_numeric
from bayes_decisions.plots import canvas
from bayes_decisions.plots.picking import check_result, one_case, pick, select, spaced
from bayes_decisions.plots.risk_curves import actions_to_try, risk_curve, safe_roundings
from bayes_decisions.plots.wording import as_typed, counted, given_as, interval_label, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVES, _POINTS = 5, 101
#: Cases that get a bar each, and the groups that more are averaged in.
_BARS, _GROUPS = 20, 100
#: Each part's name in a legend, its look and its hatching.
_PARTS = {
    "noise": ("Noise: no data removes it", 0, ""),
    "parameter": ("Parameters: more data does", 4, "///"),
    "variance": ("Variance of the outcome", 0, ""),
    "deviation": ("Deviation from the mean", 3, "..."),
}


def plot_optimum(optimum: Optimum, *, case: Any = None, actions: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The risk, or expected utility, against a continuous action, with its interval and the optimum.

    Each case gets a curve. Of more than five, five are drawn, evenly spaced from the least optimum to the largest.
    Under a criterion the curve is its score, which has no interval.

    Parameters
    ----------
    optimum : Optimum
    case : label or mapping, optional
        One case's label, or ``{dim: label}`` for any case and sweep dims.
    actions : list of numbers, optional
        Where to draw the curve. By default between the bounds, and for a built-in loss over the likely outcomes.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> best = bd.optimize(xr.DataArray([1.0, 3.0], dims="draw"), bd.Minkowski(2))
    >>> plot_optimum(best, actions=[0, 2, 3]).lines[0].get_ydata()
    array([5., 1., 2.])
    """
    if not isinstance(optimum, Optimum):
        raise InputError(f"optimum must be what optimize returns; got {type(optimum).__name__}.")
    optimum = optimum.compute()
    picked, given = pick(optimum, case), None if actions is None else _read_actions(actions)
    best, scored = picked.flat("best"), optimum.criterion is not None
    shown = np.sort(np.argsort(best, kind="stable")[spaced(len(best), _CURVES)])
    rows, word = picked.rows[shown], f"Expected {given_as(optimum)}"
    names = (
        [label_text(label) for label in case_index(picked.like, shown)]
        if len(best) > 1
        else ["Score" if scored else word]
    )
    if len(best) > 1 and case_index(picked.like, shown).dtype.kind in "iuf":
        names = [f"{picked.like.dims[0]} = {name}" for name in names]
    ax = canvas.line_axes(ax, names)
    for n, (row, name) in enumerate(zip(rows, names, strict=True)):
        draws = one_case(optimum, row)
        x = actions_to_try(optimum, draws, row, _POINTS) if given is None else given
        found = risk_curve(optimum, draws, x)
        y = as_given(
            optimum, np.where(np.isfinite(found["score"]), found["score"], np.nan) if scored else found["risk"]
        )
        canvas.curve(ax, x, y, None if scored else bounds_as_given(optimum, found["interval"]), n, name)
        if len(rows) == 1:  # Markers then stand for the whole numbers, if there is room for each.
            ax.lines[-1].set(marker="o" if optimum.integer and len(x) <= 40 else "", markevery=None)
    if optimum.sample_dims and not scored:
        canvas.band_key(ax, interval_label(optimum))
    label = "Optimum" if len(rows) > 1 else f"Optimum: {as_typed(safe_roundings(optimum, rows)[rows[0]])}"
    least = picked.flat("score" if scored else "risk")[shown]
    least = as_given(optimum, np.where(np.isfinite(least), least, np.nan))
    canvas.highlight(ax, best[shown], least, label + ", on a bound" * bool(picked.flat("at_bound")[shown].all()))
    if (cost := picked.reject_cost()) is not None and np.ptp(cost[shown]) == 0:
        ax.axhline(as_given(optimum, cost[shown[0]]), color=canvas.ink(), linestyle=":", linewidth=1, label="Rejecting")
    title = picked.title() + f" ({len(rows)} drawn)" * (len(rows) < len(best))
    canvas.annotate(ax, x="Action", y=f"Score under {optimum.criterion!r}" if scored else word, title=title)
    canvas.legend(ax)
    return ax


def _read_actions(actions: Any) -> np.ndarray:
    values = np.asarray(actions)
    if values.ndim != 1 or not values.size:
        raise InputError(f"actions must be a list of numbers, as from np.linspace; got the shape {values.shape}.")
    check_numeric(values, "actions")
    check_finite(xr.DataArray(values, dims="position"), "actions")
    return np.unique(values.astype(float))


def plot_decomposition(parts: xr.Dataset, *, case: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The expected squared error, split into the parts that have different remedies.

    Up to 20 cases get a stacked bar each. More are ranked by their total, and averaged in at most 100 groups of
    neighbours. The legend gives each part's share of the sum over all that is drawn.

    Parameters
    ----------
    parts : Dataset
        From `decompose`.
    case : label or mapping, optional
        One case's label, or ``{dim: label}`` for some of the dims.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> parts = bd.decompose(xr.DataArray([1.0, 3.0], dims="draw"), prediction=5)
    >>> plot_decomposition(parts).get_legend_handles_labels()[1]
    ['Variance of the outcome (10%)', 'Deviation from the mean (90%)']
    """
    check_result(parts, "parts", "decompose", ("total", "deviation", "variance"))
    parts, title = select(parts, parts["total"].dims, case, whole=False)
    parts = parts.transpose(*parts["total"].dims, ...).compute()
    keys = [*(["noise", "parameter"] if "noise" in parts else ["variance"]), "deviation"]
    keys = keys if parts["deviation"].any() else keys[:-1]
    values, total = np.array([parts[key].to_numpy().ravel() for key in keys]), parts["total"]
    if total.size <= _BARS:
        ax = canvas.row_axes(ax, list(case_index(total)) if total.ndim else ["Total"])
        for key, part, start in zip(keys, values, np.cumsum(values, axis=0) - values, strict=True):
            ax.barh(np.arange(total.size), part, 0.7, start, **_style(key, part.sum(), values.sum()))
        ax.use_sticky_edges = False
        ax.set_xlim(left=0)
        canvas.annotate(ax, x="Expected squared error", y=total.dims or None, title=title)
    else:
        ax = canvas.axes(ax)
        groups = np.array_split(np.argsort(values.sum(axis=0), kind="stable"), min(total.size, _GROUPS))
        edges, base = np.cumsum([0, *map(len, groups)]), np.zeros(len(groups))
        for key, part in zip(keys, values, strict=True):
            top = base + [part[group].mean() for group in groups]
            ax.stairs(top, edges, baseline=base, fill=True, **_style(key, part.sum(), values.sum()))
            base = top
        ax.set(xlim=(0, total.size), ylim=(0, 1.05 * base.max() or 1))
        title = ", ".join(filter(None, [title, counted(total.size)]))
        canvas.annotate(ax, x="Cases, ranked by their total", y="Expected squared error", title=title)
    canvas.legend(ax, below=True)
    return ax


def _style(key: str, part: float, total: float) -> dict[str, Any]:
    name, position, hatch = _PARTS[key]
    share = max(part / total, 0) if total else 0
    label = canvas.literal(f"{name} ({'under 1%' if 0 < share < 0.005 else f'{share:.0%}'})")
    colours = {"facecolor": (canvas.look(position).colour, 0.7), "edgecolor": canvas.ink()}
    return {"label": label, "hatch": hatch, "linewidth": 0.5, **colours}
