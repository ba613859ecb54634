"""A trace reserves its room before HDF5 writes, since HDF5 does not survive a failed write."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

from coldaisle.traces import Event, TraceWriter, read_trace
from coldaisle.traces.keeping import Keeper

LIMITED = """
import resource, sys
import numpy as np
from coldaisle.traces import Event, TraceWriter

for limit in map(int, sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    rows = 0
    try:
        with TraceWriter(f"{limit}.h5") as writer:
            try:
                while True:
                    writer.append(np.array([rows]), {name: np.full((1, 200), rows, "f4") for name in "abcde"})
                    rows += 1
            finally:
                writer.append(np.zeros(0), {}, [Event(rows, "stop", -1, "no room")])
    except OSError as error:
        print(rows, error.filename)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_limit_on_file_size_leaves_every_row_and_the_last_event(tmp_path):
    limits = [0, 5000, 100_000, 300_000, 450_000, 600_000]
    command = [sys.executable, "-c", LIMITED, *map(str, limits)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for limit, line in zip(limits, done.stdout.splitlines(), strict=True):
        rows, path = int(line.split()[0]), tmp_path / f"{limit}.h5"
        assert line.endswith(path.name) and path.exists() == (limit > 5000) and (rows > 0) == (limit > 100_000)
        if path.exists():
            trace = read_trace(path)
            assert trace.time.tolist() == list(range(rows)) and trace.events[-1].kind == "stop"
            assert all((x == trace.time[:, None]).all() for x in trace.signals.values())


@pytest.mark.parametrize(("signals", "width", "rows", "calls"), [(8, 300, 7, 170), (2, 48, 9000, 3), (300, 1, 1, 3)])
def test_no_write_outgrows_its_room_and_the_rest_is_given_back(tmp_path, monkeypatch, signals, width, rows, calls):
    reserved, reserve, path = [], Keeper.reserve, tmp_path / "t.h5"
    monkeypatch.setattr(Keeper, "reserve", lambda keeper, size: (reserved.append(size), reserve(keeper, size)))
    random = np.random.default_rng(0)

    def check():
        assert writer._file.id.get_filesize() <= reserved[-1]

    with TraceWriter(path, site="#" * 100_000) as writer:
        check()
        for call in range(calls):
            given = {f"s{n}": np.ones((rows, width), "f4" if call else "f8") for n in range(signals) if n % 5 != call}
            events = [Event(0, "alarm", 0, "hot")] * int(random.choice([0, 1, 200]))
            writer.append(np.arange(rows) + rows * call, given, events)
            check()
        for n in range(100):
            writer.fill(f"whole{n}", np.ones(rows * calls))
            check()
            writer.annotate(f"whole{n}", "states", "x" * 100 * n)
            check()
            writer.fill("columns", np.ones(rows * calls, "f4"), n, 100)
            check()
    with h5py.File(path, "r+") as file:  # HDF5 cuts a file to its true length
        size = path.stat().st_size
        file.flush()
    assert path.stat().st_size == size
