"""Commands."""

COMMANDS: list = []
BENCHMARKS: list = []
