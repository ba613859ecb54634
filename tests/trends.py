"""Made-up trend logs whose true values are known, written in the layouts and spellings of real exports."""

import csv
import io
from dataclasses import dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl

# A name, the unit as written, its scale and offset into the product's unit, and a typical value.
ANALOGS = [
    ("Supply temp", "°F", 5 / 9, -160 / 9, 64),
    ("Return temp", "°C", 1, 0, 30),
    ("Outdoor temp", "degC", 1, 0, -8),
    ("Valve", "%", 0.01, 0, 50),
    ("Pressure", "Pa", 1, 0, 12),
    ("Power", "W", 1e-3, 0, 51_000),
    ("Level", "", 1, 0, 400),
]
STARTS = ["2024-03-13 21:00", "2024-12-31 19:00", "2024-10-26 22:00", "2024-02-28 20:00", "2025-04-11 20:00"]
STAMPS = {
    "%Y-%m-%d %H:%M:%S": None,
    "%Y-%m-%dT%H:%M:%S%z": None,
    "%d-%b-%y %I:%M:%S %p": None,
    "%a %b %d %H:%M:%S %Y": None,
    "%d.%m.%Y %H:%M:%S": None,
    "%m/%d/%Y %I:%M:%S %p": "mdy",
    "%d/%m/%y %H:%M:%S": "dmy",
    " %m/%d  %H:%M:%S": "mdy",
    "%b %d %H:%M:%S": None,
    "unix": None,
}


@dataclass
class Logged:
    """A point. `period` is None if it is logged on change."""

    name: str
    unit: str
    scale: float
    offset: float
    period: int | None
    readings: dict[int, float]

    @property
    def time(self):
        return np.array(list(self.readings), float)

    @property
    def values(self):
        return np.array(list(self.readings.values())) * self.scale + self.offset


@dataclass
class Export:
    """Files by name, and the options that they need."""

    files: dict[str, bytes] = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    layout: str = ""


def logged_points(random):
    """Points polled at periods and offsets of their own, and others logged on change, with or without a heartbeat."""
    start = int(datetime.fromisoformat(random.choice(STARTS)).replace(tzinfo=UTC).timestamp())
    base = random.choice([30, 60, 300, 900])
    end = start + base * random.choice([60, 120, 200])
    points = []
    for name, unit, scale, offset, usual in random.sample(ANALOGS, random.randint(1, 3)):
        period, jitter = base * random.choice([1, 1, 2, 5]), random.choice([0, 0, 1])
        times = range(start + random.choice([0, 1, random.randrange(base)]), end, period)
        readings = {time + random.randint(0, jitter): round(usual * random.uniform(0.9, 1.1), 2) for time in times}
        points.append(Logged(name, unit, scale, offset, period, readings))
    for name, states in random.sample([("Fan run", (0, 1)), ("Setpoint", (18.5, 20.25, 21.5))], random.randint(0, 2)):
        changes = sorted(random.sample(range(start + 1, end - 2 * base), random.choice([0, 1, 2, 3, 12, 40])))
        heartbeat, readings, state = random.choice([None, 7 * base, 15 * base]), {}, None
        for since, until in zip([start, *changes], [*changes, end], strict=True):
            state = random.choice([other for other in states if other != state])
            readings |= dict.fromkeys(range(since, until, heartbeat or end), state)
        points.append(Logged(name, "", 1, 0, None, readings))
    return points


def export(random, points, workbook=False):
    """The points in a layout and a dialect drawn at random."""
    result = Export(layout=random.choice(["wide", "wide", "long", "by point", "file per point", "monthly"]))
    spelling, zone = random.choice(list(STAMPS)), random.choice([UTC, ZoneInfo("Europe/Berlin")])
    if zone is not UTC and "%z" not in spelling:
        # The hour that comes twice can only be told apart in a table that shows both of its passes.
        if any(abs(time - 1729990800) <= 3600 for point in points for time in point.readings):
            zone = UTC
        result.options["timezone"] = str(zone)
    separator, mark = random.choice([",.", ";,", "\t.", "\t,", "|.", ";.", ",,"])
    filler = random.choice(["", "", "null", "NaN", "-", "#N/A"])
    title = random.choice(["{} ({})", "{} [{}]", "{}, {}", "{}, {} (LGR S/N: 1234, SEN S/N: 1234)"])
    counter, backwards = random.choice([None, None, "#", "No.", "", "Record"]), random.random() < 0.2
    words, grouping = random.choice([None, ("Off", "On"), ("false", "true")]), random.choice(["", ","])
    cells_as_dates = workbook and random.random() < 0.6
    times = sorted({time for point in points for time in point.readings})
    year = datetime.fromtimestamp(times[0], zone).year
    if "%y" not in spelling.lower() and spelling != "unix":
        if result.layout in ("monthly", "file per point"):
            spelling = "%Y/%m/%d %H:%M:%S"
        result.options["year"] = year
    result.options["date_order"] = STAMPS.get(spelling)

    def stamp(time):
        local = datetime.fromtimestamp(time, zone)
        if cells_as_dates and "%z" not in spelling:
            return local.replace(tzinfo=None)
        return time if spelling == "unix" else local.strftime(spelling)

    def reading(point, time):
        value = point.readings.get(time)
        if value is None:
            return filler
        if words and point.name == "Fan run":
            return words[value]
        text = f"{value:{grouping}.2f}".translate(str.maketrans(".,", ",." if mark == "," else ".,"))
        return value if workbook else text

    def name(point):
        return title.format(point.name, point.unit) if point.unit else point.name

    def wide(chosen, times):
        return [["Time", *map(name, chosen)], *([stamp(t), *(reading(point, t) for point in chosen)] for t in times)]

    if result.layout in ("long", "by point"):
        pairs = [(time, point) for point in points for time in point.readings]
        pairs = sorted(pairs, key=lambda pair: pair[0]) if result.layout == "long" else pairs
        tables = {"log": [["Time", "Point", "Value"], *([stamp(t), name(p), reading(p, t)] for t, p in pairs)]}
    elif result.layout == "file per point":
        tables = {f"p{number}": wide([point], point.readings) for number, point in enumerate(points)}
    elif result.layout == "monthly":
        cut = random.randrange(5, len(times) - 4)
        tables = {"april": wide(points, times[:cut]), "may": wide(points, times[cut:])}
    else:
        tables = {"log": wide(points, times)}
    above, below = random.choice([[], [["Trend report"], []]]), random.choice([[], [[], ["End of report"]]])
    for stem, (header, *rows) in tables.items():
        rows = rows[::-1] if backwards else rows
        if counter is not None:
            header, rows = [counter, *header], [[number, *row] for number, row in enumerate(rows, 1)]
        table = [*above, header, *rows, *below]
        result.files[stem + (".xlsx" if workbook else ".csv")] = (
            xlsx(table) if workbook else _csv(random, table, separator)
        )
    return result


def _csv(random, table, separator):
    text, quoting = io.StringIO(), random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=random.choice(["\n", "\r\n"])).writerows(
        table
    )
    return text.getvalue().encode(random.choice(["utf-8", "utf-8-sig"]))


def xlsx(table, **settings):
    """A workbook of one sheet, as bytes. `settings` are attributes of openpyxl's Workbook."""
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, value in settings.items():
        setattr(book, name, value)
    for row in table:
        book.active.append(row)
    book.save(data)
    return data.getvalue()
