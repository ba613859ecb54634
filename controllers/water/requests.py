"""Trim and respond, in the manner of ASHRAE Guideline 36's reset of chilled water."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from coldaisle.controllers.interface import Observation
from coldaisle.controllers.water.layer import meters

RELEASE = 0.1  # of full scale by which a valve must close again to withdraw its request


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrimAndRespond:
    """Each interval the water warms by `trim`, and cools by `respond` for each request beyond the `ignored`.

    A zone makes one request from when its valve passes `wide_open`, and another while its CAT is above `warm`.
    """

    trim: np.float32
    respond: np.float32
    most_response: np.float32
    ignored: np.float32
    wide_open: np.float32
    warm: np.float32
    kind: str = jax.tree.static(default="trim-and-respond")  # or JAX takes it for `Learned`; see `Controller`

    def init(self, seen: Observation) -> Bool[Array, " ahu"]:
        return jnp.zeros_like(seen.available)

    def watch(self, memory: Bool[Array, " ahu"], seen: Observation) -> Bool[Array, " ahu"]:
        return seen.available & (seen.applied[1] > self.wide_open - RELEASE * memory)

    def choose(self, memory: Bool[Array, " ahu"], seen: Observation, coldest: Array) -> tuple[Array, Array]:
        requests = jnp.maximum(memory.sum() + (seen.cat > self.warm).sum() - self.ignored, 0)
        return memory, meters(seen).setpoint + self.trim - jnp.minimum(self.respond * requests, self.most_response)
