"""Worksheets as tables."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from coldaisle.traces.errors import InputError
from coldaisle.traces.importing.cells import Numbers
from coldaisle.traces.importing.tables import HEAD_ROWS, Block, Row, Table, text_block

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
MAX_WORKBOOK_BYTES = 1_500_000_000
MAX_SHEET_CELLS = 60_000_000
BLOCK_CELLS = 500_000
CELL_BYTES, BYTES_PER_UNPACKED = 32, 3  # what reading a sheet takes, for its rectangle and for its XML


@dataclass
class SheetTable:
    """One worksheet."""

    name: str
    label: str
    head: list[Row]
    sheet: CalamineSheet
    separator: str = ""

    def blocks(self, start: int, width: int, numbers: Numbers) -> Iterator[Block]:
        rows = islice(_sheet_rows(self.sheet), start, None)
        while batch := list(islice(rows, BLOCK_CELLS // width)):
            yield text_block(batch, width)


def sheets(path: Path, wanted: str | None) -> Iterator[Table]:
    """The sheets of a workbook that are not empty, or only the one called `wanted`."""
    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            titles = [title for title in book.sheet_names if wanted is None or title.casefold() == wanted.casefold()]
            if not titles:
                raise InputError(f"{path}: has no sheet '{wanted}'. Choose from: {', '.join(book.sheet_names)}")
            for title in titles:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                if sheet.start is not None:
                    head = list(islice(_sheet_rows(sheet), min(HEAD_ROWS, max(200, BLOCK_CELLS // 2 // sheet.width))))
                    unnamed = len(book.sheet_names) == 1 or re.fullmatch(r"(?i)(sheet|tabelle|data) ?1?", title)
                    yield SheetTable(f"{path}, sheet '{title}'", path.stem if unnamed else title, head, sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"{path}: cannot be read as a workbook ({error}); save it again, as xlsx or CSV") from None


def _check_workbook_size(path: Path) -> None:
    """Sheets are unpacked in memory, as a full rectangle, so their size has to be known first."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of {MAX_WORKBOOK_BYTES / 1e9} GB; save it as CSV")
        for member in archive.infolist():
            with archive.open(member) as part:
                corner, cells = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096)), 0
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                if (cells := columns * int(corner[2])) > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{path}: a sheet reaches cell {(corner[1] + corner[2]).decode()}, over the limit of "
                        f"{MAX_SHEET_CELLS:,} cells; delete its unused rows and columns, or save it as CSV"
                    )
            # Calamine ends the process if it is refused memory, where NumPy raises an error. No page is touched.
            np.empty(CELL_BYTES * cells + BYTES_PER_UNPACKED * member.file_size, np.uint8)


def _sheet_rows(sheet: CalamineSheet) -> Iterator[Row]:
    return ([_text(cell) for cell in row] for row in sheet.iter_rows())


def _text(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.2340 cannot be taken for thousands
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
