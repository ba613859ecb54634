"""What `replay` concludes of a model or a twin, and what `year` says of the controller."""

from dataclasses import replace
from pathlib import Path

import floors
import pytest

from coldaisle.hil import make_pid
from coldaisle.identify import write_model
from coldaisle.traces import write_trace


@pytest.fixture
def recordings(cli):
    """An exploration, a steady run, and that run with a CAT which the floor's air cannot explain."""
    calm = floors.site(floors.CALM)
    steady = floors.drive(calm, make_pid(calm), 1.5)
    offset = replace(steady, signals=steady.signals | {"cat": steady.signals["cat"] + 3})
    for name, trace in {"moving": floors.explored(), "steady": steady, "offset": offset}.items():
        write_trace(trace, f"{name}.h5")
    write_model(floors.fitted(), "model.h5")
    Path("site.toml").write_text(calm.text)


@pytest.mark.parametrize("subject", [("--model", "model.h5"), ("--site", "site.toml")])
def test_steady_data_neither_confirm_nor_excuse(cli, recordings, subject):
    found = {name: cli("replay", f"{name}.h5", *subject, "--json") for name in ("moving", "steady", "offset")}
    assert [result["verdict"] for result in found.values()] == ["predicts", "inconclusive", "misses"]
    assert found["steady"]["rmse"]["cat"]["12"] > found["steady"]["no_change_rmse"]["cat"]["12"]
    assert "too steady to tell" in cli("replay", "steady.h5", *subject)


def test_the_verdict_does_not_depend_on_the_steps_shown_and_needs_rows(cli, recordings):
    result = cli("replay", "offset.h5", "--model", "model.h5", "--steps", 1, "--json")
    assert (result["verdict"], list(result["rmse"]["cat"])) == ("misses", ["1"])
    write_trace(floors.explored().rows(slice(12)), "short.h5")
    assert cli("replay", "short.h5", "--model", "model.h5", "--steps", 1, "--json")["verdict"] == "inconclusive"


def test_year_says_that_no_controller_runs(cli):
    Path("site.toml").write_text("[layout]\naisles = 3\n[targets]\ncat = 24\n[mpc]\nobjective = 'economic'\n[plant]")
    said = cli("year", "site.toml", "--days", 2, "--json")["control"]
    assert "ideal control at CAT 24 °C and DP 5 Pa" in said and "leaves out the economic objective" in said
    assert "No controller runs" in cli("year", "site.toml", "--days", 2)
