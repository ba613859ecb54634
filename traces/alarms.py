"""What a live run's events say is wrong at its latest row."""

from collections.abc import Iterable

from coldaisle.traces.trace import Event

TROUBLES = ("given_up", "alarm")


def standing(events: Iterable[Event]) -> list[Event]:
    """Each AHU that was given up, then each alarm that has not been cleared."""
    found: dict[tuple[str, int, str], Event] = {}
    for event in events:
        if event.kind in TROUBLES:
            found[event[1:]] = event
        elif event.kind == "alarm_end":
            found.pop(("alarm", event.ahu, event.message), None)
    return sorted(found.values(), key=lambda event: (TROUBLES.index(event.kind), event.ahu))
