"""What every output and every HDF5 file shares: no overwriting by accident, a kind, and a format version."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from coldaisle.traces.errors import InputError

FORMAT_VERSIONS = {"trace": 1, "model": 1, "PUE model": 1, "sweep": 1, "policy": 1}
MAKERS = {
    "policy": "`coldaisle train` makes one",
    "sweep": "give the file that `coldaisle sweep --out` wrote",
    "trace": "`coldaisle import` makes a trace from CSV",
    "model": "`coldaisle identify` makes a model",
    "PUE model": "`coldaisle pue fit` makes one",
}


def claim(path: str | Path, force: bool = False, inputs: Iterable[str | Path | None] = ()) -> Path:
    """Check that `path` may be written, and make its folder. Call it before any long work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if any(other and Path(other).resolve() == path.resolve() for other in inputs):
        raise InputError(f"{path}: is also an input of this command; choose another name")
    if path.exists() and not force:
        raise InputError(f"{path}: already exists; choose another name or pass --force")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make its folder ({error.strerror}); choose another place") from None
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: its folder is not writable; choose another place")
    return path


@contextmanager
def replacing(path: str | Path, force: bool = False) -> Iterator[Path]:
    """A scratch path that becomes `path` only if the block succeeds, so a failure never damages an output."""
    path = claim(path, force)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_arrays(path: str | Path, arrays: Mapping[str, Any], force: bool = False) -> None:
    """Save arrays for other programs, as NumPy's .npz."""
    with replacing(path, force) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def create_hdf5(path: Path, kind: str) -> h5py.File:
    """A new, stamped file. It is not locked, so others can read it while it grows and after a crash."""
    file = h5py.File(path, "w", locking=False)
    file.attrs.update(kind=kind, format_version=FORMAT_VERSIONS[kind], coldaisle_version=version("coldaisle"))
    return file


@contextmanager
def open_hdf5(path: str | Path, kind: str) -> Iterator[h5py.File]:
    """Open a trace or a model. Missing, foreign, damaged and newer files raise `InputError`, also within the block."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file; check the path")
    remedy = MAKERS[kind]
    if not h5py.is_hdf5(path):
        raise InputError(f"{path}: not an HDF5 file, so not a {kind}; {remedy}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            # The documented trace layout has no `kind`, so other programs' traces may lack it.
            found = file.attrs.get("kind", "trace" if "signals" in file else None)
            if found != kind or "format_version" not in file.attrs:
                what = (
                    f"a {found}, not a {kind}" if found in set(FORMAT_VERSIONS) - {kind} else f"not a coldaisle {kind}"
                )
                raise InputError(f"{path}: is {what}; {remedy}")
            if int(file.attrs["format_version"]) > FORMAT_VERSIONS[kind]:
                raise InputError(
                    f"{path}: has {kind} format {file.attrs['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSIONS[kind]}; upgrade coldaisle"
                )
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0][:120]
        raise InputError(f"{path}: is truncated or damaged ({cause}); copy it again from its source") from None
