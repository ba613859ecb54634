"""The manual's examples run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

from coldaisle import hil
from coldaisle.hil.demonstration import server_process

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("coldaisle ")]


def test_the_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert len(names["slopes"]) == 2


def test_the_commissioning_guide(cli):
    cli("init", "site.toml", "--ahus=6")
    with server_process("site.toml", "--lock-step") as port:
        for command in commands("docs/commissioning.md"):
            live = ["--lock-step"] if command[0] in ("run", "commission") else []
            cli(*command, *live, *([] if command[0] == "replay" else [f"--port={port}"]))
    assert cli("monitor", "day.h5", "--json")["state"] == "finished"


def test_the_calibration_guide(cli):
    for command in commands("docs/calibration.md"):
        cli(*command)
    assert hil.load_site("calibrated.toml").twin.calibrated.ewt[0] == pytest.approx(7, abs=0.7)


def test_the_site_file_examples():
    site = hil.parse_site("\n".join(blocks("docs/site.md", "toml")))
    assert site.ahus == 7
    assert site.scenario.events


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
