"""Drawing which action is chosen where. A choice is an action's position, or `REJECTED`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decisions.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REJECTED = -1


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
    return {"facecolor": (canvas.look(position).colour, 0.45), "linewidth": 0}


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
        found, label = spans(choice == position), "Rejected" if position == REJECTED else None
        ax.broken_barh(found, (0, 0.07), label=label, gid=f"choice {position}", **fill(position), **strip)
        wide = [start + width / 2 for start, width in found if width > np.ptp(edges) / 50]
        if position != REJECTED:
            stamp(ax, wide, [0.035] * len(wide), position, **strip)
    if unsure is not None and unsure.any():
        ax.broken_barh(spans(unsure), (0.078, 0.014), color=canvas.ink(), linewidth=0, label=doubt, **strip)
    ax.set(xlim=(edges[0], edges[-1]) if np.ptp(edges) else None, ylim=(low - 0.1 * (high - low), high))
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    place: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (-4, 0), "textcoords": "offset points"}
    ax.annotate("Choice", (0, 0.035), ha="right", va="center", fontsize="small", **place)
