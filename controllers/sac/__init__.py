"""Soft actor-critic: one learner for the single zone and the floor, and its policies as controllers."""

from coldaisle.controllers.sac.policies import FloorPolicy, ZonePolicy
from coldaisle.controllers.sac.settings import Recipe, Settings
from coldaisle.controllers.sac.store import load_policy, load_zone_policy

__all__ = ["FloorPolicy", "Recipe", "Settings", "ZonePolicy", "load_policy", "load_zone_policy"]
