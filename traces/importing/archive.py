"""A workbook's file, before its cells are read: its zip, its size, and the day from which it counts dates."""

import re
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coldaisle.traces.errors import InputError

MAX_WORKBOOK_BYTES = 1_500_000_000
MAX_SHEET_CELLS = 60_000_000
CELL_BYTES, BYTES_PER_UNPACKED = 32, 3  # what reading a sheet takes, for its rectangle and for its XML
HEAD_BYTES = 1_000_000
_NEEDED = re.compile(r"(?i)(?!docprops/|xl/(theme|drawings|charts|printer|pivot|vba)).*(\.xml|\.rels|\.bin|mimetype)")
# The formats by their main part, and how each says that it counts days from 1904.
_FORMATS = {
    "xl/workbook.xml": (".xlsx", rb"""\bdate1904\s*=\s*["'](1|true)"""),
    "xl/workbook.bin": (".xlsb", rb"(?s)\x80\x01.{0,200}?\x99\x01[\x0c-\x7f](?P<flags>.)"),  # BrtWbProp, lowest bit
    "content.xml": (".ods", rb"""null-date [^>]*date-value=["']1904-"""),
}
_XLS_1904 = b"\x22\x00\x02\x00\x01\x00\x0e\x00\x02\x00"  # the record Date1904, and the start of CalcPrecision


class Unpacked(NamedTuple):
    """The file to read, and whether its serial dates count from 1904 rather than 1900."""

    path: Path
    from_1904: bool


def unpacked(path: Path, folder: Path) -> Unpacked:
    """A copy in `folder` that has only the parts with cells, in a plain zip.

    Calamine refuses a zip whose two sets of headers disagree in any way, as those of many exporters do.
    """
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(b"\xd0\xcf\x11\xe0") or not zipfile.is_zipfile(path):
        return Unpacked(path, _XLS_1904 in head)
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.replace("\\", "/").lstrip("/"): member for member in archive.infolist()}
        members = {name: member for name, member in members.items() if _NEEDED.fullmatch(name)}
        if sum(member.file_size for member in members.values()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of {MAX_WORKBOOK_BYTES / 1e9} GB; save it as CSV")
        main = next((name for name in members if name.lower() in _FORMATS), "")
        suffix, pattern = _FORMATS.get(main.lower(), (path.suffix, b""))
        copy, from_1904 = folder / f"book{suffix}", False
        with zipfile.ZipFile(copy, "w") as plain:
            for name, member in members.items():
                with archive.open(member) as part, plain.open(name, "w") as target:
                    head = part.read(HEAD_BYTES)
                    _check_size(path, head[:4096], member.file_size)
                    target.write(head)
                    shutil.copyfileobj(part, target)
                if name == main and (found := re.search(pattern, head)):
                    from_1904 = bool(found.groupdict().get("flags", b"\x01")[0] & 1)
    return Unpacked(copy, from_1904)


def _check_size(path: Path, head: bytes, size: int) -> None:
    """Sheets are unpacked in memory, as a full rectangle, so their size has to be known first."""
    corner, cells = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', head), 0
    if corner:
        columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
        if (cells := columns * int(corner[2])) > MAX_SHEET_CELLS:
            raise InputError(
                f"{path}: a sheet reaches cell {(corner[1] + corner[2]).decode()}, over the limit of "
                f"{MAX_SHEET_CELLS:,} cells; delete its unused rows and columns, or save it as CSV"
            )
    # Calamine ends the process if it is refused memory, where NumPy raises an error. No page is touched.
    np.empty(CELL_BYTES * cells + BYTES_PER_UNPACKED * size, np.uint8)
