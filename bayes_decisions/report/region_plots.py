"""Where in the space of one or two features each action is chosen."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.ndimage
import xarray as xr

from bayes_decisions.decision.result import Decision
from bayes_decisions.decision.tables import as_given, bounds_as_given
from bayes_decisions.draws.checks import check_finite, check_number, check_numeric
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.report import canvas
from bayes_decisions.report.choices import REJECTED, cell_edges, choice_strip, fill, runs, stamp
from bayes_decisions.report.picking import Picked, finite, pick
from bayes_decisions.report.wording import given_as, interval_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_regions(
    decision: Decision, x: Any, y: Any = None, *, sure: float | None = None, case: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The choice over one or two features, with the reject region and how unsure the boundary is.

    Over one feature it draws each action's risk and interval, above a strip of the choices. Over two, cases that
    form a full grid fill their cells, and any others are drawn as points: nothing is interpolated.

    Parameters
    ----------
    decision : Decision
        Made for new rows that cover the features, such as a grid.
    x, y : array, Series, DataArray or name
        A feature's value in each case, or the name of a dim or coordinate of the decision.
    sure : float, optional
        Cases are marked as unsure where the best action's ``prob_best`` is below this. The default is
        ``(1 + ci_prob) / 2``: between two actions, that marks the equal-tailed credible band of the boundary.
        Nothing is marked where ``prob_best`` is NaN.
    case : mapping, optional
        ``{dim: label}``, to fix sweep dims and any others that are not drawn.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> p = np.linspace(0, 1, 21)
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 4, "treat": 0}}
    >>> d = bd.decide(np.column_stack([1 - p, p]), loss, states=["well", "ill"], reject=bd.Reject(cost=0.5))
    >>> [text.get_text() for text in plot_regions(d, p).get_legend().get_texts()]
    ['wait', 'treat', 'Rejecting', 'Rejected']
    """
    decision = finite(decision)
    picked = pick(decision, case)
    level = (1 + decision.ci_prob) / 2 if sure is None else check_number(sure, "sure", 0, 1)
    features = [_feature(picked, value, name) for name, value in (("x", x), ("y", y)) if name == "x" or y is not None]
    _check_distinct(picked, [dim for _, _, dims in features for dim in dims])
    choice = np.where(picked.flat("rejected"), REJECTED, picked.flat("position"))
    votes = picked.flat(decision._of_best("prob_best"))
    ax = canvas.line_axes(ax, decision.actions)
    doubt = canvas.entry(f"Unsure: best in under {100 * level:.4g}% of the draws")
    if y is None:
        handles = _along_one(ax, picked, features[0][0], choice, votes < level, doubt)
    else:
        handles = _over_two(ax, decision, features[0][0], features[1][0], choice, votes, level, doubt)
    vertical = f"Expected {given_as(decision)}" if y is None else features[1][1]
    canvas.annotate(ax, x=features[0][1], y=vertical, title=Picked(decision, picked.at).title() if picked.at else "")
    canvas.legend(ax, handles=handles)
    return ax


def _feature(picked: Picked, value: Any, name: str) -> tuple[np.ndarray, Hashable, tuple[Hashable, ...]]:
    """A feature's values over the picked cases, its name, and the dims that it varies along."""
    every = picked.result.rejected
    if isinstance(value, str):
        known = list(dict.fromkeys([*every.dims, *every.coords]))
        if value not in known:
            raise InputError(
                f"{name}={value!r} is none of the decision's dims and coordinates {listing(known)}."
                f"{suggestion(value, known)} Pass the feature's value in each case."
            )
        variable, label = every[value].variable.to_base_variable(), value
    else:
        layout = picked.result._problem.cases.layout.isel({})
        variable, label = layout.align(value, name), getattr(value, "name", None) or name
    array = xr.DataArray(variable)
    check_numeric(array, name)
    check_finite(array, name)
    return picked.flat(array).astype(float), label, variable.dims


def _check_distinct(picked: Picked, drawn: list[Hashable]) -> None:
    for dim in picked.like.dims:
        if dim not in drawn:
            raise InputError(
                f"The decision also varies along {dim!r}, so several cases would share a place. Fix it with "
                f"case={{{dim!r}: ...}}, or draw it as y."
            )


def _along_one(
    ax: "Axes", picked: Picked, x: np.ndarray, choice: np.ndarray, unsure: np.ndarray, doubt: str
) -> dict[str, Any]:
    decision, order = picked.result, np.argsort(x, kind="stable")
    x, choice, unsure = x[order], choice[order], unsure[order]
    risk = as_given(decision, picked.flat("risk")[order])
    bounds = bounds_as_given(decision, picked.flat("interval")[order])
    for i, action in enumerate(decision._problem.actions):
        canvas.curve(ax, x, risk[:, i], bounds[:, i], i, action)
    if decision.sample_dims:
        canvas.band_key(ax, interval_label(decision))
    if (cost := picked.reject_cost()) is not None:
        ax.plot(x, as_given(decision, cost[order]), color=canvas.ink(), linestyle=":", linewidth=1, label="Rejecting")
    choice_strip(ax, cell_edges(x), choice, unsure, doubt)
    return {}


def _over_two(
    ax: "Axes",
    decision: Decision,
    x: np.ndarray,
    y: np.ndarray,
    choice: np.ndarray,
    votes: np.ndarray,
    level: float,
    doubt: str,
) -> dict[str, Any]:
    (xs, column), (ys, row) = np.unique(x, return_inverse=True), np.unique(y, return_inverse=True)
    cells = row * len(xs) + column
    names = {i: canvas.entry(action) for i, action in enumerate(decision.actions)} | {REJECTED: "Rejected"}
    names = {position: name for position, name in names.items() if (choice == position).any()}
    if min(len(xs), len(ys)) < 2 or not len(xs) * len(ys) == len(cells) == len(np.unique(cells)):
        _as_points(ax, x, y, choice, votes < level, names, doubt)
        return {}
    choice, votes = (values[np.argsort(cells)].reshape(len(ys), len(xs)) for values in (choice, votes))
    handles = {name: _region(ax, xs, ys, choice == position, position) for position, name in names.items()}
    _borders(ax, cell_edges(xs), cell_edges(ys), choice)
    if (votes < level).any():
        ax.contourf(xs, ys, votes, levels=[-1, level], colors=[canvas.paper()], alpha=0.55, zorder=1.2)
        if (votes > level).any():
            ax.contour(xs, ys, votes, levels=[level], colors=[canvas.ink()], linestyles="dashed", linewidths=0.8)
        ax.fill_between([], [], [], facecolor="none", edgecolor=canvas.ink(), linestyle="dashed", label=doubt)
    ax.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))
    ax.grid(False)
    return handles


def _region(ax: "Axes", xs: np.ndarray, ys: np.ndarray, inside: np.ndarray, position: int) -> Any:
    """Fill the cells of one choice, and stamp its marker deep within each sizeable part. Returns its legend key."""
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    across, up = cell_edges(xs), cell_edges(ys)
    boxes = [
        [(across[start], up[j]), (across[stop], up[j]), (across[stop], up[j + 1]), (across[start], up[j + 1])]
        for j, line in enumerate(inside)
        for start, stop in runs(line)
    ]
    patch = PathPatch(Path.make_compound_path_from_polys(np.array(boxes)), gid=f"choice {position}", **fill(position))
    patch.set_snap(False)
    ax.add_artist(patch)
    if position == REJECTED:
        return patch
    parts, count = scipy.ndimage.label(inside)
    sizes = np.bincount(parts.ravel())[1:]
    depth = scipy.ndimage.distance_transform_edt(np.pad(inside, 1), sampling=(1 / len(ys), 1 / len(xs)))[1:-1, 1:-1]
    sizeable = np.arange(1, count + 1)[(sizes == sizes.max()) | (sizes > inside.size / 200)]
    rows, columns = np.array(scipy.ndimage.maximum_position(depth, parts, sizeable)).T
    middle_x, middle_y = (across[columns] + across[columns + 1]) / 2, (up[rows] + up[rows + 1]) / 2
    return patch, stamp(ax, middle_x, middle_y, position, markersize=8, zorder=3)


def _borders(ax: "Axes", across: np.ndarray, up: np.ndarray, choice: np.ndarray) -> None:
    style: dict[str, Any] = {"color": canvas.ink(), "linewidth": 0.8}
    rows, columns = np.nonzero(np.diff(choice, axis=1))
    ax.vlines(across[columns + 1], up[rows], up[rows + 1], **style)
    rows, columns = np.nonzero(np.diff(choice, axis=0))
    ax.hlines(up[rows + 1], across[columns], across[columns + 1], **style)


def _as_points(
    ax: "Axes", x: np.ndarray, y: np.ndarray, choice: np.ndarray, unsure: np.ndarray, names: dict[int, str], doubt: str
) -> None:
    size = float(np.clip(120 / np.sqrt(len(x)), 2.5, 7))
    for position, name in names.items():
        style = canvas.Look(canvas.ink(), "x", "") if position == REJECTED else canvas.look(position)
        dots: dict[str, Any] = {"linestyle": "", "marker": style.marker, "color": style.colour, "markeredgewidth": 0.6}
        ax.plot([], [], label=name, **dots)
        for hollow, face in ((False, style.colour), (True, "none")):
            here = (choice == position) & (unsure == hollow)
            ax.plot(x[here], y[here], markersize=size, markerfacecolor=face, gid=f"choice {position}", **dots)
    if unsure.any():
        ax.plot([], [], "o", color=canvas.GREY, markerfacecolor="none", label=doubt)
