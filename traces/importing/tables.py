"""CSV files and worksheets as grids of text: the first rows to look at, then all rows in blocks."""

import csv
import io
import os
import re
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol, TextIO

import pyarrow as pa
import pyarrow.csv
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from coldaisle.traces.errors import InputError
from coldaisle.traces.importing.cells import COMMON_MISSING, Numbers, is_number
from coldaisle.traces.importing.dates import stamp_kind
from coldaisle.traces.importing.options import MAX_POINTS, Options

Row = list[str]

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
MAX_WORKBOOK_BYTES = 1_500_000_000
MAX_SHEET_CELLS = 60_000_000
MAX_LINE = 8_000_000
HEAD_CHARACTERS = 2_000_000
HEAD_ROWS = MAX_POINTS + 2000  # room for a key with a line per point
BLOCK_CHARACTERS = 16_000_000
BLOCK_CELLS = 500_000
THREADS = min(3, os.cpu_count() or 1)


class Block(NamedTuple):
    """Consecutive rows as columns, of text or already of numbers. `faults` says why rows cannot be trusted."""

    columns: list[pa.Array]
    faults: dict[int, str]


class Table(Protocol):
    """A grid of cells. `name` places it in messages; `label` names a point that has no other name."""

    name: str
    label: str
    head: list[Row]
    separator: str

    def blocks(self, start: int, width: int, numbers: Numbers) -> Iterator[Block]:
        """All rows from `start`, cut or padded to `width`. Columns in `numbers.plain` may come as floats."""


def open_tables(path: Path, options: Options, advance: Callable[[float], None]) -> Iterator[Table]:
    """The tables in a file. `advance` hears how many of its bytes have been read."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: is empty; export it again")
    if path.suffix.lower() in WORKBOOKS:
        yield from _sheets(path, options.sheet)
        advance(path.stat().st_size)
    else:
        yield CsvTable(path, options.encoding, advance)


class CsvTable:
    """Delimited text. Arrow parses regular blocks, several at a time; the csv module takes the ragged ones."""

    def __init__(self, path: Path, encoding: str, advance: Callable[[float], None]) -> None:
        self.name, self.label = str(path), path.stem
        self._path, self._encoding, self._advance = path, encoding, advance
        with self._open() as file:
            text = self._whole_rows(file, HEAD_CHARACTERS)
            if text.count("\0") > len(text) // 400 + 8:
                raise InputError(f"{path}: is not {encoding} text; save it as CSV or xlsx, or pass --encoding utf-16")
            lines = [line for line in text.split("\n") if re.search(r"\d", line)][-30:]
            self.separator = max(",;\t|", key=lambda separator: _readability(lines, separator))
            self.head = list(islice(_split(io.StringIO(text), self.separator), HEAD_ROWS))

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding, errors="replace") as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except (PermissionError, UnicodeError) as error:
            raise InputError(f"{self.name}: cannot be read ({error}); check the file and --encoding") from None
        except csv.Error as error:
            raise InputError(f"{self.name}: is not valid CSV ({error}); look for a quote that is not closed") from None

    def _whole_rows(self, file: TextIO, size: int) -> str:
        """About `size` characters that end where a row does, and not at a line break inside quotes."""
        text, rest = file.read(size), [file.readline(MAX_LINE)]
        if len(rest[0]) == MAX_LINE:
            raise InputError(f"{self.name}: has a line over the limit of {MAX_LINE:,} characters; split its columns")
        quotes = (text.count('"') if '"' in text else 0) + rest[0].count('"')
        while quotes % 2 and rest[-1] and len(rest) < 100:
            rest.append(file.readline(MAX_LINE))
            quotes += rest[-1].count('"')
        return "".join([text, *rest])

    def blocks(self, start: int, width: int, numbers: Numbers) -> Iterator[Block]:
        widths = Counter(len(row) for row in self.head[start:] if len(row) > 1)
        usual = max(widths, key=widths.__getitem__, default=width)
        size = min(BLOCK_CHARACTERS, HEAD_CHARACTERS + 32_000 * width)
        with self._open() as file, ThreadPoolExecutor(THREADS) as pool:
            for _ in islice(_split(iter(file.readline, ""), self.separator), start):
                pass
            # The first block is read as text, which shows the columns that Arrow can convert by itself from then on.
            yield self._parse(self._whole_rows(file, HEAD_CHARACTERS // 4), usual, width, {}, ".")
            pending: deque[Future[Block]] = deque()
            done = 0
            while (text := self._whole_rows(file, size)) or pending:
                if text:
                    types = {str(column): pa.float64() for column in numbers.plain}
                    pending.append(pool.submit(self._parse, text, usual, width, types, numbers.mark or "."))
                if len(pending) > THREADS or not text:
                    yield pending.popleft().result()
                    self._advance(file.buffer.tell() - done)
                    done = file.buffer.tell()
            self._advance(file.buffer.tell() - done)

    def _parse(self, text: str, usual: int, width: int, types: dict[str, pa.DataType], mark: str) -> Block:
        quoted = '"' in text
        if not (quoted and (f'{self.separator} "' in text or text.count('"') % 2)):
            for attempt in (types, {}) if types else ({},):
                try:
                    columns = _arrow_columns(text, self.separator, usual, attempt, mark, quoted)
                except pa.ArrowInvalid:
                    continue
                if all(set(column.unique().to_pylist()) <= {""} for column in columns[width:]):
                    return Block((columns + [pa.repeat("", len(columns[0]))] * width)[:width], {})
        rows = list(_split(io.StringIO(text), self.separator))
        if rows and rows[-1] and rows[-1][-1].count("\n") > 1:
            raise csv.Error(f"no end to the text that begins '{rows[-1][-1].splitlines()[0][:30]}'")
        block = _block([_braces_joined(row, self.separator) if len(row) > usual else row for row in rows], width)
        if rows and not text.endswith("\n") and (len(rows[-1]) < usual or text.rpartition("\n")[2].count('"') % 2):
            block.faults[len(rows) - 1] = "cut off by the end of the file"
        return block


def _split(lines: Iterator[str] | Sequence[str], separator: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _readability(lines: list[str], separator: str) -> float:
    """How much of `lines` turns into stamps and numbers when split at `separator`."""
    score = 0.0
    for line in lines:
        row = next(_split([line[:2000]], separator))
        cells = [cell for cell in row[:30] if cell.strip()]
        if len(row) > 1 and cells:
            score += sum(is_number(cell) or stamp_kind(cell) is not None for cell in cells) / len(cells)
    return score


def _arrow_columns(
    text: str, separator: str, width: int, types: dict[str, pa.DataType], mark: str, quoted: bool
) -> list[pa.Array]:
    data, names = text.encode(), [str(column) for column in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()) | types,
            null_values=["", *COMMON_MISSING],
            decimal_point=mark,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _braces_joined(row: Row, separator: str) -> Row:
    """`row` with unquoted flag sets, such as `{alarm,unackedAlarm}`, as one cell each."""
    joined: Row = []
    for cell in row:
        if joined and joined[-1].count("{") > joined[-1].count("}"):
            joined[-1] += separator + cell
        else:
            joined.append(cell)
    return joined


def _block(rows: list[Row], width: int) -> Block:
    faults = {index: "more cells than the header" for index, row in enumerate(rows) if "".join(row[width:]).strip()}
    padded = [row if len(row) == width else (row + [""] * width)[:width] for row in rows]
    columns = zip(*padded, strict=True) if rows else [()] * width
    return Block([pa.array(column, pa.string()) for column in columns], faults)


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
            yield _block(batch, width)


def _sheets(path: Path, wanted: str | None) -> Iterator[Table]:
    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            titles = [title for title in book.sheet_names if wanted is None or title.casefold() == wanted.casefold()]
            if not titles:
                raise InputError(f"{path}: has no sheet '{wanted}'. Choose from: {', '.join(book.sheet_names)}")
            for title in titles:
                sheet = book.get_sheet_by_name(title)
                if sheet.start is not None:
                    head = list(islice(_sheet_rows(sheet), min(HEAD_ROWS, max(200, BLOCK_CELLS // 2 // sheet.width))))
                    unnamed = len(book.sheet_names) == 1 or re.fullmatch(r"(?i)(sheet|tabelle|data) ?1?", title)
                    yield SheetTable(f"{path}, sheet '{title}'", path.stem if unnamed else title, head, sheet)
    except (CalamineError, zipfile.BadZipFile, PermissionError) as error:
        raise InputError(f"{path}: cannot be read as a workbook ({error}); save it again, as xlsx or CSV") from None


def _check_workbook_size(path: Path) -> None:
    """Sheets are unpacked in memory, as a full rectangle, so their size has to be known first."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of {MAX_WORKBOOK_BYTES / 1e9} GB; save it as CSV")
        for member in archive.namelist():
            with archive.open(member) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                if columns * int(corner[2]) > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{path}: a sheet reaches cell {(corner[1] + corner[2]).decode()}, over the limit of "
                        f"{MAX_SHEET_CELLS:,} cells; delete its unused rows and columns, or save it as CSV"
                    )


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
