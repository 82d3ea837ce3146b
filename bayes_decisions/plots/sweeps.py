"""A decision laid out along one sweep dim, for the plots that run along one."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayes_decisions.analysis.information.cost_effectiveness import CostEffectiveness
from bayes_decisions.analysis.sensitivity.switch_points import switch_points
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.plots import canvas
from bayes_decisions.plots.choices import REJECTED, cell_edges, choice_strip
from bayes_decisions.plots.picking import finite, only_cases, pick
from bayes_decisions.plots.wording import given_as, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Sweep:
    """A decision along one sweep dim, with the Axes that it is drawn on."""

    def __init__(self, decision: Any, dim: Hashable, case: Any) -> None:
        economic = isinstance(decision, CostEffectiveness)
        self.decision = finite(decision.decision if economic else decision)
        self.word = "net benefit" if economic else given_as(self.decision)
        known = self.decision.sweep_dims
        if dim is None and len(known) != 1:
            fix = f"Name one of {listing(known)} with dim=." if known else "Give decide sweep_dims=[...]."
            raise InputError(f"This plot runs along one sweep dim, and the decision has {len(known)}. {fix}")
        self.dim = known[0] if dim is None else dim
        if self.dim not in known:
            raise InputError(f"dim={dim!r} is not among the sweep dims {listing(known)}.{suggestion(dim, known)}")
        self.picked = pick(self.decision, case, along=self.dim)
        only_cases(self.picked, self.dim)
        self.index = self.picked.like.get_index(self.dim)
        self.single = self.picked.like.size == len(self.index)

    def need_votes(self, field: str) -> None:
        """Refuse a decision whose draws do not vote."""
        if why := self.decision._rules.why_no_votes(self.decision._problem):
            raise InputError(f"This plot shows {field}, which is NaN here: {why}.")

    def start(self, ax: "Axes | None", labels: list[Any], y: str) -> "Axes":
        """Labelled Axes with room for a legend of `labels`. This settles `x`, the places along the sweep."""
        ax = canvas.line_axes(ax, labels)
        self.x, self.order = canvas.positions(ax, self.index)
        canvas.annotate(ax, x=self.dim, y=y, title=self.picked.title(without=self.dim))
        return ax

    def values(self, field: Any) -> np.ndarray:
        """A field with the axes (point of the sweep, case, its own)."""
        like, flat = self.picked.like, self.picked.flat(field)
        values = np.moveaxis(flat.reshape(*like.shape, *flat.shape[1:]), like.dims.index(self.dim), 0)
        return values.reshape(len(self.index), -1, *flat.shape[1:])[self.order]

    def mark_switches(self, ax: "Axes", *, of: Literal["choice", "best"] = "choice", strip: bool = False) -> None:
        """For one case, a line at each value where its choice changes, and a `strip` of the choices."""
        if not self.single:
            return
        choice = np.where(self.values("rejected"), REJECTED, self.values("position"))[:, 0]
        edges, switches = cell_edges(self.x), self._switches(of)
        for n, switch in enumerate(switches):
            at = f"{'at' if switch['exact'] else 'near'} {rounded(switch['at'], spread=np.ptp(self.x) / 10)}"
            label = f"Switch {at}" if len(switches) <= 4 else None if n else "Switch points"
            ax.axvline(switch["at"], color=canvas.ink(), linewidth=0.8, gid="switch", label=label)
        if switches:
            actions = self.decision.actions
            edges = np.array([self.x[0], *(switch["at"] for switch in switches), self.x[-1]])
            labels = [switches[0]["before"], *(switch["after"] for switch in switches)]
            choice = np.array([actions.index(label) if label in actions else REJECTED for label in labels])
        if strip:
            choice_strip(ax, edges, choice)

    def _switches(self, of: Literal["choice", "best"]) -> list[dict[Hashable, Any]]:
        if len(self.index) < 2 or self.index.dtype.kind not in "iuf":
            return []
        switches = switch_points(self.decision, self.dim, of=of)
        for dim, i in self.picked.at.items():
            own = self.decision.rejected.get_index(dim)[i]
            switches = switches[np.array([label == own for label in switches[dim]], bool)]
        return switches.to_dict("records")
