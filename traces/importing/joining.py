"""Times that a table spreads over columns of numbers, such as Year, Month, Day and Hour, joined into stamps."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from coldaisle.traces.importing.cells import Numbers
from coldaisle.traces.importing.dates import stamp_kind
from coldaisle.traces.importing.headers import words
from coldaisle.traces.importing.layout import HEADER_REACH, cell
from coldaisle.traces.importing.tables import Block, Table, text_block

_PARTS = re.compile(
    r"(?:(?P<year>year|yr|yy|yyyy|jahr|année|año)|(?P<month>month|mon|mo|mm|monat|mois|mes)"
    r"|(?P<day>day( of month)?|dy|dd|tag|jour|día)|(?P<hour>hour( of day| beginning| starting)?|hr|hh|stunde|heure)"
    r"|(?P<ending>hour ending|he)|(?P<minute>minute|min|mn|mi)|(?P<second>second|sec|ss|sekunde))(?P<utc> utc| gmt)?"
)
TITLE_ROWS = 200  # within which the header must come


class JoinedTable:
    """`table` with a column of dates in place of its year, month and day, and of times of day in place of its hour."""

    def __init__(self, table: Table, header: int, parts: dict[str, int], title: str) -> None:
        self.name, self.label, self.separator = table.name, table.label, table.separator
        self._table, self._parts = table, parts
        self.head = [list(row) for row in table.head]
        titles = dict.fromkeys(parts.values(), "")
        titles |= {
            parts[part]: name for part, name in (("year", "Date"), ("hour", title), ("ending", title)) if part in parts
        }
        width = max(titles) + 1
        joined = self._joined(text_block(table.head[header + 1 :], width).columns)
        for place, name in titles.items():
            for row, text in zip(self.head[header:], [name, *joined[place].to_pylist()], strict=True):
                row[place : place + 1] = [text] if place < len(row) else []

    def blocks(self, start: int, width: int, numbers: Numbers) -> Iterator[Block]:
        for block in self._table.blocks(start, width, numbers):
            yield block._replace(columns=self._joined(block.columns))

    def _joined(self, columns: list[pa.Array]) -> list[pa.Array]:
        cells = {
            part: pc.replace_substring_regex(columns[place], r"^\s+|[.,]0*\s*$|\s+$", "")
            for part, place in self._parts.items()
        }
        stamps = {}
        if "year" in cells:
            year = pc.replace_substring_regex(cells["year"], r"^(\d\d)$", r"20\1")
            stamps["year"] = pc.binary_join_element_wise(year, cells["month"], cells["day"], "-")
        for hour in cells.keys() & {"hour", "ending"}:
            if hour == "ending":
                cells[hour] = pa.array(map(str, range(24))).take(pc.index_in(pc.utf8_ltrim(cells[hour], "0"), _ENDS))
            clock = [cells[hour].fill_null("?"), *(cells.get(part, "00") for part in ("minute", "second"))]
            stamps[hour] = pc.binary_join_element_wise(*clock, ":")
        joined = list(columns)
        for part, place in self._parts.items():
            joined[place] = pc.if_else(pc.equal(columns[place], ""), "", stamps.get(part, ""))
        return joined


_ENDS = pa.array(map(str, range(1, 25)))


def joined(table: Table, note: Callable[[str], None]) -> Table:
    """The table with its times joined, if they are in parts and it has no whole stamps beside them."""
    for header, row in enumerate(table.head[:TITLE_ROWS]):
        found = [
            (match, place)
            for place, text in enumerate(row)
            if len(text) < 20 and (match := _PARTS.fullmatch(words(text)))
        ]
        if not found:
            continue
        below = table.head[header + 1 : header + 1 + HEADER_REACH]
        kinds = {stamp_kind(text.removesuffix(" 00:00:00")) for data in below for text in data[:50]}
        parts: dict[str, int] = {}
        for match, place in found:
            part = next(name for name, text in match.groupdict().items() if text)
            part = "minute" if match[part] == "mm" and "month" in parts else part
            if part == "month" or any(re.fullmatch(r"\d{1,4}([.,]0*)?", cell(data, place)) for data in below):
                parts.setdefault(part, place)
        date = ["year", "month", "day"] if parts.keys() >= {"year", "month", "day"} and "date" not in kinds else []
        hours = [part for part in ("hour", "ending") if part in parts][:1]
        if not (date or "date" in kinds) or "full" in kinds:
            continue
        clock = [*hours, "minute", *["second"] * ("minute" in parts)] if hours and "clock" not in kinds else []
        if used := {part: parts[part] for part in date + clock if part in parts}:
            note(f"times are put together from {', '.join(row[place].strip() for place in used.values())}")
            if "ending" in used:
                note("each hour's row is stamped at that hour's start")
            return JoinedTable(table, header, used, "Time (UTC)" if any(match["utc"] for match, _ in found) else "Time")
    return table
