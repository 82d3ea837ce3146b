"""Each action's risk with its interval, and the distribution behind it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.decision.tables import as_given, bounds_as_given
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.weights import resample
from bayes_decisions.plots import canvas
from bayes_decisions.plots.picking import (
    Picked,
    atoms_by_case,
    computed,
    mean_over_cases,
    one_case,
    only_cases,
    pick,
    spaced,
)
from bayes_decisions.plots.risk_curves import safe_roundings
from bayes_decisions.plots.wording import as_typed, chance, given_as, interval_label, label_text, portion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Up to this many intervals are drawn with the label of their case.
_LABELLED = 30
#: Cases drawn in one action's row, which is fewer pixels high than this.
_RANKS = 200
#: Up to this many distinct losses are drawn as spikes, not as a histogram.
_SPIKES = 30


def plot_risk(result: Result, *, case: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Each action's risk, or expected utility, with its interval.

    One case gets a row for each action, with its ``prob_best``. A few cases get a row each. With more, each
    action's row holds the cases in the order of their risk under it: 200 of them at most, evenly spaced from the
    first to the last. The best action's marker is filled.

    Parameters
    ----------
    result : Decision or Optimum
    case : label or mapping, optional
        One case's label, or ``{dim: label}`` for any case and sweep dims. By default all cases.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> loss = {"dry": {"walk": 0, "bus": 2}, "rain": {"walk": 10, "bus": 2}}
    >>> plot_risk(bd.decide([[0.7, 0.3]], loss, states=["dry", "rain"])).get_xlabel()
    'Expected loss'
    """
    picked = pick(computed(result), case)
    result = picked.result
    risk, bounds = as_given(result, picked.by_action("risk")), bounds_as_given(result, picked.by_action("interval"))
    best = _best_positions(picked)[:, None] == np.arange(risk.shape[1])
    draw = _one_case if len(risk) == 1 else _few_cases if risk.size <= _LABELLED else _many_cases
    ax = draw(ax, picked, risk, bounds, best)
    if result.sample_dims:
        ax.plot([], [], color=canvas.GREY, label=canvas.entry(interval_label(result)))
    cost = picked.reject_cost()
    if cost is not None and np.ptp(cost) == 0:
        ax.axvline(as_given(result, cost[0]), color=canvas.ink(), linestyle=":", linewidth=1, label="Rejecting")
    canvas.annotate(ax, x=f"Expected {given_as(result)}", title=picked.title() + _rejection(picked))
    canvas.legend(ax, below=draw is not _few_cases)
    return ax


def _best_positions(picked: Picked) -> np.ndarray:
    return picked.flat("position") if isinstance(picked.result, Decision) else np.zeros(picked.like.size, int)


def _row_labels(picked: Picked) -> list[Any]:
    if not isinstance(picked.result, Optimum):
        return picked.result._problem.actions
    if picked.like.size > 1:
        return ["Best action"]
    return [f"Best action: {as_typed(safe_roundings(picked.result, picked.rows)[picked.rows[0]])}"]


def _rejection(picked: Picked) -> str:
    rejected = picked.flat("rejected")
    if not rejected.any():
        return ""
    return (
        f" (rejected: {picked.flat('reject_reason')[0]})" if rejected.size == 1 else f" ({rejected.sum():,} rejected)"
    )


def _dots(ax: "Axes", x: np.ndarray, y: np.ndarray, best: np.ndarray, size: float) -> None:
    """Risks, filled where the action is the best."""
    first, second = canvas.look(0).colour, canvas.look(1).colour
    style: dict[str, Any] = {"linestyle": "", "markersize": size, "zorder": 3}
    if not best.all():
        hollow: dict[str, Any] = (
            {"markerfacecolor": canvas.paper(), "markeredgewidth": size / 6} if size > 4 else {"markersize": 1.5}
        )
        ax.plot(x[~best], y[~best], marker="o", color=first, label="Not the best action", **(style | hollow))
    ax.plot(x[best], y[best], marker="D", color=second, label="Best action", **style)


def _one_case(ax: "Axes | None", picked: Picked, risk: np.ndarray, bounds: np.ndarray, best: np.ndarray) -> "Axes":
    result, rows = picked.result, np.arange(risk.shape[1])
    votes = picked.flat("prob_best")[0] if isinstance(result, Decision) else np.full(1, np.nan)
    notes = [
        "not allowed" if np.isnan(value) else "" if np.isnan(share) else f"P(best) {chance(share)}"
        for value, share in zip(risk[0], votes, strict=True)
    ]
    ax = canvas.row_axes(ax, _row_labels(picked), notes)
    if result.sample_dims:
        ax.hlines(rows, bounds[0, :, 0], bounds[0, :, 1], color=canvas.GREY, linewidth=2)
    _dots(ax, risk[0], rows, best[0], 7)
    if result.criterion is not None:
        score = as_given(result, picked.by_action("score")[0])
        name = canvas.entry(f"{result.criterion!r}, which decides")
        ax.plot(np.where(np.isfinite(score), score, np.nan), rows, "x", color=canvas.ink(), zorder=4, label=name)
    return ax


def _few_cases(ax: "Axes | None", picked: Picked, risk: np.ndarray, bounds: np.ndarray, best: np.ndarray) -> "Axes":
    count, labels = risk.shape[1], _row_labels(picked)
    names = [name + " (rejected)" * int(out) for name, out in zip(picked.names(), picked.flat("rejected"), strict=True)]
    if ax is None:
        ax = canvas.axes(None, height=max(1.6 + len(risk) * (0.2 + 0.16 * count), 1.6 + 0.34 * count), wider=3)
    ax = canvas.row_axes(ax, names)
    for i, label in enumerate(labels):
        style, y = canvas.look(i), np.arange(len(risk)) + 0.8 * ((i + 0.5) / count - 0.5)
        if picked.result.sample_dims:
            ax.hlines(y, bounds[:, i, 0], bounds[:, i, 1], color=style.colour)
        dots: dict[str, Any] = {"linestyle": "", "marker": style.marker, "color": style.colour}
        ax.plot(risk[:, i], y, markerfacecolor=canvas.paper(), label=canvas.entry(label), **dots)
        ax.plot(risk[best[:, i], i], y[best[:, i]], markersize=8, **dots)
    if count > 1:
        ax.plot([], [], "o", color=canvas.GREY, markersize=8, label="Filled: the best action")
    _separate(ax, len(risk))
    canvas.annotate(ax, y=picked.like.dims)
    return ax


def _many_cases(ax: "Axes | None", picked: Picked, risk: np.ndarray, bounds: np.ndarray, best: np.ndarray) -> "Axes":
    labels = _row_labels(picked)
    notes = [f"best in {portion(int(wins), len(risk))} of cases" for wins in best.sum(axis=0)] * (len(labels) > 1)
    ax = canvas.row_axes(ax, labels, notes, pitch=max(0.5, 2.6 / len(labels)))
    cases, actions, heights = [], [], []
    for i in range(len(labels)):
        order = np.argsort(risk[:, i], kind="stable")[: np.isfinite(risk[:, i]).sum()]
        ranks = spaced(len(order), _RANKS)
        cases.append(order[ranks])
        actions.append(np.full(len(ranks), i))
        heights.append(i + 0.42 - 0.84 * (ranks + 0.5) / max(len(order), 1))
    at, y = (np.concatenate(cases), np.concatenate(actions)), np.concatenate(heights)
    if picked.result.sample_dims:
        ax.hlines(y, *bounds[at].T, color=canvas.GREY, alpha=0.35, linewidth=0.8)
    _dots(ax, risk[at], y, best[at], 3.5)
    _separate(ax, len(labels))
    canvas.annotate(ax, y=f"Cases, ranked in each row{f' ({_RANKS} drawn)' * (len(risk) > _RANKS)}")
    return ax


def _separate(ax: "Axes", rows: int) -> None:
    for row in range(1, rows):
        ax.axhline(row - 0.5, color=canvas.GREY, alpha=0.3, linewidth=0.6)


def plot_loss(result: Result, *, case: Any = None, draws_of: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The distribution behind each action's risk, with its mean and interval.

    For one case there is a row for each action. For many, it is the distribution of the mean over the cases: under
    the decision, and if every case got the same action. Each row has its own vertical scale. A histogram leaves
    out tails of under 0.5% that lie far from the rest; the means and intervals count them.

    Parameters
    ----------
    result : Decision or Optimum
    case : label or mapping, optional
        One case's label, or ``{dim: label}``. Every sweep dim must be fixed.
    draws_of : {"risk", "loss"}, optional
        ``"risk"`` is the expected loss as the parameters vary. ``"loss"`` is the loss that may occur, over draws,
        states and replicates together. The default is the result's own, and ``"loss"`` for point values. Where it
        is not the result's own and there are many cases, it is the loss in one case taken at random.
    ax : Axes, optional

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> loss = {"dry": {"walk": 0, "bus": 2}, "rain": {"walk": 10, "bus": 2}}
    >>> plot_loss(bd.decide([[0.7, 0.3]], loss, states=["dry", "rain"])).get_xlabel()
    'Loss that may occur'
    """
    picked = pick(computed(result), case)
    result = picked.result
    only_cases(picked)
    own = result.draws_of if result.sample_dims else None
    draws_of = draws_of or own or "loss"
    if draws_of not in ("risk", "loss"):
        raise InputError(f"draws_of must be 'risk' or 'loss'; got {draws_of!r}.")
    if draws_of == "risk" and own != "risk":
        why = "each draw is one outcome" if own else "there are no draws"
        raise InputError(f"draws_of='risk' needs draws of the parameters, but here {why}. Leave it out.")
    name = f"Expected {given_as(result)}" if draws_of == "risk" else f"{given_as(result).capitalize()} that may occur"
    if picked.like.size == 1:
        labels, rows = _row_labels(picked), _rows_of_case(picked, pooled=draws_of != own)
        best = int(_best_positions(picked)[0])
    else:
        labels, rows = _rows_over_cases(picked) if draws_of == own else _rows_of_any_case(picked)
        best, name = 0, f"{name}, mean over the cases" if draws_of == own else f"{name} in a case taken at random"
    ax = _ridges(ax, picked, labels, rows, best, draws_of)
    canvas.annotate(ax, x=name, title=picked.title() + _rejection(picked))
    canvas.legend(ax, below=True)
    return ax


#: Losses, and their probabilities where those are not equal. None stands for an action that is not allowed.
Row = tuple[np.ndarray, np.ndarray | None] | None


def _rows_of_case(picked: Picked, pooled: bool) -> list[Row]:
    draws = one_case(picked.result, picked.rows[0])
    allowed = np.isfinite(picked.by_action("risk")[0])
    rows = list(draws.atoms()) if pooled else [(values, draws.weights()) for values in draws.risks()]
    return [row if ok else None for row, ok in zip(rows, allowed, strict=True)]


def _check_all_cases(picked: Picked) -> None:
    sizes = picked.result.rejected.sizes
    if fixed := [dim for dim in picked.at if dim in picked.result.case_dims and sizes[dim] > 1]:
        raise InputError(f"case fixes {fixed[0]!r}, but not {picked.like.dims[0]!r}. Fix all case dims, or none.")


def _rows_over_cases(picked: Picked) -> tuple[list[Any], list[Row]]:
    result, problem = picked.result, picked.result._problem
    _check_all_cases(picked)
    if not problem.joint:
        raise InputError("Weights that vary by case give no joint posterior over the cases. Pick one with case=.")
    overall = result.overall_risk.isel(picked.at, missing_dims="ignore").to_numpy().ravel()
    rows: list[Row] = [(overall, None) if np.isfinite(overall).all() else None]
    if isinstance(result, Decision):
        means = resample(mean_over_cases(picked), _shared_weights(picked))
        rows += [(values, None) if np.isfinite(values).all() else None for values in means]
    return _policy_labels(picked), rows


def _shared_weights(picked: Picked) -> np.ndarray | None:
    weights = one_case(picked.result, picked.rows[0]).weights()
    return None if weights is None else weights[None]


def _rows_of_any_case(picked: Picked) -> tuple[list[Any], list[Row]]:
    """The losses that may occur in each case, pooled: under the decision, and under each action."""
    losses, shares = atoms_by_case(picked)
    cases, best = np.arange(len(losses)), _best_positions(picked)
    chosen, weight = losses[cases, best], shares[cases, best]
    rejected, cost = picked.flat("rejected"), picked.reject_cost()
    if cost is None:
        chosen, weight = chosen[~rejected], weight[~rejected]
    else:
        chosen[rejected] = cost[rejected, None]
    rows: list[Row] = [(chosen.ravel(), weight.ravel() / len(weight)) if len(weight) else None]
    if isinstance(picked.result, Decision):
        allowed = np.isfinite(picked.flat("risk")).all(axis=0)
        rows += [
            (losses[:, i].ravel(), shares[:, i].ravel() / len(cases)) if ok else None for i, ok in enumerate(allowed)
        ]
    return _policy_labels(picked), rows


def _policy_labels(picked: Picked) -> list[Any]:
    partial = picked.flat("rejected").any() and picked.reject_cost() is None
    actions = picked.result.actions if isinstance(picked.result, Decision) else []
    return [
        "The decision" + ", without its rejected cases" * int(partial),
        *(f"Always {label_text(a)}" for a in actions),
    ]


def _ridges(ax: "Axes | None", picked: Picked, labels: list[Any], rows: list[Row], best: int, draws_of: str) -> "Axes":
    result, single = picked.result, picked.like.size == 1
    notes = [
        "not available" if row is None else "best" * (i == best and len(rows) > 1 and single)
        for i, row in enumerate(rows)
    ]
    ax = canvas.row_axes(ax, labels, notes, pitch=max(0.5, 1.8 / len(rows)))
    for i, row in enumerate(rows):
        if row is None:
            continue
        (losses, shares), base = row, i + 0.3
        bounds = bounds_as_given(result, result._rules.interval.of(losses, shares))
        values = as_given(result, losses)
        _shape(ax, values, np.full(len(values), 1 / len(values)) if shares is None else shares, base, int(i == best))
        ax.hlines(base + 0.08, *bounds, color=canvas.ink(), linewidth=1.5)
        ax.plot(np.average(values, weights=shares), base + 0.08, "o", color=canvas.ink(), markersize=4)
    ax.plot([], [], "o", color=canvas.ink(), markersize=4, label="Mean")
    name = interval_label(result._rules.interval.attrs | {"draws_of": draws_of})
    ax.plot([], [], color=canvas.ink(), label=canvas.literal(name))
    return ax


def _shape(ax: "Axes", values: np.ndarray, shares: np.ndarray, base: float, position: int) -> None:
    """A distribution standing on the line y = `base`: spikes for a few distinct values, else a histogram."""
    colour = canvas.look(position).colour
    distinct, inverse = np.unique(values[shares > 0], return_inverse=True)
    mass = np.bincount(inverse, shares[shares > 0])
    if len(distinct) <= _SPIKES:
        tops = base - 0.6 * mass / mass.max()
        ax.vlines(distinct, base, tops, color=colour, linewidth=4)
        for x, top, share in zip(distinct, tops, mass, strict=True) if len(distinct) <= 4 else ():
            text = canvas.literal(
                "100%" if len(distinct) == 1 else chance(share).replace("under ", "<").replace("over ", ">")
            )
            ax.annotate(text, (x, top), xytext=(0, 1), textcoords="offset points", ha="center", fontsize="x-small")
        return
    low, high = np.quantile(distinct, [0.005, 0.995], weights=mass, method="inverted_cdf")
    reach = (high - low) / 4 or np.ptp(distinct)
    low, high = max(low - reach, distinct[0]), min(high + reach, distinct[-1])
    bars = int(np.clip(1.5 / np.sqrt(mass @ mass), 10, 40))
    edges = np.linspace(low, high, bars + 1)
    step = np.diff(distinct).min()
    if step > (high - low) / 1000:  # Counts and the like: each bar gets equally many of the possible values.
        width = step * np.ceil((high - low) / bars / step)
        edges = np.arange(distinct[distinct >= low][0] - step / 2, high + width, width)
    heights = np.histogram(distinct, edges, weights=mass)[0]
    style: dict[str, Any] = {"facecolor": (colour, 0.7), "edgecolor": colour, "linewidth": 0.6}
    ax.stairs(base - 0.75 * heights / heights.max(), edges, baseline=base, fill=True, **style)
