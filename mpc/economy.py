"""The economic objective: the money that fans and pumps cost, with CAT and DP as limits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from coldaisle.identify.arx import CAT
from coldaisle.mpc.exact import quadratic
from coldaisle.mpc.modes import Modes
from coldaisle.mpc.objective import Tracking, Trajectory
from coldaisle.mpc.prediction import Predictor
from coldaisle.mpc.reach import Bounds
from coldaisle.mpc.reserve import Reserve
from coldaisle.traces.ledger import floor_power
from coldaisle.twin.layout import Values

CHEAPEST = 0.1  # share of the horizon's highest price below which power counts as no cheaper
SAG = 0.25  # bands by which money may pull a state past its aim, with both commands at TYPICAL
TYPICAL = 0.65


class Ratings(NamedTuple):
    fan_power: Values
    water_flow: Values
    pumping: Values

    def power(self, commands: Float[Array, "... 2 ahu"]) -> Float[Array, "... ahu"]:
        """kW."""
        fans, water = floor_power({"fan_command": commands[..., 0, :], "valve_command": commands[..., 1, :]}, self)
        return fans + self.pumping * water

    def marginal(self, commands: Float[Array, "2 ahu"]) -> Float[Array, "2 ahu"]:
        return jax.grad(lambda u: self.power(u).sum())(commands)


class Economy(NamedTuple):
    """Minimises, summed over steps and AHUs,

        thrift price power(u) + weight (DP under its aim)² + weight (CAT over its aim)² + smoothness Δu²

    Money pulls a state a little past such a soft limit. How far is known (`sag`), and the aims are moved in by as
    much, so that a steady floor rests on `dp` and on the ceiling of CAT.
    """

    ratings: Ratings
    dp: Values  # the limit and its margin
    cat: Values  # the limit, less the margin for tracking
    bounds: Bounds | None  # the shield's, if there is one
    reserve: Reserve | None = None  # for a fault, unless the site gives it up
    thrift: Values = None
    sag: Float[Values, "2 2"] | None = None  # DP and CAT, per kW of marginal power of the fan and of the valve

    def prepare(self, modes: Modes, predictor: Predictor, weights: Tracking) -> "Economy":
        """Find the offsets from the aims at which the first move is nil, with all AHUs alike."""
        together = Predictor._make(x[-1:] for x in predictor)
        hessian = quadratic(modes._replace(eigenvalues=modes.eigenvalues[-1:]), together, weights)[0][0]
        steps = len(hessian) // 2
        from_states = together.forced[0].reshape(steps, 4, -1).sum(0)[:2].T * weights.tracking[:2]
        pulls = jnp.concatenate([from_states, jnp.tile(jnp.eye(2) / 2, (steps, 1))], axis=1)
        first = jnp.linalg.solve(hessian, pulls)[:2]
        sag = -jnp.linalg.solve(first[:, :2], first[:, 2:])
        in_bands = (sag * self.ratings.marginal(jnp.full((2, 1), TYPICAL)).T).sum(1) * jnp.sqrt(weights.tracking[:2])
        thrift = SAG / jnp.maximum(abs(in_bands).max(), 1e-9)
        return self._replace(thrift=thrift, sag=thrift * sag, reserve=self.reserve and self.reserve.prepare(predictor))

    def unprepared(self) -> "Economy":
        """Without what `prepare` worked out."""
        return self._replace(thrift=None, sag=None, reserve=self.reserve and self.reserve._replace(fan_gain=None))

    def above(self, weights: Tracking) -> Tracking:
        """A tracking cost that is nowhere less curved than this one. Power curves most at full scale."""
        curvature = jax.grad(lambda u: self.ratings.marginal(u).sum())(jnp.ones((2, 1)))[:, 0]
        return weights._replace(effort=weights.effort + self.thrift * curvature / 2)

    def ceiling(
        self, frame: Float[Array, "signal ahu"], cat_max: Array, available: Array, rate: Float[Array, " ahu"]
    ) -> Values:
        """The warmest CAT to allow. Behind the shield, its hottest sensor must leave the shield room to act."""
        ceiling = self.cat
        if self.bounds is not None:
            ceiling = ceiling - jnp.fmax(cat_max - frame[CAT], 0) - self.bounds.clearance(frame, rate)
        return jnp.minimum(ceiling, self.reserve.ceiling(frame, available)) if self.reserve else ceiling

    def offsets(self, applied: Float[Array, "2 ahu"]) -> Float[Array, "2 ahu"]:
        assert self.sag is not None
        return (self.sag[..., None] * self.ratings.marginal(applied)).sum(1)

    def __call__(self, weights: Tracking, future: Trajectory, price: Float[Array, " step"] | None = None) -> Array:
        """The price is taken relative to the horizon's highest, so that a dear hour never buys a breach."""
        power = self.ratings.power(future.commands).sum(1)
        if price is not None:
            power *= jnp.where(price.max() > 0, jnp.maximum(price / price.max(), CHEAPEST), 1)
        dp, cat, _ = weights.setpoints
        breaches = future._replace(dp=jnp.minimum(future.dp, dp), cat=jnp.maximum(future.cat, cat))
        return self.thrift * power.sum() + weights(breaches)
