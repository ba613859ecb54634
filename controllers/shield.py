"""The floor's shield."""

from coldaisle.traces.schema import Section


class ShieldConfig(Section):
    """The `[shield]` table."""
