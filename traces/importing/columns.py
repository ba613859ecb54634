"""What a sample of a column's cells shows about it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from coldaisle.traces.importing.cells import is_reading
from coldaisle.traces.importing.dates import DAY_NUMBER, stamp_kind
from coldaisle.traces.importing.headers import names_time, words
from coldaisle.traces.importing.layout import spread


@dataclass(eq=False)
class Column:
    """A column of a table."""

    index: int
    header: str
    cells: list[str]  # a sample of its filled cells

    @cached_property
    def words(self) -> str:
        return words(self.header)

    @cached_property
    def is_text(self) -> bool:
        readings = (text for text in self.cells if is_reading(text))
        return bool(self.cells) and not any(count * 10 >= len(self.cells) for count, _ in enumerate(readings, 1))

    @cached_property
    def stamps(self) -> str | None:
        """Its kind of stamps, where a date at midnight in every row is just a date."""
        kinds = Counter(map(stamp_kind, spread(self.cells, 12)))
        if 2 * kinds[None] >= kinds.total():
            return None
        if kinds["full"] and not all(re.search(r"[ T]0?0:00(:00)?$|12:00(:00)? AM$", text) for text in self.cells):
            return "full"
        return "clock" if kinds["clock"] > kinds["full"] + kinds["date"] else "date"

    @cached_property
    def holds_days(self) -> bool:
        """Whether it holds dates without times: as text, as spreadsheet serials, or like 20250131."""
        if self.stamps or not (self.cells and names_time(self.header)):
            return self.stamps == "date"
        return DAY_NUMBER.fullmatch(self.cells[0]) is not None

    @cached_property
    def is_time(self) -> bool:
        """Whether it says when: a column of stamps, or of serial or Unix times under a fitting header."""
        if self.stamps or not (self.cells and names_time(self.header)):
            return self.stamps is not None
        if re.search("excel|serial|unix|epoch|stamp", self.words):
            return True
        return re.fullmatch(r"[3-7]\d{4}[.,]\d{4,}|1\d{9}(\d{3})*([.,]\d+)?", max(self.cells, key=len)) is not None
