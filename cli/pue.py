"""Commands."""

COMMANDS: list = []
GROUPS: dict = {}
