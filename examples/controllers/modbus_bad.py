"""A deliberately bad outside controller, to show what failures look like. Never connect it to equipment.

coldaisle test standard --command "python examples/controllers/modbus_bad.py" --lock-step
"""

from modbus_pi import Ahu, main


def thermostat(now: Ahu, last: Ahu) -> tuple[float, float]:
    """Saves fan power by ignoring DP, and slams the valve open or shut."""
    return 0.5, 1.0 if now.cat is not None and now.cat > 26 else 0.0


if __name__ == "__main__":
    main(thermostat)
