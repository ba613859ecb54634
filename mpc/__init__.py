"""The horizon problem and its solvers."""

from coldaisle.mpc.adam import Adam
from coldaisle.mpc.config import MpcConfig
from coldaisle.mpc.economy import Economy
from coldaisle.mpc.exact import Exact
from coldaisle.mpc.limits import Limits, LimitsConfig
from coldaisle.mpc.objective import Tracking, Trajectory
from coldaisle.mpc.problem import Problem, Solution, Solver
from coldaisle.mpc.sequential import Sequential

__all__ = [
    "Adam",
    "Economy",
    "Exact",
    "Limits",
    "LimitsConfig",
    "MpcConfig",
    "Problem",
    "Sequential",
    "Solution",
    "Solver",
    "Tracking",
    "Trajectory",
]
