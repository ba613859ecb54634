"""Reinforcement learning on the twin: its tasks, training runs, and the safe-RL paper beside ours."""

from coldaisle.bench.rl.running import train
from coldaisle.bench.rl.tasks import FloorTask, ZoneTask, floor_shield

__all__ = ["FloorTask", "ZoneTask", "floor_shield", "train"]
