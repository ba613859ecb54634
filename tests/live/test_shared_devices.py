"""The real commands against mocks that share no code with coldaisle. The dips run in real time, side by side."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from manual import long

from coldaisle.traces import Source, read_trace

pytestmark = [long, pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")]
COLDAISLE = [sys.executable, "-m", "coldaisle.cli"]
RIG = Path(__file__).parents[2] / "examples/rig.toml"


def free_ports(count):
    """The first of some consecutive ports that are free now."""
    while True:
        with ExitStack() as stack:
            first = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            try:
                for port in range(first + 1, first + count):
                    stack.enter_context(socket.create_server(("127.0.0.1", port)))
            except (OSError, OverflowError):
                continue
            return first


@contextmanager
def process(*arguments, **options):
    with subprocess.Popen([*map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as started:
        try:
            yield started
        finally:
            started.kill()


def test_power_dips(shared, tmp_path):
    scenarios = ["abb-dip", "abb-link", "danfoss-dip", "ebm-dip", "belimo-dip", "abb-line"]
    first = free_ports(3 * len(scenarios))
    environment = os.environ | {"COLDAISLE": str(Path(sys.executable).with_name("coldaisle"))}
    with ExitStack() as stack:
        mocks = [
            stack.enter_context(
                process(sys.executable, shared / "devices/dips.py", name, first + 3 * n, cwd=tmp_path, env=environment)
            )
            for n, name in enumerate(scenarios)
        ]
        outputs = [mock.communicate(timeout=600)[0] for mock in mocks]
    for name, output in zip(scenarios, outputs, strict=True):
        healthy = slice(5 * (name == "abb-line"), None)
        shown = re.findall(r"t=\d+s fans (\[.*?\]) valves (\[.*?\])", output)[:8]
        assert len(shown) == 8, output
        assert all(0.65 < x < 0.8 for both in shown for values in both for x in json.loads(values)[healthy]), output
        assert min(json.loads(re.search(r"exit fans (\[.*?\])", output)[1])) >= 0.9
        assert f"exit status {int(name == 'abb-line')}" in output
        assert not any("operator" in event.message for event in read_trace(tmp_path / f"{name}.h5").events)


@pytest.mark.parametrize(
    ("quirk", "said"),
    [
        ("deaf", "7 of 7 points are good"),
        ("bytes", "byte_order = 'low_first' it would read 123.4 kW"),
        ("unit", "unit 1 was asked, and unit 0 answered"),
        ("length", "an incomplete frame"),
        ("zero", "glitch"),
        ("lag", "Control was handed back"),
        ("idle", "Control was handed back"),
    ],
)
def test_quirks(shared, tmp_path, quirk, said):
    port, runs = free_ports(1), quirk in ("zero", "lag", "idle")
    how = ["run", "--controller=pid", "--write", "--hours=0.007", f"--out={tmp_path / 'run.h5'}"] if runs else ["probe"]
    with process(sys.executable, shared / "devices/quirks.py", port, quirk) as mock:
        time.sleep(2)
        ended = subprocess.run(
            [*COLDAISLE, *how, shared / "devices/quirks.toml", f"--port={port}"], capture_output=True, text=True
        )
        mock.kill()
        writes = mock.communicate()[0]
    text = " ".join((ended.stdout + ended.stderr).split())
    assert said in text and "operator" not in text and ended.returncode == (quirk in ("unit", "length")), text
    if runs:
        assert writes.endswith("holding 0 = 0\n")
        assert read_trace(tmp_path / "run.h5").signals["source"][-1, 0] in (Source.CONTROLLER, Source.GUARD)


@pytest.mark.parametrize(
    ("upset", "said"), [("restart", "restarted"), ("zero_poll", "reads 0"), ("pause", "coldaisle was paused")]
)
def test_control_of_the_rig_goes_on(shared, tmp_path, upset, said):
    fault = ["restart", "--at=99"] if upset == "pause" else [upset, "--at=0.054"]
    out = tmp_path / "run.h5"
    with process(sys.executable, shared / "rig/faults.py", *fault, "--port=0", "--speed=50") as rig:
        port = rig.stdout.readline().rpartition(":")[2].strip()
        options = ["--controller=pid", "--write", "--hours=0.25", "--speed=50", f"--port={port}", f"--out={out}"]
        with process(*COLDAISLE, "run", RIG, *options) as run:
            if upset == "pause":
                while not out.exists():
                    assert run.poll() is None
                    time.sleep(0.1)
                time.sleep(2)
                run.send_signal(signal.SIGSTOP)
                time.sleep(8)
                run.send_signal(signal.SIGCONT)
            run.communicate(timeout=120)
        rig.terminate()
        score = json.loads(rig.communicate()[0])
    trace = read_trace(out)
    messages = " ".join(event.message for event in trace.events)
    assert run.returncode == score["units_left_remote"] == score["out_of_range_writes"] == 0
    assert said in messages and "operator" not in messages
    assert (trace.signals["source"][-1] == Source.CONTROLLER).all()
