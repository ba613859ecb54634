"""Our client against libmodbus, mbpoll against our server, and what is particular to serial ports."""

import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from coldaisle.firmware_bridge import DeviceServer, ModbusConfig
from coldaisle.traces import RunError

from .kit import bridge, command, eventually, served, site, take

HERE = Path(__file__).parent
both_transports = pytest.mark.parametrize("transport", ["tcp", "rtu"])


def on(port, parity="N"):
    return f"transport = 'rtu'\nserial_port = '{port}'\nparity = '{parity}'\n"


@pytest.fixture(scope="module")
def plc(tmp_path_factory, missing):
    compiler, program = shutil.which("cc") or missing("cc"), tmp_path_factory.mktemp("plc") / "plc"
    header = subprocess.run([compiler, "-E", "-"], input=b"#include <modbus/modbus.h>", capture_output=True)
    if header.returncode:
        missing("libmodbus-dev")
    subprocess.run([compiler, HERE / "plc.c", "-o", program, "-lmodbus"], check=True)
    return program


@both_transports
def test_the_client_reads_and_commands_a_libmodbus_server(plc, transport, request):
    table = tomllib.loads((HERE.parents[1] / "examples/rig.toml").read_text(encoding="utf-8"))["modbus"]
    table["points"]["alarm"] = {"table": "discrete", "address": 0}
    with ExitStack() as stack:
        ends = stack.enter_context(request.getfixturevalue("cable")()) if transport == "rtu" else ()
        process = stack.enter_context(subprocess.Popen([plc, *ends[:1]], stdout=subprocess.PIPE))
        stack.callback(process.terminate)
        table["port"] = int(process.stdout.readline())
        table |= tomllib.loads(on(ends[1])) if ends else {}
        link = stack.enter_context(bridge(ModbusConfig.model_validate(table | {"timeout": 10}), 1))
        readings = link.read()
        np.testing.assert_allclose(readings.values["cat"], [[25, np.nan, 25.5]])
        np.testing.assert_allclose(readings.values["dp"], [[4.98178, -0.996356, 0]], rtol=1e-4)
        assert readings.values["load"][0, 0] == 140.25 and readings.alarm
        take(link)
        assert link.write(command(0.63, 0.66, 1), 0, 1, True)[0]
        values = link.read().values
        assert (values["fan"][0, 0], values["valve"][0, 0]) == pytest.approx((0.63, 0.66))
        assert link.hand_back().all()


@both_transports
def test_mbpoll_reads_and_commands_the_server(transport, request, missing):
    program = shutil.which("mbpoll") or missing("mbpoll")
    with ExitStack() as stack:
        ends = stack.enter_context(request.getfixturevalue("cable")()) if transport == "rtu" else ()
        server, _ = stack.enter_context(served(on(ends[0]) if ends else ""))
        link = ["-m", "rtu", "-P", "none", ends[1]] if ends else ["-p", str(server.port), "127.0.0.1"]

        def mbpoll(options, *values):
            words = [program, "-0", "-1", "-o", "10", "-a", "2", *options.split(), *link, *values]
            done = subprocess.run(words, capture_output=True, text=True, timeout=60)
            return done.stderr if done.returncode else re.findall(r"^\[\d+\]:\s+(\S+)", done.stdout, re.MULTILINE)

        assert mbpoll("-t 3 -r 5 -c 3") == ["2010", "2011", "2012"]
        assert mbpoll("-t 3:float -r 11") == ["101"]
        assert mbpoll("-t 4 -r 0", "1") == mbpoll("-t 4 -r 1", "15000", "4000") == []
        assert "Illegal data address" in mbpoll("-t 3 -r 99")
        remote, commands = server.commands()
        assert remote.tolist() == [False, True] and commands[:, 1] == pytest.approx([0.75, 0.4])


def test_a_multi_drop_line_recovers_when_its_adapters_are_plugged_in_again(cable):
    with ExitStack() as stack, ExitStack() as plugged:
        near, far = plugged.enter_context(cable())
        server, _ = stack.enter_context(served(on(far), 3))
        link = stack.enter_context(bridge(site(on(near) + "timeout = 0.3"), 3))
        assert server.address == str(far)
        take(link)
        plugged.close()
        assert not link.read().online.any()
        with cable():
            eventually(lambda: link.read().remote.all())
            assert link.hand_back().all() and not server.commands()[0].any()


def test_a_serial_port_that_will_not_open_is_an_error_with_a_remedy(cable, tmp_path):
    with pytest.raises(RunError, match=r"cannot be opened.*Check serial_port"):
        bridge(site(on(tmp_path / "none"))).__enter__()
    with pytest.raises(RunError, match=r"cannot be opened.*Check serial_port"):
        DeviceServer(site(on(tmp_path / "none")), 1).__enter__()
    with cable() as (near, _), pytest.raises(RunError, match="parity"):
        bridge(site(on(near, "E") + "timeout = 0.1"), 1).__enter__()
