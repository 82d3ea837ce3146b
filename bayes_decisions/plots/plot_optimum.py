"""The risk against a continuous action."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.result import has_draws
from bayes_decisions.decision.tables import case_index
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite, check_numeric
from bayes_decisions.plots import canvas
from bayes_decisions.plots.case_draws import single_cases
from bayes_decisions.plots.case_selection import pick, spaced
from bayes_decisions.plots.other_amounts import amounts_to_try, risk_curve, safe_roundings
from bayes_decisions.plots.wording import as_typed, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVES, _POINTS = 5, 101


def plot_optimum(optimum: Optimum, *, case: Any = None, actions: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The risk, or expected utility, against a continuous action, with its interval and the optimum.

    Each case gets a curve. Of more than five, five are drawn, evenly spaced from the least optimum to the largest.
    Under a criterion the curve is its score, which has no interval. A saved result has no draws to give a curve, and
    shows each optimum with its interval.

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
    rows, word = picked.rows[shown], f"Expected {picked.word}"
    names = (
        [label_text(label) for label in case_index(picked.like, shown)]
        if len(best) > 1
        else ["Score" if scored else word]
    )
    if len(best) > 1 and case_index(picked.like, shown).dtype.kind in "iuf":
        names = [f"{picked.like.dims[0]} = {name}" for name in names]
    ax = canvas.line_axes(ax, names)
    curves = has_draws(optimum) or given is not None
    cases = single_cases(optimum, rows, "plot_optimum with actions=") if curves else []
    for n, (row, name) in enumerate(zip(rows, names, strict=True)):
        if curves:
            x = amounts_to_try(optimum, cases[n], row, _POINTS) if given is None else given
            found = risk_curve(optimum, cases[n], x)
        else:
            x = best[shown[[n]]]
            found = {key: picked.flat(key)[shown[[n]]] for key in ("score" if scored else "risk", "interval")}
        y = picked.record.as_given(
            np.where(np.isfinite(found["score"]), found["score"], np.nan) if scored else found["risk"]
        )
        canvas.curve(ax, x, y, None if scored else picked.record.bounds_as_given(found["interval"]), n, name)
        if len(rows) == 1 and curves:  # Markers then stand for the whole numbers, if there is room for each.
            ax.lines[-1].set(marker="o" if optimum.integer and len(x) <= 40 else "", markevery=None)
    if optimum.sample_dims and not scored:
        canvas.band_key(ax, picked.record.interval_name)
    label = "Optimum" if len(rows) > 1 else f"Optimum: {as_typed(safe_roundings(optimum, rows)[rows[0]])}"
    least = picked.flat("score" if scored else "risk")[shown]
    least = picked.record.as_given(np.where(np.isfinite(least), least, np.nan))
    canvas.highlight(ax, best[shown], least, label + ", on a bound" * bool(picked.flat("at_bound")[shown].all()))
    if (cost := picked.reject_risk()) is not None and np.ptp(cost[shown]) == 0:
        ax.axhline(
            picked.record.as_given(cost[shown[0]]), color=canvas.ink(), linestyle=":", linewidth=1, label="Rejecting"
        )
    title = picked.title() + f" ({len(rows)} drawn)" * (len(rows) < len(best))
    title += "" if curves else " (no curve: a saved result has no draws)"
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
