"""MPC's models in a sweep: one for each layout and period, given or learned. The results keep them."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from coldaisle.bench.sweep.plan import Plan
from coldaisle.bench.workload import exploration
from coldaisle.hil import Site
from coldaisle.hil.roster import approved
from coldaisle.identify import Fit, fit_floor, read_model, write_model
from coldaisle.traces import RunError


def floor_of(site: Site) -> str:
    """Names the floors that one model serves."""
    return f"{site.layout.aisles} aisles of {site.layout.ends}, every {site.period:g} s"


def model_file(plan: Plan, variant: int) -> bytes:
    """The given model, if it suits the variant's floor, or one learned on that floor with nothing else varied.

    So a sweep of the twin's physics shows how one commissioned controller copes with a floor that has changed.
    """
    shape = [(key, value) for key, value in plan.settings(variant) if key.startswith(("layout", "period"))]
    site = plan.scenario(shape, plan.origin)[0]
    if (given := given_model(plan)) is not None:
        approved(site, given)
        return given.read_bytes()
    fit = fit_floor(exploration(site, plan.spec.explore_hours), site.graph, site.period)
    if fit.refusals:
        raise RunError(
            f"{plan.origin}: the model learned in {plan.spec.explore_hours:g} h is refused for control: "
            f"{'; '.join(fit.refusals)}. Raise explore_hours, or give a model"
        )
    with TemporaryDirectory(prefix="coldaisle-") as folder:
        write_model(fit, Path(folder, "model.h5"))
        return Path(folder, "model.h5").read_bytes()


def given_model(plan: Plan) -> Path | None:
    return None if plan.spec.model is None else Path(plan.origin).parent / plan.spec.model.replace("\\", "/")


def opened(models: Mapping[str, bytes]) -> dict[str, Fit]:
    fits = {}
    with TemporaryDirectory(prefix="coldaisle-") as folder:
        for floor, data in models.items():
            Path(folder, "model.h5").write_bytes(data)
            fits[floor] = read_model(Path(folder, "model.h5"))
    return fits
