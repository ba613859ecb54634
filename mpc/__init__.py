"""The horizon problem and its two solvers."""

from coldaisle.mpc.adam import Adam
from coldaisle.mpc.config import MpcConfig
from coldaisle.mpc.exact import Exact
from coldaisle.mpc.limits import Limits, LimitsConfig
from coldaisle.mpc.objective import Tracking, Trajectory
from coldaisle.mpc.problem import Problem, Solution, Solver

__all__ = [
    "Adam",
    "Exact",
    "Limits",
    "LimitsConfig",
    "MpcConfig",
    "Problem",
    "Solution",
    "Solver",
    "Tracking",
    "Trajectory",
]
