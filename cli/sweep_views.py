"""A sweep's outcome as tables, and as the object that `--json` prints."""

import math
from typing import Any

import numpy as np
from rich.console import RenderableType

from coldaisle.bench.sweep import Ranking, Results, Status, Swept, capacity, range_names, ranking
from coldaisle.cli.common import table

Summary = tuple[dict[str, Any], list[RenderableType]]


def summary(swept: Swept, top: int) -> Summary:
    results = swept.results
    diverged, outside = np.flatnonzero(results.status == Status.DIVERGED) + 1, np.count_nonzero(results.outside)
    count, meeting = len(results.status), int(results.meets.sum())
    result, views = _capacity(results) if results.spec.capacity else _choices(results, top)
    resumed = f", {swept.resumed:,} of them done before" if swept.resumed else ""
    views.append(
        f"{results.spec.name}: {count:,} scenarios{resumed}; {swept.floor_steps:,} floor-steps in "
        f"{swept.seconds:.1f} s. {meeting:,} meet the limits."
    )
    if len(diverged):
        views.append(
            f"{len(diverged):,} diverged and have no figures, starting with row {diverged[0]}; "
            "check their [twin] values, or shorten its substep."
        )
    if outside:
        views.append(f"{outside:,} leave the range that the twin was calibrated in, so they are extrapolations (*).")
    views.append(f"For a full trace: coldaisle rerun {results.origin} --row N --out TRACE")
    totals = {"scenarios": count, "floor_steps": swept.floor_steps, "seconds": swept.seconds, "resumed": swept.resumed}
    verdicts = {"meet_limits": meeting, "diverged": len(diverged), "outside_calibration": outside}
    return totals | verdicts | {"out": results.origin, "csv": swept.csv} | result, views


def _choices(results: Results, top: int) -> Summary:
    ranked, rank = ranking(results), results.spec.rank
    front = np.flatnonzero(ranked.on_front)
    front = front[np.argsort(ranked.cost[front], kind="stable")]
    best, spread = np.arange(min(top, len(ranked.cost))), np.unique(np.linspace(0, len(front) - 1, top).round())

    def view(title: str, places: np.ndarray) -> RenderableType:
        rows = [
            [
                *(column[i] for column in ranked.values.values()),
                ranked.cost[i],
                ranked.risk[i],
                _starred("met" if ranked.meets[i] else "missed", ranked.outside[i]),
                ranked.worst_row[i],
            ]
            for i in places
        ]
        return table(title, [*_short(ranked.values), f"Mean {rank.cost}", f"Worst {rank.risk}", "Limits", "Row"], rows)

    views = [view(f"The best {len(best)} of {len(ranked.cost):,} choices, each with its worst row", best)]
    if len(front) > 1:
        shown = f"{len(spread)} of its {len(front):,} choices" if len(spread) < len(front) else f"{len(front)} choices"
        views.append(view(f"The front of cost against risk: {shown}", front[spread.astype(int)]))
    return {
        "ranking": [_entry(ranked, i) for i in best.tolist()],
        "front": [_entry(ranked, i) for i in front.tolist()],
    }, views


def _entry(ranked: Ranking, i: int) -> dict[str, Any]:
    figures = {name: getattr(ranked, name)[i] for name in ("cost", "risk", "meets", "worst_row")}
    values = {name: column[i] for name, column in ranked.values.items()}
    return {"values": values, **figures, "outside": range_names(ranked.outside[i]).split()}


def _capacity(results: Results) -> Summary:
    limits, rides = capacity(results)
    views: list[RenderableType] = []
    if limits:
        rows = [
            [
                *limit.values.values(),
                limit.ahus_out,
                _starred(limit.verdict, limit.outside),
                limit.it_kw,
                limit.limited_by,
                limit.row,
            ]
            for limit in limits
        ]
        columns = [*_short(limits[0].values), "AHUs out", "Load scale", "IT kW", "Worst outage beyond it", "Row"]
        views.append(table("The largest load that meets the limits, whichever AHUs fail", columns, rows))
    if rides:
        rows = [
            [*ride.values.values(), ride.load_scale, _starred(_lasts(ride.seconds), ride.outside), ride.row]
            for ride in rides
        ]
        columns = [*_short(rides[0].values), "Load scale", "Until CAT passes its limit", "Row"]
        views.append(table("Ride-through after the chilled water is lost", columns, rows))
    found = {"capacity": limits, "ride_through": rides}
    return {
        name: [entry._asdict() | {"outside": range_names(entry.outside).split()} for entry in entries]  # type: ignore[attr-defined]
        for name, entries in found.items()
    }, views


def _lasts(seconds: float) -> str:
    return "diverged" if math.isnan(seconds) else "beyond the run" if math.isinf(seconds) else f"{seconds:,.0f} s"


def _starred(text: str, outside: int) -> str:
    return f"{text} *" if outside else text


def _short(keys: dict[str, Any]) -> list[str]:
    """Keys without their tables, where that leaves no doubt."""
    ends = [key.rpartition(".")[2] for key in keys]
    return [end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)]
