"""Reading, taking over, writing and handing back, against the served twin."""

import os
import signal
import time
from contextlib import ExitStack

import numpy as np
import pytest

from coldaisle.firmware_bridge import DeviceServer, LinkFault, Quality
from coldaisle.traces import InputError, RunError

from .kit import PLAIN, Scripted, bridge, command, eventually, floor, kinds, peek, poke, served, site, take


@pytest.mark.parametrize(
    ("ahus", "keys"), [(48, ""), (1000, ""), (150, "connections = 256"), (3, "transport = 'rtu-over-tcp'")]
)
def test_a_whole_floor_is_read_and_commanded(ahus, keys):
    wanted = np.stack([np.linspace(0.4, 0.9, ahus), np.linspace(1.0, 0.3, ahus)])
    with served(f"timeout = 20\n{keys}", ahus) as (server, config):
        with bridge(config, ahus) as link:
            readings = link.read()
            for name, values in floor(ahus).items():
                assert readings.values[name] == pytest.approx(values.reshape(ahus, -1), abs=1e-9)
            assert readings.online.all() and not readings.remote.any()
            assert np.abs(readings.time - time.time()).max() < 60
            assert link.take_over(command(0.6, 0.7, ahus), True).all()
            assert link.write(wanted, 0, 1, True).all()
            assert link.read().remote.all() and server.commands()[0].all()
            assert server.commands()[1] == pytest.approx(wanted, abs=5.1e-5)
        assert not server.commands()[0].any()
        assert server.writes == 3 * ahus


@pytest.mark.parametrize("writable", [None, [False, False]])
def test_without_permission_nothing_is_written(writable):
    with served() as (server, config):
        with bridge(config, writable=writable, speed=1000.0) as link:
            assert not link.take_over(command(0.6, 0.7), True).any()
            assert not link.write(command(0.6, 0.7), 0, 1, True).any()
            link.hand_back()
        assert server.writes == 0


def test_only_the_pilot_group_is_written():
    with served() as (server, config), bridge(config, writable=[False, True]) as link:
        assert link.take_over(command(0.6, 0.7), True).tolist() == [False, True]
        assert link.read().remote.tolist() == server.commands()[0].tolist() == [False, True]


def test_writing_needs_both_commands():
    with pytest.raises(InputError, match="valve_command is not mapped for AHUs 1-2"):
        bridge(site("profile = 'ebm-papst'"))


def test_take_over_is_one_write_and_later_writes_leave_enable_alone():
    with Scripted() as device, bridge(device.site("timeout = 5"), 1) as link:
        take(link)
        link.write(command(0.5, 0.5, 1), 0, 1, True)
        assert [(w.function, w.address, w.count) for w in device.writes] == [(16, 0, 3), (16, 1, 2)]


@pytest.mark.parametrize("enable", ['"holding", address = 7', '"coil", address = 7'])
def test_take_over_lands_on_a_device_that_ignores_commands_until_enabled(enable):
    with served(PLAIN.replace('"holding", address = 0', enable)) as (server, config):
        with bridge(config) as link:
            take(link, 0.55, 0.65)
            assert link.read().remote.all()
            assert server.commands()[1] == pytest.approx(command(0.55, 0.65))
        assert not server.commands()[0].any()


def test_rounding_stays_inside_the_window_and_nan_is_never_sent():
    with served() as (server, config), bridge(config) as link:
        take(link)
        wanted = np.array([[0.63008, np.nan], [0.66004, 0.5]])
        assert link.write(wanted, command(0.57, 0.66004), command(0.63008, 0.74), True).tolist() == [True, False]
        assert server.commands()[1] == pytest.approx(np.array([[0.63005, 0.6], [0.6601, 0.7]]))


def test_a_unit_that_was_taken_back_is_not_enabled_again_by_a_write():
    with served(ahus=3) as (server, config), bridge(config, 3) as link:
        take(link)
        server.publish(0, {})
        link.write(command(0.6, 0.7, 3), 0, 1, [True, False, True])
        poke(server.port, 1, 0, 0)
        server.publish(301, {})
        link.write(command(0.5, 0.5, 3), 0, 1, True)  # before we know
        assert server.commands()[0].tolist() == link.read().remote.tolist() == [False, False, True]
        assert link.write(command(0.5, 0.5, 3), 0, 1, True).tolist() == [False, False, True]
        assert (server.watchdog_trips, kinds(link)) == (1, [("control_lost", 0), ("control_lost", 1)])


def test_a_watchdog_fed_through_enable_does_not_undo_an_operators_release():
    with served("fed_by = 'enable'") as (server, config), bridge(config) as link:
        take(link)
        poke(server.port, 1, 0, 0)
        assert link.write(command(0.5, 0.5), 0, 1, True).tolist() == server.commands()[0].tolist() == [False, True]


def test_override_alarm_and_trip_are_reported_and_respected():
    with served(ahus=3) as (server, config), bridge(config, 3) as link:
        take(link)
        assert not link.read().alarm
        server.publish(30, {"override": [1, 0, 0], "fault": [0, 1, 0], "alarm": [0, 0, 1]})
        readings = link.read()
        assert readings.override.tolist() == [True, False, False] and readings.alarm
        assert readings.online.tolist() == [True, False, True]
        assert readings.remote.tolist() == link.take_over(command(0.6, 0.7, 3), True).tolist() == [False, False, True]


def test_a_failed_sensor_does_not_hide_its_neighbours():
    with served(PLAIN, 1) as (server, config), bridge(config, 1) as link:
        server.publish(30, {"cat": [[np.nan, 25]], "dp": [[4, np.nan]]})
        readings = link.read()
        assert readings.quality["cat"].tolist() == [[Quality.FAILED, Quality.GOOD]]
        assert readings.quality["dp"].tolist() == [[Quality.GOOD, Quality.REFUSED]]
        assert (readings.values["cat"][0, 1], readings.values["dp"][0, 0]) == (25, 4)


def test_sensors_of_several_devices_form_one_group():
    text = "devices = [{}, {ahus = 2, unit_id = 9, points.cat = {table = 'input', address = 0, type = 'int16'}}]"
    with served(text) as (server, config), bridge(config) as link:
        assert server.sensors["cat"] == 4
        server.publish(30, {"cat": [[1, 2, 3, 4], [5, 6, 7, 8]]})
        readings = link.read()
        np.testing.assert_allclose(readings.values["cat"], [[1, 2, 3, np.nan], [5, 6, 7, 8]])
        assert readings.quality["cat"][0, 3] == Quality.ABSENT


def test_an_error_hands_control_back():
    with served() as (server, config):
        with pytest.raises(ZeroDivisionError), bridge(config) as link:
            take(link)
            raise ZeroDivisionError
        assert not server.commands()[0].any()


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_during_take_over_still_hands_back():
    def interrupt(asked, reply):
        if asked.function == 16 and asked.unit == 1:
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.1)
        return reply

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with Scripted(rtu=True) as device, pytest.raises(KeyboardInterrupt), bridge(device.site("timeout = 5")) as link:
            device.misbehave = interrupt
            link.take_over(command(0.6, 0.7), True)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert (device.holding[1, 0], device.holding[2, 0]) == (0, 0)


def test_a_take_over_whose_reply_is_lost_is_handed_back_all_the_same():
    with Scripted() as device:
        with bridge(device.site("timeout = 0.3"), 1) as link:
            eventually(lambda: link.read().online[0])
            device.misbehave = lambda asked, reply: b"" if asked.function == 16 else reply
            assert not link.take_over(command(0.6, 0.7, 1), True)[0]
            eventually(lambda: device.holding.get((1, 0)))
        assert device.holding[1, 0] == 0


def test_leaving_names_the_ahus_that_could_not_be_handed_back():
    with served(ahus=3, faults=[LinkFault(kind="exception", ahus=2, start=30)]) as (server, config):
        with pytest.raises(RunError, match="could not hand back AHU 2:"), bridge(config, 3, patience=0.2) as link:
            take(link)
            server.publish(30, {})
        assert server.commands()[0].tolist() == [False, True, False]


def test_a_server_that_restarts_is_found_again():
    with ExitStack() as first:
        server, config = first.enter_context(served())
        with bridge(config) as link:
            take(link)
            first.close()
            assert not link.read().online.any()
            assert not link.write(command(0.5, 0.5), 0, 1, True).any()
            with served(port=server.port) as (second, _):
                eventually(lambda: link.read().online.all())
                assert not link.read().remote.any()
                take(link)
                assert second.commands()[0].all()
                assert link.hand_back().all()


def test_a_device_that_is_down_at_the_start_joins_later():
    with ExitStack() as stack:
        with served(ahus=1) as (gone, _):
            here, _ = stack.enter_context(served(ahus=1))
        link = stack.enter_context(
            bridge(site(f"devices = [{{ahus=1, port={here.port}}}, {{ahus=2, port={gone.port}}}]"))
        )
        assert link.read().online.tolist() == [True, False]
        with DeviceServer(site(f"port = {gone.port}"), 1):
            eventually(lambda: link.read().online.all())


def settles(server):
    """Whether writing has ceased, judged over two feeding intervals."""
    before = server.writes
    time.sleep(0.45)
    return server.writes == before


def test_short_watchdogs_are_fed_between_steps_but_not_for_a_hung_controller():
    with served("watchdog = 15", 1) as (server, config), bridge(config, 1, period=15, speed=25) as link:
        take(link, 0.55, 0.65)
        eventually(lambda: server.writes >= 3)
        eventually(lambda: settles(server))
        assert server.writes <= 2 + 3 * 3  # three feeds per watchdog, for three periods
        assert peek(server.port, 1, 1) == 11000


def test_holding_feeds_during_slow_work_for_as_long_as_it_was_told():
    with served("watchdog = 60", 1) as (server, config), bridge(config, 1, period=6, speed=100) as link:
        with link.holding(1.5):
            take(link)
            eventually(lambda: server.writes >= 3)  # the grace of three periods ends before the first is due
            eventually(lambda: settles(server))
        assert server.writes <= 1 + 1.5 / 0.2
        assert settles(server)
