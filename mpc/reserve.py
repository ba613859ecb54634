"""The reserve that economic MPC keeps, to ride out a fan trip or a stuck valve as well as tracking does.

Tracking has two things in hand: the room between CAT's target and its limit, and the surplus air that makes its
pressure. Air is dear, by the cube law, and cold is cheap. So the surplus is given up, and CAT is held under its target
by as much as the surplus would have been worth in a fault.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from coldaisle.identify.arx import CAT, DP, EAT, FAN
from coldaisle.identify.envelope import Envelope
from coldaisle.mpc.prediction import Predictor
from coldaisle.traces.kpis import Targets
from coldaisle.twin.layout import Layout, Values

# Of the surplus given up, the share that comes back as hot air in a fault. It is fitted to the twin's faults.
RECIRCULATED = 0.25
MOST_SURPLUS = 0.5  # of the air flow; a model that says more has misjudged the fans
USUAL_RISE = 12.0  # K across the racks, where EAT is not measured
UNEVEN = 0.5  # K by which healthy neighbours may differ
WARMER = 0.25  # K beyond that, and over the target, at which a zone gets all the help
PUSH = 1.5  # Pa over the target DP for each K that the zone is warmer, which is a little more than tracking gives
MOST_PUSHED = 5.0  # K
RELEASE_SECONDS = 600.0  # over which help fades; taken away at once, it would hunt


class Reserve(NamedTuple):
    """Make one with `of`. Leaks pass air as the root of DP, so the air behind a Pa depends on where it was measured."""

    cat: Values  # tracking's targets
    dp: Values
    given_up: Values  # Pa by which DP is held under its target
    as_explored: Values  # Pa that as much air would make at the pressures which the model was learned at
    fan_gain: Values = None  # Pa per unit of speed, with all fans together

    @staticmethod
    def of(targets: Targets, least_dp: float, envelope: Envelope) -> "Reserve":
        seen, span = envelope.seen[:, DP], np.array([min(least_dp, targets.dp), targets.dp])
        explored = max(abs(seen.mean() if np.isfinite(seen).all() else targets.dp), 1)
        as_explored = 2 * np.sqrt(explored) * np.ptp(np.sign(span) * np.sqrt(abs(span)))
        return Reserve(*np.array([targets.cat, targets.dp, np.ptp(span), as_explored], np.float32))

    def prepare(self, predictor: Predictor) -> "Reserve":
        steps = predictor.forced.shape[2] // 2
        gain = predictor.forced[-1].reshape(steps, 4, steps, 2)[-1, DP, :, 0].sum()
        return self._replace(fan_gain=jnp.maximum(gain, 1e-3))

    def ceiling(self, frame: Float[Array, "signal ahu"], available: Array) -> Float[Array, " ahu"]:
        """The warmest CAT from which a fault peaks no higher than from the targets. Only our AHUs keep a reserve."""
        surplus = jnp.minimum(self.as_explored / self.fan_gain / jnp.maximum(frame[FAN], 1e-3), MOST_SURPLUS)
        rise = jnp.where(frame[EAT] > frame[CAT], frame[EAT] - frame[CAT], USUAL_RISE)
        return self.cat - RECIRCULATED * surplus * rise * available

    def help(self, layout: Layout, cat: Float[Array, " ahu"], lost: Array) -> Float[Array, " ahu"]:
        """Pa to add to the least DP, so that cold air flows into a neighbouring zone that cannot cool itself, or that
        is `lost`: neither seen nor commanded.
        """
        theirs = layout.around(cat)
        need = jnp.clip((theirs - jnp.maximum(cat + UNEVEN, self.cat)) / WARMER, 0, 1)
        pushed = need * (self.given_up + PUSH * jnp.clip(theirs - cat, 0, MOST_PUSHED))
        return jnp.maximum(pushed, self.given_up * layout.around(lost)).max(0)
