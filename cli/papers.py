"""`coldaisle reproduce floor-mpc`."""

from collections.abc import Callable

PAPERS: list[Callable[..., None]] = []
