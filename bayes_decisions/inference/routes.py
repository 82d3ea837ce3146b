"""Chooses how a target's replicates are made, from the model and what is known of the rows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import ModelError, listing
from bayes_decisions.inference.engine import Program
from bayes_decisions.inference.model import guards
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.interventions import (
    Actions,
    Options,
    Setting,
    bind_actions,
    check_effect,
    check_new_groups,
    find_copies,
    rows_of_actions,
    set_inputs,
    warn_of_stale_values,
)
from bayes_decisions.inference.model.joint_density import Joint, joint_density
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.new_rows import (
    Rows,
    bind_rows,
    check_plain_arrays,
    data_names,
    place_of,
    warn_of_redrawn,
)
from bayes_decisions.inference.model.posterior import Posterior
from bayes_decisions.inference.quadrature.conditioning import Conditional, conditional, support_program
from bayes_decisions.inference.quadrature.custom_density import density_program, integrated
from bayes_decisions.inference.quadrature.laws import Parametric, read_law
from bayes_decisions.inference.row_blocks import Kernel
from bayes_decisions.inference.sampling.forward import Plan, check_not_own_parent, descendants, is_whole
from bayes_decisions.inference.sampling.hidden_causes import find_hidden_causes, warn_of_unused_columns
from bayes_decisions.inference.sampling.replicates import Quadrature, Sampler, check_nodes, pilot
from bayes_decisions.inference.sampling.together import Together, last_steps
from bayes_decisions.inputs.names import NodeKind

_USUAL = 64


@dataclass(frozen=True)
class Request:
    """The arguments of `predict_outcomes` that bear on the route."""

    data: NewData
    coords: Mapping[str, Any] | None
    options: Options
    random: bool
    replicates: int | None
    random_seed: Any
    entropy: int


@dataclass(frozen=True)
class Route:
    """A kernel with its rows, and what its results are."""

    kernel: Kernel
    rows: Rows
    kind: NodeKind
    count: int
    whole_numbers: bool
    action_labels: list[Any] | None = None
    #: The weights as (draw, replicate), if they are the same for all rows and actions.
    weight: np.ndarray | None = None
    #: The bytes that the kernel needs for each draw and row, if more than for its results.
    cost: int = 0
    attrs: Mapping[str, str] | None = None


def read_graph(model: Any, posterior: Posterior, target: str, request: Request) -> ModelGraph:
    """The model, with an input for all that is given, set by an action, or redrawn after one."""
    given = [*data_names(model, request.data), *request.options]
    cut = [variable.name for variable in getattr(getattr(model, "root", None), "deterministics", ())]
    cut = [name for name in cut if name in request.options]
    while True:
        graph = ModelGraph(model, posterior, target, given, cut)
        redrawn = descendants(graph, set_inputs(graph, request.options))
        if not (computed := [name for name in redrawn if graph.is_computed(name)]):
            return graph
        given += computed


def choose_route(graph: ModelGraph, request: Request) -> Route:
    """Bayes' theorem where a known variable depends on the target; otherwise the model run forwards."""
    given = {graph.slot(name) for name in data_names(graph.model, request.data)}
    effects = descendants(graph, guards.label_inputs(graph)).intersection(graph.observed) - {graph.target}
    if graph.is_latent:
        return _conditioned(joint_density(graph, request.data), request)
    if effects and not request.options:
        if (joint := joint_density(graph, request.data)).informative:
            return _conditioned(joint, request)
    elif late := sorted(effects & given):
        raise ModelError(
            f"data gives {listing(late)}, which depends on {graph.target!r} and so comes after the action. Leave "
            f"it out of data, or leave out actions= to infer {graph.target!r} from it."
        )
    return _forward(graph, request, _known(graph, request.data) - {graph.target})


def _known(graph: ModelGraph, data: NewData) -> set[str]:
    """The observed variables whose values come with the rows, also through a formula of data."""
    given = set(map(graph.slot, data))
    computed = [name for name in graph.formulas if graph.is_computed(name)]
    given |= {name for name in computed if given & graph.inputs_of([graph.formulas[name]])}
    return set(graph.observed) if data.keeps_values else given.intersection(graph.observed)


def _conditioned(joint: Joint, request: Request) -> Route:
    support = support_program(joint.graph)
    programs = [] if support is None else [support]
    rows = joint.bind(request.data, request.coords, random_seed=request.random_seed, programs=programs)
    route = _on_grid(conditional(joint, support, rows), rows, request)
    return replace(route, attrs={"given": ", ".join(joint.features)})


def _on_grid(kernel: Conditional, rows: Rows, request: Request, settings: Sequence[Setting] = (Setting({}),)) -> Route:
    if request.random:
        kernel = kernel.refined(rows, max(4 * _USUAL, _usual_nodes(rows)), settings)
        count = sample_count(request, rows.posterior)
        kernel = replace(kernel, samples=(count, request.entropy))
    elif request.replicates is None or kernel.values is not None:
        kernel = kernel.refined(rows, _usual_nodes(rows), settings)
        count = kernel.count
    else:
        count = check_nodes(request.replicates)
        kernel = replace(kernel, count=count)
    kind: NodeKind = "random" if request.random else "discrete" if kernel.support is None else "continuous"
    cost = 32 * (kernel.count + (0 if kernel.values is not None else 128))
    return Route(kernel, rows, kind, count, kernel.support is None, cost=cost)


def _from_density(plan: Plan, program: Program, request: Request) -> Route:
    rows, actions = _bind(plan, [program], request, free=[plan.graph.target])
    kernel = integrated(plan.graph, program, rows, actions.settings)
    route = _on_grid(kernel.conditional, rows, request, actions.settings)
    assert isinstance(route.kernel, Conditional)
    kernel = replace(kernel, conditional=route.kernel)
    return replace(route, kernel=kernel, count=kernel.count, action_labels=actions.labels)


def _forward(graph: ModelGraph, request: Request, known: set[str]) -> Route:
    gaps = _with_gaps(graph, request.data, known)
    plan = Plan(graph, known, set_inputs(graph, request.options), request.data.keeps_parameters, gaps)
    if (density := density_program(graph)) is not None:
        plan.provide(density)
        if not plan.steps:
            return _from_density(plan, density, request)
    family = None if request.random else read_law(graph)
    programs = []
    if family is not None:
        programs.append(family.program)
        check_not_own_parent(graph.target, programs[0])
        plan.provide(programs[0])
    if family is None or plan.steps:
        plan.draw(graph.target, 0)
    programs += plan.programs
    rows, actions = _bind(plan, programs, request)

    before = [name for name in plan.drawn if name != graph.target]
    if family is not None and not before:
        return _quadrature(graph, request, family, rows, actions)
    count = sample_count(request, rows.posterior)
    reason = f"{listing(before)} must be drawn first" if before else "its distribution has no quadrature rule"
    attrs = None if request.random else {"fallback": f"random replicates of {graph.target!r}: {reason}"}
    sampler = Sampler(plan.steps, actions.settings, count, request.entropy)
    return Route(sampler, rows, "random", count, is_whole(graph, graph.target), actions.labels, attrs=attrs)


def route_together(graph: ModelGraph, targets: Sequence[str], drawn: Collection[str], request: Request) -> Route:
    """The model run forwards to `targets`, which have the graph's rows. The variables `drawn` are unknown."""
    known = _known(graph, request.data) - set(drawn)
    gaps = _with_gaps(graph, request.data, known)
    plan = Plan(graph, known, set_inputs(graph, request.options), request.data.keeps_parameters, gaps)
    last = last_steps(plan, targets, drawn)
    rows, actions = _bind(plan, [*plan.programs, *(step.program for step in last.values())], request)
    is_random = plan.steps or any(step.program.is_random for step in last.values())
    count = sample_count(request, rows.posterior) if is_random else 1
    samplers = {name: Sampler([*plan.steps, last[name]], actions.settings, count, request.entropy) for name in last}
    return Route(Together(samplers), rows, "random", count, False, actions.labels)


def _with_gaps(graph: ModelGraph, data: Any, known: set[str]) -> set[str]:
    """The known variables that `data` leaves unmeasured in some rows."""
    slots = {graph.slot(name): value for name, value in data.items()}
    return {name for name in known & set(slots) if np.any(pd.isna(np.asarray(slots[name])))}


def _check_whole_gaps(graph: ModelGraph, names: Sequence[str], rows: Rows) -> None:
    """Refuse to draw part of a row's variable, where the part that is known says something about it."""
    for name in names:
        gaps = np.isnan(rows.per_row[name]).reshape(rows.size, -1)
        partly = gaps.any(axis=1) & ~gaps.all(axis=1)
        if graph.random(name).owner.op.ndim_supp and partly.any():
            raise ModelError(
                f"data[{name!r}] is partly missing in {place_of(rows.labels, partly)}, and its values depend on one "
                f"another, so the rest cannot be drawn to predict {graph.target!r}. Give all of a row or none."
            )


def _bind(plan: Plan, programs: Sequence[Program], request: Request, free: Sequence[str] = ()) -> tuple[Rows, Actions]:
    """The rows and actions of a forward run, once the model has passed its checks. The kernel sets `free` inputs."""
    graph, seed = plan.graph, request.random_seed
    guards.check_potentials(graph, programs)
    if plan.actions:
        check_plain_arrays(request.data, programs, changes=True)
        check_effect(graph, programs, list(plan.actions), plan.changed)
    else:
        _check_bystanders(plan, programs)
    gaps = [step.name for step in plan.steps if step.fills_gaps]
    supplied = [name for name in (*plan.drawn, *plan.kept, *plan.actions, *free) if name not in gaps]
    n = rows_of_actions(graph, programs, request.options)
    causes = find_hidden_causes(plan, request.data, request.coords)
    read = [*programs, *(cause.program for cause in causes)]
    missing = [*gaps, *(effect for cause in causes for effect in cause.effects)]
    rows = bind_rows(
        graph, read, request.data, request.coords, supplied=supplied, may_be_missing=missing, n=n, random_seed=seed
    )
    _check_whole_gaps(graph, gaps, rows)
    check_new_groups(graph, programs, plan.changed, rows)
    redrawn = plan.keep_known_rows(rows, request.data.same_rows)
    for cause in causes:
        cause.draw_in(plan, rows)
    plan.check_evidence()
    warn_of_unused_columns(plan, request.data)
    warn_of_redrawn(graph, request.data, rows, redrawn)
    if not plan.actions:
        warn_of_stale_values(graph, programs, request.data)
    return rows, bind_actions(graph, programs, request.options, request.coords, rows, request.data)


def _check_bystanders(plan: Plan, programs: Sequence[Program]) -> None:
    """Refuse a known variable that seems unrelated to the target only because it reads a copy of it."""
    graph = plan.graph
    read = {name for program in programs for name in program.inputs}
    others = [name for name in graph.observed if name in plan.known and name not in read]
    guards.check_bystanders(graph, others)
    for name in others:
        try:
            program = graph.per_row({name: (graph.log_density(name), graph.row_axis(name) or 0)}, latent=True)
        except ModelError:
            continue
        hidden = find_copies(graph, [program], graph.target, ignore=graph.observed)
        if hidden or (program.constants and not plan.training):
            raise ModelError(
                f"the distribution of {name!r} reads a plain array or a pm.Data that seems to be computed from "
                f"the values of {graph.target!r}, so it cannot be used to infer them. Use the observed variable "
                f"{graph.target!r} in its formula, and wrap any covariate in pm.Data."
            )


def _quadrature(graph: ModelGraph, request: Request, family: Parametric, rows: Rows, actions: Actions) -> Route:
    own = graph.training(graph.target).size // graph.n_rows
    kernel = Quadrature(graph.target, family.law, family.program, actions.settings)
    kernel = kernel.sized(rows, own, _usual_nodes(rows), request.replicates)
    weight = None
    if not kernel.discrete and not _weights_vary(family.weights, actions, own):
        inputs, block = pilot(rows, rows.posterior.size, 1)
        weight = replace(kernel, settings=actions.settings[:1])(inputs, block)["weight"].reshape(-1, kernel.count)
    kind: NodeKind = "discrete" if kernel.discrete else "continuous"
    whole = kernel.discrete and is_whole(graph, graph.target)
    return Route(kernel, rows, kind, kernel.count, whole, actions.labels, weight, 64 * kernel.count * own)


def _weights_vary(program: Program | None, actions: Actions, own: int) -> bool:
    """Whether weights that depend on the results of `program` can differ between rows, their elements, or actions."""
    if program is None:
        return False
    return own > 1 or bool(program.row_axes) or not set(program.inputs).isdisjoint(actions.settings[0])


def _usual_nodes(rows: Rows) -> int:
    """Fewer draws bring fewer offsets of the grid, so they need more nodes to place a quantile as finely."""
    return max(_USUAL, 2 * math.ceil(1024 / math.sqrt(rows.posterior.size)))


def sample_count(request: Request, posterior: Posterior) -> int:
    """The number of random replicates."""
    return request.replicates or min(max(_USUAL, 2**16 // posterior.size), 2**14)
