"""CSV files as tables. Arrow parses regular blocks, several at a time; the csv module takes the ragged ones."""

import codecs
import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from coldaisle.traces.errors import InputError
from coldaisle.traces.importing.cells import COMMON_MISSING, Numbers, is_number
from coldaisle.traces.importing.dates import stamp_kind
from coldaisle.traces.importing.tables import HEAD_ROWS, Block, Row, text_block

MAX_LINE_BYTES = 8_000_000
HEAD_BYTES = 2_000_000
BLOCK_BYTES = 16_000_000
THREADS = min(3, os.cpu_count() or 1)


class CsvTable:
    """Delimited text. `advance` hears how many of the file's bytes have been read."""

    def __init__(self, path: Path, encoding: str, advance: Callable[[float], None]) -> None:
        self.name, self.label = str(path), path.stem
        self._path, self._encoding, self._advance = path, encoding, advance
        with closing(self._chunks(HEAD_BYTES)) as chunks:
            text = _text(next(chunks, bytearray()))
        if text.count("\0") > len(text) // 400 + 8:
            raise InputError(f"{path}: is not {encoding} text; save it as CSV or xlsx, or pass --encoding utf-16")
        lines = [line for line in text.split("\n")[-1000:] if re.search(r"\d", line)][-30:]
        self.separator = max(",;\t|", key=lambda separator: _readability(lines, separator))
        self._spaced_quotes = f'{self.separator} "' in text  # which Arrow does not take for quotes
        self.head = self._rows(text, HEAD_ROWS)

    def _chunks(self, size: int) -> Generator[bytearray, None, None]:
        """The file as UTF-8, in pieces that end where a row does: its head, then pieces of about `size` bytes."""
        with self._path.open("rb") as raw:
            recoded = codecs.lookup(self._encoding).name not in ("utf-8", "utf-8-sig")
            file = pa.transcoding_input_stream(pa.PythonFile(raw, "r"), self._encoding, "utf-8") if recoded else raw
            rest, done, wanted = bytearray(), 0, HEAD_BYTES
            while True:
                chunk = bytearray(len(rest) + wanted)
                chunk[: len(rest)] = rest
                try:
                    count = file.readinto(memoryview(chunk)[len(rest) :])
                except UnicodeError as error:
                    raise InputError(f"{self.name}: is not {self._encoding} ({error}); change --encoding") from None
                del chunk[len(rest) + count :]
                if not done and chunk.startswith(codecs.BOM_UTF8):
                    del chunk[: len(codecs.BOM_UTF8)]
                end = _last_row_end(chunk) if count == wanted else len(chunk)
                if len(chunk) - end > MAX_LINE_BYTES:
                    raise InputError(f"{self.name}: has a line over the limit of 8 MB; check that it is CSV")
                rest = chunk[end:]
                del chunk[end:]
                if chunk:
                    yield chunk
                self._advance(raw.tell() - done)
                if count < wanted:
                    return
                done, wanted = raw.tell(), size

    def _rows(self, text: str, most: int | None = None) -> list[Row]:
        try:
            rows = list(islice(_split(io.StringIO(text), self.separator), most))
            if rows and rows[-1] and rows[-1][-1].count("\n") > 1:
                raise csv.Error(f"no end to the text that begins '{rows[-1][-1].strip()[:30].splitlines()[0]}'")
        except csv.Error as error:
            raise InputError(f"{self.name}: is not valid CSV ({error}); look for a quote that is not closed") from None
        return rows

    def blocks(self, start: int, width: int, numbers: Numbers) -> Iterator[Block]:
        widths = Counter(len(row) for row in self.head[start:] if len(row) > 1)
        usual = max(widths, key=widths.__getitem__, default=width)
        pending: deque[Future[Block]] = deque()
        size = min(BLOCK_BYTES, HEAD_BYTES + 32_000 * width)
        with closing(self._chunks(size)) as chunks, ThreadPoolExecutor(THREADS) as pool:
            # The head is read as text, which shows the columns that Arrow can convert by itself from then on.
            lines = iter(next(chunks).splitlines(keepends=True))
            deque(islice(_split(map(_text, lines), self.separator), start), maxlen=0)
            yield self._parse(bytearray().join(lines), usual, width, {}, ".")
            for chunk in chunks:
                types = {str(column): pa.float64() for column in numbers.plain}
                pending.append(pool.submit(self._parse, chunk, usual, width, types, numbers.mark or "."))
                if len(pending) > THREADS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _parse(self, chunk: bytearray, usual: int, width: int, types: dict[str, pa.DataType], mark: str) -> Block:
        quotes = _quotes(chunk)
        if not (self._spaced_quotes or quotes % 2):
            for attempt in (types, {}) if types else ({},):
                try:
                    columns = _arrow_columns(chunk, self.separator, usual, attempt, mark, quotes > 0)
                except pa.ArrowInvalid:
                    continue
                if all(set(column.unique().to_pylist()) <= {""} for column in columns[width:]):
                    return Block((columns + [pa.repeat("", len(columns[0]))] * width)[:width], {})
        text = _text(chunk)
        rows = self._rows(text)
        block = text_block([_braces_joined(row, self.separator) if len(row) > width else row for row in rows], width)
        if rows and not text.endswith("\n") and (len(rows[-1]) < usual or text.rpartition("\n")[2].count('"') % 2):
            block.faults[len(rows) - 1] = "its end cut off"
        return block


def _text(data: bytearray) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace").read()


def _quotes(data: bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"'))) if b'"' in data else 0


def _last_row_end(data: bytearray) -> int:
    """Where the last whole line ends, or one shortly before it if that line break is inside quotes."""

    def line_end(before: int) -> int:
        end = data.rfind(b"\n", 0, before) + 1
        return max(end, data.rfind(b"\r", end, before - 1) + 1)

    last = end = line_end(len(data))
    quotes = _quotes(data)
    for _ in range(100):
        if (quotes - data.count(b'"', end)) % 2 == 0:
            return end or last
        end = line_end(max(end - 1, 1))
    return last


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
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
    chunk: bytearray, separator: str, width: int, types: dict[str, pa.DataType], mark: str, quoted: bool
) -> list[pa.Array]:
    names = [str(column) for column in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(chunk)),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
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
