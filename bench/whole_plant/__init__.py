"""What whole-plant control saves over a year of weather, beside its yardsticks."""

from coldaisle.bench.whole_plant.study import reproduce_whole_plant

__all__ = ["reproduce_whole_plant"]
