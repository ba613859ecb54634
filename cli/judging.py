"""Commands that judge: the test bench and reports."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coldaisle.cli.common import Force, Json, emit
from coldaisle.cli.views import KPI_ROWS


def report(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Traces and at most one model, or one sweep.")],
    out: Annotated[Path, Option("--out", metavar="HTML", help="The page to write.")],
    site: Annotated[
        Path | None, Option("--site", metavar="SITE", help="Take targets, costs and layout from this site file.")
    ] = None,
    signals: Annotated[
        list[str] | None, Option("--signal", metavar="NAME", help="Trend only this signal. May repeat.")
    ] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's heading.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page for a run, a comparison, a log, a model or a sweep.

    Example: coldaisle report out/mpc.h5 out/pid.h5 out/model.h5 --out compared.html
    """
    from coldaisle.bench.report.compose import compose
    from coldaisle.hil import load_site
    from coldaisle.traces.files import claim

    claim(out, force, inputs=[*files, site])
    page = compose(files, site=load_site(site) if site else None, chosen=signals or (), title=title, labels=KPI_ROWS)
    page.write(out, force=force)
    size, sections = out.stat().st_size, [section.title for section in page.sections if section.blocks]
    emit(as_json, {"out": out, "bytes": size, "sections": sections}, f"Wrote {out} ({size / 1e6:.1f} MB).")


COMMANDS = [report]
