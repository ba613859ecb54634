"""Whether each zone's CAT and DP agree with the air that is supplied to it, and with the model."""

from collections import deque

import numpy as np

from coldaisle.controllers import Observation
from coldaisle.hil.site import Site
from coldaisle.hil.transitions import Transitions
from coldaisle.hil.trust.findings import Finding
from coldaisle.identify import Arx
from coldaisle.identify.arx import CAT, DP, LAT
from coldaisle.identify.implied import Departures
from coldaisle.twin import Layout

SENSOR_ERROR = 1.5  # K by which two sound sensors may disagree
CALIBRATION = 0.3  # K by which a CAT may read low before control allows for it
AISLE_SECONDS = 300.0  # for which colder supply air may linger in an aisle
SMOOTHING_SECONDS, CONFIRMING_SECONDS, ALARM_SECONDS = 60.0, 90.0, 600.0
TOLERANCE = np.array([[6.0], [0.7]])  # Pa of DP and K of CAT
PROPORTIONAL = 0.25  # of a zone's difference from its neighbours, added to the tolerance
UNSAFE = np.array([[1], [-1]])  # the sign of a false reading that would take cooling away
COMPARED_ROWS = 10


def supply_air(layout: Layout, lat: np.ndarray) -> np.ndarray:
    """The coldest that the mix of air reaching each zone can be, if its own AHU gives at least half."""
    known = layout.links * ~np.isnan(layout.around(lat))
    contrast = (known * np.nan_to_num(layout.around(lat) - lat[..., None, :])).sum(-2) / np.maximum(known.sum(-2), 1e-6)
    return lat + np.minimum(contrast, 0) / 2


class SupplyCheck:
    """A cold aisle cannot be colder than the air that is blown into it. This needs no model."""

    def __init__(self, site: Site, log: Transitions) -> None:
        self._site, self._log = site, log
        self._coldest = np.full(site.ahus, np.nan)
        self.shortfall = np.zeros(site.ahus)  # K by which each CAT reads low, at least

    def __call__(self, seen: Observation, settled: np.ndarray) -> list[Finding]:
        site, supply = self._site, supply_air(self._site.graph, np.asarray(seen.lat))
        self._coldest = np.fmin(
            supply, self._coldest - np.expm1(-site.period / AISLE_SECONDS) * (supply - self._coldest)
        )
        under = self._coldest - seen.cat
        self.shortfall = np.where(under < 2 * SENSOR_ERROR, np.fmax(under - CALIBRATION, 0), 0)
        lasting = self._log.in_a_row("too cold", settled & (under > SENSOR_ERROR)) >= site.steps_in(CONFIRMING_SECONDS)
        blame = "so its CAT or LAT sensors read wrongly, or belong to another AHU"
        return [
            Finding(int(i), f"its CAT reads {under[i]:.1f} K under the air that it supplies, {blame}", ("cat", "lat"))
            for i in np.flatnonzero(lasting)
        ]


class ModelCheck:
    """Compares DP and CAT with what the approved model makes of the other signals.

    A reading that errs toward less cooling loses its AHU. One that errs toward more may be a real hot spot or leak,
    so it raises an alarm, and is still cooled for.
    """

    def __init__(self, site: Site, model: Arx, log: Transitions) -> None:
        self._site, self._log, self.departures = site, log, Departures(model)
        self._uses_lat = LAT in model.predictors[CAT]
        self._tolerance = TOLERANCE * [[1], [1 if self._uses_lat else 1.5]]  # the valve says less of CAT than LAT does
        self._confirming = [[site.steps_in(seconds)] for seconds in (3 * CONFIRMING_SECONDS, CONFIRMING_SECONDS)]
        self._smoothed = np.zeros((2, site.ahus))
        self.shortfall = np.zeros(site.ahus)  # K by which each CAT seems to read low
        self._recent: deque[np.ndarray] = deque(maxlen=COMPARED_ROWS)

    def __call__(self, frame: np.ndarray, settled: np.ndarray, calm: np.ndarray) -> list[Finding]:
        """`calm` marks the zones near which no unit is out of service, and none too hot or short of air."""
        site, layout = self._site, self._site.graph
        departure, readings = self.departures.add(frame)[[DP, CAT]], frame[[DP, CAT]]
        departure[CAT, np.isnan(frame[LAT]) & self._uses_lat] = np.nan
        self._smoothed -= np.expm1(-site.period / SMOOTHING_SECONDS) * (np.nan_to_num(departure) - self._smoothed)
        self._recent.append(np.stack([readings, readings - departure]))
        own = np.where(np.isnan(departure), 0, unshared(self._smoothed))
        self.shortfall = np.clip(-own[CAT] - CALIBRATION, 0, SENSOR_ERROR)
        implied = readings - self._smoothed
        tolerance = self._tolerance * np.where(calm, 1, 1.5) + PROPORTIONAL * abs(
            np.nan_to_num(layout.contrast(implied))
        )
        excess = UNSAFE * own / tolerance
        # A false reading also misleads the model about the zones around it, though by less.
        source = abs(own) >= 0.8 * layout.around(abs(own)).max(1)
        unsafe = self._log.in_a_row("departs", settled & source & (excess > 1)) >= self._confirming
        wasteful = self._log.latched(
            "departs safely", calm & (excess < -1), excess > -0.7, site.steps_in(ALARM_SECONDS)
        )
        findings = []
        for row, (name, unit) in enumerate((("dp", "Pa"), ("cat", "K"))):

            def message(ahu: int, row: int = row, name: str = name, unit: str = unit) -> str:
                by = self._smoothed[row, ahu]
                side = f"{abs(by):.1f} {unit} {'above' if by > 0 else 'below'}"
                return f"its {name.upper()} reads {side} what its other signals imply"

            self._log.alarm(
                f"{name} departs", wasteful[row], lambda i: f"{message(i)}; check its sensors and its aisle"
            )
            suspect = ("dp",) if name == "dp" else ("cat", "lat")
            for ahu in map(int, np.flatnonzero(unsafe[row])):
                blame = "have drifted or jumped, or its unit no longer follows its commands"
                findings.append(Finding(ahu, f"{message(ahu)}, so its sensors {blame}", suspect))
        return findings

    def swaps(self, findings: list[Finding]) -> list[Finding]:
        """Where a suspect group is swapped with another zone's, a finding for each of the two."""
        swapped = []
        for ahu, _, suspect, _ in findings:
            for row, name in ((DP, "dp"), (CAT, "cat")):
                other = self._swapped_with(row, ahu) if name in suspect else None
                for one, two in () if other is None else ((ahu, other), (other, ahu)):
                    blame = f"as that of AHU {two + 1} should, so their {name.upper()} sensors are swapped"
                    swapped.append(Finding(one, f"its {name.upper()} reads {blame}", suspect))
        return swapped

    def _swapped_with(self, row: int, ahu: int) -> int | None:
        """The zone with which exchanging readings would remove most of both departures."""
        read, implied = np.array(self._recent)[:, :, row].swapaxes(0, 1)
        common = np.median(np.nan_to_num(read - implied), axis=1, keepdims=True)
        implied = implied + common * (self._site.ahus > 2)
        errors = ((read - implied) ** 2).mean(0)
        exchanged = ((read - implied[:, ahu, None]) ** 2 + (read[:, ahu, None] - implied) ** 2).mean(0)
        share = np.nan_to_num(exchanged / (errors + errors[ahu]), nan=1)
        other = int(share.argmin())
        return other if share[other] < 0.3 and errors[other] > errors[ahu] / 4 else None


def unshared(departures: np.ndarray) -> np.ndarray:
    """Each zone's departure, less the part that most of the floor shares, which is the model's own error."""
    ahus = departures.shape[-1]
    ranked = np.sort(np.nan_to_num(departures), axis=-1)
    low, high = ranked[..., (ahus - 1) // 2, None], ranked[..., ahus // 2, None]
    if ahus == 1:
        return departures / 2
    return np.maximum(departures - np.maximum(low, 0), 0) + np.minimum(departures - np.minimum(high, 0), 0)
