"""What-if sweeps. docs/sweeps.md is the manual."""

from coldaisle.bench.sweep.merit import Ranking, ranking
from coldaisle.bench.sweep.outages import Limit, RideThrough, capacity
from coldaisle.bench.sweep.results import Results, Status, is_sweep, range_names, read_results

__all__ = [
    "Limit",
    "Ranking",
    "Results",
    "RideThrough",
    "Status",
    "capacity",
    "is_sweep",
    "range_names",
    "ranking",
    "read_results",
]
