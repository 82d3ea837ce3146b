"""The cost-effectiveness plane."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decisions.analysis.information.cost_effectiveness import FRONTIER, CostEffectiveness
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number
from bayes_decisions.inputs.names import ACTION
from bayes_decisions.plots import canvas
from bayes_decisions.plots.case_selection import select, spaced
from bayes_decisions.plots.wording import as_typed, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Draws shown for all options together on the cost-effectiveness plane.
_DOTS = 3000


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
