"""The oldest release of each library that pyproject.toml allows is one that works."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest
from manual import ROOT, long

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
LOWEST = [re.sub(r"\.\*$", "", bound.replace(">=", "==")) for bound in PROJECT["project"]["dependencies"]]


@long
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest releases have no wheels for this Python")
def test_the_demo_on_the_lowest_versions(tmp_path):
    source, tools = tmp_path / "source", tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    for folder in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(tools.parent, with_pip=True)
    ours = ("PYTHONPATH", "XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR")
    environment = {name: x for name, x in os.environ.items() if name not in ours}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "cache")

    def run(tool, *arguments):
        done = subprocess.run([tools / tool, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", "--quiet", source, *LOWEST)
    assert "Example" in run("coldaisle", "demo", "--help")
    result = json.loads(run("coldaisle", "demo", "--ahus=6", "--out=demo", "--json"))
    assert result["mpc"]["max_cat"] < 27
    assert "<html" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    # The libraries that the demo leaves unused.
    run("coldaisle", "export", "demo/mpc.h5", "--out=mpc.csv")
    run("coldaisle", "import", "mpc.csv", "--out=back.h5")
    run("coldaisle", "stop", "demo/site.toml", "--port=16430")
