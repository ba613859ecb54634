"""Commands for reinforcement learning."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
BENCHMARKS: list[Callable[..., None]] = []
PAPERS: list[Callable[..., None]] = []
