"""Jumps of the IT load, such as a burst of training, dated to the step in which they acted.

A model predicts each reading from earlier frames. But servers' fans follow their load within seconds, so a jump and its
effect on DP first show in the same reading. Left there, each jump is an error of tens of times the usual size, at every
AHU at once, and a few outweigh hours of ordinary steps in least squares. So a frame takes on the jump that follows it,
as it holds the command that follows it.
"""

from jaxtyping import Float

from coldaisle.twin.layout import Values

# Shares of the floor's mean load per zone, in one step. The fit bears smaller changes as noise.
ZONE_JUMP = 0.125
FLOOR_JUMP = 0.035  # of all zones together, which moves DP most since no neighbour makes up for it


def load_jump(before: Float[Values, "... ahu"], after: Float[Values, "... ahu"]) -> Float[Values, "... ahu"]:
    """kW by which each zone's load changed between two readings, where that is a jump; elsewhere 0."""
    xp = after.__array_namespace__()
    change, usual = xp.nan_to_num(after - before), abs(xp.nan_to_num(xp.maximum(before, after)).mean(-1, keepdims=True))
    together = abs(change.mean(-1, keepdims=True)) > FLOOR_JUMP * usual
    return xp.where(together | (abs(change) > ZONE_JUMP * usual), change, 0)
