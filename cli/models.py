"""Commands that learn from a trace, and that replay one."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

from typer import Option

from coldaisle.cli import options as opt
from coldaisle.cli.common import Force, Json, TraceFile, emit, fail
from coldaisle.cli.views import fit_result, fit_views, score_table

SiteOption = Annotated[Path | None, Option("--site", metavar="SITE", help="The floor's site file.")]
Where = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="Use only rows where a signal has this value. May repeat.")
]


def _conditions(where: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (condition.rsplit("=", 1) for condition in where or ())}
    except ValueError:
        fail('--where takes a name, "=" and a number, such as --where "Fan Status=1"')


def identify(
    trace: TraceFile,
    out: Annotated[Path, Option("--out", metavar="MODEL", help="The model to write.")],
    site: SiteOption = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="NAME", help="A signal to predict. May repeat.")
    ] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="NAME", help="A signal that drives it. May repeat.")
    ] = None,
    lags: Annotated[int, Option(min=1, max=60, metavar="N", help="How many past rows the model sees.")] = 5,
    where: Where = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit a floor's model (--site), or a plain ARX of named signals (--output and --input).

    Example: coldaisle identify explore.h5 --site site.toml --out model.h5
    """
    from coldaisle import identify as learning
    from coldaisle.traces import open_trace
    from coldaisle.traces.files import claim

    if bool(site) == bool(outputs) or (site and inputs):
        fail("give either --site, or --output with any --input")
    claim(out, force, inputs=[trace])
    with open_trace(trace) as recorded:
        if site:
            from coldaisle.hil import load_site

            floor = load_site(site)
            fit = learning.fit_floor(recorded, floor.graph, floor.period, lags, _conditions(where))
        else:
            fit = learning.fit_plain(recorded, outputs or (), inputs or (), lags, _conditions(where))
        units = {name: recorded.units[recorded.find(name)] for name in fit.held_out.rmse}
    learning.write_model(fit, out, force=force)
    emit(as_json, fit_result(fit) | {"units": units}, *fit_views(fit, units), f"Wrote {out}.")


def replay(trace: TraceFile, model: opt.ModelFile = None, where: Where = None, as_json: Json = False) -> None:
    """Score a model over a whole recording.

    Example: coldaisle replay explore.h5 --model model.h5
    """
    from coldaisle import identify as learning
    from coldaisle.traces import open_trace

    fit = learning.read_model(model)
    with open_trace(trace) as recorded:
        began = perf_counter()
        score = learning.score(fit.model, recorded, where=_conditions(where))
    emit(as_json, score._asdict() | {"seconds": perf_counter() - began}, score_table("Error", score))
