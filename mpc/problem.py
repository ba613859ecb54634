"""The horizon problem that both solvers solve, and what they give back."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from coldaisle.mpc.limits import Limits
from coldaisle.mpc.modes import Modes, per_mode
from coldaisle.mpc.objective import Tracking, Trajectory
from coldaisle.mpc.prediction import Estimate, Predictor

Plan = Float[Array, "step 2 ahu"]


class Problem(NamedTuple):
    """Choose commands for the next steps, within `limits`, from the present `estimate`."""

    modes: Modes
    predictor: Predictor
    centre: Float[Array, " signal"]
    estimate: Estimate
    objective: Tracking
    limits: Limits
    applied: Float[Array, "2 ahu"]
    ewt: Float[Array, " ahu"]
    foreseen: Float[Array, "future mode"] | None = None  # what forecast changes of load and water add to the states
    money: Callable[[Trajectory], Array] | None = None  # the economic cost, which takes the place of `objective`

    def cost(self, plan: Plan) -> Array:
        return (self.money or self.objective)(self.predict(plan))

    def predict(self, plan: Plan) -> Trajectory:
        """The ARX rollout under `plan`. It is differentiable."""
        steps, _, ahus = plan.shape
        change = self.modes.to_modes((plan - self.applied).reshape(-1, ahus))
        future = per_mode(self.predictor.free, self.estimate.flat()) + per_mode(self.predictor.forced, change)
        if self.foreseen is not None:
            future += self.foreseen
        states = self.modes.to_ahus(future).reshape(steps, -1, ahus) + self.centre[:4, None]
        return Trajectory._make([*states.swapaxes(0, 1), plan, self.applied, self.ewt])

    def bounds(self, steps: int) -> tuple[Plan, Plan]:
        """The range at each step. It widens where an AHU starts outside it, so the problem is always feasible."""
        lowest, highest = self.limits.window(self.applied, jnp.arange(1.0, steps + 1)[:, None, None])
        return jnp.minimum(lowest, self.limits.lower), jnp.maximum(highest, self.limits.upper)

    def feasible(self, plan: Plan) -> Plan:
        """`plan`, with each step brought within the limits that the step before it leaves."""
        commands = [self.applied]
        for wanted in plan:
            commands.append(jnp.clip(wanted, *self.limits.window(commands[-1])))
        return jnp.stack(commands[1:])


class Solution(NamedTuple):
    plan: Plan
    solved: Bool[Array, ""]
    iterations: Int[Array, ""]


def next_start(problem: Problem, solution: Solution) -> Plan:
    """What is left of a plan at the next step."""
    return jnp.where(solution.solved, jnp.concatenate([solution.plan[1:], solution.plan[-1:]]), problem.applied)


class Solver(Protocol):
    """A pytree with a warm start that it carries from one step to the next."""

    def prepare(self, modes: Modes, predictor: Predictor, objective: Tracking) -> Self:
        """Do the work that depends only on the model and the weights."""

    def unprepared(self) -> Self:
        """The solver without what `prepare` worked out."""
        return self

    def init(self, horizon: int, applied: Float[Array, "2 ahu"]) -> Any:
        """A cold start."""

    def solve(self, problem: Problem, warm: Any) -> tuple[Solution, Any]:
        """The solution, and the warm start for the next step."""
