"""Drawing which action is chosen where. A choice is an action's position among those shown, `OTHER` or `REJECTED`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decisions.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REJECTED, OTHER = -1, -2
#: What a legend calls them.
NAMES = {REJECTED: "Rejected", OTHER: "Another action"}


def cell_edges(centres: np.ndarray) -> np.ndarray:
    """The borders of cells round ascending points, which end at the first and the last."""
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5])
    return np.concatenate([centres[:1], (centres[1:] + centres[:-1]) / 2, centres[-1:]])


def runs(inside: np.ndarray) -> np.ndarray:
    """The start and the stop of each run of true values."""
    return np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)


def fill(position: int) -> dict[str, Any]:
    """The style of a choice's area."""
    if position == REJECTED:
        return {"facecolor": (canvas.GREY, 0.15), "edgecolor": canvas.GREY, "hatch": "///", "linewidth": 0}
    return {"facecolor": (canvas.GREY if position == OTHER else canvas.look(position).colour, 0.45), "linewidth": 0}


def stamp(ax: "Axes", x: Any, y: Any, position: int, **options: Any) -> Any:
    """An action's marker, which tells its region from the others without colour."""
    style = canvas.look(position)
    return ax.plot(
        x, y, linestyle="", marker=style.marker, color=style.colour, markeredgecolor=canvas.ink(), **options
    )[0]


def choice_strip(
    ax: "Axes", edges: np.ndarray, choice: np.ndarray, unsure: np.ndarray | None = None, doubt: str = ""
) -> None:
    """A strip under all that is drawn, of the choice between each two `edges`, with a bar where it is `unsure`."""
    low, high = ax.get_ylim()
    strip: dict[str, Any] = {"transform": ax.get_xaxis_transform()}

    def spans(inside: np.ndarray) -> list[tuple[float, float]]:
        return [(edges[start], edges[stop] - edges[start]) for start, stop in runs(inside)]

    for position in np.unique(choice):
        found, label = spans(choice == position), NAMES.get(position)
        ax.broken_barh(found, (0, 0.07), label=label, gid=f"choice {position}", **fill(position), **strip)
        wide = [start + width / 2 for start, width in found if width > np.ptp(edges) / 50]
        if position >= 0:
            stamp(ax, wide, [0.035] * len(wide), position, **strip)
    if unsure is not None and unsure.any():
        ax.broken_barh(spans(unsure), (0.078, 0.014), color=canvas.ink(), linewidth=0, label=doubt, **strip)
    ax.set(xlim=(edges[0], edges[-1]) if np.ptp(edges) else None, ylim=(low - 0.1 * (high - low), high))
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    place: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (-4, 0), "textcoords": "offset points"}
    ax.annotate("Choice", (0, 0.035), ha="right", va="center", fontsize="small", **place)


def chosen_amounts(ax: "Axes", x: np.ndarray, amounts: np.ndarray, rejected: np.ndarray) -> None:
    """The chosen number (x, case) along `x`: for several cases their median, in the band that holds them all."""
    acted, kept = np.ma.masked_array(amounts, rejected), ~rejected.all(axis=1)
    middle, low, high = (np.ma.filled(of(acted, axis=1), np.nan) for of in (np.ma.median, np.ma.min, np.ma.max))
    several = amounts.shape[1] > 1
    canvas.curve(
        ax, x, middle, np.column_stack([low, high]) if several else None, 0, "Median choice" if several else "Choice"
    )
    if several:
        canvas.band_key(ax, "From the least to the largest")
    for n, (start, stop) in enumerate(runs(~kept)):
        ax.axvspan(*cell_edges(x)[[start, stop]], label=None if n else NAMES[REJECTED], **fill(REJECTED))
    canvas.annotate(ax, y="Chosen action")
