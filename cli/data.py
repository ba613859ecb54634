"""Commands that bring trend logs in and take traces out."""

from pathlib import Path
from typing import Annotated

import typer

from coldaisle.cli.common import Force, Json, emit


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="CSV or xlsx trend exports.")],
    out: Annotated[Path, typer.Option(metavar="TRACE", help="The trace to write.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Turn trend exports into a trace.

    Example: coldaisle import trends.csv --out trends.h5
    """
    from coldaisle.traces.importing import import_trends

    import_trends(files, out, force=force)
    emit(as_json, {"out": out}, f"Wrote {out}")
