"""The built-in controllers by name, set up for a site."""

from pathlib import Path

import numpy as np

from coldaisle.controllers import Controller, Minimum, Mpc, Pid, RandomWalk
from coldaisle.hil.site import Site
from coldaisle.identify import Arx, Fit, read_model
from coldaisle.identify.fit import no_change_model
from coldaisle.mpc import Adam, Exact, Solver
from coldaisle.traces import InputError, RunError

NAMES = ("explore", "pid", "mpc", "minimum")


def make_pid(site: Site) -> Pid:
    return site.pid.build(site.targets, site.limits.build(site.ahus), site.graph, site.period)


def make_mpc(site: Site, model: Arx, solver: str | Solver | None = None) -> Mpc:
    """MPC with the site's weights. The model is taken as it is; `approved` checks one."""
    config, limits = site.mpc, site.limits.build(site.ahus)
    solver = solver or config.solver
    if isinstance(solver, str):
        solver = Adam() if solver == "adam" else Exact()
    objective = config.objective(site.targets, site.pid.lat_offset, limits, site.graph)
    return Mpc.build(model, objective, limits, solver, make_pid(site), config.horizon, config.bias_time, config.learn)


def approved(site: Site, model: Fit | str | Path) -> Arx:
    """The model, if it is of this floor and fit for control."""
    origin, fit = ("the model", model) if isinstance(model, Fit) else (model, read_model(model))
    found = fit.model
    if not found.is_floor:
        raise InputError(f"{origin}: is a plain ARX; for control, fit a floor model with `identify --site`")
    if not all(map(np.array_equal, found.layout, site.graph)):
        raise InputError(
            f"{origin}: was fitted to another layout ({found.layout.ahus} AHUs) than {site.origin} ({site.ahus}); "
            "fit a model to this floor"
        )
    if found.period != site.period:
        raise InputError(f"{origin}: has a step of {found.period:g} s, and the site {site.period:g} s; fit it again")
    if fit.refusals:
        raise RunError(f"{origin} is refused for control: {'; '.join(fit.refusals)}. Explore for longer or more widely")
    return found


def guarded(site: Site, controller: Controller, exploring: bool = False) -> Controller:
    return site.guard.build(controller, site.targets, site.limits, site.graph, site.period, exploring)


def make_controller(
    site: Site,
    controller: str | Controller,
    model: Fit | str | Path | None = None,
    solver: str | Solver | None = None,
    guard: bool = True,
    live: bool = False,
) -> Controller:
    """A built-in controller by name, or your own, behind the guard. Exploration is always guarded."""
    if not isinstance(controller, str):
        return guarded(site, controller) if guard else controller
    match controller.strip().lower():
        case "explore":
            return guarded(site, RandomWalk(site.limits.build(site.ahus, exploring=True)), exploring=True)
        case "pid":
            return make_controller(site, make_pid(site), guard=guard)
        case "minimum":
            return make_controller(site, Minimum(site.limits.build(site.ahus)), guard=guard)
        case "mpc" if model is None:
            raise InputError("the mpc controller needs --model; `commission` and `identify` write one")
        case "mpc" if model is not None:
            return make_controller(site, make_mpc(site, approved(site, model), solver), guard=guard)
    raise InputError(f"there is no controller '{controller}'; choose from {', '.join(NAMES)}")


def rehearsal(site: Site, solver: str | Solver | None = None) -> Controller:
    """The site's MPC with a blank model. Compiling it compiles the one that a fit will give."""
    return guarded(site, make_mpc(site, no_change_model(site.graph, site.period), solver))
