"""Arithmetic in the floor's modes. The AHU or mode is always the last axis, which is the one that vectorises."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from coldaisle.identify.arx import floor_modes
from coldaisle.twin import Layout


class Modes(NamedTuple):
    """An orthonormal basis in which the ARX of any floor falls apart into one small system per mode."""

    eigenvalues: Float[np.ndarray, " mode"]
    forward: Float[np.ndarray, "ahu mode"]
    backward: Float[np.ndarray, "mode ahu"]

    @staticmethod
    def of(layout: Layout) -> "Modes":
        values, vectors = floor_modes(layout)
        return Modes._make(np.ascontiguousarray(x, np.float32) for x in (values, vectors, vectors.T))

    # GPUs and TPUs round the factors of a float32 product to 10 bits or fewer unless told not to.
    def to_modes(self, x: Float[Array, "row ahu"]) -> Float[Array, "row mode"]:
        return jnp.matmul(x, self.forward, precision="highest")

    def to_ahus(self, x: Float[Array, "row mode"]) -> Float[Array, "row ahu"]:
        return jnp.matmul(x, self.backward, precision="highest")


def per_mode(matrices: Float[Array, "mode row column"], x: Float[Array, "column mode"]) -> Float[Array, "row mode"]:
    """Each mode's matrix times its vector."""
    return jnp.einsum("mij,jm->im", matrices, x, precision="highest")
